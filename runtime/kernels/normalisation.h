/* Layer norm, and batch norm in three steps, so that the sums of several devices can be added in between. */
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
    const float *weight, *bias;
    const void *input, *output_gradient;
    pt_row_statistics *statistics; /* forward writes them unless this is NULL, and backward reads them */
    void *result;                  /* the output, or the input's gradient */
    pt_gradient weight_gradient;
} pt_layer_norm;

/* result = (input - centre) · input_slope + gradient · gradient_slope + offset */
typedef struct {
    float centre, input_slope, gradient_slope, offset;
} pt_channel_map;

/* The arithmetic that is done once for each channel. */
typedef struct {
    pt_kernel_task task;
    int64_t channels;
    int64_t count; /* of the values in each sum */
    /* (4, channels): of x and x², and for backward of dy and dy · x. NULL uses the running statistics. */
    const double *sums;
    float epsilon;
    float momentum; /* of the running statistics in forward; 0 leaves them */
    const float *weight, *bias;
    float *running_mean, *running_variance;
    pt_channel_map *maps; /* for the output or the input's gradient */
    double share;         /* of the parameters' gradients that this device is to count */
    pt_gradient weight_gradient, bias_gradient;
} pt_batch_norm;

typedef struct {
    pt_type type;
    int64_t rows, channels;
    const pt_channel_map *maps;
    const void *input, *gradient; /* either may be NULL, for zeros */
    bool relu;
    void *result;
} pt_channel_scaling;

typedef pt_status pt_layer_norm_kernel(pt_device *device, const pt_layer_norm *norm);
/* Fills (2, columns) with each column's sum of a, and of a · b. */
typedef pt_status pt_sum_products_kernel(pt_device *device, pt_type type, int64_t rows, int64_t columns,
                                         const void *a, const void *b, double *sums);
typedef pt_status pt_batch_norm_kernel(pt_device *device, const pt_batch_norm *norm);
typedef pt_status pt_scale_channels_kernel(pt_device *device, const pt_channel_scaling *scaling);
