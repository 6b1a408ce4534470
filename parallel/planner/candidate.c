#include "parallel/planner/candidate.h"

#include "parallel/layout/splitter.h"
#include "parallel/program/builder.h"

#include <math.h>
#include <string.h>

pt_status pt_candidate_copy(pt_candidate *copy, const pt_layout_options *options) {
    *copy = (pt_candidate){*options, INFINITY};
    copy->options.split = (pt_words){0};
    copy->options.shares = (pt_reals){0};
    for (int i = 0; i < options->split.count; i++)
        PT_TRY(pt_words_append(&copy->options.split, options->split.items[i]));
    PT_NEW(copy->options.shares.items, options->shares.count);
    for (pt_reals *shares = &copy->options.shares; shares->count < options->shares.count; shares->count++)
        shares->items[shares->count] = options->shares.items[shares->count];
    return PT_OK;
}

void pt_candidate_destroy(pt_candidate *candidate) {
    pt_words_destroy(&candidate->options.split);
    free(candidate->options.shares.items);
    *candidate = (pt_candidate){.seconds = INFINITY};
}

pt_status pt_candidate_lay_out(const pt_candidate *candidate, const pt_planning *planning,
                               pt_layout *layout) {
    const pt_cost_model *costs = planning->costs;
    PT_TRY(pt_layout_plan(layout, &candidate->options, costs->graph, costs->worker_count,
                          planning->batch_size, NULL));
    uint64_t *hosts;
    PT_NEW(hosts, costs->worker_count);
    for (int rank = 0; rank < costs->worker_count; rank++)
        hosts[rank] = costs->workers[rank].host;
    pt_status status = pt_layout_map_ranks(layout, hosts);
    free(hosts);
    return status;
}

void pt_deal_rows(int64_t rows, const double *speeds, int count, double *dealt) {
    double total = 0, least = rows >= count;
    for (int i = 0; i < count; i++)
        total += speeds[i];
    for (int i = 0; i < count; i++)
        dealt[i] = fmax(floor((double)rows * speeds[i] / total), least);
    for (int i = 0; i < count; i++)
        rows -= (int64_t)dealt[i];
    /* Each odd row goes to the one that would finish it first, or comes from the one that finishes last. */
    for (; rows != 0; rows += rows > 0 ? -1 : 1) {
        int best = -1;
        for (int i = 0; i < count; i++)
            if (rows > 0
                    ? best < 0 || (dealt[i] + 1) / speeds[i] < (dealt[best] + 1) / speeds[best]
                    : dealt[i] > least && (best < 0 || dealt[i] / speeds[i] > dealt[best] / speeds[best]))
                best = i;
        dealt[pt_max(best, 0)] += rows > 0 ? 1 : -1;
    }
}

static double micro_batch_seconds(const pt_cost_model *costs, const pt_layout *layout, int node,
                                  double rows) {
    const pt_graph *graph = layout->graph;
    double elements = (double)pt_graph_count_parameters(graph, (pt_range){node, 1}, true) /
                      (layout->sharding == PT_SHARD_NONE ? 1 : layout->mesh.replicas);
    return pt_cost_model_node_seconds(costs, graph, node, rows) +
           elements * (costs->update_seconds + costs->norm_seconds) / layout->micro_batches +
           (node + 1 == graph->node_count ? pt_cost_model_node_seconds(costs, graph, node + 1, rows) : 0);
}

static double usual_rows(const pt_layout *layout) {
    return (double)layout->batch_size / layout->mesh.replicas / layout->micro_batches;
}

static double slowness_of_group(pt_mesh mesh, const double *slowness, int stage, int replica) {
    double slowest = 0;
    for (int slice = 0; slice < mesh.slices; slice++)
        slowest = fmax(slowest, slowness[pt_mesh_rank(mesh, stage, replica, slice)]);
    return slowest;
}

/* Where shares can follow, a stage is as fast as its replicas together; else as its slowest. */
static double slowness_of_stage(const pt_layout *layout, const double *slowness, int stage, bool shares) {
    double speed = 0, slowest = 0, total_weight = pt_shares_total(layout->shares);
    for (int replica = 0; replica < layout->mesh.replicas; replica++) {
        double own = slowness_of_group(layout->mesh, slowness, stage, replica);
        speed += 1 / own / layout->mesh.replicas;
        slowest =
            fmax(slowest, own * pt_layout_mean_rows(layout, replica, total_weight) / usual_rows(layout));
    }
    return shares ? 1 / speed : slowest;
}

/* `scratch` has room for a figure of each node and each part. */
static pt_status choose_split(pt_candidate *candidate, const pt_cost_model *costs, pt_layout *layout,
                              const double *slowness, bool shares, double *scratch) {
    const pt_graph *graph = layout->graph;
    int parts = pt_layout_part_count(layout);
    double *by_part = scratch + graph->node_count;
    for (int node = 0; node < graph->node_count; node++)
        scratch[node] = micro_batch_seconds(costs, layout, node, usual_rows(layout));
    for (int part = 0; part < parts; part++)
        by_part[part] = slowness_of_stage(layout, slowness, pt_layout_stage_of_part(layout, part), shares);
    PT_TRY(pt_split_by_time(graph, parts, scratch, by_part, layout->cuts));
    pt_words_destroy(&candidate->options.split);
    for (int part = 1; part < parts; part++)
        PT_TRY(pt_words_append(&candidate->options.split, graph->nodes[layout->cuts[part]].name));
    return PT_OK;
}

/* A pipeline is as fast as its slowest stage. `scratch` holds a figure for each worker, and one more. */
static pt_status choose_shares(pt_candidate *candidate, const pt_cost_model *costs, const pt_layout *layout,
                               const double *slowness, double *scratch) {
    pt_mesh mesh = layout->mesh;
    double *work = scratch, *speeds = scratch + mesh.stages, fastest = 0, slowest = INFINITY;
    memset(work, 0, (size_t)mesh.stages * sizeof *work);
    for (int part = 0; part < pt_layout_part_count(layout); part++)
        for (int node = layout->cuts[part]; node < layout->cuts[part + 1]; node++)
            work[pt_layout_stage_of_part(layout, part)] +=
                pt_cost_model_node_seconds(costs, layout->graph, node, usual_rows(layout));
    for (int replica = 0; replica < mesh.replicas; replica++) {
        double seconds = 1e-12;
        for (int stage = 0; stage < mesh.stages; stage++)
            seconds = fmax(seconds, work[stage] * slowness_of_group(mesh, slowness, stage, replica));
        speeds[replica] = 1 / seconds;
        fastest = fmax(fastest, speeds[replica]);
        slowest = fmin(slowest, speeds[replica]);
    }
    pt_reals *shares = &candidate->options.shares;
    free(shares->items);
    *shares = (pt_reals){0};
    if (fastest <= PT_EQUAL_SPEEDS * slowest)
        return PT_OK;
    PT_NEW(shares->items, mesh.replicas);
    shares->count = mesh.replicas;
    pt_deal_rows(layout->batch_size, speeds, mesh.replicas, shares->items);
    return PT_OK;
}

static pt_status balance(pt_candidate *candidate, const pt_cost_model *costs, pt_layout *layout,
                         const double *slowness, bool splits, bool shares) {
    double *scratch;
    PT_NEW(scratch, 2 * layout->graph->node_count + costs->worker_count + 1);
    pt_status status = splits && layout->mesh.stages > 1
                           ? choose_split(candidate, costs, layout, slowness, shares, scratch)
                           : PT_OK;
    if (status == PT_OK && shares && layout->mesh.replicas > 1)
        status = choose_shares(candidate, costs, layout, slowness, scratch);
    free(scratch);
    return status;
}

pt_status pt_candidate_balance(pt_candidate *candidate, const pt_planning *planning, const double *slowness,
                               bool splits, bool shares) {
    pt_layout layout;
    pt_status status = pt_candidate_lay_out(candidate, planning, &layout);
    if (status == PT_OK)
        status = balance(candidate, planning->costs, &layout, slowness, splits, shares);
    pt_layout_destroy(&layout);
    return status;
}

/* A tied weight's gradient comes back from its first user's stage after all else. */
static double tied_seconds(const pt_cost_model *costs, const pt_layout *layout, int neighbours) {
    const pt_node *last = &layout->graph->nodes[layout->graph->node_count - 1];
    if (last->tie != 0 || last->parameters[PT_WEIGHT].frozen)
        return 0;
    double bytes = sizeof(float) * (double)pt_shape_count(last->parameters[PT_WEIGHT].shape) /
                   (layout->sharding == PT_SHARD_NONE ? 1 : layout->mesh.replicas);
    return bytes / (layout->mesh.stages > neighbours ? costs->between_hosts : costs->within_host).bandwidth;
}

/* That a worker of each stage sends to other replicas in a step, at least. */
static double replicas_bytes(const pt_layout *layout) {
    const pt_graph *graph = layout->graph;
    pt_range all = {0, graph->node_count};
    double trained = (double)pt_graph_count_parameters(graph, all, true),
           gradient = layout->reduce == PT_REDUCE_BF16 ? 2 : 4, weight = (double)pt_type_size(graph->type),
           passes = layout->sharding >= PT_SHARD_GRADIENTS ? layout->micro_batches : 1;
    double gathered = layout->sharding == PT_SHARD_NONE     ? gradient * trained
                      : layout->sharding < PT_SHARD_WEIGHTS ? weight * trained
                                                            : passes * weight * trained;
    return (layout->mesh.replicas - 1.0) / layout->mesh.replicas * (passes * gradient * trained + gathered);
}

/* Forward's, which nothing hides. A worker's own slices exchange nothing. */
static double exchange_seconds(const pt_cost_model *costs, const pt_layout *layout, int node, double rows) {
    const pt_graph *graph = layout->graph;
    int workers = layout->mesh.slices;
    double bytes = rows * (double)(pt_shape_count(graph->nodes[node].shape) * pt_type_size(graph->type));
    return workers > 1 && pt_node_exchanges(&graph->nodes[node])
               ? costs->within_host.latency +
                     bytes * (workers - 1) / workers / costs->within_host.sum_bandwidth
               : 0;
}

/* The last stage waits for the first micro-batch. Replicas that outnumber a host's workers must sum between
 * hosts. */
double pt_candidate_bound(const pt_candidate *candidate, const pt_planning *planning, const pt_graph *graph) {
    const pt_cost_model *costs = planning->costs;
    pt_mesh mesh = pt_layout_mesh(&candidate->options, costs->worker_count);
    pt_layout layout = {.graph = graph,
                        .mesh = mesh,
                        .batch_size = planning->batch_size,
                        .sharding = candidate->options.sharding,
                        .reduce = candidate->options.reduce,
                        .micro_batches = pt_layout_count_micro_batches(&candidate->options, costs->graph,
                                                                       mesh, planning->batch_size)};
    double rows = usual_rows(&layout), work = 0, forward = 0, speed = 0, top_speed = 0, layer = 0,
           longest_layer = 0;
    int neighbours = 0;
    for (int node = 0; node < graph->node_count; node++) {
        double seconds = micro_batch_seconds(costs, &layout, node, rows) +
                         1.5 * exchange_seconds(costs, &layout, node, rows); /* half of backward's may hide */
        work += seconds;
        layer = seconds + (graph->nodes[node].continues ? layer : 0);
        longest_layer = fmax(longest_layer, layer);
        forward += pt_cost_model_seconds(costs, graph, node, PT_WORK_FORWARD, rows);
    }
    for (int rank = 0; rank < costs->worker_count; rank++) {
        speed += 1 / costs->workers[rank].slowness / costs->worker_count;
        top_speed = fmax(top_speed, 1 / costs->workers[rank].slowness);
        neighbours += costs->workers[rank].host == costs->workers[0].host;
    }
    double filling = forward * (mesh.stages - 1) / pt_layout_chunks(&candidate->options, mesh.stages);
    neighbours = (int)pt_max(neighbours / mesh.slices, 1);
    double summed = replicas_bytes(&layout);
    double summing =
        mesh.replicas == 1
            ? 0
            : summed / (mesh.replicas > neighbours ? costs->between_hosts : costs->within_host).sum_bandwidth;
    /* A micro-batch also goes through every stage in turn, and back. */
    double busiest = fmax(work / mesh.stages / speed, longest_layer / top_speed),
           through = 2 * forward / top_speed;
    bool splits_tie = mesh.stages > 1 && !pt_schedules[candidate->options.schedule].is_v_shaped;
    double tied = splits_tie ? tied_seconds(costs, &layout, neighbours) : 0;
    return tied + fmax(fmax(busiest * layout.micro_batches + filling / mesh.stages / speed, through),
                       summing / mesh.stages);
}

/* Of a stage's weights, gradients and moments on its devices. */
static double state_bytes(const pt_planning *planning, const pt_layout *layout, int stage) {
    pt_portion portion = pt_layout_portion(layout, stage, 0);
    pt_flat_params flat;
    double bytes = 0;
    if (pt_flat_params_plan(&flat, layout->graph, &portion) == PT_OK)
        bytes = sizeof(float) * (double)(flat.gradient_count +
                                         (layout->offloads ? 0 : planning->moments * flat.moment_count));
    for (pt_weight_array array = PT_FLOATS; array < PT_WEIGHT_ARRAYS; array++) {
        pt_tensor weights = pt_flat_params_tensor(&flat, array, flat.counts[array]);
        bytes += (double)pt_tensor_bytes(&weights);
    }
    pt_flat_params_destroy(&flat);
    return bytes;
}

static int find_overflow(const pt_planning *planning, const pt_layout *layout) {
    const pt_graph *graph = layout->graph;
    pt_mesh mesh = layout->mesh;
    double total_weight = pt_shares_total(layout->shares);
    for (int stage = 0; stage < mesh.stages; stage++) {
        double state = state_bytes(planning, layout, stage),
               kept = 0; /* bytes, for one row of the first chunk */
        for (int index = layout->cuts[stage]; index < layout->cuts[stage + 1] && !layout->recompute;
             index++) {
            const pt_node *node = &graph->nodes[index];
            bool keeps =
                (pt_node_is_trainable(node) && node->type->weight_source == PT_FROM_INPUT_AND_GRADIENT) ||
                (pt_graph_saves(graph, index) & PT_SAVES_INPUT(0));
            /* An input that is another's saved one too must count once. */
            if (keeps && index > 0 && node->inputs[0] == index && node[-1].type->forward)
                kept += pt_graph_value_count(graph, index) * (double)pt_type_size(graph->values[index].type);
        }
        double alive = (double)pt_min(layout->micro_batches, mesh.stages - stage);
        for (int replica = 0; replica < mesh.replicas; replica++)
            if (state + alive * floor(pt_layout_mean_rows(layout, replica, total_weight)) * kept >
                (double)planning->budgets[pt_mesh_rank(mesh, stage, replica, 0)])
                return pt_mesh_rank(mesh, stage, replica, 0);
    }
    return -1;
}

int pt_candidate_find_overflow(const pt_candidate *candidate, const pt_planning *planning) {
    pt_layout layout = {0};
    int rank = planning->budgets && pt_candidate_lay_out(candidate, planning, &layout) == PT_OK
                   ? find_overflow(planning, &layout)
                   : -1;
    pt_layout_destroy(&layout);
    return rank;
}

void pt_candidate_predict(pt_candidate *candidate, const pt_planning *planning) {
    pt_layout layout;
    pt_step_program step = {0};
    if (pt_candidate_lay_out(candidate, planning, &layout) != PT_OK ||
        pt_step_program_build(&step, &layout, planning->kind) != PT_OK ||
        pt_estimate_step_time(planning->costs, &step, &candidate->seconds, NULL) != PT_OK)
        candidate->seconds = INFINITY;
    pt_step_program_destroy(&step);
    pt_layout_destroy(&layout);
}
