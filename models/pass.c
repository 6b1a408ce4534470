#include "models/pass.h"

pt_status pt_pass_open(pt_pass *pass, const pt_stage *stage, pt_range nodes) {
    int first = 0;
    while (first < nodes.first && !pt_graph_crosses(stage->graph, first, (int)nodes.first))
        first++;
    *pass = (pt_pass){.stage = stage, .values = {first, nodes.first + nodes.count + 1 - first}};
    PT_NEW(pass->slots, pass->values.count);
    return PT_OK;
}

static void release_inputs(pt_tensor inputs[PT_MAX_LAYER_INPUTS]) {
    for (int i = 0; i < PT_MAX_LAYER_INPUTS; i++)
        pt_tensor_release(&inputs[i]);
}

static void release_saved(pt_saved *saved) {
    release_inputs(saved->inputs);
    pt_tensor_release(&saved->output);
}

void pt_pass_close(pt_pass *pass) {
    for (int i = 0; pass->slots && i < pass->values.count; i++) {
        pt_pass_slot *slot = &pass->slots[i];
        pt_tensor_release(&slot->value);
        pt_tensor_release(&slot->gradient);
        release_saved(&slot->saved);
        release_inputs(slot->inputs);
        pt_tensor_release(&slot->output_gradient);
        pt_tensor_release(&slot->aux);
        pt_tensor_release(&slot->sums);
        pt_tensor_release(&slot->addends[0]);
        pt_tensor_release(&slot->addends[1]);
        release_inputs(slot->kept);
    }
    pt_tensor_release(&pass->labels);
    free(pass->slots);
    *pass = (pt_pass){0};
}

/* Backward overwrites only what nobody else holds, so nothing need be copied. */
pt_status pt_pass_share(const pt_pass *original, pt_pass *pass) {
    *pass = *original;
    pass->labels = pt_tensor_share(&original->labels);
    PT_NEW(pass->slots, original->values.count);
    for (int i = 0; i < original->values.count; i++) {
        const pt_pass_slot *from = &original->slots[i];
        pt_pass_slot *to = &pass->slots[i];
        for (int input = 0; input < PT_MAX_LAYER_INPUTS; input++) {
            to->saved.inputs[input] = pt_tensor_share(&from->saved.inputs[input]);
            to->inputs[input] = pt_tensor_share(&from->inputs[input]);
        }
        to->saved.output = pt_tensor_share(&from->saved.output);
        to->aux = pt_tensor_share(&from->aux);
        to->sums = pt_tensor_share(&from->sums);
    }
    return PT_OK;
}

static pt_shape shape_of(const pt_pass *pass, int value) {
    const pt_graph *graph = pass->stage->graph;
    pt_shape shape = pt_shape_of_batch(pass->rows.count, graph->values[value].shape);
    if (graph->values[value].form != PT_BY_ROWS)
        return shape;
    int64_t width = pt_shape_last(shape);
    return PT_SHAPE(pt_slice_rows(pt_shape_count(shape) / width, graph->slices, graph->slice).count, width);
}

static pt_shape in_equal_shares(const pt_pass *pass, pt_shape shape) {
    int64_t width = pt_shape_last(shape), rows = pt_shape_count(shape) / width;
    return rows % pass->stage->graph->slices == 0
               ? shape
               : PT_SHAPE(pt_round_up(rows, pass->stage->graph->slices), width);
}

pt_status pt_pass_take(const pt_pass *pass, int value, bool is_gradient, pt_tensor *tensor) {
    const pt_graph *graph = pass->stage->graph;
    pt_label label = {PT_FOR_BATCHES, "inputs", "share"};
    if (value > 0)
        label = (pt_label){PT_FOR_ACTIVATIONS, graph->nodes[value - 1].name,
                           is_gradient ? "output gradient" : "output"};
    pt_shape shape = shape_of(pass, value);
    PT_TRY(pt_tensor_take(pass->stage->device, graph->values[value].type,
                          graph->values[value].is_exchanged ? in_equal_shares(pass, shape) : shape, label,
                          tensor));
    tensor->shape = shape;
    return PT_OK;
}

pt_status pt_pass_prepare_exchange(pt_pass *pass, int index, bool goes_back, pt_tensor *whole) {
    const pt_node *node = &pass->stage->graph->nodes[index];
    pt_device *device = pass->stage->device;
    int value = node->type == &pt_gather_rows_layer ? index + 1 : node->inputs[0];
    pt_tensor *held = goes_back ? &pt_pass_at(pass, value)->gradient : &pt_pass_at(pass, value)->value;
    *whole = (pt_tensor){held->data, in_equal_shares(pass, held->shape), held->type};
    if (pt_tensor_is_private(held) && pt_block_holding(held->block)->bytes >= pt_tensor_bytes(whole))
        return PT_OK;
    pt_tensor copy;
    PT_TRY(pt_pass_take(pass, value, goes_back, &copy));
    pt_status status = pt_tensor_copy(device, copy.data, held);
    pt_tensor_release(held);
    *held = copy;
    whole->data = copy.data;
    return status;
}

/* The same elements, in the shape of another value. */
static pt_tensor share_as(const pt_pass *pass, const pt_tensor *tensor, int value) {
    pt_tensor shared = pt_tensor_share(tensor);
    shared.shape = shape_of(pass, value);
    return shared;
}

/* Room for a result: over `operand` where that is allowed and nobody else sees it, else new. */
static pt_status take_result(const pt_pass *pass, const pt_tensor *operand, bool may_overwrite, int value,
                             bool is_gradient, pt_tensor *result) {
    if (!may_overwrite || !pt_tensor_is_private(operand))
        return pt_pass_take(pass, value, is_gradient, result);
    *result = share_as(pass, operand, value);
    return PT_OK;
}

pt_layer_call pt_pass_call(const pt_pass *pass, int node) {
    const pt_stage *stage = pass->stage;
    pt_layer_call call = {.device = stage->device,
                          .node = &stage->graph->nodes[node],
                          .type = stage->graph->type,
                          .seed = stage->seed,
                          .step = pass->step,
                          .rows = pass->rows,
                          .summed_rows = pass->summed_rows,
                          .is_training = pass->training,
                          .fuses_attention = stage->graph->fuses_attention,
                          .slice = stage->graph->slice,
                          .slices = stage->graph->slices,
                          .documents = pass->documents,
                          .is_generating = stage->graph->cached_positions > 0,
                          .first_position = pass->first_position,
                          .cache = pt_stage_cache(stage, node),
                          .aux = pt_pass_at(pass, node)->aux.data,
                          .sums = pt_pass_at(pass, node)->sums.data,
                          .summed_pieces = (int)pass->summed_pieces.count};
    for (int i = 0; i < call.node->parameter_count; i++) {
        call.parameters[i] = pt_stage_weight(stage, node, i);
        call.operands[i] = pt_stage_operand(stage, node, i);
    }
    return call;
}

static pt_status take_gradient_sums(pt_pass *pass, int index, const pt_layer_call *call, double *sums) {
    pt_tensor *gradient = &pt_pass_at(pass, index + 1)->gradient, before_relu = {0};
    if (call->node->undoes_relu)
        PT_TRY(take_result(pass, gradient, true, index + 1, true, &before_relu));
    pt_status status =
        call->node->type->take_sums(call, &pt_pass_at(pass, index)->saved, gradient, &before_relu, sums);
    if (call->node->undoes_relu) {
        pt_tensor_release(gradient);
        pt_tensor_release(&pt_pass_at(pass, index)->saved.output);
        *gradient = before_relu;
    }
    return status;
}

/* Each piece has a row among zeros, so that their sum over the replicas rounds nothing. */
static pt_status make_room_for_sums(const pt_pass *pass, int index) {
    const pt_node *node = &pass->stage->graph->nodes[index];
    pt_tensor *sums = &pt_pass_at(pass, index)->sums;
    if (pass->leader) {
        *sums = pt_tensor_share(&pt_pass_at(pass->leader, index)->sums);
        return PT_OK;
    }
    int64_t pieces = pt_max(pass->summed_pieces.count, 1);
    return (pieces > 1 ? pt_tensor_zeros
                       : pt_tensor_take)(pass->stage->device, PT_F64, PT_SHAPE(2, pieces * node->sum_count),
                                         (pt_label){PT_FOR_ACTIVATIONS, node->name, "sums"}, sums);
}

pt_status pt_pass_take_sums(pt_pass *pass, int index, bool goes_back, pt_tensor *sums) {
    pt_layer_call call = pt_pass_call(pass, index);
    const pt_node *node = call.node;
    if (!goes_back)
        PT_TRY(make_room_for_sums(pass, index));
    *sums = pt_tensor_rows(&pt_pass_at(pass, index)->sums, (pt_range){goes_back, 1});
    double *own = (double *)sums->data + pt_max(pass->piece - pass->summed_pieces.first, 0) * node->sum_count;
    if (goes_back)
        return take_gradient_sums(pass, index, &call, own);
    pt_saved values = {{pt_pass_at(pass, node->inputs[0])->value}};
    return node->type->take_sums(&call, &values, NULL, NULL, own);
}

/* Keeps what backward will need of the inputs, and makes room for the aux data. */
static pt_status save_inputs(pt_pass *pass, int index, const pt_tensor *inputs) {
    const pt_graph *graph = pass->stage->graph;
    const pt_node *node = &graph->nodes[index];
    pt_pass_slot *slot = pt_pass_at(pass, index);
    for (int i = 0; i < node->input_count; i++) {
        if (pt_graph_saves(graph, index) & PT_SAVES_INPUT(i))
            slot->saved.inputs[i] = pt_tensor_share(&inputs[i]);
        if (pt_node_keeps_input(node, i))
            slot->inputs[i] = pt_tensor_share(&inputs[i]);
    }
    if (node->aux_bytes == 0 || !graph->values[index + 1].needs_gradient)
        return PT_OK;
    int64_t rows_of_sample =
        node->form == PT_BY_ROWS ? pt_shape_count(node->shape) / pt_shape_last(node->shape) : 1;
    return pt_tensor_take(pass->stage->device, PT_U8,
                          PT_SHAPE(shape_of(pass, index + 1).size[0], node->aux_bytes / rows_of_sample),
                          (pt_label){PT_FOR_ACTIVATIONS, node->name, "saved for backward"}, &slot->aux);
}

static pt_status make_output(pt_pass *pass, int index, unsigned manner, const pt_tensor *inputs,
                             pt_tensor *output) {
    pt_layer_call call = pt_pass_call(pass, index);
    const pt_node *node = call.node;
    if (!node->type->forward || node->already_done || (node->type->training_only && !pass->training)) {
        *output = share_as(pass, &inputs[0], index + 1);
        return PT_OK;
    }
    bool accumulates = node->adds_residual && node->type->accumulates;
    int replaced = accumulates ? node->input_count - 1 : 0;
    bool is_last_reader = pass->stage->graph->values[node->inputs[replaced]].last_reader == index;
    PT_TRY(take_result(pass, &inputs[replaced], (node->type->elementwise || accumulates) && is_last_reader,
                       index + 1, false, output));
    if (node->may_leave_sum && (manner & PT_NEXT_FOLLOWS)) {
        for (int i = 0; i < 2; i++)
            pt_pass_at(pass, index + 1)->addends[i] = pt_tensor_share(&inputs[i]);
        return PT_OK;
    }
    pt_tensor *addends = pt_pass_at(pass, index)->addends;
    call.is_repeat = (manner & PT_REPEATS) || pass->leader;
    for (int i = 0; i < 2; i++)
        call.addends[i] = addends[i].data;
    PT_TRY(node->type->forward(&call, inputs, output));
    for (int i = 0; i < 2; i++)
        pt_tensor_release(&addends[i]);
    return PT_OK;
}

pt_status pt_pass_forward(pt_pass *pass, int index, unsigned manner) {
    const pt_graph *graph = pass->stage->graph;
    const pt_node *node = &graph->nodes[index];
    pt_pass_slot *slot = pt_pass_at(pass, index);
    pt_tensor inputs[PT_MAX_LAYER_INPUTS] = {0}, *output = &pt_pass_at(pass, index + 1)->value;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = pt_pass_at(pass, node->inputs[i])->value;
    if (manner & PT_SAVES)
        PT_TRY(save_inputs(pass, index, inputs));
    bool saves_output = (manner & PT_SAVES) && (pt_graph_saves(graph, index) & PT_SAVES_OUTPUT);
    if (!(manner & PT_MAKES_OUTPUT) && !saves_output && !slot->aux.data && !slot->addends[0].data)
        return PT_OK;
    PT_TRY(make_output(pass, index, manner, inputs, output));
    if (saves_output)
        slot->saved.output = pt_tensor_share(output);
    for (int i = 0; i < node->input_count; i++)
        if (graph->values[node->inputs[i]].last_reader == index)
            pt_tensor_release(&pt_pass_at(pass, node->inputs[i])->value);
    return PT_OK;
}

/* A value with several readers gets the sum of their gradients. */
static pt_status add_gradient(pt_pass *pass, int value, const pt_tensor *addend) {
    pt_device *device = pass->stage->device;
    pt_tensor *gradient = &pt_pass_at(pass, value)->gradient, sum;
    if (!gradient->data) {
        *gradient = share_as(pass, addend, value);
        return PT_OK;
    }
    PT_TRY(take_result(pass, gradient, true, value, true, &sum));
    pt_status status =
        device->kernels->add(device, sum.type, pt_tensor_count(&sum), gradient->data, addend->data, sum.data);
    pt_tensor_release(gradient);
    *gradient = sum;
    return status;
}

/* Whether an input's gradient is just the output's. */
static bool is_added(const pt_node *node, int input) {
    return !node->type->backward_input || (node->adds_residual && input == node->input_count - 1);
}

/* `found` is the caller's to release. */
static pt_status pass_gradient_back(pt_pass *pass, int index, pt_tensor found[PT_MAX_LAYER_INPUTS]) {
    pt_layer_call call = pt_pass_call(pass, index);
    const pt_node *node = call.node;
    const pt_value *values = pass->stage->graph->values;
    pt_pass_slot *slot = pt_pass_at(pass, index);
    for (int i = 0; i < node->input_count; i++) /* first, so that what they share isn't overwritten */
        if (values[node->inputs[i]].needs_gradient && is_added(node, i))
            PT_TRY(add_gradient(pass, node->inputs[i], &slot->output_gradient));

    pt_tensor *so_far = &pt_pass_at(pass, node->inputs[0])->gradient; /* from its later readers */
    call.gradient_addend = node->type->can_take_over_adds || node->type->accumulates ? so_far->data : NULL;
    bool has_work = false;
    for (int i = 0; i < node->input_count; i++)
        if (values[node->inputs[i]].needs_gradient && !is_added(node, i)) {
            PT_TRY(take_result(pass, call.gradient_addend ? so_far : &slot->output_gradient,
                               i == 0 && (call.gradient_addend || node->type->elementwise), node->inputs[i],
                               true, &found[i]));
            has_work = true;
        }
    if (has_work)
        PT_TRY(node->type->backward_input(&call, &slot->saved, &slot->output_gradient, found));
    if (call.gradient_addend)
        pt_tensor_release(so_far);
    for (int i = 0; i < node->input_count; i++)
        if (found[i].data)
            PT_TRY(add_gradient(pass, node->inputs[i], &found[i]));
    return PT_OK;
}

pt_status pt_pass_backward_input(pt_pass *pass, int node) {
    const pt_graph *graph = pass->stage->graph;
    pt_pass_slot *slot = pt_pass_at(pass, node);
    slot->output_gradient = pt_tensor_move(&pt_pass_at(pass, node + 1)->gradient);
    pt_tensor found[PT_MAX_LAYER_INPUTS] = {0};
    pt_status status = pt_graph_passes_gradient(graph, node) ? pass_gradient_back(pass, node, found) : PT_OK;
    release_inputs(found);
    PT_TRY(status);
    release_saved(&slot->saved);
    bool is_trainable = pt_node_is_trainable(&graph->nodes[node]);
    if (!is_trainable || graph->nodes[node].type->weight_source == PT_FROM_SUMS)
        pt_tensor_release(&slot->output_gradient);
    if (!is_trainable)
        pt_tensor_release(&slot->aux);
    return PT_OK;
}

void pt_pass_claim_gradients(const pt_pass *pass, int node, pt_gradient gradients[PT_MAX_LAYER_PARAMETERS]) {
    if (!pass->gradients)
        pt_stage_claim_gradients(pass->stage, node, gradients);
    for (int i = 0; pass->gradients && i < PT_MAX_LAYER_PARAMETERS; i++) {
        gradients[i] = pass->gradients[i];
        pass->gradients[i].accumulate = true;
    }
}

pt_status pt_pass_backward_weight(pt_pass *pass, int node) {
    pt_layer_call call = pt_pass_call(pass, node);
    pt_pass_slot *slot = pt_pass_at(pass, node);
    pt_gradient gradients[PT_MAX_LAYER_PARAMETERS];
    pt_pass_claim_gradients(pass, node, gradients);
    PT_TRY(call.node->type->backward_weight(&call, slot->inputs, &slot->output_gradient, gradients));
    release_inputs(slot->inputs);
    pt_tensor_release(&slot->output_gradient);
    pt_tensor_release(&slot->aux);
    pt_tensor_release(&slot->sums);
    return PT_OK;
}

void pt_pass_keep_last_row(pt_pass *pass) {
    pt_range last = {pass->rows.count - 1, 1};
    for (pt_pass_slot *slot = pass->slots; slot < pass->slots + pass->values.count; slot++)
        if (slot->value.data) {
            pt_tensor row = pt_tensor_rows(&slot->value, last);
            slot->value.data = row.data;
            slot->value.shape = row.shape;
        }
    pass->first_position += last.first;
    pass->rows = (pt_range){pass->rows.first + last.first, 1};
}

void pt_pass_keep_inputs(pt_pass *pass, int first_node, int end_node) {
    for (int index = first_node; index < end_node; index++) {
        const pt_node *node = &pass->stage->graph->nodes[index];
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] <= first_node)
                pt_pass_at(pass, index)->kept[i] = pt_tensor_share(&pt_pass_at(pass, node->inputs[i])->value);
    }
}

void pt_pass_restore_inputs(pt_pass *pass, int first_node, int end_node) {
    for (int index = first_node; index < end_node; index++) {
        const pt_node *node = &pass->stage->graph->nodes[index];
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] <= first_node) {
                pt_tensor *value = &pt_pass_at(pass, node->inputs[i])->value;
                pt_tensor_release(value); /* another reader may have restored it */
                *value = pt_tensor_move(&pt_pass_at(pass, index)->kept[i]);
            }
    }
}

void pt_pass_drop_values(pt_pass *pass, int end_node) {
    for (int value = (int)pass->values.first; value <= end_node; value++)
        pt_tensor_release(&pt_pass_at(pass, value)->value);
}
