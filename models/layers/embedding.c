/* Two tables of learned rows: one looked up by token, and one added by position. */
#include "models/layer.h"

enum { ROWS, WIDTH };

/* Backward only adds to these gradients, or writes part of them. */
static pt_status clear_unless_accumulating(const pt_layer_call *call, pt_gradient gradient) {
    int64_t bytes = pt_shape_count(call->node->parameters[PT_WEIGHT].shape) * (int64_t)sizeof(float);
    return gradient.accumulate ? PT_OK : call->device->backend->zero(call->device, gradient.data, bytes);
}

static pt_status describe_embedding(pt_node *node, const pt_shape *inputs) {
    if (inputs[0].rank + 1 >= PT_MAX_RANK)
        return PT_REFUSE("its input has too many dimensions");
    node->shape = inputs[0];
    node->shape.size[node->shape.rank++] = (int64_t)node->options[WIDTH];
    PT_TRY(pt_shape_check(node->shape));
    pt_node_add_parameter(
        node, "weight", PT_SHAPE((int64_t)node->options[ROWS], (int64_t)node->options[WIDTH]), PT_NORMAL, 1);
    node->cost = PT_ELEMENT_COST * (double)pt_shape_count(node->shape);
    return PT_OK;
}

static pt_lookup lookup_of(const pt_layer_call *call, const pt_tensor *tokens) {
    return (pt_lookup){call->type, pt_tensor_count(tokens), pt_shape_last(call->node->shape), tokens->data};
}

static pt_status embed(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    pt_lookup lookup = lookup_of(call, inputs);
    return call->device->kernels->embed(call->device, &lookup, call->parameters[PT_WEIGHT], output->data);
}

static pt_status embed_backward(const pt_layer_call *call, const pt_tensor *input,
                                const pt_tensor *output_gradient, const pt_gradient *gradients) {
    pt_lookup lookup = lookup_of(call, input);
    PT_TRY(clear_unless_accumulating(call, gradients[PT_WEIGHT]));
    return call->device->kernels->embed_backward(call->device, &lookup, output_gradient->data,
                                                 gradients[PT_WEIGHT].data);
}

const pt_layer_type pt_embedding_layer = {
    .name = "embedding",
    .options = {[ROWS] = {"vocab", PT_OPTION_INTEGER, .bounds = {1, INT32_MAX}},
                [WIDTH] = {"width", PT_OPTION_INTEGER, .bounds = {1, INT32_MAX}}},
    .reads_tokens = true,
    .describe = describe_embedding,
    .forward = embed,
    .backward_weight = embed_backward,
};

static pt_status describe_positions(pt_node *node, const pt_shape *inputs) {
    int64_t context = (int64_t)node->options[ROWS];
    if (inputs[0].rank != 2)
        return PT_REFUSE("positions takes a sequence of the shape (T, W), not %s",
                         pt_shape_text(inputs[0]).text);
    if (inputs[0].size[0] > context)
        return PT_REFUSE("it has %s, but a sample has %s", pt_text_counted(context, "position").text,
                         pt_text_counted(inputs[0].size[0], "token").text);
    node->shape = inputs[0];
    pt_node_add_parameter(node, "weight", PT_SHAPE(context, inputs[0].size[1]), PT_NORMAL, 1);
    node->cost = PT_ELEMENT_COST * (double)pt_shape_count(node->shape);
    return PT_OK;
}

static pt_status add_positions(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    return call->device->kernels->add_row(call->device, call->type, call->rows.count,
                                          pt_shape_count(call->node->shape), inputs[0].data,
                                          call->parameters[PT_WEIGHT], output->data);
}

static pt_status sum_positions(const pt_layer_call *call, const pt_tensor *input,
                               const pt_tensor *output_gradient, const pt_gradient *gradients) {
    int64_t used = pt_shape_count(call->node->shape);
    PT_TRY(clear_unless_accumulating(call, gradients[PT_WEIGHT]));
    return call->device->kernels->sum_columns(call->device, call->type, call->rows.count, used, used,
                                              output_gradient->data,
                                              (pt_gradient){gradients[PT_WEIGHT].data, true});
}

const pt_layer_type pt_positions_layer = {
    .name = "positions",
    .options = {[ROWS] = {"context", PT_OPTION_INTEGER, .bounds = {1, INT32_MAX}}},
    .weight_source = PT_FROM_GRADIENT,
    .elementwise = true,
    .describe = describe_positions,
    .forward = add_positions,
    .backward_weight = sum_positions,
};
