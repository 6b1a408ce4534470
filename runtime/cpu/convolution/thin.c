/* The forward convolution of images with very few channels, as a first layer has. It is bound by writing its
 * output, and oneDNN's kernels, which run along the input's channels, take several times as long. */
#include "runtime/cpu/convolution/methods.h"
#include "runtime/cpu/lanes.h"

#include <math.h>
#include <string.h>

enum { MOST_TAPS = 32, PIXELS = 4, SPAN = 8 * PIXELS, MOST_STRIDE = 4 };

bool pt_thin_convolution_suits(const pt_convolution *call) {
    const pt_window *window = &call->window;
    return call->task == PT_PASS_FORWARD && call->type == PT_F32 && call->groups == 1 && window->gap == 0 &&
           !window->is_line && window->stride <= MOST_STRIDE &&
           window->channels * pt_window_taps(window) <= MOST_TAPS && call->out_channels % PT_LANES == 0;
}

/* What lies under SPAN outputs of a row: a line for each of the kernel's, with its padding. */
enum { PATCH_FLOATS = (SPAN * MOST_STRIDE + 1) * MOST_TAPS };

static int64_t line_floats(const pt_window *window) {
    return ((SPAN - 1) * window->stride + window->kernel) * window->channels;
}

PT_INLINE void copy_patch(const pt_convolution *call, int64_t row, int64_t left, float *patch) {
    const pt_window *window = &call->window;
    int64_t length = line_floats(window), width = window->width * window->channels,
            start = (left * window->stride - window->padding) * window->channels;
    pt_range inside = pt_range_overlap((pt_range){start, length}, (pt_range){0, width});
    memset(patch, 0, (size_t)(window->kernel * length) * sizeof(float));
    for (int64_t line = 0; line < window->kernel && inside.count > 0; line++) {
        int64_t y = row % window->out_height * window->stride - window->padding + line;
        if (y >= 0 && y < window->height)
            memcpy(patch + line * length + inside.first - start,
                   (const float *)call->input + (row / window->out_height * window->height + y) * width +
                       inside.first,
                   (size_t)inside.count * sizeof(float));
    }
}

/* The filters of some output channels, tap by tap, and each tap's place in a patch. */
enum { MOST_CHANNELS = 4 * PT_LANES };
typedef struct {
    int64_t taps, places[MOST_TAPS];
    _Alignas(64) float weights[MOST_TAPS][MOST_CHANNELS], bias[MOST_CHANNELS];
} filters;

PT_INLINE void turn_filters(const pt_convolution *call, pt_range channels, filters *filters) {
    int64_t across = call->window.kernel * call->window.channels,
            taps = filters->taps = call->window.kernel * across;
    for (int64_t tap = 0; tap < taps; tap++) {
        filters->places[tap] = tap / across * line_floats(&call->window) + tap % across;
        for (int64_t i = 0; i < channels.count; i++)
            filters->weights[tap][i] = ((const float *)call->weights)[(channels.first + i) * taps + tap];
    }
    for (int64_t i = 0; i < channels.count; i++)
        filters->bias[i] = call->bias ? ((const float *)call->bias)[channels.first + i] : 0;
}

PT_INLINE void convolve_pixels(const pt_convolution *call, const filters *filters, int64_t channel,
                               const float *patch, int64_t count, float *outputs) {
    int64_t step = call->window.stride * call->window.channels;
    float sums[PIXELS][PT_LANES], least = call->relu ? 0 : -INFINITY;
    PT_UNROLL
    for (int pixel = 0; pixel < PIXELS; pixel++)
#pragma omp simd
        for (int lane = 0; lane < PT_LANES; lane++)
            sums[pixel][lane] = filters->bias[channel + lane];
    for (int64_t tap = 0; tap < filters->taps; tap++)
        PT_UNROLL
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        float input = patch[pixel * step + filters->places[tap]];
#pragma omp simd
        for (int lane = 0; lane < PT_LANES; lane++)
            sums[pixel][lane] += input * filters->weights[tap][channel + lane];
    }
    PT_UNROLL
    for (int pixel = 0; pixel < PIXELS; pixel++)
        if (pixel < count)
#pragma omp simd
            for (int lane = 0; lane < PT_LANES; lane++)
                outputs[pixel * call->out_channels + lane] =
                    sums[pixel][lane] < least ? least : sums[pixel][lane];
}

PT_VECTORISED static void thin_convolution_work(const void *job, pt_range rows, int part) {
    const pt_convolution *call = job;
    const pt_window *window = &call->window;
    float patch[PATCH_FLOATS];
    filters filters = {0};
    for (int64_t first = 0; first < call->out_channels; first += MOST_CHANNELS) {
        pt_range channels = {first, pt_min(MOST_CHANNELS, call->out_channels - first)};
        turn_filters(call, channels, &filters);
        for (int64_t row = rows.first; row < rows.first + rows.count; row++)
            for (int64_t x = 0; x < window->out_width; x += PIXELS) {
                if (x % SPAN == 0)
                    copy_patch(call, row, x, patch);
                float *outputs =
                    (float *)call->output + (row * window->out_width + x) * call->out_channels + first;
                for (int64_t channel = 0; channel < channels.count; channel += PT_LANES)
                    convolve_pixels(call, &filters, channel,
                                    patch + x % SPAN * window->stride * window->channels,
                                    window->out_width - x, outputs + channel);
            }
    }
}

pt_status pt_convolve_thin(pt_device *device, const pt_convolution *call) {
    pt_cpu_parallel(device, call->window.samples * call->window.out_height,
                    pt_cpu_row_grain(call->window.out_width * call->out_channels), thin_convolution_work,
                    call);
    return PT_OK;
}
