#include "models/layer.h"

static pt_status describe(pt_node *node, const pt_shape *inputs) {
    node->shape = PT_SHAPE(pt_shape_count(inputs[0]));
    return PT_OK;
}

const pt_layer_type pt_flatten_layer = {.name = "flatten", .describe = describe};
