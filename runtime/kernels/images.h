/* Kernels on images, which are channels-last: (samples, height, width, channels). */
#pragma once

#include "runtime/kernels/products.h"

/* A square that slides over the input. */
typedef struct {
    int64_t samples, channels, height, width;
    int64_t out_height, out_width;
    int64_t kernel, stride, padding;
} pt_window;

/* Of the three tensors, the task names the one to write. Backward's `output` is the output's gradient. */
typedef struct {
    pt_kernel_task task;
    pt_type type;
    pt_window window;
    int64_t out_channels, groups;
    void *input;
    void *weights; /* (out channels, kernel, kernel, channels / groups); as a gradient, always PT_F32 */
    void *output;
    const void *bias; /* forward only, or NULL */
    bool relu;        /* forward only */
    bool accumulate;  /* to the weights' gradient */
} pt_convolution;

PT_INLINE int64_t pt_convolution_inputs(const pt_convolution *convolution) { /* of one sample */
    return convolution->window.height * convolution->window.width * convolution->window.channels;
}

PT_INLINE int64_t pt_convolution_outputs(const pt_convolution *convolution) {
    return convolution->window.out_height * convolution->window.out_width * convolution->out_channels;
}

PT_INLINE int64_t pt_convolution_weights(const pt_convolution *convolution) {
    const pt_window *window = &convolution->window;
    return convolution->out_channels * window->kernel * window->kernel *
           (window->channels / convolution->groups);
}

PT_INLINE pt_plan_key pt_convolution_key(const pt_convolution *convolution) {
    const pt_window *window = &convolution->window;
    pt_plan_key key = {{-1 - (int64_t)convolution->task, convolution->type, window->samples, window->channels,
                        window->height, window->width, window->kernel, window->stride, window->padding,
                        convolution->out_channels, convolution->groups, convolution->bias != NULL,
                        convolution->relu, convolution->accumulate}};
    return key;
}

/* The same convolution on some of the samples. Only the first of them overwrite the weights' gradient. */
PT_INLINE pt_convolution pt_convolution_slice(const pt_convolution *whole, int64_t first, int64_t most) {
    pt_convolution slice = *whole;
    int64_t size = whole->type == PT_F32 ? 4 : 2;
    slice.window.samples = pt_min(most, whole->window.samples - first);
    slice.input = (char *)whole->input + first * pt_convolution_inputs(whole) * size;
    slice.output = (char *)whole->output + first * pt_convolution_outputs(whole) * size;
    slice.accumulate = whole->task == PT_PASS_BACKWARD_WEIGHTS && (whole->accumulate || first > 0);
    return slice;
}

typedef enum {
    PT_MAXIMUM,
    PT_AVERAGE,         /* padding counts as zeros */
    PT_ADAPTIVE_AVERAGE /* over as much of the input as each output covers, whatever the window's kernel */
} pt_pooling_kind;

enum { PT_LARGEST_POOL = 255 };

typedef struct {
    pt_pooling_kind kind;
    pt_type type;
    pt_window window;
    /* For each output of PT_MAXIMUM, the place of its window's first largest input; forward may have NULL. */
    uint16_t *choices;
} pt_pooling;

typedef pt_status pt_convolve_kernel(pt_device *device, const pt_convolution *convolution);
typedef pt_status pt_pool_kernel(pt_device *device, const pt_pooling *pooling, const void *input,
                                 void *output);
typedef pt_status pt_pool_backward_kernel(pt_device *device, const pt_pooling *pooling,
                                          const void *output_gradient, void *input_gradient);
