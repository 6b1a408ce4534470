/* One row of a sequence, or the mean of them, without its padding. */
#include "models/layer.h"

static pt_status describe(pt_node *node, const pt_shape *inputs) {
    if (inputs[0].rank != 2)
        return PT_REFUSE("pool takes a sequence of the shape (T, W), not %s%s", pt_shape_text(inputs[0]).text,
                         inputs[0].rank == 3 ? "; global_avgpool takes images" : "");
    node->shape = PT_SHAPE(inputs[0].size[1]);
    node->cost = PT_ELEMENT_COST * (double)pt_shape_count(inputs[0]);
    return PT_OK;
}

static pt_pooling pooling_of(const pt_layer_call *call) {
    const int64_t *size = call->node->input_shape.size;
    return (pt_pooling){(pt_pooling_kind)(PT_FIRST_PLACE + (int)call->node->options[0]),
                        call->type,
                        {call->rows.count, size[1], 1, size[0], 1, 1},
                        .lengths = call->documents.lengths};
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

static const char *const kinds[] = {"first", "last", "mean", NULL};

const pt_layer_type pt_pool_layer = {
    .name = "pool",
    .options = {{"kind", PT_OPTION_CHOICE, .choices = kinds}},
    .describe = describe,
    .forward = forward,
    .backward_input = backward_input,
};
