#include "launch/planning/profiling.h"

#include "parallel/planner/layer_timer.h"
#include "parallel/planner/probes.h"

#define PLANS_MOST_BYTES (64 * PT_MIB)

pt_status pt_profiling_begin(pt_cluster *cluster, const pt_job *job) {
    pt_cost_model *costs = &cluster->costs;
    PT_TRY(pt_cost_model_open(costs, &job->graph, cluster->size, job->train.batch_size));
    for (int rank = 0; rank < costs->worker_count; rank++)
        costs->workers[rank].host = pt_cluster_host(cluster, rank);
    costs->is_cpu = cluster->device.backend && cluster->device.backend->is_cpu;
    return PT_OK;
}

static pt_status run_probes(pt_cluster *cluster, const pt_job *job, const pt_stopwatch *watch,
                            int64_t most_bytes, double *pace) {
    pt_cost_model *costs = &cluster->costs;
    const pt_optimizer_options *optimizer = &job->config->optimizer;
    PT_TRY(pt_probe_speeds(watch, job->graph.type, &costs->workers[0].speeds));
    for (int rank = 1; rank < costs->worker_count; rank++)
        costs->workers[rank].speeds = costs->workers[0].speeds;
    pt_cost_model_estimate(costs, pt_optimizer_moment_count(optimizer));
    PT_TRY(pt_time_layers(costs, watch, &job->config->loss, most_bytes, pace));
    int64_t trainable = pt_graph_count_parameters(&job->graph, (pt_range){0, job->graph.node_count}, true);
    return pt_probe_update(watch, optimizer, trainable, &costs->update_seconds, &costs->norm_seconds);
}

/* Fills the table with this worker's own times. */
static pt_status measure_device(pt_cluster *cluster, const pt_job *job, pt_world *world, int64_t budget,
                                double *pace) {
    pt_allocator *allocator = &cluster->device.allocator;
    pt_stopwatch watch;
    allocator->limit = pt_max(budget, allocator->counters.reserved + PT_MIB);
    pt_status status = pt_stopwatch_open(&watch, world, &cluster->device);
    if (status == PT_OK)
        status = run_probes(cluster, job, &watch, budget, pace);
    pt_stopwatch_close(&watch);
    allocator->limit = 0;
    return status;
}

static double total_seconds(const pt_cost_model *costs) {
    double seconds = 0,
           rows = (double)pt_divide_up(costs->batch_sizes[costs->point_count - 1], costs->worker_count);
    for (int node = 0; node <= costs->graph->node_count; node++)
        seconds += pt_cost_model_node_seconds(costs, costs->graph, node, rows);
    return seconds;
}

/* The table becomes the mean of all workers' own, and each one's slowness is relative to that. */
static pt_status pool_tables(pt_cluster *cluster, pt_world *world, double pace) {
    pt_cost_model *costs = &cluster->costs;
    pt_worker_speed own = costs->workers[world->rank];
    double own_seconds = total_seconds(costs), *table = costs->seconds[0][0],
           means[] = {costs->update_seconds, costs->norm_seconds, own.speeds.bandwidth,
                      1 / cluster->placement.crowding};
    int count = (costs->graph->node_count + 1) * PT_WORK_KINDS * PT_MAX_POINTS;
    PT_TRY(pt_world_all_reduce(world, table, count));
    PT_TRY(pt_world_all_reduce(world, means, PT_LENGTH(means)));
    for (int i = 0; i < count; i++)
        table[i] /= world->size;
    costs->update_seconds = means[0] / world->size;
    costs->norm_seconds = means[1] / world->size;
    costs->speeds.bandwidth = means[2] / world->size;
    costs->concurrency = means[3];
    own.slowness = pace * own_seconds / total_seconds(costs);
    return pt_world_all_gather(world, &own, sizeof own, costs->workers);
}

static pt_status measure_links(pt_cluster *cluster, pt_world *world, pt_communicator *communicator) {
    int64_t most_bytes = cluster->costs.is_cpu ? 8 * PT_MIB : 64 * PT_MIB;
    for (int rank = 0; rank < cluster->size; rank++)
        most_bytes = pt_min(
            most_bytes, (cluster->workers[rank].budget.bytes - cluster->workers[rank].workspace_bytes) / 4);
    PT_TRY(pt_placement_connect(&cluster->placement, communicator, world, &cluster->device,
                                pt_mesh_of_replicas(cluster->size), (pt_transfer_needs){0}));
    PT_TRY(pt_probe_links(communicator, most_bytes, &cluster->costs));
    pt_communicator_close(communicator);
    return PT_OK;
}

pt_status pt_profile_workers(pt_cluster *cluster, const pt_job *job, pt_world *world,
                             pt_communicator *communicator) {
    double pace = 1;
    PT_TRY(pt_profiling_begin(cluster, job));
    PT_TRY(pt_world_agree(world, measure_device(cluster, job, world, cluster->budget.bytes, &pace)));
    PT_TRY(pool_tables(cluster, world, pace));
    PT_TRY(measure_links(cluster, world, communicator));
    pt_allocator_empty_cache(&cluster->device);
    pt_allocator_reset_peaks(&cluster->device);
    return PT_OK;
}

pt_status pt_profile_alone(pt_cluster *cluster, const pt_job *job) {
    pt_cost_model *costs = &cluster->costs;
    PT_TRY(pt_profiling_begin(cluster, job));
    PT_TRY(measure_device(cluster, job, &(pt_world){.size = 1, .timeout = job->config->device.timeout},
                          costs->is_cpu ? PLANS_MOST_BYTES : pt_min(cluster->workers[0].budget.bytes, PT_GIB),
                          &(double){1}));
    costs->concurrency = costs->worker_count / cluster->placement.crowding;
    /* A copy between processes passes over its bytes twice, and their sum half as often again. For GPUs:
     * PCIe 4. */
    double bandwidth = costs->speeds.bandwidth;
    costs->within_host =
        costs->is_cpu ? (pt_link){2e-6, bandwidth / 3, bandwidth / 4} : (pt_link){1e-5, 2e10, 2e10};
    return PT_OK;
}
