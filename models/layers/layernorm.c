#include "models/layer.h"

enum { CENTRED, RMS };

static pt_status describe(pt_node *node, const pt_shape *inputs) {
    int64_t group = (int64_t)node->options[PT_NORM_WIDTH],
            width = group > 0 ? group : pt_shape_last(inputs[0]);
    node->shape = inputs[0];
    pt_node_add_parameter(node, "weight", PT_SHAPE(width), PT_CONSTANT, 1);
    if (node->type->variant == CENTRED)
        pt_node_add_parameter(node, "bias", PT_SHAPE(width), PT_CONSTANT, 0);
    node->saves = PT_SAVES_INPUT(0);
    node->aux_bytes = pt_shape_count(node->shape) / width * (int64_t)sizeof(pt_row_statistics);
    node->cost = 2.0 * PT_ELEMENT_COST * (double)pt_shape_count(node->shape);
    return PT_OK;
}

static pt_layer_norm norm_of(const pt_layer_call *call, pt_kernel_task task, const pt_tensor *input) {
    int64_t width = call->node->parameters[PT_WEIGHT].shape.size[0];
    return (pt_layer_norm){.task = task,
                           .type = call->type,
                           .rows = pt_tensor_count(input) / width,
                           .width = width,
                           .epsilon = (float)call->node->options[PT_NORM_EPSILON],
                           .is_rms = call->node->type->variant == RMS,
                           .weight = call->parameters[PT_WEIGHT],
                           .bias = call->parameters[PT_BIAS],
                           .input = input->data,
                           .addends = {call->addends[0], call->addends[1]},
                           .gradient_addend = call->gradient_addend,
                           .statistics = call->aux};
}

static pt_status forward(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    pt_layer_norm norm = norm_of(call, PT_PASS_FORWARD, inputs);
    norm.result = output->data;
    return call->device->kernels->layer_norm(call->device, &norm);
}

static pt_status backward_input(const pt_layer_call *call, const pt_saved *saved,
                                const pt_tensor *output_gradient, pt_tensor *input_gradient) {
    pt_layer_norm norm = norm_of(call, PT_PASS_BACKWARD_DATA, saved->inputs);
    norm.output_gradient = output_gradient->data;
    norm.result = input_gradient->data;
    return call->device->kernels->layer_norm(call->device, &norm);
}

static pt_status backward_weight(const pt_layer_call *call, const pt_tensor *input,
                                 const pt_tensor *output_gradient, const pt_gradient *gradients) {
    pt_layer_norm norm = norm_of(call, PT_PASS_BACKWARD_WEIGHTS, input);
    norm.output_gradient = output_gradient->data;
    norm.weight_gradient = gradients[PT_WEIGHT];
    norm.bias_gradient = gradients[PT_BIAS];
    return call->device->kernels->layer_norm(call->device, &norm);
}

#define NORM(layer_name, kind, epsilon)                                                                      \
    .name = (layer_name), .variant = (kind),                                                                 \
    .options = {[PT_NORM_EPSILON] = {"eps", PT_OPTION_REAL, (epsilon), {1e-30, 1e30}}},                      \
    .can_take_over_adds = true, .describe = describe, .forward = forward, .backward_input = backward_input,  \
    .backward_weight = backward_weight

const pt_layer_type pt_layernorm_layer = {NORM("layernorm", CENTRED, "1e-5")};
const pt_layer_type pt_rmsnorm_layer = {NORM("rmsnorm", RMS, "1e-6")};
