/* As in a vision transformer: a learned token goes before the sequence, and all get learned positions. */
#include "models/layer.h"

enum { POSITIONS, TOKEN };

static pt_status describe(pt_node *node, const pt_shape *inputs) {
    if (inputs[0].rank != 2)
        return PT_REFUSE("class_token takes a sequence of the shape (T, W), not %s",
                         pt_shape_text(inputs[0]).text);
    int64_t length = inputs[0].size[0] + 1, width = inputs[0].size[1];
    node->shape = PT_SHAPE(length, width);
    pt_node_add_parameter(node, "position_embeddings", node->shape, PT_NORMAL, 0.02);
    pt_node_add_parameter(node, "cls_token", PT_SHAPE(1, width), PT_NORMAL, 0.02);
    node->parameters[POSITIONS].file_shape = PT_SHAPE(1, length, width);
    node->parameters[TOKEN].file_shape = PT_SHAPE(1, 1, width);
    node->cost = 2.0 * PT_ELEMENT_COST * (double)pt_shape_count(node->shape);
    return PT_OK;
}

static pt_status forward(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    const pt_kernels *kernels = call->device->kernels;
    int64_t width = pt_shape_last(call->node->shape), all = pt_shape_count(call->node->shape),
            rows = call->rows.count;
    PT_TRY(kernels->copy_rows(
        call->device,
        &(pt_row_copy){
            1, rows, width, PT_F32, call->type, call->parameters[TOKEN], output->data, {0}, {all}}));
    PT_TRY(kernels->copy_rows(call->device, &(pt_row_copy){1,
                                                           rows,
                                                           all - width,
                                                           call->type,
                                                           call->type,
                                                           inputs[0].data,
                                                           pt_element(call->type, output->data, width),
                                                           {all - width},
                                                           {all}}));
    return kernels->add_row(call->device, call->type, rows, all, output->data, call->parameters[POSITIONS],
                            output->data);
}

static pt_status backward_input(const pt_layer_call *call, const pt_saved *saved,
                                const pt_tensor *output_gradient, pt_tensor *input_gradient) {
    int64_t width = pt_shape_last(call->node->shape), all = pt_shape_count(call->node->shape);
    return call->device->kernels->copy_rows(
        call->device, &(pt_row_copy){1,
                                     call->rows.count,
                                     all - width,
                                     call->type,
                                     call->type,
                                     pt_element(call->type, output_gradient->data, width),
                                     input_gradient->data,
                                     {all},
                                     {all - width}});
}

static pt_status backward_weight(const pt_layer_call *call, const pt_tensor *input,
                                 const pt_tensor *output_gradient, const pt_gradient *gradients) {
    for (int i = POSITIONS; i <= TOKEN; i++)
        if (gradients[i].data)
            PT_TRY(call->device->kernels->sum_columns(
                call->device, call->type, call->rows.count, pt_shape_count(call->node->parameters[i].shape),
                pt_shape_count(call->node->shape), output_gradient->data, gradients[i]));
    return PT_OK;
}

const pt_layer_type pt_class_token_layer = {
    .name = "class_token",
    .weight_source = PT_FROM_GRADIENT,
    .describe = describe,
    .forward = forward,
    .backward_input = backward_input,
    .backward_weight = backward_weight,
};
