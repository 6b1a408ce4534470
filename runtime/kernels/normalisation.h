/* Layer norm and RMSNorm, and batch norm in three steps, so that the sums of several devices can be added in
 * between. */
#pragma once

#include "runtime/kernels/elements.h"

typedef struct {
    float mean, inverse_deviation;
} pt_row_statistics;

typedef struct {
    pt_kernel_task task;
    pt_type type;
    int64_t rows, width;
    float epsilon;
    bool is_rms; /* so the mean is taken to be 0, and there is no bias */
    const float *weight, *bias;
    void *input;
    const void *addends[2]; /* forward first writes their sum to the input, unless they are NULL */
    const void *output_gradient;
    pt_row_statistics *statistics; /* forward writes them unless this is NULL, and backward reads them */
    void *result;                  /* the output, or the input's gradient */
    const void *gradient_addend;   /* added to the latter, which may be written over it; or NULL */
    pt_gradient weight_gradient, bias_gradient;
} pt_layer_norm;

/* Fills (2, channels) with each channel's sums of x and x², or with a gradient, of dy and dy · x. */
typedef struct {
    pt_type type;
    int64_t rows, channels;
    const void *input, *gradient;
    /* With a ReLU's output, the gradient first goes back through that ReLU, and is written here. */
    const void *relu_output;
    void *relu_gradient;
    double *sums;
} pt_channel_sums;

/* result = (input - centre) · input_slope + gradient · gradient_slope + offset */
typedef struct {
    float centre, input_slope, gradient_slope, offset;
} pt_channel_map;

/* The arithmetic that is done once for each channel. */
typedef struct {
    pt_kernel_task task;
    int64_t channels;
    int64_t count; /* of the values in each sum */
    /* (2, pieces, 2, channels): of x and x², and for backward of dy and dy · x. NULL uses the running
     * statistics. */
    const double *sums;
    float epsilon;
    float momentum; /* of the running statistics in forward; 0 leaves them */
    const float *weight, *bias;
    float *running_mean, *running_variance;
    pt_channel_map *maps; /* for the output or the input's gradient */
    double share;         /* of the parameters' gradients that this device is to count */
    pt_gradient weight_gradient, bias_gradient;
    int64_t pieces; /* 0 means 1 */
} pt_batch_norm;

typedef struct {
    pt_type type;
    int64_t rows, channels;
    const pt_channel_map *maps;
    const void *input, *gradient; /* either may be NULL, for zeros */
    const void *addend; /* added next, or NULL; this and the ReLU are only for calls without a gradient */
    bool relu;          /* applied last */
    void *result;
} pt_channel_scaling;

typedef pt_status pt_layer_norm_kernel(pt_device *device, const pt_layer_norm *norm);
typedef pt_status pt_sum_channels_kernel(pt_device *device, const pt_channel_sums *sums);
typedef pt_status pt_batch_norm_kernel(pt_device *device, const pt_batch_norm *norm);
typedef pt_status pt_scale_channels_kernel(pt_device *device, const pt_channel_scaling *scaling);
