#include "models/loss.h"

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

pt_status pt_loss_open(pt_loss *loss, pt_device *device, const pt_loss_options *options, pt_shape output) {
    int64_t classes = pt_shape_last(output);
    *loss = (pt_loss){.device = device, .options = options, .weight_sum = (double)classes};
    const double *weights = pt_loss_class_weights(options);
    if (!weights)
        return PT_OK;
    if (options->class_weights.count != classes)
        return PT_REFUSE("train.class_weights lists %s, but the model has %s",
                         pt_text_counted(options->class_weights.count, "weight").text,
                         pt_text_counted(classes, "class").text);
    PT_TRY(pt_mirror_open(&loss->class_weights, device, PT_F32, PT_SHAPE(classes)));
    loss->weight_sum = 0;
    for (int64_t i = 0; i < classes; i++) {
        ((float *)loss->class_weights.host)[i] = (float)weights[i];
        loss->weight_sum += weights[i];
    }
    if (loss->weight_sum == 0)
        return PT_REFUSE("train.class_weights are all 0, so nothing would be learned");
    return pt_mirror_copy(&loss->class_weights, device, PT_STREAM_COMPUTE, PT_TO_DEVICE,
                          (pt_range){0, classes});
}

void pt_loss_close(pt_loss *loss) {
    pt_mirror_close(&loss->class_weights, loss->device);
}

pt_status pt_loss_run(const pt_loss *loss, const pt_tensor *outputs, const pt_tensor *labels,
                      double batch_weight, pt_tensor *gradient, pt_loss_totals *totals) {
    pt_device *device = loss->device;
    float scale = batch_weight > 0 ? (float)(1.0 / batch_weight) : 0.0F;
    if (loss->options->kind != PT_CROSS_ENTROPY) {
        pt_pointwise_loss pointwise = {.binary = loss->options->kind == PT_BCE,
                                       .count = pt_tensor_count(outputs),
                                       .outputs = outputs->data,
                                       .targets = labels->data,
                                       .gradient_scale = scale,
                                       .gradient = gradient->data,
                                       .totals = totals};
        return device->kernels->pointwise_loss(device, &pointwise);
    }
    pt_cross_entropy cross_entropy = {.rows = pt_tensor_count(labels),
                                      .classes = pt_shape_last(outputs->shape),
                                      .logits = outputs->data,
                                      .labels = labels->data,
                                      .class_weights = loss->class_weights.tensor.data,
                                      .weight_sum = (float)loss->weight_sum,
                                      .smoothing = (float)loss->options->label_smoothing,
                                      .gradient_scale = scale,
                                      .gradient = gradient->data,
                                      .totals = totals};
    return device->kernels->cross_entropy(device, &cross_entropy);
}
