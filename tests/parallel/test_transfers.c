/* Runs under mpirun: every kind of transfer, on every mesh that the workers can form. */
#include "launch/selftest/selftest.h"
#include "tests/support/devices.h"

static pt_status check_mesh(pt_world *world, pt_device *device, const pt_transport *transport, pt_mesh mesh) {
    pt_communicator communicator;
    PT_TRY(pt_communicator_open(&communicator, transport, world, device, mesh,
                                (pt_transfer_needs){.has_urgent_queue = mesh.stages == 1}));
    for (int i = 0; i < pt_transfer_check_count(); i++)
        PT_TRY_AT(pt_transfer_check_run(i, &communicator), "%d stages of %d replicas in %d slices",
                  mesh.stages, mesh.replicas, mesh.slices);
    pt_communicator_close(&communicator);
    return PT_OK;
}

static pt_status check_all(pt_world *world, const pt_placement *placement) {
    pt_device device;
    PT_TRY(pt_device_open(&device, placement->backend, placement->request));
    for (int stages = 1; stages <= world->size; stages++)
        for (int slices = 1; slices <= world->size; slices++)
            if (world->size % (stages * slices) == 0 &&
                (slices == 1 || slices * stages == world->size || stages == 1))
                PT_TRY(check_mesh(world, &device, placement->transport,
                                  (pt_mesh){stages, world->size / stages / slices, slices}));
    pt_device_close(&device);
    return PT_OK;
}

int main(void) {
    pt_world world;
    pt_placement placement;
    pt_device_options options = tested_device_options();
    if (pt_world_open(&world) != PT_OK || world.size < 2) {
        puts("run this under mpirun, with several workers");
        return 1;
    }
    if (pt_placement_choose(&placement, &world, &options, NULL) != PT_OK) {
        printf("skipped: %s\n", pt_error_message());
        pt_world_close(&world);
        return status_without_device();
    }
    if (check_all(&world, &placement) != PT_OK) {
        printf("worker %d: %s\n", world.rank, pt_error_message());
        pt_world_abort(&world, 1);
    }
    pt_world_close(&world);
    return 0;
}
