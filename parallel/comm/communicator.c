#include "parallel/comm/communicator.h"

pt_transfer pt_transfer_of(pt_transfer_kind kind, int peer, const pt_tensor *tensor) {
    return (pt_transfer){.kind = kind,
                         .peer = peer,
                         .data = tensor->data,
                         .count = pt_tensor_count(tensor),
                         .type = tensor->type};
}

bool pt_transfer_is_collective(const pt_transfer *transfer) {
    return transfer->kind != PT_TRANSFER_SEND && transfer->kind != PT_TRANSFER_RECEIVE;
}

static pt_status progress(void *context, bool *advanced) {
    pt_communicator *communicator = context;
    return communicator->transport->progress(communicator, advanced);
}

pt_status pt_communicator_open(pt_communicator *communicator, const pt_transport *transport, pt_world *world,
                               pt_device *device, pt_mesh mesh, pt_transfer_needs needs) {
    *communicator = (pt_communicator){
        .transport = transport, .world = world, .device = device, .mesh = mesh, .needs = needs};
    if (world->size == 1)
        return PT_OK;
    PT_TRY(transport->open(communicator));
    communicator->needs.peers = NULL;
    world->progress = progress;
    world->progress_context = communicator;
    return PT_OK;
}

pt_status pt_communicator_open_muted(pt_communicator *communicator, pt_world *world, pt_device *device,
                                     pt_mesh mesh, pt_transfer_needs needs) {
    *communicator = (pt_communicator){.world = world, .device = device, .mesh = mesh};
    needs.is_muted = true;
    if (device->backend->has_host_memory) /* the others take nothing from the allocator */
        PT_TRY(pt_communicator_open(communicator, &pt_mpi_transport, world, device, mesh, needs));
    communicator->is_muted = true;
    return PT_OK;
}

void pt_communicator_close(pt_communicator *communicator) {
    if (communicator->state) {
        communicator->world->progress = NULL;
        communicator->transport->close(communicator);
    }
    *communicator = (pt_communicator){0};
}

pt_process_group pt_communicator_group(const pt_communicator *communicator, pt_mesh_dim kind) {
    return pt_mesh_group(communicator->mesh, communicator->world->rank, kind);
}

bool pt_communicator_has_queue(const pt_communicator *communicator, pt_queue queue) {
    return queue == PT_QUEUE_TENSOR ? communicator->mesh.slices > 1
                                    : queue == PT_QUEUE_BULK || (communicator->needs.has_urgent_queue &&
                                                                 communicator->mesh.replicas > 1);
}

static pt_queue queue_of(const pt_communicator *communicator, const pt_transfer *transfer) {
    if (transfer->dim == PT_MESH_TENSOR)
        return PT_QUEUE_TENSOR;
    return transfer->is_urgent && pt_communicator_has_queue(communicator, PT_QUEUE_URGENT) ? PT_QUEUE_URGENT
                                                                                           : PT_QUEUE_BULK;
}

pt_status pt_communicator_post(pt_communicator *communicator, const pt_transfer *transfers, int count,
                               pt_group **group) {
    *group = NULL;
    if (communicator->is_muted)
        return PT_OK;
    pt_transfer *moving;
    PT_NEW(moving, count);
    int moving_count = 0;
    for (const pt_transfer *transfer = transfers; transfer < transfers + count; transfer++)
        if (transfer->count > 0 && (!pt_transfer_is_collective(transfer) ||
                                    pt_communicator_group(communicator, transfer->dim).size > 1))
            moving[moving_count++] = *transfer;
    pt_status status = moving_count > 0
                           ? communicator->transport->post(communicator, queue_of(communicator, moving),
                                                           moving, moving_count, group)
                           : PT_OK;
    free(moving);
    return status;
}

pt_status pt_communicator_wait(pt_communicator *communicator, pt_group *group, const char *what) {
    return group ? communicator->transport->wait(communicator, group, what) : PT_OK;
}

pt_status pt_communicator_run(pt_communicator *communicator, const pt_transfer *transfers, int count,
                              const char *what) {
    pt_group *group;
    PT_TRY(pt_communicator_post(communicator, transfers, count, &group));
    return pt_communicator_wait(communicator, group, what);
}

typedef struct {
    pt_device *device;
    pt_event *event;
} awaited;

static pt_status is_reached(void *context, bool *met) {
    const awaited *target = context;
    return target->device->backend->query_event(target->device, target->event, met);
}

pt_status pt_host_await(pt_world *world, pt_device *device, pt_event *event, const char *what) {
    pt_status status = pt_world_wait(world, is_reached, &(awaited){device, event}, what);
    device->is_lost |= world->has_stalled;
    return status;
}

pt_status pt_host_await_compute(pt_world *world, pt_device *device, const char *what) {
    pt_event *event;
    PT_TRY(device->backend->create_event(device, false, &event));
    pt_status status = device->backend->record_event(device, event, PT_STREAM_COMPUTE);
    if (status == PT_OK)
        status = pt_host_await(world, device, event, what);
    pt_device_destroy_event(device, &event);
    return status;
}
