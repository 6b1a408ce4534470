/* Each row of the output is a row of the first input and then one of the second. */
#include "models/layer.h"

enum { WITH, DIM };

static pt_status describe(pt_node *node, const pt_shape *inputs) {
    int dim = (int)node->options[DIM];
    pt_shape other = inputs[1];
    other.size[dim] = inputs[0].size[dim];
    if (!pt_shape_equal(inputs[0], other))
        return PT_REFUSE(
            "can't concatenate values of the shapes %s and %s along dimension %d: their other sizes differ%s",
            pt_shape_text(inputs[0]).text, pt_shape_text(inputs[1]).text, dim,
            other.rank == 3 ? "; pooling rounds an odd height or width down" : "");
    node->shape = inputs[0];
    node->shape.size[dim] += inputs[1].size[dim];
    node->cost = PT_ELEMENT_COST * (double)pt_shape_count(node->shape);
    return pt_shape_check(node->shape);
}

/* Between the joined tensor and either part that is there. */
static pt_status move(const pt_layer_call *call, bool joins, const pt_tensor *joined,
                      const pt_tensor *parts) {
    const pt_node *node = call->node;
    int dim = (int)node->options[DIM];
    int64_t unit = 1;
    for (int axis = dim + 1; axis < node->shape.rank && node->type->order == PT_AS_SHAPED; axis++)
        unit *= node->shape.size[axis];
    int64_t width = node->shape.size[dim] * unit, first = node->input_shape.size[dim] * unit;
    for (int i = 0; i < 2; i++) {
        int64_t own = i == 0 ? first : width - first;
        void *place = pt_element(call->type, joined->data, i * first);
        pt_row_copy copy = {1,
                            pt_tensor_count(joined) / width,
                            own,
                            call->type,
                            call->type,
                            joins ? parts[i].data : place,
                            joins ? place : parts[i].data,
                            {joins ? own : width},
                            {joins ? width : own}};
        if (parts[i].data)
            PT_TRY(call->device->kernels->copy_rows(call->device, &copy));
    }
    return PT_OK;
}

static pt_status forward(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    return move(call, true, output, inputs);
}

static pt_status backward_input(const pt_layer_call *call, const pt_saved *saved,
                                const pt_tensor *output_gradient, pt_tensor *input_gradients) {
    return move(call, false, output_gradient, input_gradients);
}

static const pt_layer_type of_rows = {
    .name = "concat", .describe = describe, .forward = forward, .backward_input = backward_input};
static const pt_layer_type of_channels = {.name = "concat",
                                          .order = PT_CHANNELS_LAST,
                                          .describe = describe,
                                          .forward = forward,
                                          .backward_input = backward_input};

static pt_status expand(pt_builder *builder, const pt_node *layer, const pt_shape *inputs) {
    pt_node node = *layer;
    int rank = inputs[0].rank;
    if (layer->options[DIM] < 0)
        node.options[DIM] = rank == 3 ? 0 : rank - 1;
    if (node.options[DIM] >= rank)
        return PT_REFUSE("dim counts a sample's dimensions from 0, and its input has the shape %s",
                         pt_shape_text(inputs[0]).text);
    node.type = node.options[DIM] == 0 && rank <= 3 && rank > 1 ? &of_channels : &of_rows;
    return pt_builder_add(builder, node, &(int){0});
}

const pt_layer_type pt_concat_layer = {
    .name = "concat",
    .options = {[WITH] = {"with", PT_OPTION_LAYER},
                [DIM] = {"dim", PT_OPTION_INTEGER, PT_UNSET, {0, PT_MAX_RANK - 2}}},
    .order = PT_AS_IT_COMES,
    .expand = expand,
};
