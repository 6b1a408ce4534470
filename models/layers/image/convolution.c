/* Convolutions. A transposed one swaps the forward and backward of the convolution from its output to its
 * input. */
#include "models/layer.h"

#include <math.h>

enum { OUT, KERNEL, STRIDE, PADDING, HAS_BIAS, GROUPS, DILATION };
enum { OUTPUT_PADDING = GROUPS }; /* which a transposed one has instead */
enum { OF_IMAGES, OF_SEQUENCES, TRANSPOSED };

static pt_window square_of(const pt_node *node) {
    return (pt_window){.kernel = (int64_t)node->options[KERNEL],
                       .stride = (int64_t)node->options[STRIDE],
                       .padding = (int64_t)node->options[PADDING],
                       .gap = pt_max((int64_t)node->options[DILATION] - 1, 0),
                       .is_line = node->type->variant == OF_SEQUENCES};
}

/* PyTorch draws by the size of a filter, whichever way that is applied. */
static void add_parameters(pt_node *node, int64_t filters, int64_t depth) {
    pt_window square = square_of(node);
    double bound = 1 / sqrt((double)depth * (double)pt_window_taps(&square));
    pt_node_add_parameter(node, "weight", PT_SHAPE(filters, depth, pt_window_rows(&square), square.kernel),
                          PT_UNIFORM, bound);
    if (square.is_line)
        node->parameters[PT_WEIGHT].file_shape = PT_SHAPE(filters, depth, square.kernel);
    if (node->options[HAS_BIAS] != 0)
        pt_node_add_parameter(node, "bias", PT_SHAPE(node->shape.size[0]), PT_UNIFORM, bound);
    node->parameters[PT_WEIGHT].is_operand = node->parameters[PT_BIAS].is_operand = true;
    pt_shape filtered = node->type->variant == TRANSPOSED ? node->input_shape : node->shape;
    node->cost = node->flops =
        2.0 * (double)depth * (double)pt_window_taps(&square) * (double)pt_shape_count(filtered);
}

static pt_status describe(pt_node *node, const pt_shape *inputs) {
    int64_t in = inputs[0].size[0], out = (int64_t)node->options[OUT],
            groups = (int64_t)node->options[GROUPS];
    PT_TRY(pt_node_slide(node, inputs[0], out, square_of(node)));
    if (in % groups != 0 || out % groups != 0)
        return PT_REFUSE("groups must divide both the input's channels (%s) and the output's (%s)",
                         pt_text_number(in).text, pt_text_number(out).text);
    add_parameters(node, out, in / groups);
    return PT_OK;
}

static pt_status describe_transposed(pt_node *node, const pt_shape *inputs) {
    pt_window square = square_of(node);
    PT_TRY(
        pt_node_slide(node, inputs[0], (int64_t)node->options[OUT], (pt_window){.kernel = 1, .stride = 1}));
    for (int axis = 1; axis < 3; axis++) {
        node->shape.size[axis] = (inputs[0].size[axis] - 1) * square.stride + square.kernel -
                                 2 * square.padding + (int64_t)node->options[OUTPUT_PADDING];
        if (node->shape.size[axis] < 1)
            return PT_REFUSE("its padding leaves nothing of its input of the shape %s",
                             pt_shape_text(inputs[0]).text);
    }
    if (node->options[OUTPUT_PADDING] >= (double)square.stride)
        return PT_REFUSE("output_padding must be below the stride");
    PT_TRY(pt_shape_check(node->shape));
    add_parameters(node, inputs[0].size[0], node->shape.size[0]);
    return PT_OK;
}

static pt_status prepare(pt_device *device) {
    return device->backend->prepare_convolutions ? device->backend->prepare_convolutions(device) : PT_OK;
}

static pt_convolution convolution_of(const pt_layer_call *call, pt_kernel_task task, const pt_tensor *input,
                                     const pt_tensor *output) {
    const pt_node *node = call->node;
    if (node->type->variant == TRANSPOSED) {
        const int64_t *in = node->input_shape.size, *out = node->shape.size;
        pt_window square = square_of(node);
        return (pt_convolution){task == PT_PASS_FORWARD         ? PT_PASS_BACKWARD_DATA
                                : task == PT_PASS_BACKWARD_DATA ? PT_PASS_FORWARD
                                                                : task,
                                call->type,
                                {call->rows.count, out[0], out[1], out[2], in[1], in[2], square.kernel,
                                 square.stride, square.padding},
                                in[0],
                                1,
                                output->data,
                                (void *)call->operands[PT_WEIGHT],
                                input->data};
    }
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

static pt_status forward_transposed(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    const pt_kernels *kernels = call->device->kernels;
    pt_convolution convolution = convolution_of(call, PT_PASS_FORWARD, inputs, output);
    PT_TRY(kernels->convolve(call->device, &convolution));
    if (call->node->parameter_count <= PT_BIAS)
        return PT_OK;
    int64_t channels = call->node->shape.size[0];
    pt_tensor bias;
    PT_TRY(pt_layer_call_take(call, PT_F32, PT_SHAPE(channels), "bias", &bias));
    pt_status status =
        kernels->convert(call->device, channels, call->type, call->operands[PT_BIAS], PT_F32, bias.data);
    if (status == PT_OK)
        status = kernels->add_row(call->device, call->type, pt_tensor_count(output) / channels, channels,
                                  output->data, bias.data, output->data);
    pt_tensor_release(&bias);
    return status;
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
    int64_t channels = call->node->shape.size[0];
    if (gradients[PT_BIAS].data)
        PT_TRY(kernels->sum_columns(call->device, call->type, pt_tensor_count(output_gradient) / channels,
                                    channels, channels, output_gradient->data, gradients[PT_BIAS]));
    return convolution.weights ? kernels->convolve(call->device, &convolution) : PT_OK;
}

#define OPTIONS(kernel, stride)                                                                              \
    [OUT] = {"out", PT_OPTION_INTEGER, .bounds = {1, INT32_MAX}},                                            \
    [KERNEL] = {"kernel", PT_OPTION_INTEGER, (kernel), {1, INT16_MAX}},                                      \
    [STRIDE] = {"stride", PT_OPTION_INTEGER, (stride), {1, INT16_MAX}},                                      \
    [PADDING] = {"padding", PT_OPTION_INTEGER, "0", {0, INT16_MAX}},                                         \
    [HAS_BIAS] = {"bias", PT_OPTION_BOOLEAN, "true"}
#define ANY_CONVOLUTION(layer_name, kind)                                                                    \
    .name = (layer_name), .variant = (kind), .order = PT_CHANNELS_LAST, .prepare = prepare,                  \
    .backward_input = backward_input, .backward_weight = backward_weight
#define PLAIN                                                                                                \
    .options = {OPTIONS("3", "1"), [GROUPS] = {"groups", PT_OPTION_INTEGER, "1", {1, INT32_MAX}},            \
                [DILATION] = {"dilation", PT_OPTION_INTEGER, "1", {1, INT16_MAX}}},                          \
    .can_apply_relu = true, .describe = describe, .forward = forward

const pt_layer_type pt_conv2d_layer = {ANY_CONVOLUTION("conv2d", OF_IMAGES), PLAIN};
const pt_layer_type pt_conv1d_layer = {ANY_CONVOLUTION("conv1d", OF_SEQUENCES), PLAIN};
const pt_layer_type pt_conv_transpose2d_layer = {
    ANY_CONVOLUTION("conv_transpose2d", TRANSPOSED),
    .options =
        {OPTIONS("2", "2"), [OUTPUT_PADDING] = {"output_padding", PT_OPTION_INTEGER, "0", {0, INT16_MAX}}},
    .describe = describe_transposed, .forward = forward_transposed};
