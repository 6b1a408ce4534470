#include "models/layer.h"

#include <math.h>

enum { OUT, KERNEL, STRIDE, PADDING, GROUPS, HAS_BIAS };

static pt_window square_of(const pt_node *node) {
    return (pt_window){.kernel = (int64_t)node->options[KERNEL],
                       .stride = (int64_t)node->options[STRIDE],
                       .padding = (int64_t)node->options[PADDING]};
}

static pt_status describe(pt_node *node, const pt_shape *inputs) {
    int64_t in = inputs[0].size[0], out = (int64_t)node->options[OUT],
            groups = (int64_t)node->options[GROUPS], kernel = square_of(node).kernel;
    PT_TRY(pt_node_slide(node, inputs[0], out, square_of(node)));
    if (in % groups != 0 || out % groups != 0)
        return PT_REFUSE("groups must divide both the input's channels (%s) and the output's (%s)",
                         pt_text_number(in).text, pt_text_number(out).text);
    in /= groups;
    double taps = (double)in * (double)(kernel * kernel);
    pt_node_add_parameter(node, "weight", PT_SHAPE(out, in, kernel, kernel), PT_UNIFORM, 1 / sqrt(taps));
    if (node->options[HAS_BIAS] != 0)
        pt_node_add_parameter(node, "bias", PT_SHAPE(out), PT_UNIFORM, 1 / sqrt(taps));
    node->parameters[PT_WEIGHT].is_operand = node->parameters[PT_BIAS].is_operand = true;
    node->cost = node->flops = 2.0 * taps * (double)pt_shape_count(node->shape);
    return PT_OK;
}

static pt_status prepare(pt_device *device) {
    return device->backend->prepare_convolutions ? device->backend->prepare_convolutions(device) : PT_OK;
}

static pt_convolution convolution_of(const pt_layer_call *call, pt_kernel_task task, const pt_tensor *input,
                                     const pt_tensor *output) {
    const pt_node *node = call->node;
    return (pt_convolution){.task = task,
                            .type = call->type,
                            .window = pt_layer_call_window(call, square_of(node)),
                            .out_channels = node->shape.size[0],
                            .groups = (int64_t)node->options[GROUPS],
                            .input = input->data,
                            .weights = (void *)call->operands[PT_WEIGHT],
                            .output = output->data};
}

static pt_status forward(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    pt_convolution convolution = convolution_of(call, PT_PASS_FORWARD, inputs, output);
    convolution.bias = call->operands[PT_BIAS];
    convolution.relu = call->node->applies_relu;
    return call->device->kernels->convolve(call->device, &convolution);
}

static pt_status backward_input(const pt_layer_call *call, const pt_saved *saved,
                                const pt_tensor *output_gradient, pt_tensor *input_gradient) {
    pt_convolution convolution = convolution_of(call, PT_PASS_BACKWARD_DATA, input_gradient, output_gradient);
    return call->device->kernels->convolve(call->device, &convolution);
}

static pt_status backward_weight(const pt_layer_call *call, const pt_tensor *input,
                                 const pt_tensor *output_gradient, const pt_gradient *gradients) {
    pt_convolution convolution = convolution_of(call, PT_PASS_BACKWARD_WEIGHTS, input, output_gradient);
    convolution.weights = gradients[PT_WEIGHT].data;
    convolution.accumulate = gradients[PT_WEIGHT].accumulate;
    const pt_kernels *kernels = call->device->kernels;
    int64_t channels = convolution.out_channels;
    if (gradients[PT_BIAS].data)
        PT_TRY(kernels->sum_columns(call->device, call->type, pt_tensor_count(output_gradient) / channels,
                                    channels, channels, output_gradient->data, gradients[PT_BIAS]));
    return convolution.weights ? kernels->convolve(call->device, &convolution) : PT_OK;
}

const pt_layer_type pt_conv2d_layer = {
    .name = "conv2d",
    .options = {[OUT] = {"out", PT_OPTION_INTEGER, .bounds = {1, INT32_MAX}},
                [KERNEL] = {"kernel", PT_OPTION_INTEGER, "3", {1, INT16_MAX}},
                [STRIDE] = {"stride", PT_OPTION_INTEGER, "1", {1, INT16_MAX}},
                [PADDING] = {"padding", PT_OPTION_INTEGER, "0", {0, INT16_MAX}},
                [GROUPS] = {"groups", PT_OPTION_INTEGER, "1", {1, INT32_MAX}},
                [HAS_BIAS] = {"bias", PT_OPTION_BOOLEAN, "true"}},
    .order = PT_CHANNELS_LAST,
    .can_apply_relu = true,
    .describe = describe,
    .prepare = prepare,
    .forward = forward,
    .backward_input = backward_input,
    .backward_weight = backward_weight,
};
