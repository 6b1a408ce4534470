/* output (rows, out) = input (rows, in) · weightᵀ + bias, where rows covers every dimension but the last. */
#include "models/layers/linear.h"

#include <math.h>

enum { TIE = PT_LINEAR_TRANSPOSED + 1 };

static pt_status describe(pt_node *node, const pt_shape *inputs) {
    int64_t in = pt_shape_last(inputs[0]), out = (int64_t)node->options[PT_LINEAR_OUT];
    node->shape = inputs[0];
    node->shape.size[node->shape.rank - 1] = out;
    PT_TRY(pt_shape_check(node->shape));
    pt_node_add_parameter(node, "weight", PT_SHAPE(out, in), PT_UNIFORM, 1 / sqrt((double)in));
    if (node->options[PT_LINEAR_HAS_BIAS] != 0)
        pt_node_add_parameter(node, "bias", PT_SHAPE(out), PT_UNIFORM, 1 / sqrt((double)in));
    node->parameters[PT_WEIGHT].is_operand = node->parameters[PT_BIAS].is_operand = true;
    node->parameters[PT_WEIGHT].is_transposed_in_file = node->options[PT_LINEAR_TRANSPOSED] != 0;
    node->cost = node->flops = 2.0 * (double)in * (double)pt_shape_count(node->shape);
    return PT_OK;
}

static int64_t in_of(const pt_layer_call *call) {
    return pt_shape_last(call->node->input_shape);
}

static int64_t out_of(const pt_layer_call *call) {
    return pt_shape_last(call->node->shape);
}

pt_status pt_linear_forward(const pt_layer_call *call, pt_linear_rows rows) {
    pt_matmul product = {.rows = rows.count,
                         .columns = rows.width,
                         .depth = in_of(call),
                         .type = call->type,
                         .c_type = call->type,
                         .a = rows.inputs,
                         .b = call->operands[PT_WEIGHT],
                         .transpose_b = true,
                         .c = rows.outputs,
                         .accumulate = call->node->adds_residual,
                         .bias = call->operands[PT_BIAS],
                         .relu = call->node->applies_relu,
                         .may_drop_nan = call->is_training /* where the gradients show an overflow */};
    return call->device->kernels->matmul(call->device, &product);
}

pt_status pt_linear_backward_input(const pt_layer_call *call, pt_linear_rows rows) {
    pt_matmul product = {.rows = rows.count,
                         .columns = in_of(call),
                         .depth = rows.width,
                         .type = call->type,
                         .c_type = call->type,
                         .a = rows.outputs,
                         .b = call->operands[PT_WEIGHT],
                         .c = rows.inputs,
                         .accumulate = call->gradient_addend != NULL};
    return call->device->kernels->matmul(call->device, &product);
}

pt_status pt_linear_backward_weight(const pt_layer_call *call, pt_linear_rows rows,
                                    const pt_gradient *gradients) {
    pt_matmul product = {.rows = rows.width,
                         .columns = in_of(call),
                         .depth = rows.count,
                         .type = call->type,
                         .c_type = PT_F32,
                         .a = rows.outputs,
                         .transpose_a = true,
                         .b = rows.inputs,
                         .c = gradients[PT_WEIGHT].data,
                         .accumulate = gradients[PT_WEIGHT].accumulate};
    const pt_kernels *kernels = call->device->kernels;
    if (gradients[PT_BIAS].data)
        PT_TRY(kernels->sum_columns(call->device, call->type, rows.count, rows.width, rows.width,
                                    rows.outputs, gradients[PT_BIAS]));
    return product.c ? kernels->matmul(call->device, &product) : PT_OK;
}

static pt_linear_rows rows_of(const pt_layer_call *call, const pt_tensor *input, const pt_tensor *output) {
    return (pt_linear_rows){pt_tensor_count(output) / out_of(call), out_of(call), input->data, output->data};
}

/* The product is added to `result`, which usually is the addend already. */
static pt_status start_from(const pt_layer_call *call, const void *addend, pt_tensor *result) {
    return !addend || addend == result->data
               ? PT_OK
               : call->device->backend->copy(call->device, PT_STREAM_COMPUTE, PT_WITHIN_DEVICE, result->data,
                                             addend, pt_tensor_bytes(result));
}

static pt_status forward(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    PT_TRY(start_from(call, inputs[1].data, output));
    return pt_linear_forward(call, rows_of(call, inputs, output));
}

static pt_status backward_input(const pt_layer_call *call, const pt_saved *saved,
                                const pt_tensor *output_gradient, pt_tensor *input_gradient) {
    PT_TRY(start_from(call, call->gradient_addend, input_gradient));
    return pt_linear_backward_input(call, rows_of(call, input_gradient, output_gradient));
}

static pt_status backward_weight(const pt_layer_call *call, const pt_tensor *input,
                                 const pt_tensor *output_gradient, const pt_gradient *gradients) {
    return pt_linear_backward_weight(call, rows_of(call, input, output_gradient), gradients);
}

const pt_layer_type pt_linear_layer = {
    .name = "linear",
    .options = {[PT_LINEAR_OUT] = {"out", PT_OPTION_INTEGER, .bounds = {1, INT32_MAX}},
                [PT_LINEAR_HAS_BIAS] = {"bias", PT_OPTION_BOOLEAN, "true"},
                [PT_LINEAR_TRANSPOSED] = {"transposed", PT_OPTION_BOOLEAN, "false"},
                [TIE] = {"tie", PT_OPTION_TIE, ""}},
    .can_apply_relu = true,
    .accumulates = true,
    .describe = describe,
    .forward = forward,
    .backward_input = backward_input,
    .backward_weight = backward_weight,
};
