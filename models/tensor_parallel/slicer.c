#include "models/tensor_parallel/slicer.h"

#include "models/layers/attention/attention.h"
#include "models/tensor_parallel/regions.h"

#include <string.h>

/* What has become of one of the whole graph's values. */
typedef struct {
    int numbers[PT_VALUE_FORMS]; /* in the slice, or -1 */
    pt_value_form made, used;    /* by its node, and by its latest reader */
} versions;

typedef struct {
    pt_graph *graph;
    const pt_graph *whole;
    pt_slicing *slicings; /* by value of the whole, as is the next */
    versions *values;
    const pt_node *original; /* at hand */
    pt_slicing base_inputs;  /* of the latest linear layer that is no adapter, if it goes by those */
} slicer;

/* Adds a node that has its inputs, its shape and its form, and gives its output that form of `value`. */
static pt_status append(slicer *slicer, const pt_node *added, int value) {
    pt_graph *graph = slicer->graph;
    PT_GROW(graph->nodes, graph->node_count);
    PT_GROW(graph->values, graph->node_count + 1);
    pt_node *node = &graph->nodes[graph->node_count];
    *node = *added;
    node->continues = graph->node_count > 0 && strcmp(node[-1].name, node->name) == 0;
    node->input_shape = graph->values[node->inputs[0]].shape;
    for (int i = 0; i < node->input_count; i++)
        graph->values[node->inputs[i]].last_reader = graph->node_count;
    pt_value *output = &graph->values[++graph->node_count];
    *output = slicer->whole->values[value];
    output->shape = node->shape;
    output->form = node->form;
    output->is_exchanged = node->form == PT_PARTIAL || node->type == &pt_gather_rows_layer;
    slicer->values[value].numbers[node->form] = graph->node_count;
    return PT_OK;
}

static void narrow_output(const slicer *slicer, pt_node *node, const pt_slicing *slicing) {
    node->form = PT_BY_FEATURES;
    node->slicing = *slicing;
    node->shape.size[node->shape.rank - 1] = pt_slicing_slice(slicing, slicer->graph->slice).count;
    node->share = (double)pt_shape_last(node->shape) / (double)slicing->size;
    node->aux_bytes = node->aux_bytes * pt_shape_last(node->shape) / slicing->size;
}

/* Makes sure that a value exists in a form. Only PT_BY_FEATURES has a slicing. */
static pt_status provide(slicer *slicer, int value, pt_value_form form, const pt_slicing *slicing) {
    static const pt_layer_type *const types[] = {[PT_REPLICATED] = &pt_gather_rows_layer,
                                                 [PT_BY_ROWS] = &pt_take_rows_layer,
                                                 [PT_BY_FEATURES] = &pt_take_features_layer};
    pt_graph *graph = slicer->graph;
    versions *own = &slicer->values[value];
    int known = own->numbers[form];
    if (known >= 0 &&
        (form != PT_BY_FEATURES || graph->nodes[known - 1].slicing.head_size == slicing->head_size))
        return PT_OK;
    bool is_partial = form == PT_BY_ROWS && own->made == PT_PARTIAL;
    pt_value_form source = is_partial ? PT_PARTIAL : form == PT_REPLICATED ? PT_BY_ROWS : PT_REPLICATED;
    PT_TRY(provide(slicer, value, source, NULL));
    pt_node node = {is_partial ? &pt_scatter_rows_layer : types[form],
                    .kind = slicer->original->kind,
                    .inputs = {own->numbers[source]},
                    .input_count = 1,
                    .tie = -1,
                    .shape = slicer->whole->values[value].shape,
                    .form = form,
                    .origin = -1};
    memcpy(node.name, slicer->original->name, sizeof node.name);
    node.cost = PT_ELEMENT_COST * (double)pt_shape_count(node.shape) / graph->slices;
    if (form == PT_BY_FEATURES)
        narrow_output(slicer, &node, slicing);
    if (graph->node_count > 0)
        graph->nodes[graph->node_count - 1].may_leave_sum = false;
    return append(slicer, &node, value);
}

static pt_status read_as(slicer *slicer, pt_node *node, int input, pt_value_form form,
                         const pt_slicing *slicing) {
    int value = slicer->original->inputs[input];
    PT_TRY(provide(slicer, value, form, slicing));
    node->inputs[input] = slicer->values[value].numbers[form];
    slicer->values[value].used = form;
    return PT_OK;
}

/* Its output has the form of its inputs. */
static pt_status keep_form(slicer *slicer, pt_node *node, pt_value_form form) {
    for (int i = 0; i < node->input_count; i++)
        PT_TRY(read_as(slicer, node, i, form, NULL));
    node->form = form;
    node->share = form == PT_BY_ROWS ? 1.0 / slicer->graph->slices : 1;
    return PT_OK;
}

static void slice_parameter(const slicer *slicer, pt_parameter *parameter, int dim, pt_slicing slicing) {
    parameter->slicing = slicing;
    parameter->sliced_dim = dim;
    parameter->shape.size[dim] = pt_slicing_slice(&slicing, slicer->graph->slice).count;
}

/* Column-parallel, in Megatron's words. */
static pt_status slice_outputs(slicer *slicer, pt_node *linear, const pt_slicing *slicing) {
    for (int i = 0; i < linear->input_count; i++)
        PT_TRY(read_as(slicer, linear, i, i == 0 ? PT_REPLICATED : PT_BY_FEATURES, slicing));
    for (int i = 0; i < linear->parameter_count; i++)
        slice_parameter(slicer, &linear->parameters[i], 0, *slicing);
    narrow_output(slicer, linear, slicing);
    return PT_OK;
}

/* Row-parallel. */
static pt_status slice_inputs(slicer *slicer, pt_node *linear, const pt_slicing *slicing) {
    PT_TRY(read_as(slicer, linear, 0, PT_BY_FEATURES, slicing));
    slice_parameter(slicer, &linear->parameters[PT_WEIGHT], 1, *slicing);
    if (linear->parameter_count > PT_BIAS)
        slice_parameter(slicer, &linear->parameters[PT_BIAS], 0,
                        (pt_slicing){PT_TO_FIRST, slicing->slices, pt_shape_last(linear->shape)});
    linear->form = PT_PARTIAL;
    linear->share = (double)pt_shape_last(linear->parameters[PT_WEIGHT].shape) / (double)slicing->size;
    linear->applies_relu = false;
    return PT_OK;
}

/* An adapter's work is small, so it takes whatever form costs no collective: B of a partial sum is a partial
 * sum. */
static pt_status add_adapter(slicer *slicer, pt_node *node, const pt_slicing *outputs) {
    if (!node->adds_residual)
        return slicer->base_inputs.kind != PT_UNSLICED
                   ? slice_inputs(slicer, node, &slicer->base_inputs)
                   : keep_form(slicer, node, slicer->values[node->inputs[0]].used);
    pt_value_form form = slicer->values[node->inputs[1]].made;
    return form == PT_BY_FEATURES ? slice_outputs(slicer, node, outputs) : keep_form(slicer, node, form);
}

/* One that belongs to no region goes by its inputs, since each worker can take its part of those by itself.
 */
static pt_status add_linear(slicer *slicer, pt_node *node, const pt_slicing *outputs) {
    const pt_parameter *weight = &node->parameters[PT_WEIGHT];
    if (weight->is_adapter)
        return add_adapter(slicer, node, outputs);
    slicer->base_inputs = (pt_slicing){0};
    if (outputs->kind != PT_UNSLICED)
        return pt_slicing_overlaps(outputs) ? keep_form(slicer, node, PT_REPLICATED)
                                            : slice_outputs(slicer, node, outputs);
    pt_slicing inputs = slicer->slicings[node->inputs[0]];
    if (inputs.kind == PT_UNSLICED)
        inputs =
            pt_slicing_of_features(pt_shape_last(weight->shape), slicer->graph->slices, weight->is_quantised);
    if (node->tie >= 0 || !pt_slicing_suits(&inputs, node, 1))
        return keep_form(slicer, node,
                         slicer->values[node->inputs[0]].made == PT_REPLICATED ? PT_REPLICATED : PT_BY_ROWS);
    slicer->base_inputs = inputs;
    return slice_inputs(slicer, node, &inputs);
}

static void add_embedding(const slicer *slicer, pt_node *node) {
    const pt_graph *whole = slicer->whole;
    pt_parameter *table = &node->parameters[PT_WEIGHT];
    pt_slicing rows =
        node->tie < 0 ? pt_slicing_of_features(table->shape.size[0], slicer->graph->slices, false)
        : node->tie == whole->nodes[whole->node_count - 1].tie ? slicer->slicings[whole->node_count]
                                                               : (pt_slicing){0};
    if (rows.kind == PT_UNSLICED)
        return;
    slice_parameter(slicer, table, 0, rows);
    node->form = PT_PARTIAL;
}

/* For an attention layer's core, and its rotation. */
static void count_heads(const slicer *slicer, pt_node *node) {
    pt_slicing slicing = node->slicing;
    slicing.kind = PT_BY_QKV;
    slicing.size = INT64_MAX;
    pt_slice own = pt_slicing_slice(&slicing, slicer->graph->slice);
    int64_t heads = own.parts[0].count / slicing.head_size, kv_heads = own.parts[1].count / slicing.head_size;
    node->options[PT_ATTENTION_HEADS] = (double)heads;
    node->options[PT_ATTENTION_KV_HEADS] = (double)kv_heads;
    node->cache_width = node->cache_width * kv_heads / slicing.kv_heads;
}

static pt_status add_core(slicer *slicer, pt_node *node, const pt_slicing *outputs) {
    for (int i = 0; i < node->input_count; i++)
        PT_TRY(read_as(slicer, node, i, PT_BY_FEATURES, &slicer->slicings[node->inputs[i]]));
    narrow_output(slicer, node, outputs);
    count_heads(slicer, node);
    return PT_OK;
}

/* A node that treats each row by itself keeps them apart, if any input has them so. */
static pt_status add_rowwise(slicer *slicer, pt_node *node) {
    const versions *first = &slicer->values[node->inputs[0]];
    pt_value_form form = node->continues ? first->used : first->made;
    for (int i = 0; i < node->input_count && form != PT_BY_FEATURES && node->type != &pt_scale_layer; i++)
        if (slicer->values[node->inputs[i]].made != PT_REPLICATED &&
            !(node->continues && form == PT_REPLICATED))
            form = PT_BY_ROWS;
    if (form != PT_BY_FEATURES)
        return keep_form(slicer, node,
                         form == PT_BY_ROWS && node->type == &pt_rope_layer ? PT_REPLICATED : form);
    pt_slicing slicing = slicer->graph->nodes[first->numbers[PT_BY_FEATURES] - 1].slicing;
    for (int i = 0; i < node->input_count; i++)
        PT_TRY(read_as(slicer, node, i, PT_BY_FEATURES, &slicing));
    narrow_output(slicer, node, &slicing);
    if (node->type == &pt_rope_layer)
        count_heads(slicer, node);
    return PT_OK;
}

static pt_status shape_node(slicer *slicer, pt_node *node, const pt_slicing *outputs) {
    if (node->type == &pt_linear_layer)
        return add_linear(slicer, node, outputs);
    if (node->type == &pt_attention_core && outputs->kind != PT_UNSLICED)
        return add_core(slicer, node, outputs);
    if (pt_node_is_featurewise(node) || node->type->can_take_over_adds)
        return add_rowwise(slicer, node);
    PT_TRY(keep_form(slicer, node, PT_REPLICATED));
    if (node->type == &pt_embedding_layer)
        add_embedding(slicer, node);
    return PT_OK;
}

/* LoRA's scale and its B, which take partial sums as they are. */
static bool ends_adapter(const pt_node *node) {
    return node->type == &pt_scale_layer || (node->parameters[PT_WEIGHT].is_adapter && node->adds_residual);
}

/* A partial sum is reduced within its layer, so that no stage's border lies before that. */
static pt_status add_node(slicer *slicer, int index) {
    const pt_graph *whole = slicer->whole;
    pt_graph *graph = slicer->graph;
    pt_node node = *(slicer->original = &whole->nodes[index]);
    PT_TRY(shape_node(slicer, &node, &slicer->slicings[index + 1]));
    node.origin = index;
    node.flops *= node.share;
    node.cost *= node.share;
    node.already_done &= node.inputs[0] > 0 && graph->nodes && graph->nodes[node.inputs[0] - 1].origin >= 0;
    if (node.tie >= 0) {
        const versions *first = &slicer->values[node.tie + 1];
        node.tie = node.tie == index ? graph->node_count : first->numbers[first->made] - 1;
    }
    slicer->values[index + 1].made = slicer->values[index + 1].used = node.form;
    PT_TRY(append(slicer, &node, index + 1));
    int reader = whole->values[index + 1].last_reader;
    bool feeds_adapter = reader < whole->node_count && ends_adapter(&whole->nodes[reader]);
    return node.form == PT_PARTIAL && !feeds_adapter ? provide(slicer, index + 1, PT_BY_ROWS, NULL) : PT_OK;
}

static pt_status rebuild(slicer *slicer) {
    const pt_graph *whole = slicer->whole;
    pt_graph *graph = slicer->graph;
    PT_NEW(slicer->slicings, whole->node_count + 1);
    PT_NEW(slicer->values, whole->node_count + 1);
    PT_TRY(pt_regions_choose(whole, graph->slices, slicer->slicings));
    for (int value = 0; value <= whole->node_count; value++)
        slicer->values[value] = (versions){{value == 0 ? 0 : -1, -1, -1, -1}};
    PT_NEW(graph->values, 1);
    graph->values[0] = whole->values[0];
    for (int index = 0; index < whole->node_count; index++)
        PT_TRY(add_node(slicer, index));
    graph->has_fused_loss = slicer->slicings[whole->node_count].kind != PT_UNSLICED;
    if (!graph->has_fused_loss)
        PT_TRY(provide(slicer, whole->node_count, PT_REPLICATED, NULL));
    graph->values[graph->node_count].last_reader = graph->node_count;
    return PT_OK;
}

pt_status pt_graph_slice(pt_graph *sliced, const pt_graph *whole, int slices, int slice) {
    *sliced = *whole;
    sliced->nodes = NULL;
    sliced->values = NULL;
    sliced->node_count = 0;
    sliced->whole = whole;
    sliced->slices = slices;
    sliced->slice = slice;
    slicer slicer = {sliced, whole};
    pt_status status = rebuild(&slicer);
    free(slicer.slicings);
    free(slicer.values);
    return status;
}

double pt_graph_replicated_share(const pt_graph *sliced) {
    double repeated = 0, all = 1;
    for (const pt_node *node = sliced->nodes; node < sliced->nodes + sliced->node_count; node++) {
        double cost = node->origin >= 0 ? sliced->whole->nodes[node->origin].cost : 0;
        repeated += node->form == PT_REPLICATED ? cost : 0;
        all += cost;
    }
    return repeated / all;
}

bool pt_graph_is_mostly_sliced(const pt_graph *sliced) {
    return pt_graph_replicated_share(sliced) <= 0.5;
}
