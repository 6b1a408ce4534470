/* Layer norm, RMSNorm and batch norm. */
#include "runtime/cpu/lanes.h"
#include "runtime/cpu/tiles.h"
#include "runtime/cpu/vector_math.h"

typedef struct {
    pt_layer_norm norm;
    pt_row_buffers buffers;
} layer_norm_job;

PT_INLINE void normalise_row(const pt_layer_norm *norm, int64_t row, const float *input, float *output) {
    int64_t width = norm->width;
    const float *weight = norm->weight, *bias = norm->bias;
    float sums[PT_LANES] = {0}, squares[PT_LANES] = {0};
    PT_FOR_LANES(norm->is_rms ? 0 : width, i, lane, sums[lane] += input[i]);
    float mean = pt_float_lanes_total(sums) / (float)width;
    PT_FOR_LANES(width, i, lane, squares[lane] += (input[i] - mean) * (input[i] - mean));
    float inverse = 1.0F / sqrtf(pt_float_lanes_total(squares) / (float)width + norm->epsilon);
    if (norm->statistics)
        norm->statistics[row] = (pt_row_statistics){mean, inverse};
    if (norm->is_rms) {
#pragma omp simd
        for (int64_t i = 0; i < width; i++)
            output[i] = input[i] * inverse * weight[i];
        return;
    }
#pragma omp simd
    for (int64_t i = 0; i < width; i++)
        output[i] = (input[i] - mean) * inverse * weight[i] + bias[i];
}

PT_INLINE void pass_row_back(const pt_layer_norm *norm, int64_t row, const float *input,
                             const float *gradient, float *result) {
    int64_t width = norm->width;
    const float *weight = norm->weight;
    float mean = norm->statistics[row].mean, inverse = norm->statistics[row].inverse_deviation;
    float sums[PT_LANES] = {0}, products[PT_LANES] = {0};
    PT_FOR_LANES(width, i, lane, sums[lane] += gradient[i] * weight[i];
                 products[lane] += gradient[i] * weight[i] * (input[i] - mean));
    float shift = norm->is_rms ? 0.0F : pt_float_lanes_total(sums) / (float)width,
          slope = pt_float_lanes_total(products) * inverse * inverse / (float)width;
#pragma omp simd
    for (int64_t i = 0; i < width; i++)
        result[i] = inverse * (gradient[i] * weight[i] - shift - slope * (input[i] - mean));
}

/* Rounds the values as a kernel of their own would have, and puts their sums with some elements of `addend`
 * in the result, which may be the addend. */
PT_INLINE void add_rounded(pt_type type, float *values, const void *addend, pt_range elements,
                           float *result) {
    float buffer[PT_TILE];
    pt_range all = {0, elements.count};
    PT_FOR_TILES (tile, all) {
        const float *addends =
            pt_cpu_read(type, addend, (pt_range){elements.first + tile.first, tile.count}, buffer);
        pt_cpu_round(type, values + tile.first, tile.count);
#pragma omp simd
        for (int64_t i = 0; i < tile.count; i++)
            result[tile.first + i] = values[tile.first + i] + addends[i];
    }
}

PT_VECTORISED static void layer_norm_work(const void *job, pt_range rows, int part) {
    const layer_norm_job *shared = job;
    const pt_layer_norm *norm = &shared->norm;
    float *first = pt_cpu_row_buffer(&shared->buffers, part, 0),
          *second = pt_cpu_row_buffer(&shared->buffers, part, 1);
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        pt_range elements = {row * norm->width, norm->width};
        const float *input = pt_cpu_read(norm->type, norm->input, elements, first);
        float *result = pt_cpu_result_tile(norm->type, norm->result, elements, second);
        if (norm->task == PT_PASS_FORWARD)
            normalise_row(norm, row, input, result);
        else
            pass_row_back(norm, row, input, pt_cpu_read(norm->type, norm->output_gradient, elements, second),
                          norm->gradient_addend ? second : result);
        if (norm->gradient_addend)
            add_rounded(norm->type, second, norm->gradient_addend, elements, result);
        pt_cpu_commit(norm->type, norm->result, elements, result);
    }
}

static pt_row_buffers layer_norm_buffers(const pt_device *device, const pt_layer_norm *call) {
    bool needs_them = call->type != PT_F32 || call->gradient_addend;
    return pt_cpu_row_buffers(device, needs_them, call->width, 2);
}

pt_status pt_cpu_layer_norm_scratch(pt_device *device, const pt_layer_norm *call, int64_t *bytes) {
    *bytes = layer_norm_buffers(device, call).bytes;
    return PT_OK;
}

pt_status pt_cpu_layer_norm(pt_device *device, const pt_layer_norm *norm) {
    if (norm->task == PT_PASS_BACKWARD_WEIGHTS)
        return pt_cpu_sum_normalised(device, norm);
    if (norm->addends[0])
        PT_TRY(pt_cpu_add(device, norm->type, norm->rows * norm->width, norm->addends[0], norm->addends[1],
                          norm->input));
    layer_norm_job job = {*norm};
    job.buffers = layer_norm_buffers(device, norm);
    pt_cpu_parallel(device, norm->rows, pt_cpu_row_grain(norm->width), layer_norm_work, &job);
    return PT_OK;
}

pt_status pt_cpu_batch_norm(pt_device *device, const pt_batch_norm *norm) {
    for (int64_t channel = 0; channel < norm->channels; channel++)
        pt_batch_norm_channel(norm, channel);
    return PT_OK;
}

PT_VECTORISED static void scale_channels_work(const void *job, pt_range rows, int part) {
    static const float zeros[PT_TILE];
    pt_channel_scaling scaling = *(const pt_channel_scaling *)job;
    pt_range all = {0, scaling.channels};
    float buffers[2][PT_TILE], maps[4][PT_TILE]; /* field by field, so that the loop below vectorises */
    PT_FOR_TILES (channels, all) {
        for (int64_t i = 0; i < channels.count; i++) {
            pt_channel_map map = scaling.maps[channels.first + i];
            maps[0][i] = map.centre, maps[1][i] = map.input_slope, maps[2][i] = map.gradient_slope,
            maps[3][i] = map.offset;
        }
        for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
            pt_range elements = {row * scaling.channels + channels.first, channels.count};
            const float *input =
                scaling.input ? pt_cpu_read(scaling.type, scaling.input, elements, buffers[0]) : zeros;
            const float *gradient =
                scaling.gradient ? pt_cpu_read(scaling.type, scaling.gradient, elements, buffers[1]) : zeros;
            float *result = pt_cpu_result_tile(scaling.type, scaling.result, elements, buffers[0]);
            float *mapped = scaling.addend ? buffers[0] : result;
#pragma omp simd
            for (int64_t i = 0; i < channels.count; i++)
                mapped[i] = pt_map_channel((pt_channel_map){maps[0][i], maps[1][i], maps[2][i], maps[3][i]},
                                           input[i], gradient[i]);
            if (scaling.addend)
                add_rounded(scaling.type, mapped, scaling.addend, elements, result);
            for (int64_t i = 0; i < (scaling.relu ? channels.count : 0); i++)
                result[i] = pt_activate(PT_RELU, result[i]);
            pt_cpu_commit(scaling.type, scaling.result, elements, result);
        }
    }
}

pt_status pt_cpu_scale_channels(pt_device *device, const pt_channel_scaling *scaling) {
    pt_cpu_parallel(device, scaling->rows, pt_cpu_row_grain(scaling->channels), scale_channels_work, scaling);
    return PT_OK;
}
