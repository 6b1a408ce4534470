/* Nearest neighbour: each pixel becomes a square of them. */
#include "models/layer.h"

static pt_status describe(pt_node *node, const pt_shape *inputs) {
    PT_TRY(pt_node_slide(node, inputs[0], inputs[0].size[0], (pt_window){.kernel = 1, .stride = 1}));
    for (int axis = 1; axis < 3; axis++)
        node->shape.size[axis] *= (int64_t)node->options[0];
    node->cost = PT_ELEMENT_COST * (double)pt_shape_count(node->shape);
    return pt_shape_check(node->shape);
}

/* It fills the first line of each square, and then copies whole lines. */
static pt_status forward(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    const int64_t *size = call->node->input_shape.size;
    int64_t factor = (int64_t)call->node->options[0], channels = size[0], lines = call->rows.count * size[1],
            line = size[2] * factor * channels;
    pt_type type = call->type;
    for (int64_t i = 0; i < factor; i++)
        PT_TRY(call->device->kernels->copy_rows(call->device,
                                                &(pt_row_copy){lines,
                                                               size[2],
                                                               channels,
                                                               type,
                                                               type,
                                                               inputs[0].data,
                                                               pt_element(type, output->data, i * channels),
                                                               {channels, size[2] * channels},
                                                               {factor * channels, factor * line}}));
    return call->device->kernels->copy_rows(call->device, &(pt_row_copy){lines,
                                                                         factor - 1,
                                                                         line,
                                                                         type,
                                                                         type,
                                                                         output->data,
                                                                         pt_element(type, output->data, line),
                                                                         {0, factor * line},
                                                                         {line, factor * line}});
}

static pt_status backward_input(const pt_layer_call *call, const pt_saved *saved,
                                const pt_tensor *output_gradient, pt_tensor *input_gradient) {
    const int64_t *in = call->node->input_shape.size, *out = call->node->shape.size;
    int64_t factor = (int64_t)call->node->options[0];
    pt_pooling mean = {
        PT_AVERAGE, call->type, {call->rows.count, in[0], out[1], out[2], in[1], in[2], factor, factor}};
    PT_TRY(call->device->kernels->pool(call->device, &mean, output_gradient->data, input_gradient->data));
    return call->device->kernels->scale(call->device, call->type, pt_tensor_count(input_gradient),
                                        (float)(factor * factor), input_gradient->data, input_gradient->data);
}

const pt_layer_type pt_upsample_layer = {
    .name = "upsample",
    .options = {{"factor", PT_OPTION_INTEGER, .bounds = {1, PT_LARGEST_POOL}}},
    .order = PT_CHANNELS_LAST,
    .describe = describe,
    .forward = forward,
    .backward_input = backward_input,
};
