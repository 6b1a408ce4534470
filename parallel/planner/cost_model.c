#include "parallel/planner/cost_model.h"

#include "models/layers/attention/attention.h"

#include <math.h>

pt_status pt_cost_model_open(pt_cost_model *costs, const pt_graph *graph, int workers, int64_t batch_size) {
    *costs =
        (pt_cost_model){.graph = graph, .worker_count = workers, .concurrency = workers, .point_count = 1};
    PT_NEW(costs->workers, workers);
    PT_NEW(costs->seconds, graph->node_count + 1);
    while (costs->point_count < PT_MAX_POINTS && batch_size > (int64_t)1 << (costs->point_count - 1))
        costs->point_count++;
    for (int point = 0; point < costs->point_count; point++)
        costs->batch_sizes[point] = pt_divide_up(batch_size, (int64_t)1 << (costs->point_count - 1 - point));
    return PT_OK;
}

void pt_cost_model_close(pt_cost_model *costs) {
    free(costs->workers);
    free(costs->seconds);
    *costs = (pt_cost_model){0};
}

bool pt_work_is_needed(const pt_graph *graph, int node, pt_work work) {
    if (work == PT_WORK_FORWARD || node == graph->node_count)
        return work == PT_WORK_FORWARD;
    return work == PT_WORK_BACKWARD_INPUT ? graph->values[node + 1].needs_gradient
                                          : pt_node_is_trainable(&graph->nodes[node]);
}

/* The time to launch, to multiply, and to pass over the operands, one after the other. */
double pt_work_estimate(const pt_graph *graph, bool is_cpu, pt_speeds speeds, int index, pt_work work,
                        double rows) {
    double size = (double)pt_type_size(graph->type);
    if (!pt_work_is_needed(graph, index, work))
        return 0;
    if (index == graph->node_count)
        return speeds.launch_seconds +
               4 * rows * size * (double)pt_shape_count(pt_graph_output(graph)) / speeds.bandwidth;
    const pt_node *node = &graph->nodes[index];
    if (work == PT_WORK_FORWARD ? node->already_done || !node->type->forward
                                : work == PT_WORK_BACKWARD_INPUT && !pt_graph_passes_gradient(graph, index))
        return 0;
    double elements =
        rows * (double)(pt_shape_count(node->shape) + node->input_count * pt_shape_count(node->input_shape));
    for (int i = 0;
         i < node->parameter_count && (!node->type->reads_tokens || work == PT_WORK_BACKWARD_WEIGHT); i++)
        elements += (double)pt_shape_count(node->parameters[i].shape);
    double flops = node->flops > 0 ? node->cost * rows : 0;
    if (graph->fuses_attention && pt_node_attends(node, &(pt_attention){0})) {
        double products = work == PT_WORK_FORWARD ? 2 : is_cpu ? 5 : 7;
        flops = node->flops / 2 * products * rows / (is_cpu ? PT_CPU_ATTENTION_RATE : PT_ATTENTION_RATE);
    }
    double passes = node->flops > 0
                        ? 1
                        : node->cost / PT_ELEMENT_COST /
                              (double)pt_max(pt_shape_count(node->shape), pt_shape_count(node->input_shape));
    return speeds.launch_seconds + flops / speeds.flops + passes * elements * size / speeds.bandwidth;
}

static double estimate_all(const pt_cost_model *costs, pt_speeds speeds, double rows) {
    const pt_graph *graph = costs->graph;
    double seconds = 0;
    for (int node = 0; node <= graph->node_count; node++)
        for (pt_work work = 0; work < PT_WORK_KINDS; work++)
            seconds += pt_work_estimate(graph, costs->is_cpu, speeds, node, work, rows);
    return seconds;
}

void pt_cost_model_estimate(pt_cost_model *costs, int moments) {
    const pt_graph *graph = costs->graph;
    costs->speeds = costs->workers[0].speeds;
    for (int node = 0; node <= graph->node_count; node++)
        for (pt_work work = 0; work < PT_WORK_KINDS; work++)
            for (int point = 0; point < costs->point_count; point++)
                costs->seconds[node][work][point] = pt_work_estimate(
                    graph, costs->is_cpu, costs->speeds, node, work, (double)costs->batch_sizes[point]);
    costs->norm_seconds = sizeof(float) / costs->speeds.bandwidth;
    costs->update_seconds = (3 + 2 * moments) * costs->norm_seconds;
    double rows = (double)pt_divide_up(costs->batch_sizes[costs->point_count - 1], costs->worker_count),
           usual = estimate_all(costs, costs->speeds, rows);
    for (pt_worker_speed *worker = costs->workers; worker < costs->workers + costs->worker_count; worker++)
        worker->slowness = estimate_all(costs, worker->speeds, rows) / usual;
}

static double look_up(const pt_cost_model *costs, int node, pt_work work, double rows) {
    const double *seconds = costs->seconds[node][work];
    int above = 0;
    while (above + 1 < costs->point_count && (double)costs->batch_sizes[above] < rows)
        above++;
    double high = (double)costs->batch_sizes[above];
    if (above == 0 || rows >= high)
        return seconds[above] * rows / high;
    double low = (double)costs->batch_sizes[above - 1];
    return seconds[above - 1] + (seconds[above] - seconds[above - 1]) * (rows - low) / (high - low);
}

double pt_cost_model_seconds(const pt_cost_model *costs, const pt_graph *graph, int node, pt_work work,
                             double rows) {
    if (!graph->whole)
        return look_up(costs, node, work, rows);
    bool is_loss = node == graph->node_count;
    int origin = is_loss ? graph->whole->node_count : graph->nodes[node].origin;
    if (origin < 0)
        return pt_work_estimate(graph, costs->is_cpu, costs->speeds, node, work, rows);
    double share = !is_loss                         ? graph->nodes[node].share
                   : pt_graph_slices_classes(graph) ? 1.0 / graph->slices
                                                    : 1,
           whole = look_up(costs, origin, work, rows), launch = fmin(whole, costs->speeds.launch_seconds);
    return launch + share * (whole - launch);
}

double pt_cost_model_node_seconds(const pt_cost_model *costs, const pt_graph *graph, int node, double rows) {
    double seconds = 0;
    for (pt_work work = 0; work < PT_WORK_KINDS; work++)
        seconds += pt_cost_model_seconds(costs, graph, node, work, rows);
    return seconds;
}
