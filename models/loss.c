#include "models/loss.h"

#define WEIGHTLESS "train.class_weights are all 0, so nothing would be learned"

pt_label_form pt_loss_label_form(const pt_loss_options *options, pt_shape output) {
    static const pt_label_kind kinds[] = {
        [PT_CROSS_ENTROPY] = PT_CLASS_LABELS, [PT_MSE] = PT_REAL_LABELS, [PT_BCE] = PT_PROBABILITY_LABELS};
    return (pt_label_form){.kind = kinds[options->kind], .output = output};
}

const double *pt_loss_class_weights(const pt_loss_options *options) {
    return options->kind == PT_CROSS_ENTROPY && options->class_weights.count > 0
               ? options->class_weights.items
               : NULL;
}

static pt_status check_binary_weights(const pt_reals *weights) {
    if (weights->count != 2)
        return PT_REFUSE("train.class_weights lists %s, but under bce it takes two: those of 0 and of 1",
                         pt_text_counted(weights->count, "weight").text);
    return weights->items[0] + weights->items[1] > 0 ? PT_OK : PT_REFUSE(WEIGHTLESS);
}

pt_status pt_loss_open(pt_loss *loss, pt_device *device, const pt_loss_options *options, pt_shape output) {
    int64_t classes = pt_shape_last(output);
    *loss = (pt_loss){.device = device, .options = options, .weight_sum = (double)classes};
    const double *weights = pt_loss_class_weights(options);
    if (options->kind == PT_BCE && options->class_weights.count > 0)
        return check_binary_weights(&options->class_weights);
    if (!weights)
        return PT_OK;
    if (options->class_weights.count != classes)
        return PT_REFUSE("train.class_weights lists %s, but the model has %s",
                         pt_text_counted(options->class_weights.count, "weight").text,
                         pt_text_counted(classes, "class").text);
    PT_TRY(pt_mirror_open(&loss->class_weights, device, PT_F32, PT_SHAPE(classes),
                          (pt_label){PT_FOR_WEIGHTS, "class weights"}));
    if (device->backend->is_meta)
        return PT_OK;
    loss->weight_sum = 0;
    for (int64_t i = 0; i < classes; i++) {
        ((float *)loss->class_weights.host)[i] = (float)weights[i];
        loss->weight_sum += weights[i];
    }
    if (loss->weight_sum == 0)
        return PT_REFUSE(WEIGHTLESS);
    return pt_mirror_copy(&loss->class_weights, device, PT_STREAM_COMPUTE, PT_TO_DEVICE,
                          (pt_range){0, classes});
}

void pt_loss_close(pt_loss *loss) {
    pt_mirror_close(&loss->class_weights, loss->device);
}

float pt_loss_gradient_scale(const pt_loss_input *input) {
    return input->batch_weight > 0 ? (float)(1.0 / input->batch_weight) : 0.0F;
}

pt_status pt_loss_run_cross_entropy(const pt_loss *loss, pt_cross_entropy matrices,
                                    const pt_loss_input *input) {
    matrices.labels = input->labels;
    matrices.class_weights = loss->class_weights.tensor.data;
    matrices.weight_sum = (float)loss->weight_sum;
    matrices.smoothing = (float)loss->options->label_smoothing;
    matrices.z_loss = input->is_training ? (float)loss->options->z_loss : 0;
    matrices.gradient_scale = pt_loss_gradient_scale(input);
    matrices.loss_scale = input->scale;
    matrices.totals = input->totals;
    return loss->device->kernels->cross_entropy(loss->device, &matrices);
}

pt_status pt_loss_run(const pt_loss *loss, const pt_tensor *outputs, pt_tensor *gradient,
                      const pt_loss_input *input) {
    const pt_custom_loss *own = &loss->options->own;
    if (own->run)
        return own->run(own->context, loss->device, outputs, gradient, input);
    int64_t count = pt_tensor_count(outputs), classes = pt_shape_last(outputs->shape);
    if (loss->options->kind == PT_CROSS_ENTROPY)
        return pt_loss_run_cross_entropy(loss,
                                         (pt_cross_entropy){outputs->type, count / classes, classes, classes,
                                                            outputs->data, .gradient = gradient->data},
                                         input);
    pt_pointwise_loss pointwise = {.type = outputs->type,
                                   .binary = loss->options->kind == PT_BCE,
                                   .count = count,
                                   .outputs = outputs->data,
                                   .targets = input->labels,
                                   .gradient_scale = pt_loss_gradient_scale(input),
                                   .loss_scale = input->scale,
                                   .gradient = gradient->data,
                                   .totals = input->totals};
    const pt_reals *weights = &loss->options->class_weights;
    for (int i = 0; i < 2; i++)
        pointwise.class_weights[i] = weights->count == 2 ? (float)weights->items[i] : 1.0F;
    return loss->device->kernels->pointwise_loss(loss->device, &pointwise);
}
