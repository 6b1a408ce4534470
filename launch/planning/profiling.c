#include "launch/planning/profiling.h"

#include "parallel/planner/layer_timer.h"
#include "parallel/planner/probes.h"

#include <math.h>

#define PLANS_MOST_BYTES (64 * PT_MIB)

pt_status pt_survey_begin(pt_session *session) {
    pt_machine *machine = &session->machine;
    PT_TRY(pt_machine_open(machine, &session->graph, session->world->size, session->train.batch_size));
    for (int rank = 0; rank < machine->worker_count; rank++)
        machine->workers[rank].host = pt_worker_host_id(&session->workers[rank]);
    machine->is_host = session->device.backend && session->device.backend->is_host;
    return PT_OK;
}

static pt_status run_probes(pt_session *session, const pt_stopwatch *watch, int64_t most_bytes,
                            double *pace) {
    pt_machine *machine = &session->machine;
    const pt_optimizer_options *optimizer = &session->config->optimizer;
    PT_TRY(pt_probe_speeds(watch, session->graph.type, &machine->workers[0].speeds));
    for (int rank = 1; rank < machine->worker_count; rank++)
        machine->workers[rank].speeds = machine->workers[0].speeds;
    pt_machine_estimate(machine, pt_optimizer_moment_count(optimizer));
    PT_TRY(pt_time_layers(machine, watch, &session->config->loss, most_bytes, pace));
    int64_t trainable =
        pt_graph_count_parameters(&session->graph, (pt_range){0, session->graph.node_count}, true);
    return pt_probe_update(watch, optimizer, trainable, &machine->update_seconds, &machine->norm_seconds);
}

/* Fills the table with this worker's own times. */
static pt_status measure_device(pt_session *session, int64_t room, double *pace) {
    pt_allocator *allocator = &session->device.allocator;
    pt_stopwatch watch;
    pt_world alone = pt_world_alone(session->world); /* a plan's other workers aren't there to call on */
    allocator->limit = pt_max(room, allocator->counters.reserved + PT_MIB);
    pt_status status =
        pt_stopwatch_open(&watch, session->is_imagined ? &alone : session->world, &session->device);
    if (status == PT_OK)
        status = run_probes(session, &watch, room, pace);
    pt_stopwatch_close(&watch);
    allocator->limit = 0;
    return status;
}

static double total_seconds(const pt_machine *machine) {
    double seconds = 0,
           rows = (double)pt_divide_up(machine->rungs[machine->rung_count - 1], machine->worker_count);
    for (int node = 0; node <= machine->graph->node_count; node++)
        seconds += pt_machine_node_seconds(machine, node, rows);
    return seconds;
}

/* The table becomes the mean of all workers' own, and each one's slowness is relative to that. */
static pt_status pool_tables(pt_session *session, double pace) {
    pt_machine *machine = &session->machine;
    pt_world *world = session->world;
    pt_machine_worker own = machine->workers[world->rank];
    double own_seconds = total_seconds(machine), *table = machine->seconds[0][0],
           means[] = {machine->update_seconds, machine->norm_seconds, own.speeds.bandwidth,
                      1 / session->placement.crowding};
    int count = (machine->graph->node_count + 1) * PT_WORK_KINDS * PT_MAX_RUNGS;
    PT_TRY(pt_world_sum(world, table, count));
    PT_TRY(pt_world_sum(world, means, PT_LENGTH(means)));
    for (int i = 0; i < count; i++)
        table[i] /= world->size;
    machine->update_seconds = means[0] / world->size;
    machine->norm_seconds = means[1] / world->size;
    machine->speeds.bandwidth = means[2] / world->size;
    machine->concurrency = means[3];
    own.slowness = pace * own_seconds / total_seconds(machine);
    return pt_world_gather_all(world, &own, sizeof own, machine->workers);
}

static pt_status measure_links(pt_session *session) {
    int64_t most_bytes = session->machine.is_host ? 8 * PT_MIB : 64 * PT_MIB;
    for (int rank = 0; rank < session->world->size; rank++)
        most_bytes = pt_min(most_bytes,
                            (session->workers[rank].room.bytes - session->workers[rank].workspace_bytes) / 4);
    PT_TRY(pt_placement_connect(&session->placement, &session->communicator, session->world, &session->device,
                                (pt_grid){1, session->world->size}, NULL));
    PT_TRY(pt_probe_links(&session->communicator, most_bytes, &session->machine));
    pt_communicator_close(&session->communicator);
    return PT_OK;
}

pt_status pt_survey_workers(pt_session *session) {
    double pace = 1;
    PT_TRY(pt_survey_begin(session));
    PT_TRY(pt_world_agree(session->world, measure_device(session, session->room.bytes, &pace)));
    PT_TRY(pool_tables(session, pace));
    PT_TRY(measure_links(session));
    pt_allocator_empty_cache(&session->device);
    pt_allocator_reset_peaks(&session->device);
    return PT_OK;
}

pt_status pt_survey_alone(pt_session *session) {
    pt_machine *machine = &session->machine;
    PT_TRY(pt_survey_begin(session));
    PT_TRY(measure_device(
        session, machine->is_host ? PLANS_MOST_BYTES : pt_min(session->workers[0].room.bytes, PT_GIB),
        &(double){1}));
    machine->concurrency = machine->worker_count / session->placement.crowding;
    /* A copy between processes passes over its bytes twice, and their sum half as often again. For GPUs:
     * PCIe 4. */
    double bandwidth = machine->speeds.bandwidth;
    machine->within_host =
        machine->is_host ? (pt_link){2e-6, bandwidth / 3, bandwidth / 4} : (pt_link){1e-5, 2e10, 2e10};
    return PT_OK;
}
