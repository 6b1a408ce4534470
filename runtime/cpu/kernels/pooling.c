/* Each loop runs along the channels, which lie together. */
#include "runtime/cpu/lanes.h"
#include "runtime/cpu/tiles.h"
#include "runtime/cpu/vector_math.h"
#include <string.h>

typedef struct {
    pt_pooling pooling;
    const void *from;
    void *to;
} pooling_job;

typedef struct {
    int64_t sample, row, column;
} pixel;

PT_INLINE pt_range elements_at(const pt_window *window, bool is_output, pixel pixel, pt_range channels) {
    int64_t height = is_output ? window->out_height : window->height,
            width = is_output ? window->out_width : window->width;
    return (pt_range){((pixel.sample * height + pixel.row) * width + pixel.column) * window->channels +
                          channels.first,
                      channels.count};
}

PT_INLINE void pool_pixel(const pooling_job *job, pixel out, pt_range channels) {
    const pt_pooling *pooling = &job->pooling;
    const pt_window *window = &pooling->window;
    pt_range rows = pt_pooled_range(pooling, out.row, window->height, window->out_height);
    pt_range columns = pt_pooled_range(pooling, out.column, window->width, window->out_width);
    pt_range outputs = elements_at(window, true, out, channels);
    float buffers[2][PT_TILE], *restrict pooled =
                                   pt_cpu_result_tile(pooling->type, job->to, outputs, buffers[0]);
    int32_t choices[PT_TILE],
        first_choice = (int32_t)(pt_max(-rows.first, 0) * columns.count + pt_max(-columns.first, 0));
    float share = 1.0F / (float)(rows.count * columns.count);
    for (int64_t i = 0; i < channels.count; i++) {
        pooled[i] = pooling->kind == PT_MAXIMUM ? -INFINITY : 0.0F;
        choices[i] = first_choice;
    }
    for (int64_t row = pt_max(rows.first, 0); row < pt_min(rows.first + rows.count, window->height); row++)
        for (int64_t column = pt_max(columns.first, 0);
             column < pt_min(columns.first + columns.count, window->width); column++) {
            const float *restrict input = pt_cpu_read(
                pooling->type, job->from,
                elements_at(window, false, (pixel){out.sample, row, column}, channels), buffers[1]);
            int32_t choice = (int32_t)((row - rows.first) * columns.count + column - columns.first);
            if (pooling->kind != PT_MAXIMUM)
                for (int64_t i = 0; i < channels.count; i++)
                    pooled[i] += share * input[i];
            else
                for (int64_t i = 0; i < channels.count; i++) {
                    bool wins = (input[i] > pooled[i]) | (input[i] != input[i]); /* a NaN must show */
                    choices[i] = wins ? choice : choices[i];
                    pooled[i] = wins ? input[i] : pooled[i];
                }
        }
    if (pooling->choices)
        for (int64_t i = 0; i < channels.count; i++)
            pooling->choices[outputs.first + i] =
                (uint16_t)(pooling->undoes_relu && !(pooled[i] > 0) ? PT_NO_CHOICE : choices[i]);
    pt_cpu_commit(pooling->type, job->to, outputs, pooled);
}

/* The usual case, with what it has found so far in registers: floats, a whole window and whole lanes. */
PT_INLINE void find_maxima(const pt_window *window, const float *restrict corner, int64_t ahead,
                           bool undoes_relu, float *restrict pooled, uint16_t *restrict choices) {
    for (int64_t first = 0; first < window->channels; first += PT_LANES) {
        float largest[PT_LANES];
        int32_t chosen[PT_LANES], choice = 0;
#pragma omp simd
        for (int lane = 0; lane < PT_LANES; lane++) {
            largest[lane] = -INFINITY;
            chosen[lane] = 0;
        }
        for (int64_t row = 0; row < window->kernel; row++)
            for (int64_t column = 0; column < window->kernel; column++, choice++) {
                const float *input = corner + (row * window->width + column) * window->channels + first;
                __builtin_prefetch(input + ahead); /* the processor doesn't foresee this zigzag */
#pragma omp simd
                for (int lane = 0; lane < PT_LANES; lane++) {
                    bool wins = (input[lane] > largest[lane]) | (input[lane] != input[lane]);
                    chosen[lane] = wins ? choice : chosen[lane];
                    largest[lane] = wins ? input[lane] : largest[lane];
                }
            }
#pragma omp simd
        for (int lane = 0; lane < PT_LANES; lane++)
            pooled[first + lane] = largest[lane];
        if (!choices)
            continue;
#pragma omp simd
        for (int lane = 0; lane < PT_LANES; lane++)
            choices[first + lane] =
                (uint16_t)((undoes_relu & !(largest[lane] > 0)) ? PT_NO_CHOICE : chosen[lane]);
    }
}

PT_INLINE bool has_whole_lanes(const pt_pooling *pooling) {
    return pooling->kind == PT_MAXIMUM && pooling->type == PT_F32 && pooling->window.channels % PT_LANES == 0;
}

PT_VECTORISED static void pool_work(const void *job, pt_range rows, int part) {
    const pooling_job *pool = job;
    const pt_window *window = &pool->pooling.window;
    pt_range all = {0, window->channels};
    int64_t below = window->stride * window->width * window->channels; /* from a window to the next row's */
    for (int64_t row = rows.first; row < rows.first + rows.count; row++)
        for (pixel out = {row / window->out_height, row % window->out_height, 0};
             out.column < window->out_width; out.column++) {
            pixel corner = {out.sample, out.row * window->stride - window->padding,
                            out.column * window->stride - window->padding};
            int64_t first = elements_at(window, true, out, all).first;
            if (has_whole_lanes(&pool->pooling) && pt_min(corner.row, corner.column) >= 0 &&
                corner.row + window->kernel <= window->height &&
                corner.column + window->kernel <= window->width)
                find_maxima(window, (const float *)pool->from + elements_at(window, false, corner, all).first,
                            row + 1 < rows.first + rows.count ? below : 0, pool->pooling.undoes_relu,
                            (float *)pool->to + first,
                            pool->pooling.choices ? pool->pooling.choices + first : NULL);
            else
                PT_FOR_TILES (channels, all)
                    pool_pixel(job, out, channels);
        }
}

static void pool_sequences_work(const void *context, pt_range samples, int part) {
    const pooling_job *job = context;
    const pt_window *window = &job->pooling.window;
    pt_type type = job->pooling.type;
    for (int64_t sample = samples.first; sample < samples.first + samples.count; sample++)
        for (int64_t first = 0; first < window->channels; first += PT_TILE) {
            pt_range channels = {first, pt_min(PT_TILE, window->channels - first)},
                     places = pt_pooled_places(&job->pooling, sample),
                     outputs = elements_at(window, true, (pixel){sample}, channels);
            float buffers[2][PT_TILE], *sums = pt_cpu_result_tile(type, job->to, outputs, buffers[0]);
            memset(sums, 0, (size_t)channels.count * sizeof(float));
            for (int64_t place = places.first; place < places.first + places.count; place++) {
                const float *values =
                    pt_cpu_read(type, job->from,
                                elements_at(window, false, (pixel){sample, 0, place}, channels), buffers[1]);
                for (int64_t i = 0; i < channels.count; i++)
                    sums[i] += values[i];
            }
            for (int64_t i = 0; i < channels.count; i++)
                sums[i] /= (float)places.count;
            pt_cpu_commit(type, job->to, outputs, sums);
        }
}

static void spread_sequences_work(const void *context, pt_range all_places, int part) {
    const pooling_job *job = context;
    const pt_window *window = &job->pooling.window;
    pt_type type = job->pooling.type;
    for (int64_t index = all_places.first; index < all_places.first + all_places.count; index++)
        for (int64_t first = 0; first < window->channels; first += PT_TILE) {
            pixel in = {index / window->width, 0, index % window->width};
            pt_range channels = {first, pt_min(PT_TILE, window->channels - first)},
                     places = pt_pooled_places(&job->pooling, in.sample),
                     inputs = elements_at(window, false, in, channels);
            float buffers[2][PT_TILE], *shares = pt_cpu_result_tile(type, job->to, inputs, buffers[0]);
            const float *gradient = pt_cpu_read(
                type, job->from, elements_at(window, true, (pixel){in.sample}, channels), buffers[1]);
            bool is_pooled = in.column >= places.first && in.column < places.first + places.count;
            for (int64_t i = 0; i < channels.count; i++)
                shares[i] = is_pooled ? gradient[i] / (float)places.count : 0.0F;
            pt_cpu_commit(type, job->to, inputs, shares);
        }
}

pt_status pt_cpu_pool(pt_device *device, const pt_pooling *pooling, const void *input, void *output) {
    const pt_window *window = &pooling->window;
    pt_cpu_parallel(device, window->samples * window->out_height,
                    pt_cpu_row_grain(window->width * window->channels),
                    pooling->kind >= PT_FIRST_PLACE ? pool_sequences_work : pool_work,
                    &(pooling_job){*pooling, input, output});
    return PT_OK;
}

/* An input gathers from the outputs that pooled it, so that no two threads write to one place. */
PT_INLINE void gather_pixel(const pooling_job *job, pixel in, pt_range out_rows, pt_range channels) {
    const pt_pooling *pooling = &job->pooling;
    const pt_window *window = &pooling->window;
    pt_range out_columns = pt_pooling_outputs(pooling, in.column, window->width, window->out_width);
    pt_range inputs = elements_at(window, false, in, channels);
    float buffers[2][PT_TILE], *restrict sums =
                                   pt_cpu_result_tile(pooling->type, job->to, inputs, buffers[0]);
    for (int64_t i = 0; i < channels.count; i++)
        sums[i] = 0.0F;
    for (int64_t row = out_rows.first; row < out_rows.first + out_rows.count; row++)
        for (int64_t column = out_columns.first; column < out_columns.first + out_columns.count; column++) {
            pt_range rows = pt_pooled_range(pooling, row, window->height, window->out_height);
            pt_range columns = pt_pooled_range(pooling, column, window->width, window->out_width);
            pt_range outputs = elements_at(window, true, (pixel){in.sample, row, column}, channels);
            const float *restrict gradient = pt_cpu_read(pooling->type, job->from, outputs, buffers[1]);
            if (pooling->kind == PT_MAXIMUM) {
                uint16_t choice =
                    (uint16_t)((in.row - rows.first) * columns.count + in.column - columns.first);
#pragma omp simd
                for (int64_t i = 0; i < channels.count; i++) {
                    float value = gradient[i];
                    sums[i] += pooling->choices[outputs.first + i] == choice ? value : 0.0F;
                }
            } else {
                float share = 1.0F / (float)(rows.count * columns.count);
                for (int64_t i = 0; i < channels.count; i++)
                    sums[i] += share * gradient[i];
            }
        }
    pt_cpu_commit(pooling->type, job->to, inputs, sums);
}

/* Where windows lie side by side, an input has one output at most. */
PT_INLINE void spread_row(const pooling_job *job, pixel in) {
    const pt_window *window = &job->pooling.window;
    int64_t channels = window->channels, kernel = window->kernel,
            columns = in.row / kernel < window->out_height ? window->out_width : 0;
    int64_t first = elements_at(window, true, (pixel){in.sample, in.row / kernel, 0}, (pt_range){0}).first;
    float *restrict to = (float *)job->to + elements_at(window, false, in, (pt_range){0}).first;
    for (int64_t column = 0; column < columns; column++, first += channels) {
        const float *restrict gradient = (const float *)job->from + first;
        const uint16_t *restrict choices = job->pooling.choices + first;
        for (int32_t choice = (int32_t)(in.row % kernel * kernel), end = choice + (int32_t)kernel;
             choice < end; choice++, to += channels)
            PT_FOR_LANES(channels, i, lane, float value = gradient[i];
                         to[i] = choices[i] == choice ? value : 0.0F);
    }
    memset(to, 0, (size_t)((window->width - columns * kernel) * channels) * sizeof(float));
}

PT_VECTORISED static void pool_backward_work(const void *job, pt_range rows, int part) {
    const pt_pooling *pooling = &((const pooling_job *)job)->pooling;
    const pt_window *window = &pooling->window;
    pt_range all = {0, window->channels};
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        pixel in = {row / window->height, row % window->height, 0};
        if (has_whole_lanes(pooling) && window->stride == window->kernel && window->padding == 0) {
            spread_row(job, in);
            continue;
        }
        pt_range out_rows = pt_pooling_outputs(pooling, in.row, window->height, window->out_height);
        for (; in.column < window->width; in.column++)
            PT_FOR_TILES (channels, all)
                gather_pixel(job, in, out_rows, channels);
    }
}

pt_status pt_cpu_pool_backward(pt_device *device, const pt_pooling *pooling, const void *output_gradient,
                               void *input_gradient) {
    const pt_window *window = &pooling->window;
    if (pooling->kind >= PT_FIRST_PLACE) {
        pt_cpu_parallel(device, window->samples * window->width, pt_cpu_row_grain(window->channels),
                        spread_sequences_work, &(pooling_job){*pooling, output_gradient, input_gradient});
        return PT_OK;
    }

    pt_cpu_parallel(device, window->samples * window->height,
                    pt_cpu_row_grain(window->width * window->channels), pool_backward_work,
                    &(pooling_job){*pooling, output_gradient, input_gradient});
    return PT_OK;
}
