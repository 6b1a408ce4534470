#include "models/layer.h"

#include <stdio.h>

void pt_node_add_parameter(pt_node *node, const char *suffix, pt_shape shape, pt_distribution distribution,
                           double scale) {
    pt_parameter parameter = {
        .shape = shape, .distribution = distribution, .scale = (float)scale, .decays = true};
    snprintf(parameter.name, sizeof parameter.name, "%s.%s%s", node->name, node->part, suffix);
    node->parameters[node->parameter_count++] = parameter;
}

bool pt_node_is_trainable(const pt_node *node) {
    for (int i = 0; i < node->parameter_count; i++)
        if (!node->parameters[i].frozen)
            return true;
    return false;
}

bool pt_node_keeps_input(const pt_node *node, int input) {
    return pt_node_is_trainable(node) && node->type->weight_source == PT_FROM_INPUT_AND_GRADIENT &&
           !(node->adds_residual && input == node->input_count - 1);
}

pt_status pt_node_slide(pt_node *node, pt_shape input, int64_t channels, pt_window square) {
    if (input.rank != 3)
        return PT_REFUSE(
            "%s takes images of the shape (C, H, W), not %s%s", node->type->name, pt_shape_text(input).text,
            node->inputs[0] == node->continues ? "; data.shape gives the samples one, as in 1,28,28" : "");
    node->shape = PT_SHAPE(channels, 0, 0);
    for (int axis = 1; axis < 3; axis++) {
        int64_t room = input.size[axis] + 2 * square.padding - square.kernel;
        if (room < 0)
            return PT_REFUSE("its kernel of %d is larger than its input of the shape %s", (int)square.kernel,
                             pt_shape_text(input).text);
        node->shape.size[axis] = room / square.stride + 1;
    }
    return pt_shape_check(node->shape);
}

pt_window pt_layer_call_window(const pt_layer_call *call, pt_window square) {
    const int64_t *in = call->node->input_shape.size, *out = call->node->shape.size;
    bool is_image = call->node->shape.rank == 3;
    return (pt_window){
        call->rows.count,      in[0],         in[1],         in[2],         is_image ? out[1] : 1,
        is_image ? out[2] : 1, square.kernel, square.stride, square.padding};
}
