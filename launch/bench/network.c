#include "launch/bench/network.h"

#include "launch/bench/subgroup.h"
#include "launch/bench/variants.h"
#include "parallel/planner/probes.h"
#include "runtime/base/clock.h"

#define ENOUGH_SECONDS 0.01 /* for one all-reduce, beyond which the array doesn't grow */

/* Connects the session's workers as replicas, and gives each a buffer of one size. */
static pt_status connect_with_buffer(pt_session *session, pt_tensor *buffer) {
    pt_cluster *cluster = &session->cluster;
    PT_TRY(pt_session_meet(session, NULL));
    PT_TRY(pt_placement_connect(&cluster->placement, &session->communicator, session->world, &cluster->device,
                                pt_mesh_of_replicas(cluster->size), (pt_transfer_needs){0}));
    int64_t bytes = cluster->device.backend->is_cpu ? 32 * PT_MIB : 256 * PT_MIB;
    for (int rank = 0; rank < cluster->size; rank++)
        bytes =
            pt_min(bytes, (cluster->workers[rank].budget.bytes - cluster->workers[rank].workspace_bytes) / 4);
    return pt_world_agree(session->world,
                          pt_tensor_zeros(&cluster->device, PT_F32,
                                          PT_SHAPE(pt_max(bytes / (int64_t)sizeof(float), cluster->size)),
                                          (pt_label){PT_FOR_COMMUNICATION, "probe", .lifetime = PT_LASTING},
                                          buffer));
}

/* This worker's mean over the runs. */
static pt_status time_runs(pt_communicator *communicator, pt_transfer transfer, int runs, double *seconds) {
    pt_world *world = communicator->world;
    PT_TRY(pt_world_all_reduce(world, &(double){0}, 1)); /* all start together */
    double start = pt_clock_wall();
    for (int run = 0; run < runs; run++)
        PT_TRY(pt_communicator_run(communicator, &transfer, 1, "a measurement"));
    if (!communicator->device->backend->is_synchronous)
        PT_TRY(pt_host_await_compute(world, communicator->device, "a measurement"));
    *seconds = (pt_clock_wall() - start) / runs;
    return PT_OK;
}

/* As nccl-tests does: after a warm-up, the mean over some runs and over the workers. */
static pt_status time_collective(pt_communicator *communicator, pt_transfer transfer, double *seconds) {
    enum { WARM_UP_RUNS = 1, TIMED_RUNS = 5 };
    PT_TRY(time_runs(communicator, transfer, WARM_UP_RUNS, seconds));
    PT_TRY(time_runs(communicator, transfer, TIMED_RUNS, seconds));
    *seconds /= communicator->world->size;
    return pt_world_all_reduce(communicator->world, seconds, 1);
}

static pt_status time_collectives(pt_network *network, pt_communicator *communicator,
                                  const pt_tensor *buffer) {
    int size = communicator->world->size;
    double ring = (size - 1.0) / size, seconds = 0;
    const struct {
        pt_transfer_kind kind;
        const char *name;
        double bus_factor;
    } kinds[] = {{PT_TRANSFER_ALL_REDUCE, "all_reduce", 2 * ring},
                 {PT_TRANSFER_REDUCE_SCATTER, "reduce_scatter", ring},
                 {PT_TRANSFER_ALL_GATHER, "all_gather", ring},
                 {PT_TRANSFER_BROADCAST, "broadcast", 1}};
    pt_transfer transfer = pt_transfer_of(PT_TRANSFER_ALL_REDUCE, 0, buffer);
    int64_t most = transfer.count;
    for (int64_t count = 16 * PT_KIB; seconds < ENOUGH_SECONDS && (seconds == 0 || count / 4 < most);
         count *= 4) {
        transfer.count = pt_min(count, most) / size * size;
        PT_TRY(time_collective(communicator, transfer, &seconds));
    }
    for (int i = 0; i < PT_LENGTH(kinds); i++) {
        transfer.kind = kinds[i].kind;
        if (transfer.kind == PT_TRANSFER_BROADCAST && !communicator->transport->can_broadcast)
            continue;
        PT_TRY(time_collective(communicator, transfer, &seconds));
        PT_GROW(network->collectives, network->collective_count);
        network->collectives[network->collective_count++] = (pt_collective_speed){
            size, kinds[i].name, transfer.count * (int64_t)sizeof(float), seconds, kinds[i].bus_factor};
    }
    return PT_OK;
}

static pt_status measure_collectives(pt_network *network, pt_session *session) {
    pt_tensor buffer = {0};
    PT_TRY(connect_with_buffer(session, &buffer));
    PT_TRY(time_collectives(network, &session->communicator, &buffer));
    pt_tensor_release(&buffer);
    return PT_OK;
}

/* A round-robin tournament: in each of its rounds a worker meets another. With an odd count, the one that
 * meets `size` rests. */
static int opponent_of(int rank, int round, int size) {
    int circle = size - 1 + size % 2, other = (2 * round - rank + circle) % circle;
    return rank == circle ? round : other == rank ? circle : other;
}

/* A round's pairs connect at once, as that can take seconds, and are timed one by one. A communicator for all
 * would keep NCCL's buffers for every peer. */
static pt_status measure_pairs(pt_network *network, const pt_subgroup *pair, int round) {
    pt_session *session = pair->session;
    int rank = pair->whole->rank, size = pair->whole->size, own = opponent_of(rank, round, size);
    pt_tensor buffer = {0};
    pt_status connected = pair->is_member ? connect_with_buffer(session, &buffer) : PT_OK;
    if (connected != PT_OK && !pair->part.failed_together)
        return connected;
    for (int first = 0; first < size; first++) {
        int second = opponent_of(first, round, size);
        pt_link link;
        if (second < first || second == size)
            continue;
        PT_TRY(pt_world_all_reduce(pair->whole, &(double){0}, 1));
        if (connected == PT_OK && (first == rank || first == own))
            PT_TRY(pt_probe_link(&session->communicator, &buffer, 1,
                                 first == rank ? &network->links[first * size + second] : &link));
    }
    pt_tensor_release(&buffer);
    return connected;
}

pt_status pt_network_measure(pt_network *network, pt_session *session) {
    pt_world *world = session->world;
    int rank = world->rank, size = world->size;
    pt_subgroup subgroup;
    PT_NEW(network->links, size * size);
    for (int workers = 2; workers <= size; workers = pt_next_worker_count(workers, size)) {
        PT_TRY(pt_subgroup_enter(&subgroup, session, rank < workers ? 0 : -1));
        PT_TRY(
            pt_subgroup_leave(&subgroup, subgroup.is_member ? measure_collectives(network, session) : PT_OK));
    }
    for (int round = 0; round < size - 1 + size % 2 && size > 1; round++) {
        int other = opponent_of(rank, round, size);
        PT_TRY(pt_subgroup_enter(&subgroup, session, other < size ? (int)pt_min(rank, other) : -1));
        PT_TRY(pt_subgroup_leave(&subgroup, measure_pairs(network, &subgroup, round)));
    }
    return pt_world_all_reduce(world, &network->links->latency,
                               size * size * (int)(sizeof(pt_link) / sizeof(double)));
}

void pt_network_destroy(pt_network *network) {
    free(network->collectives);
    free(network->links);
    *network = (pt_network){0};
}
