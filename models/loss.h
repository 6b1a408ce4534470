/* The loss, taken piece by piece. Every piece is divided by the weight of the whole batch's labels, so the
 * pieces' gradients only need summing, however unevenly the batch was cut. */
#pragma once

#include "runtime/data/dataset.h"
#include "runtime/device/mirror.h"

typedef enum { PT_CROSS_ENTROPY, PT_MSE, PT_BCE } pt_loss_kind;

/* All on the device, but for the weight. */
typedef struct {
    const void *labels;
    double batch_weight;
    const float *scale;     /* of the gradient, or NULL */
    pt_loss_totals *totals; /* added to */
    bool is_training;       /* else there is no z-loss */
} pt_loss_input;

/* A program's own, in place of the kind's, which then only says what the labels are. */
typedef struct {
    pt_status (*run)(void *context, pt_device *device, const pt_tensor *outputs, pt_tensor *gradient,
                     const pt_loss_input *input); /* or NULL */
    void *context;
} pt_custom_loss;

typedef struct {
    pt_loss_kind kind;
    double label_smoothing, z_loss;
    pt_reals class_weights;
    int64_t chunk_rows; /* of a chunked head; 0 suits them to the device */
    pt_custom_loss own;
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

/* `gradient` may be absent. */
pt_status pt_loss_run(const pt_loss *loss, const pt_tensor *outputs, pt_tensor *gradient,
                      const pt_loss_input *input);
/* `matrices` has the logits, their gradient and any slice of the classes. */
pt_status pt_loss_run_cross_entropy(const pt_loss *loss, pt_cross_entropy matrices,
                                    const pt_loss_input *input);
float pt_loss_gradient_scale(const pt_loss_input *input); /* before the loss scale */
