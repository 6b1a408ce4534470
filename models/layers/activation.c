#include "models/layer.h"

enum { APPROXIMATE };

static pt_activation activation_of(const pt_node *node) {
    return node->options[APPROXIMATE] != 0 ? PT_GELU_TANH : (pt_activation)node->type->variant;
}

static pt_status describe(pt_node *node, const pt_shape *inputs) {
    node->shape = inputs[0];
    node->saves = pt_activation_saves_output(activation_of(node)) ? PT_SAVES_OUTPUT : PT_SAVES_INPUT(0);
    node->cost =
        (activation_of(node) == PT_RELU ? 1.0 : 4.0) * PT_ELEMENT_COST * (double)pt_shape_count(node->shape);
    return PT_OK;
}

static pt_status forward(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    return call->device->kernels->activate(call->device, activation_of(call->node), call->type,
                                           pt_tensor_count(output), inputs[0].data, output->data);
}

static pt_status backward_input(const pt_layer_call *call, const pt_saved *saved,
                                const pt_tensor *output_gradient, pt_tensor *input_gradient) {
    const pt_tensor *value = call->node->saves & PT_SAVES_OUTPUT ? &saved->output : saved->inputs;
    return call->device->kernels->activate_backward(call->device, activation_of(call->node), call->type,
                                                    pt_tensor_count(value), value->data,
                                                    output_gradient->data, input_gradient->data);
}

#define ACTIVATION(layer_name, activation)                                                                   \
    .name = (layer_name), .variant = (activation), .order = PT_AS_IT_COMES, .elementwise = true,             \
    .is_activation = true, .describe = describe, .forward = forward, .backward_input = backward_input

static const char *const approximations[] = {"none", "tanh", NULL};

const pt_layer_type pt_relu_layer = {ACTIVATION("relu", PT_RELU)};
const pt_layer_type pt_silu_layer = {ACTIVATION("silu", PT_SILU)};
const pt_layer_type pt_tanh_layer = {ACTIVATION("tanh", PT_TANH)};
const pt_layer_type pt_sigmoid_layer = {ACTIVATION("sigmoid", PT_SIGMOID)};
const pt_layer_type pt_gelu_layer = {
    ACTIVATION("gelu", PT_GELU),
    .options = {[APPROXIMATE] = {"approximate", PT_OPTION_CHOICE, "none", .choices = approximations}},
};
