#include "parallel/planner/layer_timer.h"

#include "models/pass.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

#define BUDGET_SECONDS 2.5
#define LONG_RUN_SECONDS 0.02
#define CORE_CACHE_BYTES (2 * PT_MIB)
#define TELLING_RISE 1.4
#define USUAL_HITCHES 1.2 /* which leave a median step as it is */

enum { RUNS = 4, LONG_RUNS = 2 }; /* the first only warms up */

typedef struct {
    pt_cost_model *costs;
    const pt_stopwatch *watch;
    const pt_loss_options *loss_options;
    int64_t most_bytes;
    double taken, listed;
    int node;
    pt_stage stage;
    pt_loss loss;
    pt_pass pass;
    pt_tensor labels, totals;
    pt_tensor sweep; /* that is written before each run, or absent */
} timer;

static uint64_t signature_of(const pt_graph *graph, int index) {
    if (index == graph->node_count)
        return 0;
    const pt_node *node = &graph->nodes[index];
    int64_t facts[] = {(intptr_t)node->type,
                       node->adds_residual,
                       node->applies_relu,
                       node->applies_silu,
                       node->masks_as_relu,
                       node->undoes_relu,
                       node->already_done,
                       pt_node_is_trainable(node),
                       pt_graph_passes_gradient(graph, index),
                       graph->values[node->inputs[0]].last_reader > index};
    uint64_t hash = XXH3_64bits(facts, sizeof facts);
    hash = XXH3_64bits_withSeed(node->shape.size, (size_t)node->shape.rank * sizeof(int64_t), hash);
    hash =
        XXH3_64bits_withSeed(node->input_shape.size, (size_t)node->input_shape.rank * sizeof(int64_t), hash);
    for (int i = 0; i < PT_MAX_LAYER_OPTIONS; i++)
        if (node->type->options[i].kind < PT_OPTION_LAYER)
            hash = XXH3_64bits_withSeed(&node->options[i], sizeof(double), hash);
    return hash;
}

/* Roughly: each tensor and its gradient. */
static double bytes_needed(const pt_graph *graph, int index, int64_t rows) {
    if (index == graph->node_count)
        return 3.0 * sizeof(float) * (double)rows * (double)pt_shape_count(pt_graph_output(graph));
    const pt_node *node = &graph->nodes[index];
    double elements = (double)rows * (double)(pt_shape_count(node->shape) +
                                              node->input_count * pt_shape_count(node->input_shape));
    for (int i = 0; i < node->parameter_count; i++)
        elements += (double)pt_shape_count(node->parameters[i].shape);
    return 2 * sizeof(float) * elements;
}

static pt_status take_zeros(timer *timer, int value, bool is_gradient) {
    pt_pass_slot *slot = pt_pass_at(&timer->pass, value);
    pt_tensor *tensor = is_gradient ? &slot->gradient : &slot->value;
    if (tensor->data)
        return PT_OK;
    PT_TRY(pt_pass_take(&timer->pass, value, is_gradient, tensor));
    return timer->watch->device->backend->zero(timer->watch->device, tensor->data, pt_tensor_bytes(tensor));
}

static pt_status run_loss(timer *timer, double *seconds) {
    pt_pass_slot *slot = pt_pass_at(&timer->pass, timer->node);
    pt_label label = {PT_FOR_WORKSPACE, "probe"};
    PT_TRY(take_zeros(timer, timer->node, false));
    PT_TRY(take_zeros(timer, timer->node, true));
    PT_TRY(pt_tensor_zeros(timer->watch->device, PT_F32,
                           PT_SHAPE(pt_tensor_count(&slot->value) +
                                    2 * pt_tensor_count(&slot->value) / pt_shape_last(slot->value.shape)),
                           label, &timer->labels));
    PT_TRY(pt_tensor_zeros(timer->watch->device, PT_U8, PT_SHAPE(sizeof(pt_loss_totals)), label,
                           &timer->totals));
    PT_TRY(pt_stopwatch_start(timer->watch));
    PT_TRY(pt_loss_run(&timer->loss, &slot->value, &slot->gradient,
                       &(pt_loss_input){timer->labels.data, 1, .totals = timer->totals.data}));
    return pt_stopwatch_stop(timer->watch, seconds);
}

static pt_status prepare_work(timer *timer, pt_work work) {
    const pt_graph *graph = timer->costs->graph;
    const pt_node *node = &graph->nodes[timer->node];
    for (int i = 0; i < node->input_count && work != PT_WORK_BACKWARD_WEIGHT; i++) {
        const pt_value *input = &graph->values[node->inputs[i]];
        /* A later reader has left a gradient to add to. */
        if (work == PT_WORK_FORWARD || (input->needs_gradient && input->last_reader > timer->node))
            PT_TRY(take_zeros(timer, node->inputs[i], work != PT_WORK_FORWARD));
    }
    return work == PT_WORK_BACKWARD_INPUT ? take_zeros(timer, timer->node + 1, true) : PT_OK;
}

static pt_status run_work(timer *timer, pt_work work, double *seconds) {
    pt_pass *pass = &timer->pass;
    int node = timer->node;
    pt_device *device = timer->watch->device;
    float *sweep = timer->sweep.data;
    if (sweep)
        PT_TRY(device->kernels->add(device, PT_F32, pt_tensor_count(&timer->sweep), sweep, sweep, sweep));
    PT_TRY(prepare_work(timer, work));
    PT_TRY(pt_stopwatch_start(timer->watch));
    if (timer->costs->graph->nodes[node].sum_count > 0 && work != PT_WORK_BACKWARD_WEIGHT)
        PT_TRY(pt_pass_take_sums(pass, node, work != PT_WORK_FORWARD, &(pt_tensor){0}));
    PT_TRY(work == PT_WORK_FORWARD          ? pt_pass_forward(pass, node, PT_MAKES_OUTPUT | PT_SAVES)
           : work == PT_WORK_BACKWARD_INPUT ? pt_pass_backward_input(pass, node)
                                            : pt_pass_backward_weight(pass, node));
    return pt_stopwatch_stop(timer->watch, seconds);
}

static pt_status run_once(timer *timer, int64_t rows, double seconds[PT_WORK_KINDS]) {
    const pt_graph *graph = timer->costs->graph;
    bool is_loss = timer->node == graph->node_count;
    PT_TRY(pt_pass_open(&timer->pass, &timer->stage, (pt_range){timer->node, !is_loss}));
    timer->pass.rows.count = timer->pass.summed_rows = rows;
    timer->pass.training = graph->values[graph->node_count].needs_gradient;
    if (is_loss)
        return run_loss(timer, seconds);
    PT_TRY(pt_stage_begin_step(&timer->stage));
    for (pt_work work = 0; work < PT_WORK_KINDS; work++)
        if (pt_work_is_needed(graph, timer->node, work))
            PT_TRY(run_work(timer, work, &seconds[work]));
    return PT_OK;
}

/* The points since the last that was timed lie on a line. So do those above, if it rises enough to trust;
 * else they rise as estimated. */
static void list(const timer *timer, pt_work work, int last, int point, double seconds) {
    const pt_cost_model *costs = timer->costs;
    double *listed = costs->seconds[timer->node][work], rows = (double)costs->batch_sizes[point];
    double slope = last < 0 ? 0 : (seconds - listed[last]) / (rows - (double)costs->batch_sizes[last]);
    bool rises = last >= 0 && seconds > TELLING_RISE * listed[last];
    for (int other = last + 1; other < costs->point_count; other++) {
        double other_rows = (double)costs->batch_sizes[other];
        listed[other] = seconds + (other <= point || rises
                                       ? slope * (other_rows - rows)
                                       : pt_work_estimate(costs->graph, costs->is_cpu, costs->speeds,
                                                          timer->node, work, other_rows) -
                                             pt_work_estimate(costs->graph, costs->is_cpu, costs->speeds,
                                                              timer->node, work, rows));
    }
}

static pt_status time_point(timer *timer, int last, int point, int count) {
    double runs[RUNS][PT_WORK_KINDS] = {{0}};
    for (int run = 0; run < count; run++) {
        pt_status status = run_once(timer, timer->costs->batch_sizes[point], runs[run]);
        pt_pass_close(&timer->pass);
        pt_tensor_release(&timer->labels);
        pt_tensor_release(&timer->totals);
        PT_TRY(status);
    }
    for (pt_work work = 0; work < PT_WORK_KINDS; work++) {
        double a = runs[1][work], b = runs[count / 2][work], c = runs[count - 1][work],
               median = fmax(fmin(a, b), fmin(fmax(a, b), c));
        list(timer, work, last, point, median);
        timer->taken += (a + b + c) / 3 * (count - 1);
        timer->listed += median * (count - 1);
    }
    return PT_OK;
}

static pt_status prepare_weights(pt_stage *stage) {
    PT_TRY(pt_stage_draw_weights(stage));
    for (int bucket = 0; bucket < stage->flat.bucket_count; bucket++)
        if (pt_flat_params_is_packed(&stage->flat, bucket))
            PT_TRY(pt_stage_dequantise(stage, bucket));
    return PT_OK;
}

static pt_status climb(timer *timer, double budget) {
    const pt_cost_model *costs = timer->costs;
    const pt_graph *graph = costs->graph;
    bool is_loss = timer->node == graph->node_count;
    for (int point = 0, last = -1; point < costs->point_count; point++) {
        double expected =
            pt_cost_model_node_seconds(costs, costs->graph, timer->node, (double)costs->batch_sizes[point]);
        int runs = expected > LONG_RUN_SECONDS ? LONG_RUNS : RUNS;
        bool is_costly = 20 * runs * expected > budget, is_top = point + 1 == costs->point_count;
        if (last >= 0 && is_costly && !is_top &&
            expected < 2 * pt_cost_model_node_seconds(costs, costs->graph, timer->node,
                                                      (double)costs->batch_sizes[last]))
            continue; /* it would tell little */
        budget -= runs * expected;
        if (budget < 0 ||
            bytes_needed(graph, timer->node, costs->batch_sizes[point]) > (double)timer->most_bytes)
            break;
        pt_portion portion = {{{timer->node, 1}}, !is_loss, .shard_count = 1};
        if (point == 0) {
            PT_TRY(pt_stage_open(&timer->stage, timer->watch->device, graph, &portion, 0));
            PT_TRY(prepare_weights(&timer->stage));
        }
        if (point == 0 && is_loss)
            PT_TRY(pt_loss_open(&timer->loss, timer->watch->device, timer->loss_options,
                                pt_graph_output(graph)));
        PT_TRY(time_point(timer, last, point, runs));
        last = point;
    }
    return PT_OK;
}

static pt_status time_node(timer *timer, int node, double budget) {
    pt_device *device = timer->watch->device;
    timer->node = node;
    pt_status status = climb(timer, budget);
    pt_loss_close(&timer->loss);
    pt_stage_close(&timer->stage);
    pt_allocator_empty_cache(device);
    bool ran_out = device->allocator.refused_bytes > 0;
    device->allocator.refused_bytes = 0;
    return ran_out ? PT_OK : status;
}

/* Each kind of node gets its part of the budget by its estimated time, and the cheap ones a little more. */
static pt_status time_kinds(timer *timer, uint64_t *signatures, int *firsts) {
    pt_cost_model *costs = timer->costs;
    int count = costs->graph->node_count + 1, kinds = 0;
    double rows = (double)costs->batch_sizes[costs->point_count - 1], total = 0;
    for (int node = 0; node < count; node++) {
        signatures[node] = signature_of(costs->graph, node);
        while (signatures[firsts[node]] != signatures[node])
            firsts[node]++;
        kinds += firsts[node] == node;
        total += firsts[node] == node ? pt_cost_model_node_seconds(costs, costs->graph, node, rows) : 0;
    }
    for (int node = 0; node < count; node++)
        if (firsts[node] < node)
            memcpy(costs->seconds[node], costs->seconds[firsts[node]], sizeof costs->seconds[node]);
        else
            PT_TRY(time_node(timer, node,
                             BUDGET_SECONDS *
                                 (0.8 * pt_cost_model_node_seconds(costs, costs->graph, node, rows) / total +
                                  0.2 / kinds)));
    return PT_OK;
}

/* In a step, the other layers and the update push a layer's weights and code out of a core's own cache. */
static pt_status take_sweep(timer *timer) {
    const pt_graph *graph = timer->costs->graph;
    pt_device *device = timer->watch->device;
    int64_t state = 4 * pt_graph_count_parameters(graph, (pt_range){0, graph->node_count}, false),
            floats = pt_min(state, CORE_CACHE_BYTES / (int64_t)sizeof(float) * device->request.threads);
    return timer->costs->is_cpu && 16 * floats * (int64_t)sizeof(float) <= timer->most_bytes && floats > 0
               ? pt_tensor_zeros(device, PT_F32, PT_SHAPE(floats),
                                 (pt_label){PT_FOR_WORKSPACE, "probe", .lifetime = PT_LASTING}, &timer->sweep)
               : PT_OK;
}

pt_status pt_time_layers(pt_cost_model *costs, const pt_stopwatch *watch, const pt_loss_options *loss,
                         int64_t most_bytes, double *pace) {
    timer timer = {costs, watch, loss, most_bytes};
    uint64_t *signatures = calloc((size_t)costs->graph->node_count + 1, sizeof *signatures);
    int *firsts = calloc((size_t)costs->graph->node_count + 1, sizeof *firsts);
    pt_status status = signatures && firsts ? take_sweep(&timer) : PT_FAIL("out of host memory");
    if (status == PT_OK)
        status = time_kinds(&timer, signatures, firsts);
    pt_tensor_release(&timer.sweep);
    free(signatures);
    free(firsts);
    *pace = timer.taken > USUAL_HITCHES * timer.listed ? timer.taken / timer.listed : 1;
    return status;
}
