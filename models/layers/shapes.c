/* Layers that only give a value another shape. */
#include "models/layer.h"

static pt_status describe_flatten(pt_node *node, const pt_shape *inputs) {
    node->shape = PT_SHAPE(pt_shape_count(inputs[0]));
    return PT_OK;
}

const pt_layer_type pt_flatten_layer = {.name = "flatten", .describe = describe_flatten};

static pt_status describe_reshape(pt_node *node, const pt_shape *inputs) {
    pt_shape shape = {0};
    int open = -1;
    for (; node->options[shape.rank] != 0; shape.rank++) {
        if (node->options[shape.rank] < 0 && open >= 0)
            return PT_REFUSE("only one of its sizes may be -1");
        open = node->options[shape.rank] < 0 ? shape.rank : open;
        shape.size[shape.rank] = pt_max((int64_t)node->options[shape.rank], 1);
    }
    PT_TRY(pt_shape_check(shape));
    int64_t count = pt_shape_count(inputs[0]);
    if (open >= 0)
        shape.size[open] = pt_max(count / pt_shape_count(shape), 1);
    node->shape = shape;
    return pt_shape_count(shape) == count
               ? PT_OK
               : PT_REFUSE(
                     "the %s of its input of the shape %s don't fill %s; the sizes are those of one sample",
                     pt_text_counted(count, "value").text, pt_shape_text(inputs[0]).text,
                     pt_shape_text(shape).text);
}

const pt_layer_type pt_reshape_layer = {.name = "reshape",
                                        .options = {{"shape", PT_OPTION_SIZES, .bounds = {1, INT32_MAX}}},
                                        .describe = describe_reshape};

static pt_status describe_transpose(pt_node *node, const pt_shape *inputs) {
    if (inputs[0].rank != 2 && inputs[0].rank != 3)
        return PT_REFUSE("transpose takes values of the shape (A, B) or (C, H, W), not %s",
                         pt_shape_text(inputs[0]).text);
    node->shape = PT_SHAPE(pt_shape_count(inputs[0]) / inputs[0].size[0], inputs[0].size[0]);
    return PT_OK;
}

/* What lies channels-last is its own transpose already. */
const pt_layer_type pt_transpose_layer = {
    .name = "transpose", .order = PT_ONLY_READS_CHANNELS_LAST, .describe = describe_transpose};
