#include "models/layer.h"

enum { SIZE, STRIDE, PADDING }; /* the size is the kernel's, or that of an adaptive pool's output */

static pt_window square_of(const pt_node *node) {
    int64_t kernel = (int64_t)node->options[SIZE], stride = (int64_t)node->options[STRIDE];
    return (pt_window){
        .kernel = kernel, .stride = stride > 0 ? stride : kernel, .padding = (int64_t)node->options[PADDING]};
}

static pt_status describe(pt_node *node, const pt_shape *inputs) {
    pt_window square = square_of(node);
    if (node->type->variant == PT_ADAPTIVE_AVERAGE) {
        int64_t channels = inputs[0].size[0];
        PT_TRY(pt_node_slide(node, inputs[0], channels, (pt_window){.kernel = 1, .stride = 1}));
        node->shape =
            square.kernel > 0 ? PT_SHAPE(channels, square.kernel, square.kernel) : PT_SHAPE(channels);
    } else if (square.padding > square.kernel / 2) {
        return PT_REFUSE("padding may be half of the kernel at most");
    } else {
        PT_TRY(pt_node_slide(node, inputs[0], inputs[0].size[0], square));
    }
    node->aux_bytes =
        node->type->variant == PT_MAXIMUM ? pt_shape_count(node->shape) * (int64_t)sizeof(uint16_t) : 0;
    node->cost = PT_ELEMENT_COST * (double)pt_shape_count(inputs[0]);
    return PT_OK;
}

static pt_pooling pooling_of(const pt_layer_call *call) {
    return (pt_pooling){(pt_pooling_kind)call->node->type->variant, call->type,
                        pt_layer_call_window(call, square_of(call->node)), call->aux,
                        .undoes_relu = call->node->masks_as_relu};
}

static pt_status forward(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    pt_pooling pooling = pooling_of(call);
    return call->device->kernels->pool(call->device, &pooling, inputs[0].data, output->data);
}

static pt_status backward_input(const pt_layer_call *call, const pt_saved *saved,
                                const pt_tensor *output_gradient, pt_tensor *input_gradient) {
    pt_pooling pooling = pooling_of(call);
    return call->device->kernels->pool_backward(call->device, &pooling, output_gradient->data,
                                                input_gradient->data);
}

#define POOLING(layer_name, kind)                                                                            \
    .name = (layer_name), .variant = (kind), .order = PT_CHANNELS_LAST, .describe = describe,                \
    .forward = forward, .backward_input = backward_input
#define SLIDING                                                                                              \
    .options = {[SIZE] = {"kernel", PT_OPTION_INTEGER, .bounds = {1, PT_LARGEST_POOL}},                      \
                [STRIDE] = {"stride", PT_OPTION_INTEGER, "", {1, INT16_MAX}},                                \
                [PADDING] = {"padding", PT_OPTION_INTEGER, "0", {0, INT16_MAX}}}

const pt_layer_type pt_maxpool2d_layer = {POOLING("maxpool2d", PT_MAXIMUM), SLIDING};
const pt_layer_type pt_avgpool2d_layer = {POOLING("avgpool2d", PT_AVERAGE), SLIDING};
const pt_layer_type pt_global_avgpool_layer = {POOLING("global_avgpool", PT_ADAPTIVE_AVERAGE)};
const pt_layer_type pt_adaptive_avgpool2d_layer = {
    POOLING("adaptive_avgpool2d", PT_ADAPTIVE_AVERAGE),
    .options = {[SIZE] = {"size", PT_OPTION_INTEGER, .bounds = {1, INT16_MAX}}}};
