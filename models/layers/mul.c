/* Element-wise products: with another value, and with a number. */
#include "models/layer.h"

static pt_status describe(pt_node *node, const pt_shape *inputs) {
    if (!pt_shape_equal(inputs[0], inputs[1]))
        return PT_REFUSE("can't multiply values of the shapes %s and %s", pt_shape_text(inputs[0]).text,
                         pt_shape_text(inputs[1]).text);
    node->shape = inputs[0];
    node->saves = PT_SAVES_INPUT(0) | PT_SAVES_INPUT(1);
    node->cost = PT_ELEMENT_COST * (double)pt_shape_count(node->shape);
    return PT_OK;
}

static pt_multiplication multiplication_of(const pt_layer_call *call, const pt_tensor *inputs) {
    return (pt_multiplication){call->type, pt_tensor_count(inputs), call->node->applies_silu, inputs[0].data,
                               inputs[1].data};
}

static pt_status forward(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    pt_multiplication multiplication = multiplication_of(call, inputs);
    multiplication.product = output->data;
    return call->device->kernels->multiply(call->device, &multiplication);
}

static pt_status backward_input(const pt_layer_call *call, const pt_saved *saved,
                                const pt_tensor *output_gradient, pt_tensor *input_gradients) {
    pt_multiplication multiplication = multiplication_of(call, saved->inputs);
    multiplication.gradient = output_gradient->data;
    multiplication.a_gradient = input_gradients[0].data;
    multiplication.b_gradient = input_gradients[1].data;
    return call->device->kernels->multiply(call->device, &multiplication);
}

const pt_layer_type pt_mul_layer = {
    .name = "mul",
    .options = {{.name = "with", .kind = PT_OPTION_LAYER}},
    .order = PT_AS_IT_COMES,
    .elementwise = true,
    .describe = describe,
    .forward = forward,
    .backward_input = backward_input,
};

static pt_status describe_scale(pt_node *node, const pt_shape *inputs) {
    node->shape = inputs[0];
    node->cost = PT_ELEMENT_COST * (double)pt_shape_count(node->shape);
    return PT_OK;
}

static pt_status scale(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    return call->device->kernels->scale(call->device, call->type, pt_tensor_count(output),
                                        (float)call->node->options[0], inputs[0].data, output->data);
}

static pt_status scale_gradient(const pt_layer_call *call, const pt_saved *saved,
                                const pt_tensor *output_gradient, pt_tensor *input_gradient) {
    return scale(call, output_gradient, input_gradient);
}

const pt_layer_type pt_scale_layer = {
    .name = "scale",
    .order = PT_AS_IT_COMES,
    .elementwise = true,
    .describe = describe_scale,
    .forward = scale,
    .backward_input = scale_gradient,
};
