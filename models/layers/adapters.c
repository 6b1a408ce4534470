/* Nodes that bring a value into the type or the order that its reader needs. */
#include "models/layer.h"

static pt_status describe(pt_node *node, const pt_shape *inputs) {
    node->shape = inputs[0];
    node->cost = PT_ELEMENT_COST * (double)pt_shape_count(node->shape);
    return PT_OK;
}

static pt_status round_input(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    return call->device->kernels->convert(call->device, pt_tensor_count(output), inputs[0].type,
                                          inputs[0].data, output->type, output->data);
}

static pt_status widen_gradient(const pt_layer_call *call, const pt_saved *saved,
                                const pt_tensor *output_gradient, pt_tensor *input_gradient) {
    return round_input(call, output_gradient, input_gradient);
}

/* It reads only the model's input. */
const pt_layer_type pt_rounding_layer = {.name = "rounding",
                                         .order = PT_AS_IT_COMES,
                                         .describe = describe,
                                         .forward = round_input,
                                         .backward_input = widen_gradient};

static pt_status reorder(const pt_layer_call *call, bool to_channels_last, const pt_tensor *from,
                         pt_tensor *to) {
    int64_t channels = call->node->shape.size[0], pixels = pt_shape_count(call->node->shape) / channels;
    return call->device->kernels->transpose(call->device, call->type, call->rows.count,
                                            to_channels_last ? channels : pixels,
                                            to_channels_last ? pixels : channels, from->data, to->data);
}

static pt_status forward(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    return reorder(call, call->node->type->order == PT_CHANNELS_LAST, inputs, output);
}

static pt_status backward_input(const pt_layer_call *call, const pt_saved *saved,
                                const pt_tensor *output_gradient, pt_tensor *input_gradient) {
    return reorder(call, call->node->type->order != PT_CHANNELS_LAST, output_gradient, input_gradient);
}

#define REORDERING(new_order)                                                                                \
    .name = "reordering", .order = (new_order), .describe = describe, .forward = forward,                    \
    .backward_input = backward_input

const pt_layer_type pt_to_channels_last_layer = {REORDERING(PT_CHANNELS_LAST)};
const pt_layer_type pt_from_channels_last_layer = {REORDERING(PT_AS_SHAPED)};

static pt_status describe_pixels(pt_node *node, const pt_shape *inputs) {
    node->shape = PT_SHAPE(inputs[0].size[1], inputs[0].size[2], inputs[0].size[0]);
    return PT_OK;
}

/* An image whose channels lie last, under the shape that says so. */
const pt_layer_type pt_pixels_layer = {.name = "pixels", .describe = describe_pixels};
