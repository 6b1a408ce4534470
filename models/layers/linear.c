/* output (rows, out) = input (rows, in) · weightᵀ + bias, where rows covers every dimension but the last. */
#include "models/layer.h"

#include <math.h>

enum { OUT, HAS_BIAS };
enum { WEIGHT, BIAS };

static pt_status describe(pt_node *node, const pt_shape *inputs) {
    int64_t in = pt_shape_last(inputs[0]), out = (int64_t)node->options[OUT];
    node->shape = inputs[0];
    node->shape.size[node->shape.rank - 1] = out;
    PT_TRY(pt_shape_check(node->shape));
    float bound = (float)(1.0 / sqrt((double)in));
    pt_node_add_parameter(node, "weight", PT_SHAPE(out, in), bound);
    if (node->options[HAS_BIAS] != 0)
        pt_node_add_parameter(node, "bias", PT_SHAPE(out), bound);
    node->cost = 2.0 * (double)in * (double)pt_shape_count(node->shape);
    return PT_OK;
}

typedef struct {
    int64_t rows, in, out;
} sizes;

static sizes sizes_of(const pt_layer_call *call, const pt_tensor *output) {
    const int64_t *weight = call->node->parameters[WEIGHT].shape.size;
    return (sizes){.rows = pt_tensor_count(output) / weight[0], .in = weight[1], .out = weight[0]};
}

static pt_status forward(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    sizes size = sizes_of(call, output);
    pt_matmul product = {.rows = size.rows,
                         .columns = size.out,
                         .depth = size.in,
                         .a = inputs[0].data,
                         .b = call->parameters[WEIGHT],
                         .transpose_b = true,
                         .c = output->data,
                         .bias = call->parameters[BIAS],
                         .relu = call->node->applies_relu};
    return call->device->kernels->matmul(call->device, &product);
}

static pt_status backward_input(const pt_layer_call *call, const pt_tensor *saved,
                                const pt_tensor *output_gradient, pt_tensor *input_gradient) {
    sizes size = sizes_of(call, output_gradient);
    pt_matmul product = {.rows = size.rows,
                         .columns = size.in,
                         .depth = size.out,
                         .a = output_gradient->data,
                         .b = call->parameters[WEIGHT],
                         .c = input_gradient->data};
    return call->device->kernels->matmul(call->device, &product);
}

static pt_status backward_weight(const pt_layer_call *call, const pt_tensor *input,
                                 const pt_tensor *output_gradient, float *const *gradients, bool accumulate) {
    sizes size = sizes_of(call, output_gradient);
    pt_matmul product = {.rows = size.out,
                         .columns = size.in,
                         .depth = size.rows,
                         .a = output_gradient->data,
                         .transpose_a = true,
                         .b = input->data,
                         .c = gradients[WEIGHT],
                         .accumulate = accumulate};
    const pt_kernels *kernels = call->device->kernels;
    if (gradients[BIAS])
        PT_TRY(kernels->sum_columns(call->device, size.rows, size.out, output_gradient->data, accumulate,
                                    gradients[BIAS]));
    return gradients[WEIGHT] ? kernels->matmul(call->device, &product) : PT_OK;
}

const pt_layer_type pt_linear_layer = {
    .name = "linear",
    .options = {[OUT] = {"out", PT_OPTION_INTEGER, .bounds = {1, INT32_MAX}},
                [HAS_BIAS] = {"bias", PT_OPTION_BOOLEAN, "true"}},
    .can_apply_relu = true,
    .describe = describe,
    .forward = forward,
    .backward_input = backward_input,
    .backward_weight = backward_weight,
};
