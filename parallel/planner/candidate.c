#include "parallel/planner/candidate.h"

#include "parallel/layout/splitter.h"

#include <math.h>
#include <string.h>

pt_status pt_candidate_copy(pt_candidate *copy, const pt_layout_options *options) {
    *copy = (pt_candidate){*options, INFINITY};
    copy->options.split = (pt_words){0};
    copy->options.shares = (pt_reals){0};
    for (int i = 0; i < options->split.count; i++)
        PT_TRY(pt_words_add(&copy->options.split, options->split.items[i], strlen(options->split.items[i])));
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
    const pt_machine *machine = planning->machine;
    PT_TRY(pt_layout_plan(layout, &candidate->options, machine->graph, machine->worker_count,
                          planning->batch_size, NULL));
    uint64_t *hosts;
    PT_NEW(hosts, machine->worker_count);
    for (int rank = 0; rank < machine->worker_count; rank++)
        hosts[rank] = machine->workers[rank].host;
    pt_status status = pt_layout_seat(layout, machine->graph, hosts);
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

static double micro_batch_seconds(const pt_machine *machine, const pt_layout *layout, int node, double rows) {
    const pt_graph *graph = machine->graph;
    double elements = (double)pt_graph_count_parameters(graph, (pt_range){node, 1}, true) /
                      (layout->sharding == PT_SHARD_NONE ? 1 : layout->grid.replicas);
    return pt_machine_node_seconds(machine, node, rows) +
           elements * (machine->update_seconds + machine->norm_seconds) / layout->micro_batches +
           (node + 1 == graph->node_count ? pt_machine_node_seconds(machine, node + 1, rows) : 0);
}

static double usual_rows(const pt_layout *layout) {
    return (double)layout->batch_size / layout->grid.replicas / layout->micro_batches;
}

/* Where shares can follow, a stage is as fast as its replicas together; else as its slowest. */
static double slowness_of_stage(const pt_layout *layout, const double *slowness, int stage, bool shares) {
    double speed = 0, slowest = 0, total_weight = pt_shares_total(layout->shares);
    for (int replica = 0; replica < layout->grid.replicas; replica++) {
        double own = slowness[pt_grid_rank(layout->grid, stage, replica)];
        speed += 1 / own / layout->grid.replicas;
        slowest =
            fmax(slowest, own * pt_layout_mean_rows(layout, replica, total_weight) / usual_rows(layout));
    }
    return shares ? 1 / speed : slowest;
}

/* `scratch` has room for a figure of each node and each part. */
static pt_status choose_split(pt_candidate *candidate, const pt_machine *machine, pt_layout *layout,
                              const double *slowness, bool shares, double *scratch) {
    const pt_graph *graph = machine->graph;
    int parts = pt_layout_part_count(layout);
    double *by_part = scratch + graph->node_count;
    for (int node = 0; node < graph->node_count; node++)
        scratch[node] = micro_batch_seconds(machine, layout, node, usual_rows(layout));
    for (int part = 0; part < parts; part++)
        by_part[part] = slowness_of_stage(layout, slowness, part % layout->grid.stages, shares);
    PT_TRY(pt_split_by_time(graph, parts, scratch, by_part, layout->cuts));
    pt_words_destroy(&candidate->options.split);
    for (int part = 1; part < parts; part++) {
        const char *name = graph->nodes[layout->cuts[part]].name;
        PT_TRY(pt_words_add(&candidate->options.split, name, strlen(name)));
    }
    return PT_OK;
}

/* A pipeline is as fast as its slowest stage. `scratch` has room for a figure of each worker, and one more.
 */
static pt_status choose_shares(pt_candidate *candidate, const pt_machine *machine, const pt_layout *layout,
                               const double *slowness, double *scratch) {
    pt_grid grid = layout->grid;
    double *work = scratch, *speeds = scratch + grid.stages, fastest = 0, slowest = INFINITY;
    memset(work, 0, (size_t)grid.stages * sizeof *work);
    for (int part = 0; part < pt_layout_part_count(layout); part++)
        for (int node = layout->cuts[part]; node < layout->cuts[part + 1]; node++)
            work[part % grid.stages] += pt_machine_node_seconds(machine, node, usual_rows(layout));
    for (int replica = 0; replica < grid.replicas; replica++) {
        double seconds = 1e-12;
        for (int stage = 0; stage < grid.stages; stage++)
            seconds = fmax(seconds, work[stage] * slowness[pt_grid_rank(grid, stage, replica)]);
        speeds[replica] = 1 / seconds;
        fastest = fmax(fastest, speeds[replica]);
        slowest = fmin(slowest, speeds[replica]);
    }
    pt_reals *shares = &candidate->options.shares;
    free(shares->items);
    *shares = (pt_reals){0};
    if (fastest <= PT_EQUAL_SPEEDS * slowest)
        return PT_OK;
    PT_NEW(shares->items, grid.replicas);
    shares->count = grid.replicas;
    pt_deal_rows(layout->batch_size, speeds, grid.replicas, shares->items);
    return PT_OK;
}

pt_status pt_candidate_balance(pt_candidate *candidate, const pt_planning *planning, const double *slowness,
                               bool splits, bool shares) {
    const pt_machine *machine = planning->machine;
    double *scratch;
    PT_NEW(scratch, 2 * machine->graph->node_count + machine->worker_count + 1);
    pt_layout layout;
    pt_status status = pt_candidate_lay_out(candidate, planning, &layout);
    if (status == PT_OK && splits && layout.grid.stages > 1)
        status = choose_split(candidate, machine, &layout, slowness, shares, scratch);
    if (status == PT_OK && shares && layout.grid.replicas > 1)
        status = choose_shares(candidate, machine, &layout, slowness, scratch);
    pt_layout_destroy(&layout);
    free(scratch);
    return status;
}

/* A tied weight's gradient goes to its first user's stage and back, after all else. */
static double tied_seconds(const pt_machine *machine, pt_grid grid, int neighbours, pt_sharding sharding) {
    const pt_graph *graph = machine->graph;
    const pt_node *last = &graph->nodes[graph->node_count - 1];
    if (last->tie != 0 || last->parameters[PT_WEIGHT].frozen)
        return 0;
    double bytes = sizeof(float) * (double)pt_shape_count(last->parameters[PT_WEIGHT].shape) /
                   (sharding == PT_SHARD_NONE ? 1 : grid.replicas);
    return 2 * bytes / (grid.stages > neighbours ? machine->between_hosts : machine->within_host).bandwidth;
}

/* The last stage waits for the first micro-batch. Replicas that outnumber a host's workers must sum between
 * hosts. */
double pt_candidate_bound(const pt_candidate *candidate, const pt_planning *planning, pt_grid grid) {
    const pt_machine *machine = planning->machine;
    const pt_graph *graph = machine->graph;
    pt_layout layout = {.grid = grid,
                        .batch_size = planning->batch_size,
                        .sharding = candidate->options.sharding,
                        .micro_batches = pt_layout_count_micro_batches(&candidate->options, graph, grid,
                                                                       planning->batch_size)};
    double rows = usual_rows(&layout), work = 0, forward = 0, speed = 0, top_speed = 0, layer = 0,
           longest_layer = 0;
    int neighbours = 0;
    for (int node = 0; node < graph->node_count; node++) {
        double seconds = micro_batch_seconds(machine, &layout, node, rows);
        work += seconds;
        layer = seconds + (graph->nodes[node].continues ? layer : 0);
        longest_layer = fmax(longest_layer, layer);
        forward += pt_machine_seconds(machine, node, PT_WORK_FORWARD, rows);
    }
    for (int rank = 0; rank < machine->worker_count; rank++) {
        speed += 1 / machine->workers[rank].slowness / machine->worker_count;
        top_speed = fmax(top_speed, 1 / machine->workers[rank].slowness);
        neighbours += machine->workers[rank].host == machine->workers[0].host;
    }
    double filling = forward * (grid.stages - 1) / pt_layout_chunks(&candidate->options, grid.stages);
    double summed = 2.0 * (grid.replicas - 1) / grid.replicas * sizeof(float) *
                    (double)pt_graph_count_parameters(graph, (pt_range){0, graph->node_count}, true);
    double summing =
        grid.replicas == 1
            ? 0
            : summed /
                  (grid.replicas > neighbours ? machine->between_hosts : machine->within_host).sum_bandwidth;
    /* A micro-batch also goes through every stage in turn, and back. */
    double busiest = fmax(work / grid.stages / speed, longest_layer / top_speed),
           through = 2 * forward / top_speed;
    double tied = grid.stages > 1 ? tied_seconds(machine, grid, neighbours, layout.sharding) : 0;
    return tied + fmax(fmax(busiest * layout.micro_batches + filling / grid.stages / speed, through),
                       summing / grid.stages);
}

static int find_overflow(const pt_planning *planning, const pt_layout *layout) {
    const pt_graph *graph = planning->machine->graph;
    pt_grid grid = layout->grid;
    double total_weight = pt_shares_total(layout->shares),
           shards = layout->sharding == PT_SHARD_NONE ? 1 : grid.replicas;
    for (int stage = 0; stage < grid.stages; stage++) {
        pt_portion portion = pt_layout_portion(layout, stage, 0);
        double state = 0, kept = 0; /* bytes; the latter for one row of the first chunk */
        for (int chunk = 0; chunk < layout->chunks; chunk++)
            state +=
                (graph->type == PT_F32 ? 4.0 : 6.0) *
                    (double)pt_graph_count_parameters(graph, portion.chunks[chunk], false) +
                4.0 * (double)pt_graph_count_parameters(graph, portion.chunks[chunk], true) *
                    (planning->moments / shards + (layout->sharding == PT_SHARD_GRADIENTS ? 1 / shards : 1));
        for (int index = layout->cuts[stage]; index < layout->cuts[stage + 1] && !layout->recompute;
             index++) {
            const pt_node *node = &graph->nodes[index];
            bool keeps =
                (pt_node_is_trainable(node) && node->type->weight_source == PT_FROM_INPUT_AND_GRADIENT) ||
                (pt_graph_saves(graph, index) & PT_SAVES_INPUT(0));
            /* An input that is another's saved one too must count once. */
            if (keeps && index > 0 && node->inputs[0] == index && node[-1].type->forward)
                kept += (double)(pt_shape_count(node->input_shape) * pt_type_size(graph->values[index].type));
        }
        double alive = (double)pt_min(layout->micro_batches, grid.stages - stage);
        for (int replica = 0; replica < grid.replicas; replica++)
            if (state + alive * floor(pt_layout_mean_rows(layout, replica, total_weight)) * kept >
                (double)planning->rooms[pt_grid_rank(grid, stage, replica)])
                return pt_grid_rank(grid, stage, replica);
    }
    return -1;
}

int pt_candidate_find_overflow(const pt_candidate *candidate, const pt_planning *planning) {
    pt_layout layout = {0};
    int rank = planning->rooms && pt_candidate_lay_out(candidate, planning, &layout) == PT_OK
                   ? find_overflow(planning, &layout)
                   : -1;
    pt_layout_destroy(&layout);
    return rank;
}

void pt_candidate_predict(pt_candidate *candidate, const pt_planning *planning) {
    pt_layout layout;
    pt_step_program step = {0};
    if (pt_candidate_lay_out(candidate, planning, &layout) != PT_OK ||
        pt_step_program_build(&step, &layout, planning->machine->graph, planning->kind) != PT_OK ||
        pt_predict_step(planning->machine, &step, &candidate->seconds, NULL) != PT_OK)
        candidate->seconds = INFINITY;
    pt_step_program_destroy(&step);
    pt_layout_destroy(&layout);
}
