/* A convolution as matrix products. The inputs under each window are unfolded into one row, as many at a time
 * as stay in the cache. Without AVX-512, oneDNN's direct kernels for channels-last images run at about half
 * the speed of its sgemm. */
#include "runtime/cpu/convolution/methods.h"
#include "runtime/cpu/threads.h"

#include <stdatomic.h>
#include <string.h>

typedef struct {
    const pt_convolution *convolution;
    int64_t taps, stride; /* of an unfolded row */
    int64_t chunk;        /* output pixels that a thread unfolds at once */
    float *rows;
    int64_t first; /* the pixel of the first row, where the threads share one chunk */
    atomic_bool *has_failed;
} unfolding;

static int64_t pixels_of(const pt_window *window) {
    return window->out_height * window->out_width;
}

static bool suits(const pt_convolution *convolution) {
    enum { FEWEST_TAPS = 32, FEWEST_OUTPUTS = 8 };
    return !pt_dnn_has_avx512() && convolution->type == PT_F32 && convolution->groups == 1 &&
           convolution->window.gap == 0 && !convolution->window.is_line &&
           pt_window_inputs(&convolution->window) >= FEWEST_TAPS &&
           convolution->out_channels >= FEWEST_OUTPUTS;
}

/* A chunk has rows enough to be worth reading the weights for. */
static unfolding unfolding_of(const pt_convolution *convolution) {
    enum { CACHED_FLOATS = 48 << 10, FEWEST_ROWS = 96, MOST_ROWS_FOR_WEIGHTS = 512 };
    int64_t taps = pt_window_inputs(&convolution->window), stride = pt_cpu_spaced(taps);
    int64_t chunk = pt_max(CACHED_FLOATS / stride,
                           pt_min(pt_max(2 * convolution->out_channels, FEWEST_ROWS), MOST_ROWS_FOR_WEIGHTS));
    return (unfolding){convolution, taps, stride,
                       pt_min(chunk, convolution->window.samples * pixels_of(&convolution->window))};
}

static int64_t scratch_bytes(const pt_device *device, const pt_convolution *convolution) {
    unfolding plan = unfolding_of(convolution);
    return device->request.threads * plan.chunk * plan.stride * (int64_t)sizeof(float);
}

/* Moves one line of a window: from the image to its row, or in folding, added back. */
PT_INLINE void move_line(bool folds, float *restrict image, float *restrict row, int64_t count) {
    if (!folds)
        memcpy(row, image, (size_t)count * sizeof(float));
    for (int64_t i = 0; i < count && folds; i++)
        image[i] += row[i];
}

PT_INLINE void move_windows(bool folds, const unfolding *plan, pt_range pixels, float *row) {
    const pt_window *window = &plan->convolution->window;
    int64_t kernel = window->kernel, channels = window->channels;
    int64_t sample = pixels.first / pixels_of(window),
            y = pixels.first / window->out_width % window->out_height, x = pixels.first % window->out_width;
    for (int64_t i = 0; i < pixels.count; i++, row += plan->stride) {
        int64_t top = y * window->stride - window->padding, left = x * window->stride - window->padding;
        int64_t first_line = pt_max(-top, 0), lines = pt_min(kernel, window->height - top) - first_line;
        int64_t first_place = pt_max(-left, 0), places = pt_min(kernel, window->width - left) - first_place;
        if (!folds && (lines < kernel || places < kernel))
            memset(row, 0, (size_t)plan->taps * sizeof(float));
        for (int64_t line = first_line; line < first_line + lines && places > 0; line++)
            move_line(folds,
                      (float *)plan->convolution->input +
                          ((sample * window->height + top + line) * window->width + left + first_place) *
                              channels,
                      row + (line * kernel + first_place) * channels, places * channels);
        x = x + 1 < window->out_width ? x + 1 : 0;
        y = x > 0 ? y : y + 1 < window->out_height ? y + 1 : 0;
        sample += x == 0 && y == 0;
    }
}

static float *outputs_at(const unfolding *plan, int64_t pixel) {
    return (float *)plan->convolution->output + pixel * plan->convolution->out_channels;
}

PT_INLINE void finish_outputs(const pt_convolution *convolution, float *restrict outputs, int64_t pixels) {
    const float *restrict bias = convolution->bias;
    int64_t channels = convolution->out_channels;
    bool relu = convolution->relu;
    for (float *end = outputs + pixels * channels; outputs < end && (bias || relu); outputs += channels)
        for (int64_t i = 0; i < channels; i++) {
            float sum = bias ? outputs[i] + bias[i] : outputs[i];
            outputs[i] = relu && sum < 0.0F ? 0.0F : sum;
        }
}

PT_VECTORISED static void forward_work(const void *job, pt_range pixels, int part) {
    const unfolding *plan = job;
    const pt_convolution *convolution = plan->convolution;
    float *rows = plan->rows + part * plan->chunk * plan->stride;
    for (int64_t first = pixels.first, end = first + pixels.count; first < end; first += plan->chunk) {
        int64_t count = pt_min(plan->chunk, end - first);
        move_windows(false, plan, (pt_range){first, count}, rows);
        if (pt_dnn_sgemm(&(pt_matmul){count, convolution->out_channels, plan->taps, rows,
                                      convolution->weights, outputs_at(plan, first), .transpose_b = true,
                                      .a_strides.row = plan->stride}) != PT_OK)
            *plan->has_failed = true;
        finish_outputs(convolution, outputs_at(plan, first), count);
    }
}

/* Windows overlap, so each thread has whole samples. */
PT_VECTORISED static void input_gradient_work(const void *job, pt_range samples, int part) {
    const unfolding *plan = job;
    const pt_convolution *convolution = plan->convolution;
    float *rows = plan->rows + part * plan->chunk * plan->stride;
    int64_t pixels = pixels_of(&convolution->window), size = pt_convolution_inputs(convolution),
            zeroed = samples.first;
    for (int64_t first = samples.first * pixels, end = first + samples.count * pixels; first < end;
         first += plan->chunk) {
        int64_t count = pt_min(plan->chunk, end - first);
        if (pt_dnn_sgemm(&(pt_matmul){count, plan->taps, convolution->out_channels, outputs_at(plan, first),
                                      convolution->weights, rows, .c_strides.row = plan->stride}) != PT_OK)
            *plan->has_failed = true;
        for (; zeroed * pixels < first + count; zeroed++)
            memset((float *)convolution->input + zeroed * size, 0, (size_t)size * sizeof(float));
        move_windows(true, plan, (pt_range){first, count}, rows);
    }
}

static void unfold_work(const void *job, pt_range rows, int part) {
    const unfolding *plan = job;
    move_windows(false, plan, (pt_range){plan->first + rows.first, rows.count},
                 plan->rows + rows.first * plan->stride);
}

/* All pixels add to the same weights, so the threads share each chunk and its product. */
static pt_status find_weight_gradient(pt_device *device, unfolding *plan, int64_t pixels) {
    const pt_convolution *convolution = plan->convolution;
    for (int64_t most = plan->chunk * device->request.threads; plan->first < pixels; plan->first += most) {
        int64_t count = pt_min(most, pixels - plan->first);
        pt_cpu_parallel(device, count, pt_cpu_row_grain(plan->taps), unfold_work, plan);
        PT_TRY(pt_dnn_sgemm(&(pt_matmul){
            convolution->out_channels, plan->taps, count, outputs_at(plan, plan->first), plan->rows,
            convolution->weights, .transpose_a = true,
            .accumulate = convolution->accumulate || plan->first > 0, .b_strides.row = plan->stride}));
    }
    return PT_OK;
}

static pt_status run(pt_device *device, const pt_convolution *convolution, void *scratch) {
    atomic_bool has_failed = false;
    unfolding plan = unfolding_of(convolution);
    plan.rows = scratch;
    plan.has_failed = &has_failed;
    int64_t samples = convolution->window.samples, pixels = samples * pixels_of(&convolution->window);
    pt_thread_settings before = pt_threads_fix(device->request.threads);
    if (convolution->task == PT_PASS_BACKWARD_WEIGHTS)
        has_failed = find_weight_gradient(device, &plan, pixels) != PT_OK;
    else if (convolution->task == PT_PASS_FORWARD)
        pt_cpu_parallel(device, pixels, PT_CACHE_LINE_FLOATS, forward_work, &plan);
    else
        pt_cpu_parallel(device, samples, 1, input_gradient_work, &plan);
    pt_threads_restore(before);
    return has_failed ? PT_FAIL("oneDNN's sgemm has failed") : PT_OK;
}

const pt_convolution_method pt_unfolded_convolution = {suits, scratch_bytes, run};
