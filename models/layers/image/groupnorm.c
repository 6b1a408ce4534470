/* Group norm is two nodes. With its channels first, a group is one row for layer norm, which standardises it;
 * with its channels last, each gets its weight and bias. */
#include "models/layer.h"

#include <stddef.h>

enum { GROUPS, EPSILON };

static pt_status describe_groups(pt_node *node, const pt_shape *inputs) {
    node->shape = inputs[0];
    node->saves = PT_SAVES_INPUT(0);
    node->aux_bytes = (int64_t)node->options[GROUPS] * (int64_t)sizeof(pt_row_statistics);
    node->cost = 2.0 * PT_ELEMENT_COST * (double)pt_shape_count(node->shape);
    return PT_OK;
}

static pt_status run_norm(const pt_layer_call *call, pt_layer_norm norm, float *constants) {
    const pt_kernels *kernels = call->device->kernels;
    norm.weight = constants;
    norm.bias = pt_element(PT_F32, constants, norm.width);
    PT_TRY(kernels->fill(call->device, &(pt_fill){PT_CONSTANT, 1, .type = PT_F32}, norm.width, constants));
    PT_TRY(call->device->backend->zero(call->device, (void *)norm.bias, norm.width * (int64_t)sizeof(float)));
    return kernels->layer_norm(call->device, &norm);
}

static pt_status standardise(const pt_layer_call *call, const pt_tensor *input,
                             const pt_tensor *output_gradient, pt_tensor *result) {
    int64_t groups = (int64_t)call->node->options[GROUPS], width = pt_shape_count(call->node->shape) / groups;
    pt_tensor constants;
    PT_TRY(pt_layer_call_take(call, PT_F32, PT_SHAPE(2, width), "ones and zeros", &constants));
    pt_status status =
        run_norm(call,
                 (pt_layer_norm){.task = output_gradient ? PT_PASS_BACKWARD_DATA : PT_PASS_FORWARD,
                                 .type = call->type,
                                 .rows = call->rows.count * groups,
                                 .width = width,
                                 .epsilon = (float)call->node->options[EPSILON],
                                 .input = input->data,
                                 .output_gradient = output_gradient ? output_gradient->data : NULL,
                                 .statistics = call->aux,
                                 .result = result->data},
                 constants.data);
    pt_tensor_release(&constants);
    return status;
}

static pt_status groups_forward(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    return standardise(call, inputs, NULL, output);
}

static pt_status groups_backward(const pt_layer_call *call, const pt_saved *saved,
                                 const pt_tensor *output_gradient, pt_tensor *input_gradient) {
    return standardise(call, saved->inputs, output_gradient, input_gradient);
}

static const pt_layer_type groups_part = {.name = "groupnorm",
                                          .describe = describe_groups,
                                          .forward = groups_forward,
                                          .backward_input = groups_backward};

static pt_status describe_channels(pt_node *node, const pt_shape *inputs) {
    node->shape = inputs[0];
    pt_node_add_parameter(node, "weight", PT_SHAPE(inputs[0].size[0]), PT_CONSTANT, 1);
    pt_node_add_parameter(node, "bias", PT_SHAPE(inputs[0].size[0]), PT_CONSTANT, 0);
    node->cost = PT_ELEMENT_COST * (double)pt_shape_count(node->shape);
    return PT_OK;
}

static pt_status copy_to_maps(const pt_layer_call *call, int parameter, size_t field, void *maps) {
    return call->device->kernels->copy_rows(call->device,
                                            &(pt_row_copy){1,
                                                           call->node->shape.size[0],
                                                           1,
                                                           PT_F32,
                                                           PT_F32,
                                                           call->parameters[parameter],
                                                           pt_element(PT_U8, maps, (int64_t)field),
                                                           {1},
                                                           {sizeof(pt_channel_map) / sizeof(float)}});
}

static pt_status scale_with(const pt_layer_call *call, bool goes_back, pt_channel_scaling scaling,
                            const pt_tensor *maps) {
    PT_TRY(call->device->backend->zero(call->device, maps->data, pt_tensor_bytes(maps)));
    PT_TRY(copy_to_maps(call, PT_WEIGHT,
                        goes_back ? offsetof(pt_channel_map, gradient_slope)
                                  : offsetof(pt_channel_map, input_slope),
                        maps->data));
    if (!goes_back)
        PT_TRY(copy_to_maps(call, PT_BIAS, offsetof(pt_channel_map, offset), maps->data));
    scaling.maps = maps->data;
    return call->device->kernels->scale_channels(call->device, &scaling);
}

static pt_status scale(const pt_layer_call *call, bool goes_back, const pt_tensor *from, pt_tensor *to) {
    int64_t channels = call->node->shape.size[0];
    pt_tensor maps;
    PT_TRY(
        pt_layer_call_take(call, PT_U8, PT_SHAPE(channels, sizeof(pt_channel_map)), "channel maps", &maps));
    pt_status status =
        scale_with(call, goes_back,
                   (pt_channel_scaling){call->type, pt_tensor_count(to) / channels, channels,
                                        .input = goes_back ? NULL : from->data,
                                        .gradient = goes_back ? from->data : NULL,
                                        .relu = !goes_back && call->node->applies_relu, .result = to->data},
                   &maps);
    pt_tensor_release(&maps);
    return status;
}

static pt_status channels_forward(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    return scale(call, false, inputs, output);
}

static pt_status channels_backward(const pt_layer_call *call, const pt_saved *saved,
                                   const pt_tensor *output_gradient, pt_tensor *input_gradient) {
    return scale(call, true, output_gradient, input_gradient);
}

static pt_status sum_channels(const pt_layer_call *call, const pt_tensor *values, pt_gradient sums) {
    int64_t channels = call->node->shape.size[0];
    return sums.data ? call->device->kernels->sum_columns(call->device, call->type,
                                                          pt_tensor_count(values) / channels, channels,
                                                          channels, values->data, sums)
                     : PT_OK;
}

static pt_status backward_weight(const pt_layer_call *call, const pt_tensor *input,
                                 const pt_tensor *output_gradient, const pt_gradient *gradients) {
    PT_TRY(sum_channels(call, output_gradient, gradients[PT_BIAS]));
    pt_tensor products;
    PT_TRY(pt_layer_call_take(call, call->type, input->shape, "products", &products));
    pt_status status = call->device->kernels->multiply(
        call->device, &(pt_multiplication){call->type, pt_tensor_count(input), false, input->data,
                                           output_gradient->data, products.data});
    if (status == PT_OK)
        status = sum_channels(call, &products, gradients[PT_WEIGHT]);
    pt_tensor_release(&products);
    return status;
}

static const pt_layer_type channels_part = {.name = "groupnorm",
                                            .order = PT_CHANNELS_LAST,
                                            .can_apply_relu = true,
                                            .describe = describe_channels,
                                            .forward = channels_forward,
                                            .backward_input = channels_backward,
                                            .backward_weight = backward_weight};

static pt_status expand(pt_builder *builder, const pt_node *layer, const pt_shape *inputs) {
    if (inputs[0].rank > 3)
        return PT_REFUSE("groupnorm takes values of the shape (C), (C, T) or (C, H, W), not %s",
                         pt_shape_text(inputs[0]).text);
    if (inputs[0].size[0] % (int64_t)layer->options[GROUPS] != 0)
        return PT_REFUSE("%s don't divide its %s",
                         pt_text_counted((int64_t)layer->options[GROUPS], "group").text,
                         pt_text_counted(inputs[0].size[0], "channel").text);
    pt_node groups = *layer, channels = {&channels_part, .input_count = 1};
    groups.type = &groups_part;
    PT_TRY(pt_builder_add(builder, groups, channels.inputs));
    return pt_builder_add(builder, channels, &(int){0});
}

const pt_layer_type pt_groupnorm_layer = {
    .name = "groupnorm",
    .options = {[GROUPS] = {"groups", PT_OPTION_INTEGER, .bounds = {1, INT32_MAX}},
                [EPSILON] = {"eps", PT_OPTION_REAL, "1e-5", {1e-30, 1e30}}},
    .expand = expand,
};
