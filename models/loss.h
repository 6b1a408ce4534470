/* The loss, taken piece by piece. Every piece is divided by the weight of the whole batch's labels, so the
 * pieces' gradients only need summing, however unevenly the batch was cut. */
#pragma once

#include "runtime/data/dataset.h"
#include "runtime/mirror.h"

typedef enum { PT_CROSS_ENTROPY, PT_MSE, PT_BCE } pt_loss_kind;

typedef struct {
    pt_loss_kind kind;
    double label_smoothing;
    pt_reals class_weights;
} pt_loss_options;

typedef struct {
    pt_device *device;
    const pt_loss_options *options;
    pt_mirror class_weights;
    double weight_sum;
} pt_loss;

pt_label_form pt_loss_label_form(const pt_loss_options *options, pt_shape output);
/* The weights by which labels count in the mean, or NULL for ones. */
const double *pt_loss_class_weights(const pt_loss_options *options);

pt_status pt_loss_open(pt_loss *loss, pt_device *device, const pt_loss_options *options, pt_shape output);
void pt_loss_close(pt_loss *loss);

/* Adds to `totals`, on the device. `gradient` may be absent. */
pt_status pt_loss_run(const pt_loss *loss, const pt_tensor *outputs, const pt_tensor *labels,
                      double batch_weight, pt_tensor *gradient, pt_loss_totals *totals);
