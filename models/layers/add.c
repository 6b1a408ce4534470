#include "models/layer.h"

static pt_status describe(pt_node *node, const pt_shape *inputs) {
    if (!pt_shape_equal(inputs[0], inputs[1]))
        return PT_REFUSE("can't add values of the shapes %s and %s", pt_shape_text(inputs[0]).text,
                         pt_shape_text(inputs[1]).text);
    node->shape = inputs[0];
    node->cost = PT_ELEMENT_COST * (double)pt_shape_count(node->shape);
    return PT_OK;
}

static pt_status forward(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    return call->device->kernels->add(call->device, call->type, pt_tensor_count(output), inputs[0].data,
                                      inputs[1].data, output->data);
}

const pt_layer_type pt_add_layer = {
    .name = "add",
    .options = {{.name = "with", .kind = PT_OPTION_LAYER}},
    .order = PT_AS_IT_COMES,
    .elementwise = true,
    .describe = describe,
    .forward = forward,
};
