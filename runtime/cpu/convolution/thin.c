/* The convolution of images with very few channels, as a first layer has, and its weights' gradient. Both are
 * bound by moving the outputs, and oneDNN's kernels, which run along the input's channels, take several times
 * as long. Here the inputs under some outputs are unfolded, with a row for each tap, and multiplied in L1. */
#include "runtime/cpu/convolution/methods.h"
#include "runtime/cpu/lanes.h"
#include "runtime/cpu/microkernel/microkernel.h"

#include <string.h>

enum { MOST_TAPS = 32, SPAN = 144 /* output pixels */ };

static int64_t taps_of(const pt_convolution *call) {
    return call->window.channels * pt_window_taps(&call->window);
}

static int64_t pixels_of(const pt_window *window) {
    return window->samples * window->out_height * window->out_width;
}

static bool suits(const pt_convolution *call) {
    return call->task != PT_PASS_BACKWARD_DATA && call->type == PT_F32 && call->groups == 1 &&
           call->window.gap == 0 && !call->window.is_line && taps_of(call) <= MOST_TAPS &&
           call->out_channels % PT_LANES == 0 && pt_microkernel_find();
}

/* The row after the taps has ones, for the bias. */
typedef struct {
    _Alignas(64) float rows[MOST_TAPS + 1][SPAN];
} patch;

PT_INLINE void begin_patch(const pt_convolution *call, patch *patch) {
    for (int64_t i = 0, taps = taps_of(call); i < SPAN; i++)
        patch->rows[taps][i] = 1;
}

/* One tap of some outputs in a row. `line` is its channel of its row of the image, and `x` its first column.
 */
PT_INLINE void unfold_tap(const pt_window *window, const float *restrict line, int64_t x, int64_t count,
                          float *restrict to) {
    int64_t first = 0, end = line ? count : 0, step = window->stride * window->channels;
    for (; first < end && x + first * window->stride < 0; first++)
        to[first] = 0;
    while (end > first && x + (end - 1) * window->stride >= window->width)
        end--;
    if (step == 1 && end > first)
        memcpy(to + first, line + x + first, (size_t)(end - first) * sizeof(float));
    for (int64_t i = first; i < end && step > 1; i++)
        to[i] = line[x * window->channels + i * step];
    for (int64_t i = end; i < count; i++)
        to[i] = 0;
}

PT_INLINE void unfold(const pt_convolution *call, pt_range pixels, patch *patch) {
    const pt_window window = call->window;
    int64_t row = pixels.first / window.out_width, column = pixels.first % window.out_width;
    for (int64_t done = 0; done < pixels.count; done += window.out_width - column, column = 0, row++) {
        int64_t count = pt_min(window.out_width - column, pixels.count - done), tap = 0,
                top = row % window.out_height * window.stride - window.padding,
                left = column * window.stride - window.padding;
        const float *image =
            (const float *)call->input + row / window.out_height * pt_convolution_inputs(call);
        for (int64_t y = top; y < top + window.kernel; y++)
            for (int64_t x = left; x < left + window.kernel; x++)
                for (int64_t channel = 0; channel < window.channels; channel++)
                    unfold_tap(&window,
                               y >= 0 && y < window.height
                                   ? image + y * window.width * window.channels + channel
                                   : NULL,
                               x, count, &patch->rows[tap++][done]);
    }
}

typedef struct {
    const pt_convolution *call;
    float *filters; /* (taps + 1, out channels); as a gradient, one for each thread */
} thin_job;

static int64_t filter_floats(const pt_convolution *call) {
    return (taps_of(call) + 1) * call->out_channels;
}

PT_VECTORISED static void thin_convolution_work(const void *context, pt_range pixels, int part) {
    const thin_job *job = context;
    const pt_convolution *call = job->call;
    pt_microkernel *multiply = pt_microkernel_find();
    int64_t taps = taps_of(call), channels = call->out_channels;
    patch patch;
    begin_patch(call, &patch);
    for (int64_t done = 0; done < pixels.count; done += SPAN) {
        pt_range span = {pixels.first + done, pt_min(SPAN, pixels.count - done)};
        float *outputs = (float *)call->output + span.first * channels;
        unfold(call, span, &patch);
        if (call->task == PT_PASS_FORWARD)
            multiply(&(pt_small_product){span.count, channels, taps + (call->bias != NULL), patch.rows[0], 1,
                                         SPAN, job->filters, channels, outputs, channels,
                                         .relu = call->relu});
        else /* an even number of rows fills the microkernel's tiles */
            multiply(&(pt_small_product){pt_round_up(taps, 2), channels, span.count, patch.rows[0], SPAN, 1,
                                         outputs, channels, job->filters + part * filter_floats(call),
                                         channels, done > 0});
    }
}

static int64_t scratch_bytes(const pt_device *device, const pt_convolution *call) {
    return (call->task == PT_PASS_FORWARD ? 1 : device->request.threads) * filter_floats(call) *
           (int64_t)sizeof(float);
}

static pt_status run(pt_device *device, const pt_convolution *call, void *scratch) {
    int64_t taps = taps_of(call), channels = call->out_channels;
    float *filters = scratch, *weights = call->weights;
    if (call->task == PT_PASS_FORWARD)
        pt_transpose_floats(channels, taps, weights, taps, filters, channels);
    if (call->bias)
        memcpy(filters + taps * channels, call->bias, (size_t)channels * sizeof(float));
    int parts = pt_cpu_parallel(device, pixels_of(&call->window), SPAN, thin_convolution_work,
                                &(thin_job){call, filters});
    for (int64_t i = 0; i < channels * taps && call->task == PT_PASS_BACKWARD_WEIGHTS; i++) {
        float sum = call->accumulate ? weights[i] : 0;
        for (int part = 0; part < parts; part++)
            sum += filters[part * filter_floats(call) + i % taps * channels + i / taps];
        weights[i] = sum;
    }
    return PT_OK;
}

const pt_convolution_method pt_thin_convolution = {suits, scratch_bytes, run};
