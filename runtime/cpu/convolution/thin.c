/* The forward convolution of images with very few channels, as a first layer has. oneDNN's kernels run along
 * the input's channels, and so are slow at it.
 *
 * The image's lines under a row of outputs are interleaved into a strip (column, line, channel). There each
 * output's window lies in one piece, so the strip is a matrix whose rows overlap. */
#include "runtime/cpu/convolution/methods.h"
#include "runtime/cpu/lanes.h"
#include "runtime/cpu/microkernel/microkernel.h"

#include <string.h>

enum { MOST_CHANNELS = 4, MOST_TAPS = 32, STRIP_FLOATS = 4096 };

static bool suits(const pt_convolution *call) {
    const pt_window *window = &call->window;
    return call->task == PT_PASS_FORWARD && call->type == PT_F32 && call->groups == 1 && window->gap == 0 &&
           !window->is_line && window->channels <= MOST_CHANNELS && pt_window_inputs(window) <= MOST_TAPS &&
           call->out_channels % PT_LANES == 0 && pt_microkernel_find();
}

PT_INLINE void interleave(const pt_convolution *call, int64_t channels, int64_t row, pt_range columns,
                          float *restrict strip) {
    const pt_window window = call->window;
    const float *image = (const float *)call->input + row / window.out_height * pt_convolution_inputs(call);
    int64_t top = row % window.out_height * window.stride - window.padding, step = window.kernel * channels;
    pt_range inside = pt_range_overlap(columns, (pt_range){0, window.width});
    memset(strip, 0, (size_t)(columns.count * step) * sizeof(float));
    for (int64_t y = pt_max(top, 0); y < pt_min(top + window.kernel, window.height); y++)
        for (int64_t x = inside.first; x < inside.first + inside.count; x++)
            memcpy(strip + (x - columns.first) * step + (y - top) * channels,
                   image + (y * window.width + x) * channels, (size_t)channels * sizeof(float));
}

/* A copy of a known size needs no call. */
static void make_strip(const pt_convolution *call, int64_t row, pt_range columns, float *strip) {
    PT_UNROLL
    for (int channels = 1; channels <= MOST_CHANNELS; channels++)
        if (call->window.channels == channels)
            interleave(call, channels, row, columns, strip);
}

typedef struct {
    const pt_convolution *call;
    const float *filters; /* (taps in a strip's order, out channels) */
} thin_job;

static void thin_work(const void *context, pt_range rows, int part) {
    const thin_job *job = context;
    const pt_convolution *call = job->call;
    const pt_window *window = &call->window;
    pt_microkernel *multiply = pt_microkernel_find();
    float strip[STRIP_FLOATS];
    int64_t taps = pt_window_inputs(window), channels = call->out_channels,
            step = window->stride * window->kernel * window->channels,
            most = (STRIP_FLOATS - taps) / step + 1;
    for (int64_t row = rows.first; row < rows.first + rows.count; row++)
        for (int64_t left = 0; left < window->out_width; left += most) {
            int64_t count = pt_min(most, window->out_width - left);
            float *outputs = (float *)call->output + (row * window->out_width + left) * channels;
            make_strip(call, row,
                       (pt_range){left * window->stride - window->padding,
                                  (count - 1) * window->stride + window->kernel},
                       strip);
            multiply(&(pt_small_product){count, channels, taps, strip, step, 1, job->filters, channels,
                                         outputs, channels, .bias = call->bias, .relu = call->relu});
        }
}

static int64_t scratch_bytes(const pt_device *device, const pt_convolution *call) {
    return pt_convolution_weights(call) * (int64_t)sizeof(float);
}

static pt_status run(pt_device *device, const pt_convolution *call, void *scratch) {
    const pt_window *window = &call->window;
    int64_t kernel = window->kernel, channels = window->channels, outputs = call->out_channels;
    for (int64_t y = 0; y < kernel; y++)
        for (int64_t x = 0; x < kernel; x++)
            pt_transpose_floats(outputs, channels, (const float *)call->weights + (y * kernel + x) * channels,
                                pt_window_inputs(window),
                                (float *)scratch + (x * kernel + y) * channels * outputs, outputs);
    pt_cpu_parallel(device, window->samples * window->out_height,
                    pt_cpu_row_grain(window->out_width * outputs), thin_work, &(thin_job){call, scratch});
    return PT_OK;
}

const pt_convolution_method pt_thin_convolution = {suits, scratch_bytes, run};
