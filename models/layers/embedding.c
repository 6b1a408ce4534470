/* Tables of learned rows: looked up by token, added by position, and added by the type of token. */
#include "models/layer.h"

enum { ROWS, WIDTH, PADDING };

/* Backward only adds to these gradients, or writes part of them. */
static pt_status clear_unless_accumulating(const pt_layer_call *call, pt_gradient gradient) {
    int64_t bytes = pt_shape_count(call->node->parameters[PT_WEIGHT].shape) * (int64_t)sizeof(float);
    return gradient.accumulate ? PT_OK : call->device->backend->zero(call->device, gradient.data, bytes);
}

static pt_status describe_embedding(pt_node *node, const pt_shape *inputs) {
    if (inputs[0].rank + 1 >= PT_MAX_RANK)
        return PT_REFUSE("its input has too many dimensions");
    if (node->options[PADDING] >= node->options[ROWS])
        return PT_REFUSE("its padding_idx is no token of its vocabulary");
    node->shape = inputs[0];
    node->shape.size[node->shape.rank++] = (int64_t)node->options[WIDTH];
    PT_TRY(pt_shape_check(node->shape));
    pt_node_add_parameter(
        node, "weight", PT_SHAPE((int64_t)node->options[ROWS], (int64_t)node->options[WIDTH]), PT_NORMAL, 1);
    node->parameters[PT_WEIGHT].is_operand = true;
    node->cost = PT_ELEMENT_COST * (double)pt_shape_count(node->shape);
    return PT_OK;
}

static pt_lookup lookup_of(const pt_layer_call *call, const pt_tensor *tokens) {
    int64_t padding = call->node->type == &pt_embedding_layer ? (int64_t)call->node->options[PADDING] : -1;
    pt_slice rows = pt_slicing_slice(&call->node->parameters[PT_WEIGHT].slicing, call->slice);
    return (pt_lookup){call->type,
                       pt_tensor_count(tokens),
                       pt_shape_last(call->node->shape),
                       tokens->data,
                       padding >= 0,
                       padding,
                       rows.parts[0]};
}

static pt_status embed(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    pt_lookup lookup = lookup_of(call, inputs);
    return call->device->kernels->embed(call->device, &lookup, call->operands[PT_WEIGHT], output->data);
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
                [WIDTH] = {"width", PT_OPTION_INTEGER, .bounds = {1, INT32_MAX}},
                [PADDING] = {"padding_idx", PT_OPTION_INTEGER, "-1", .bounds = {-1, INT32_MAX}}},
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

static pt_tensor packed_positions(const pt_layer_call *call) {
    return (pt_tensor){(void *)call->documents.positions,
                       PT_SHAPE(call->rows.count, call->node->shape.size[0]), PT_I64};
}

/* Each document of a packed sample counts its own. */
static pt_status add_packed_positions(const pt_layer_call *call, const pt_tensor *input, pt_tensor *output) {
    pt_tensor positions = packed_positions(call), rows;
    PT_TRY(pt_layer_call_take(call, call->type, output->shape, "rows", &rows));
    pt_status status = embed(call, &positions, &rows);
    if (status == PT_OK)
        status = call->device->kernels->add(call->device, call->type, pt_tensor_count(output), input->data,
                                            rows.data, output->data);
    pt_tensor_release(&rows);
    return status;
}

static pt_status add_positions(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    if (call->documents.positions)
        return add_packed_positions(call, inputs, output);
    int64_t samples = call->is_generating ? 1 : call->rows.count,
            used = pt_shape_count(call->node->shape) * (call->is_generating ? call->rows.count : 1);
    const float *first =
        call->parameters[PT_WEIGHT] + call->first_position * pt_shape_last(call->node->shape);
    return call->device->kernels->add_row(call->device, call->type, samples, used, inputs[0].data, first,
                                          output->data);
}

static pt_status sum_positions(const pt_layer_call *call, const pt_tensor *input,
                               const pt_tensor *output_gradient, const pt_gradient *gradients) {
    pt_tensor positions = packed_positions(call);
    if (positions.data)
        return embed_backward(call, &positions, output_gradient, gradients);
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

static pt_status describe_types(pt_node *node, const pt_shape *inputs) {
    node->shape = inputs[0];
    pt_node_add_parameter(node, "weight", PT_SHAPE((int64_t)node->options[ROWS], pt_shape_last(inputs[0])),
                          PT_NORMAL, 1);
    node->cost = PT_ELEMENT_COST * (double)pt_shape_count(node->shape);
    return PT_OK;
}

static pt_status add_first_type(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    int64_t width = pt_shape_last(call->node->shape);
    return call->device->kernels->add_row(call->device, call->type, pt_tensor_count(output) / width, width,
                                          inputs[0].data, call->parameters[PT_WEIGHT], output->data);
}

static pt_status sum_first_type(const pt_layer_call *call, const pt_tensor *input,
                                const pt_tensor *output_gradient, const pt_gradient *gradients) {
    int64_t width = pt_shape_last(call->node->shape);
    PT_TRY(clear_unless_accumulating(call, gradients[PT_WEIGHT]));
    return call->device->kernels->sum_columns(
        call->device, call->type, pt_tensor_count(output_gradient) / width, width, width,
        output_gradient->data, (pt_gradient){gradients[PT_WEIGHT].data, true});
}

/* BERT's. A sample is one text, so every token has the first type. */
const pt_layer_type pt_token_types_layer = {
    .name = "token_types",
    .options = {[ROWS] = {"types", PT_OPTION_INTEGER, .bounds = {1, INT32_MAX}}},
    .weight_source = PT_FROM_GRADIENT,
    .elementwise = true,
    .describe = describe_types,
    .forward = add_first_type,
    .backward_weight = sum_first_type,
};
