#include "models/pass.h"

pt_status pt_pass_open(pt_pass *pass, const pt_stage *stage) {
    pass->stage = stage;
    PT_NEW(pass->slots, stage->graph->node_count + 1);
    return PT_OK;
}

void pt_pass_close(pt_pass *pass) {
    for (int i = 0; pass->slots && i <= pass->stage->graph->node_count; i++) {
        pt_pass_slot *slot = &pass->slots[i];
        pt_tensor_release(&slot->value);
        pt_tensor_release(&slot->gradient);
        pt_tensor_release(&slot->saved);
        pt_tensor_release(&slot->input);
        pt_tensor_release(&slot->output_gradient);
        for (int j = 0; j < PT_MAX_LAYER_INPUTS; j++)
            pt_tensor_release(&slot->kept[j]);
    }
    free(pass->slots);
    *pass = (pt_pass){0};
}

static pt_shape shape_of(const pt_pass *pass, int value) {
    return pt_shape_of_batch(pass->rows.count, pass->stage->graph->values[value].shape);
}

pt_status pt_pass_take(const pt_pass *pass, int value, pt_tensor *tensor) {
    return pt_tensor_take(pass->stage->device, PT_F32, shape_of(pass, value), PT_TRANSIENT, tensor);
}

/* The same elements, in the shape of another value. */
static pt_tensor share_as(const pt_pass *pass, const pt_tensor *tensor, int value) {
    pt_tensor shared = pt_tensor_share(tensor);
    shared.shape = shape_of(pass, value);
    return shared;
}

/* Room for a result: over `operand` where that is allowed and nobody else sees it, else new. */
static pt_status take_result(const pt_pass *pass, const pt_tensor *operand, bool may_overwrite, int value,
                             pt_tensor *result) {
    if (!may_overwrite || !pt_tensor_is_private(operand))
        return pt_pass_take(pass, value, result);
    *result = share_as(pass, operand, value);
    return PT_OK;
}

static pt_layer_call call_for(const pt_pass *pass, int node) {
    const pt_stage *stage = pass->stage;
    pt_layer_call call = {.device = stage->device,
                          .node = &stage->graph->nodes[node],
                          .seed = stage->seed,
                          .step = pass->step,
                          .first_row = pass->rows.first};
    for (int i = 0; i < call.node->parameter_count; i++)
        call.parameters[i] = pt_stage_weight(stage, node, i);
    return call;
}

pt_status pt_pass_forward(pt_pass *pass, int index, pt_forward_yield yield) {
    const pt_graph *graph = pass->stage->graph;
    pt_layer_call call = call_for(pass, index);
    const pt_node *node = call.node;
    pt_pass_slot *slot = &pass->slots[index];
    pt_tensor inputs[PT_MAX_LAYER_INPUTS] = {0}, *output = &pass->slots[index + 1].value;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = pass->slots[node->inputs[i]].value;

    bool saves = yield & PT_SAVED_VALUES;
    pt_saving saving = saves && pt_graph_passes_gradient(graph, index) ? node->saves : PT_SAVES_NOTHING;
    if (saving == PT_SAVES_INPUT)
        slot->saved = pt_tensor_share(&inputs[0]);
    if (saves && pt_node_is_trainable(node))
        slot->input = pt_tensor_share(&inputs[0]);
    if (yield == PT_SAVED_VALUES && saving != PT_SAVES_OUTPUT)
        return PT_OK;
    if (!node->type->forward || node->already_done || (node->type->training_only && !pass->training)) {
        *output = share_as(pass, &inputs[0], index + 1);
    } else {
        bool is_last_reader = graph->values[node->inputs[0]].last_reader == index;
        PT_TRY(take_result(pass, &inputs[0], node->type->elementwise && is_last_reader, index + 1, output));
        PT_TRY(node->type->forward(&call, inputs, output));
    }
    if (saving == PT_SAVES_OUTPUT)
        slot->saved = pt_tensor_share(output);

    for (int i = 0; i < node->input_count; i++)
        if (graph->values[node->inputs[i]].last_reader == index)
            pt_tensor_release(&pass->slots[node->inputs[i]].value);
    return PT_OK;
}

/* A value with several readers gets the sum of their gradients. */
static pt_status add_gradient(pt_pass *pass, int value, const pt_tensor *addend) {
    pt_device *device = pass->stage->device;
    pt_tensor *gradient = &pass->slots[value].gradient, sum;
    if (!gradient->data) {
        *gradient = share_as(pass, addend, value);
        return PT_OK;
    }
    PT_TRY(take_result(pass, gradient, true, value, &sum));
    pt_status status =
        device->kernels->add(device, pt_tensor_count(&sum), gradient->data, addend->data, sum.data);
    pt_tensor_release(gradient);
    *gradient = sum;
    return status;
}

static pt_status pass_gradient_back(pt_pass *pass, int index) {
    pt_layer_call call = call_for(pass, index);
    const pt_node *node = call.node;
    pt_pass_slot *slot = &pass->slots[index];
    if (!node->type->backward_input) {
        for (int i = 0; i < node->input_count; i++)
            if (pass->stage->graph->values[node->inputs[i]].needs_gradient)
                PT_TRY(add_gradient(pass, node->inputs[i], &slot->output_gradient));
        return PT_OK;
    }
    pt_tensor found;
    PT_TRY(take_result(pass, &slot->output_gradient, node->type->elementwise, node->inputs[0], &found));
    pt_status status = node->type->backward_input(&call, &slot->saved, &slot->output_gradient, &found);
    if (status == PT_OK)
        status = add_gradient(pass, node->inputs[0], &found);
    pt_tensor_release(&found);
    return status;
}

pt_status pt_pass_backward_input(pt_pass *pass, int node) {
    const pt_graph *graph = pass->stage->graph;
    pt_pass_slot *slot = &pass->slots[node];
    slot->output_gradient = pt_tensor_move(&pass->slots[node + 1].gradient);
    if (pt_graph_passes_gradient(graph, node))
        PT_TRY(pass_gradient_back(pass, node));
    pt_tensor_release(&slot->saved);
    if (!pt_node_is_trainable(&graph->nodes[node]))
        pt_tensor_release(&slot->output_gradient);
    return PT_OK;
}

pt_status pt_pass_backward_weight(pt_pass *pass, int node, bool accumulate) {
    pt_layer_call call = call_for(pass, node);
    pt_pass_slot *slot = &pass->slots[node];
    float *gradients[PT_MAX_LAYER_PARAMETERS] = {0};
    for (int i = 0; i < call.node->parameter_count; i++)
        gradients[i] = pt_stage_gradient(pass->stage, node, i);
    PT_TRY(
        call.node->type->backward_weight(&call, &slot->input, &slot->output_gradient, gradients, accumulate));
    pt_tensor_release(&slot->input);
    pt_tensor_release(&slot->output_gradient);
    return PT_OK;
}

void pt_pass_keep_inputs(pt_pass *pass, int first_node, int end_node) {
    for (int index = first_node; index < end_node; index++) {
        const pt_node *node = &pass->stage->graph->nodes[index];
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] <= first_node)
                pass->slots[index].kept[i] = pt_tensor_share(&pass->slots[node->inputs[i]].value);
    }
}

void pt_pass_restore_inputs(pt_pass *pass, int first_node, int end_node) {
    for (int index = first_node; index < end_node; index++) {
        const pt_node *node = &pass->stage->graph->nodes[index];
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] <= first_node) {
                pt_tensor *value = &pass->slots[node->inputs[i]].value;
                pt_tensor_release(value); /* another reader may have restored it */
                *value = pt_tensor_move(&pass->slots[index].kept[i]);
            }
    }
}

void pt_pass_drop_values(pt_pass *pass, int end_node) {
    for (int value = 0; value <= end_node; value++)
        pt_tensor_release(&pass->slots[value].value);
}
