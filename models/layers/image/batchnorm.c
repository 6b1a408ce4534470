/* In training it normalises by sums over the whole micro-batch, which others add up across devices.
 * Evaluation, and by default a frozen layer, use the running statistics. */
#include "models/layer.h"

enum { EPSILON, MOMENTUM, STATISTICS };
enum { RUNNING_MEAN = PT_BIAS + 1, RUNNING_VARIANCE };

static const char *const statistics[] = {"auto", "batch", NULL};

static pt_status describe(pt_node *node, const pt_shape *inputs) {
    if (inputs[0].rank > 3)
        return PT_REFUSE("batchnorm takes values of the shape (C), (C, T) or (C, H, W), not %s",
                         pt_shape_text(inputs[0]).text);
    pt_shape channels = PT_SHAPE(inputs[0].size[0]);
    node->shape = inputs[0];
    pt_node_add_parameter(node, "weight", channels, PT_CONSTANT, 1);
    pt_node_add_parameter(node, "bias", channels, PT_CONSTANT, 0);
    pt_node_add_parameter(node, "running_mean", channels, PT_CONSTANT, 0);
    pt_node_add_parameter(node, "running_var", channels, PT_CONSTANT, 1);
    for (int i = RUNNING_MEAN; i <= RUNNING_VARIANCE; i++)
        node->parameters[i].is_statistic = node->parameters[i].frozen = true;
    node->saves = PT_SAVES_INPUT(0);
    node->sum_count = 2 * channels.size[0];
    node->sums_when_frozen = node->options[STATISTICS] != 0;
    node->cost = 2.0 * PT_ELEMENT_COST * (double)pt_shape_count(node->shape);
    return PT_OK;
}

static int64_t pixels_of(const pt_layer_call *call) {
    return pt_shape_count(call->node->shape) / call->node->shape.size[0];
}

static pt_status take_sums(const pt_layer_call *call, const pt_saved *values,
                           const pt_tensor *output_gradient, pt_tensor *before_relu, double *sums) {
    pt_channel_sums channels = {call->type, call->rows.count * pixels_of(call), call->node->shape.size[0],
                                values->inputs[0].data, .sums = sums};
    if (output_gradient) {
        channels.gradient = output_gradient->data;
        channels.relu_output = values->output.data;
        channels.relu_gradient = before_relu->data;
    }
    return call->device->kernels->sum_channels(call->device, &channels);
}

static pt_batch_norm norm_of(const pt_layer_call *call, pt_kernel_task task) {
    return (pt_batch_norm){.task = task,
                           .channels = call->node->shape.size[0],
                           .count = call->summed_rows * pixels_of(call),
                           .sums = call->sums,
                           .pieces = call->summed_pieces,
                           .epsilon = (float)call->node->options[EPSILON],
                           .momentum =
                               call->sums && !call->is_repeat ? (float)call->node->options[MOMENTUM] : 0,
                           .weight = call->parameters[PT_WEIGHT],
                           .bias = call->parameters[PT_BIAS],
                           .running_mean = call->parameters[RUNNING_MEAN],
                           .running_variance = call->parameters[RUNNING_VARIANCE]};
}

static pt_status apply(const pt_layer_call *call, pt_kernel_task task, pt_channel_scaling scaling) {
    pt_batch_norm norm = norm_of(call, task);
    pt_tensor maps;
    PT_TRY(pt_layer_call_take(call, PT_U8, PT_SHAPE(norm.channels, sizeof(pt_channel_map)), "channel maps",
                              &maps));
    scaling.maps = norm.maps = maps.data;
    scaling.type = call->type;
    scaling.rows = call->rows.count * pixels_of(call);
    scaling.channels = norm.channels;
    pt_status status = call->device->kernels->batch_norm(call->device, &norm);
    if (status == PT_OK)
        status = call->device->kernels->scale_channels(call->device, &scaling);
    pt_tensor_release(&maps);
    return status;
}

static pt_status forward(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    return apply(call, PT_PASS_FORWARD,
                 (pt_channel_scaling){.input = inputs[0].data,
                                      .addend = call->node->adds_residual ? inputs[1].data : NULL,
                                      .relu = call->node->applies_relu,
                                      .result = output->data});
}

static pt_status backward_input(const pt_layer_call *call, const pt_saved *saved,
                                const pt_tensor *output_gradient, pt_tensor *input_gradient) {
    return apply(call, PT_PASS_BACKWARD_DATA,
                 (pt_channel_scaling){.input = saved->inputs[0].data,
                                      .gradient = output_gradient->data,
                                      .result = input_gradient->data});
}

/* Every device has the whole sums, and gradients are all-reduced, so each counts its rows' share. */
static pt_status backward_weight(const pt_layer_call *call, const pt_tensor *input,
                                 const pt_tensor *output_gradient, const pt_gradient *gradients) {
    pt_batch_norm norm = norm_of(call, PT_PASS_BACKWARD_WEIGHTS);
    norm.share = (double)call->rows.count / (double)pt_max(call->summed_rows, 1);
    norm.weight_gradient = gradients[PT_WEIGHT];
    norm.bias_gradient = gradients[PT_BIAS];
    return call->device->kernels->batch_norm(call->device, &norm);
}

const pt_layer_type pt_batchnorm_layer = {
    .name = "batchnorm",
    .options = {[EPSILON] = {"eps", PT_OPTION_REAL, "1e-5", {1e-30, 1e30}},
                [MOMENTUM] = {"momentum", PT_OPTION_REAL, "0.1", {0, 1}},
                [STATISTICS] = {"statistics", PT_OPTION_CHOICE, "auto", .choices = statistics}},
    .order = PT_CHANNELS_LAST,
    .weight_source = PT_FROM_SUMS,
    .elementwise = true,
    .can_apply_relu = true,
    .can_add_residual = true,
    .describe = describe,
    .take_sums = take_sums,
    .forward = forward,
    .backward_input = backward_input,
    .backward_weight = backward_weight,
};
