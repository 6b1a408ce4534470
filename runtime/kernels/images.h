/* Kernels on images, which are channels-last: (samples, height, width, channels). */
#pragma once

#include "runtime/kernels/products.h"

/* A square that slides over the input. */
typedef struct {
    int64_t samples, channels, height, width;
    int64_t out_height, out_width;
    int64_t kernel, stride, padding;
    /* Only a convolution has these. */
    int64_t gap;  /* between the kernel's taps: its dilation less 1 */
    bool is_line; /* the kernel is one row high, and only the width is padded */
} pt_window;

PT_INLINE int64_t pt_window_rows(const pt_window *window) {
    return window->is_line ? 1 : window->kernel;
}

PT_INLINE int64_t pt_window_top_padding(const pt_window *window) {
    return window->is_line ? 0 : window->padding;
}

PT_INLINE int64_t pt_window_taps(const pt_window *window) {
    return pt_window_rows(window) * window->kernel;
}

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
    return convolution->out_channels * pt_window_taps(window) * (window->channels / convolution->groups);
}

PT_INLINE pt_plan_key pt_convolution_key(const pt_convolution *convolution) {
    const pt_window *window = &convolution->window;
    pt_plan_key key = {{-1 - (int64_t)convolution->task, convolution->type, window->samples, window->channels,
                        window->height, window->width, window->kernel, window->stride, window->padding,
                        convolution->out_channels, convolution->groups, convolution->bias != NULL,
                        convolution->relu, convolution->accumulate, window->gap, window->is_line}};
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
    PT_AVERAGE,          /* padding counts as zeros */
    PT_ADAPTIVE_AVERAGE, /* over as much of the input as each output covers, whatever the window's kernel */
    /* These take an image of one row for a sequence, and give one pixel. */
    PT_FIRST_PLACE,
    PT_LAST_PLACE,
    PT_MEAN_OF_PLACES
} pt_pooling_kind;

enum { PT_LARGEST_POOL = 255, PT_NO_CHOICE = UINT16_MAX };

typedef struct {
    pt_pooling_kind kind;
    pt_type type;
    pt_window window;
    /* For each output of PT_MAXIMUM, the place of its window's first largest input; forward may have NULL. */
    uint16_t *choices;
    const int32_t *lengths; /* (samples), from 1 up, after which a sequence is padding; or NULL */
    bool undoes_relu; /* that came before it: a maximum of 0 has PT_NO_CHOICE, and so passes no gradient back
                       */
} pt_pooling;

/* Those of a sequence that are averaged. */
PT_INLINE pt_range pt_pooled_places(const pt_pooling *pooling, int64_t sample) {
    int64_t length = pooling->lengths ? pooling->lengths[sample] : pooling->window.width;
    pt_range places = {pooling->kind == PT_LAST_PLACE ? length - 1 : 0,
                       pooling->kind == PT_MEAN_OF_PLACES ? length : 1};
    return places;
}

typedef pt_status pt_convolve_kernel(pt_device *device, const pt_convolution *convolution);
typedef pt_status pt_pool_kernel(pt_device *device, const pt_pooling *pooling, const void *input,
                                 void *output);
typedef pt_status pt_pool_backward_kernel(pt_device *device, const pt_pooling *pooling,
                                          const void *output_gradient, void *input_gradient);
