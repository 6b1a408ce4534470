/* Kernels that normalise: layer norm, batch norm and attention's softmax. */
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
    PT_FOR_LANES(width, i, lane, sums[lane] += input[i]);
    float mean = pt_float_lanes_total(sums) / (float)width;
    PT_FOR_LANES(width, i, lane, squares[lane] += (input[i] - mean) * (input[i] - mean));
    float inverse = 1.0F / sqrtf(pt_float_lanes_total(squares) / (float)width + norm->epsilon);
    if (norm->statistics)
        norm->statistics[row] = (pt_row_statistics){mean, inverse};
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
    float shift = pt_float_lanes_total(sums) / (float)width,
          slope = pt_float_lanes_total(products) * inverse * inverse / (float)width;
#pragma omp simd
    for (int64_t i = 0; i < width; i++)
        result[i] = inverse * (gradient[i] * weight[i] - shift - slope * (input[i] - mean));
}

PT_VECTORISED static void layer_norm_work(const void *job, pt_range rows, int part) {
    const layer_norm_job *shared = job;
    const pt_layer_norm *norm = &shared->norm;
    float *first = pt_cpu_row_buffer(&shared->buffers, part, 0),
          *second = pt_cpu_row_buffer(&shared->buffers, part, 1);
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        pt_range elements = {row * norm->width, norm->width};
        const float *input = pt_cpu_read(norm->type, norm->input, elements, first);
        float *result = pt_cpu_draft(norm->type, norm->result, elements, second);
        if (norm->task == PT_FIND_OUTPUT)
            normalise_row(norm, row, input, result);
        else
            pass_row_back(norm, row, input, pt_cpu_read(norm->type, norm->output_gradient, elements, second),
                          result);
        pt_cpu_commit(norm->type, norm->result, elements, result);
    }
}

static pt_row_buffers layer_norm_buffers(const pt_device *device, const pt_layer_norm *call) {
    return pt_cpu_row_buffers(device, call->type, call->width, 2);
}

pt_status pt_cpu_layer_norm_scratch(pt_device *device, const pt_layer_norm *call, int64_t *bytes) {
    *bytes = layer_norm_buffers(device, call).bytes;
    return PT_OK;
}

pt_status pt_cpu_layer_norm(pt_device *device, const pt_layer_norm *norm) {
    if (norm->task == PT_FIND_WEIGHT_GRADIENT)
        return pt_cpu_sum_normalised(device, norm);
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
            float *result = pt_cpu_draft(scaling.type, scaling.result, elements, buffers[0]);
            for (int64_t i = 0; i < channels.count; i++)
                result[i] = pt_map_channel((pt_channel_map){maps[0][i], maps[1][i], maps[2][i], maps[3][i]},
                                           input[i], gradient[i], scaling.relu);
            pt_cpu_commit(scaling.type, scaling.result, elements, result);
        }
    }
}

pt_status pt_cpu_scale_channels(pt_device *device, const pt_channel_scaling *scaling) {
    pt_cpu_parallel(device, scaling->rows, pt_cpu_row_grain(scaling->channels), scale_channels_work, scaling);
    return PT_OK;
}

typedef struct {
    pt_softmax softmax;
    pt_row_buffers buffers;
} softmax_job;

PT_INLINE void softmax_row(const softmax_job *job, int64_t row, int part) {
    const pt_softmax *softmax = &job->softmax;
    pt_range elements = {row * softmax->stride, softmax->columns};
    int64_t visible = pt_softmax_visible(softmax, row);
    size_t hidden_bytes = (size_t)(softmax->columns - visible) * sizeof(float);
    const float *scores = softmax->scores + elements.first;
    float *shares = pt_cpu_draft(softmax->type, softmax->probabilities, elements,
                                 pt_cpu_row_buffer(&job->buffers, part, 0));
    float scale = softmax->scale, largest = pt_largest_of(scores, visible), sums[PT_LANES] = {0};
    PT_FOR_LANES(visible, i, lane, shares[i] = pt_flush_tiny(pt_exp(scale * (scores[i] - largest)));
                 sums[lane] += shares[i]);
    float inverse = 1.0F / pt_float_lanes_total(sums);
    for (int64_t i = 0; i < visible; i++)
        shares[i] *= inverse;
    memset(shares + visible, 0, hidden_bytes);
    pt_cpu_commit(softmax->type, softmax->probabilities, elements, shares);
    if (!softmax->probability_gradient)
        return;

    const float *gradient = softmax->probability_gradient + elements.first;
    float *result = pt_cpu_draft(softmax->type, softmax->score_gradient, elements,
                                 pt_cpu_row_buffer(&job->buffers, part, 1));
    float products[PT_LANES] = {0};
    PT_FOR_LANES(visible, i, lane, products[lane] += shares[i] * gradient[i]);
    float mean = pt_float_lanes_total(products);
#pragma omp simd
    for (int64_t i = 0; i < visible; i++)
        result[i] = pt_flush_tiny(scale * shares[i] * (gradient[i] - mean));
    memset(result + visible, 0, hidden_bytes);
    pt_cpu_commit(softmax->type, softmax->score_gradient, elements, result);
}

PT_VECTORISED static void softmax_work(const void *job, pt_range rows, int part) {
    for (int64_t row = rows.first; row < rows.first + rows.count; row++)
        softmax_row(job, row, part);
}

static pt_row_buffers softmax_buffers(const pt_device *device, const pt_softmax *call) {
    return pt_cpu_row_buffers(device, call->type, call->columns, 2);
}

pt_status pt_cpu_softmax_scratch(pt_device *device, const pt_softmax *call, int64_t *bytes) {
    *bytes = softmax_buffers(device, call).bytes;
    return PT_OK;
}

pt_status pt_cpu_softmax(pt_device *device, const pt_softmax *softmax) {
    softmax_job job = {*softmax};
    job.buffers = softmax_buffers(device, softmax);
    pt_cpu_parallel(device, softmax->batches * softmax->rows, pt_cpu_row_grain(softmax->columns),
                    softmax_work, &job);
    return PT_OK;
}
