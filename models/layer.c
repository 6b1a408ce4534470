#include "models/layer.h"

#include <stdio.h>

void pt_node_add_parameter(pt_node *node, const char *suffix, pt_shape shape, pt_distribution distribution,
                           double scale) {
    pt_parameter parameter = {.shape = shape,
                              .distribution = distribution,
                              .scale = (float)scale,
                              .rate_factor = 1,
                              .decays = true};
    snprintf(parameter.name, sizeof parameter.name, "%s.%s%s", node->name, node->part, suffix);
    node->parameters[node->parameter_count++] = parameter;
}

pt_shape pt_parameter_whole_shape(const pt_parameter *parameter) {
    pt_shape shape = parameter->shape;
    if (parameter->slicing.kind != PT_UNSLICED)
        shape.size[parameter->sliced_dim] = parameter->slicing.size;
    return shape;
}

int64_t pt_parameter_whole_count(const pt_parameter *parameter) {
    return pt_shape_count(pt_parameter_whole_shape(parameter));
}

/* Only vectors and matrices are sliced. */
static int64_t count_at_each_place(const pt_parameter *parameter) {
    return parameter->sliced_dim + 1 < parameter->shape.rank ? pt_shape_last(parameter->shape) : 1;
}

int64_t pt_parameter_count_before(const pt_parameter *parameter, int slice, int64_t element) {
    if (parameter->slicing.kind == PT_UNSLICED)
        return element;
    pt_slice own = pt_slicing_slice(&parameter->slicing, slice);
    int64_t each = count_at_each_place(parameter), period = parameter->slicing.size * each,
            count = element / period * own.count * each;
    for (const pt_range *part = own.parts; part < own.parts + PT_SLICE_PARTS; part++)
        count += pt_min(pt_max(element % period - part->first * each, 0), part->count * each);
    return count;
}

pt_range pt_parameter_run(const pt_parameter *parameter, int slice, int64_t own_element) {
    if (parameter->slicing.kind == PT_UNSLICED)
        return (pt_range){own_element, pt_shape_count(parameter->shape) - own_element};
    pt_slice own = pt_slicing_slice(&parameter->slicing, slice);
    int64_t each = count_at_each_place(parameter), within = own_element % (own.count * each);
    const pt_range *part = own.parts;
    for (; within >= part->count * each; part++)
        within -= part->count * each;
    return (pt_range){(own_element / (own.count * each) * parameter->slicing.size + part->first) * each +
                          within,
                      part->count * each - within};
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

pt_status pt_layer_call_take(const pt_layer_call *call, pt_type type, pt_shape shape, const char *purpose,
                             pt_tensor *tensor) {
    return pt_tensor_take(call->device, type, shape, (pt_label){PT_FOR_WORKSPACE, call->node->name, purpose},
                          tensor);
}

pt_range pt_layer_call_own_rows(const pt_layer_call *call) {
    pt_shape shape = call->node->shape;
    return pt_slice_rows(call->rows.count * (pt_shape_count(shape) / pt_shape_last(shape)), call->slices,
                         call->slice);
}

pt_section pt_layer_call_section(const pt_layer_call *call) {
    const pt_node *node = call->node;
    int64_t width = pt_shape_last(node->shape),
            first_row = call->rows.first * (pt_shape_count(node->shape) / width);
    if (node->form == PT_BY_FEATURES)
        return (pt_section){first_row * node->slicing.size +
                                pt_slicing_slice(&node->slicing, call->slice).parts[0].first,
                            width, node->slicing.size};
    return (pt_section){(first_row + (node->form == PT_BY_ROWS ? pt_layer_call_own_rows(call).first : 0)) *
                        width};
}

pt_status pt_node_slide(pt_node *node, pt_shape input, int64_t channels, pt_window square) {
    if (input.rank != 3 - square.is_line)
        return PT_REFUSE("%s takes %s, not %s%s", node->type->name,
                         square.is_line ? "sequences of the shape (C, T)" : "images of the shape (C, H, W)",
                         pt_shape_text(input).text,
                         node->inputs[0] != node->continues ? ""
                         : square.is_line ? "; data.shape gives the samples one, as in 1,500"
                                          : "; data.shape gives the samples one, as in 1,28,28");
    node->shape = input;
    node->shape.size[0] = channels;
    int64_t reach = (square.kernel - 1) * (square.gap + 1) + 1;
    for (int axis = 1; axis < input.rank; axis++) {
        int64_t room = input.size[axis] + 2 * square.padding - reach;
        if (room < 0)
            return PT_REFUSE("its kernel of %d is larger than its input of the shape %s", (int)reach,
                             pt_shape_text(input).text);
        node->shape.size[axis] = room / square.stride + 1;
    }
    return pt_shape_check(node->shape);
}

pt_window pt_layer_call_window(const pt_layer_call *call, pt_window square) {
    pt_shape in = call->node->input_shape, out = call->node->shape;
    square.samples = call->rows.count;
    square.channels = in.size[0];
    square.height = in.rank == 3 ? in.size[1] : 1;
    square.width = pt_shape_last(in);
    square.out_height = out.rank == 3 ? out.size[1] : 1;
    square.out_width = out.rank > 1 ? pt_shape_last(out) : 1;
    return square;
}
