/* Chooses attention's path, and has the softmax that the plain one puts between its products. */
#include "runtime/cpu/lanes.h"
#include "runtime/cpu/tiles.h"
#include "runtime/cpu/vector_math.h"
#include "runtime/device/plain_attention.h"

typedef struct {
    pt_softmax softmax;
    pt_row_buffers buffers;
} softmax_job;

PT_INLINE void clear_hidden(float *row, pt_range visible, int64_t columns) {
    int64_t first = pt_min(visible.first, columns), end = first + visible.count;
    memset(row, 0, (size_t)first * sizeof(float));
    memset(row + end, 0, (size_t)(columns - end) * sizeof(float));
}

/* Both start at the first key that the row sees. */
PT_INLINE void drop_keys(pt_attention_mask mask, pt_softmax_row row, const float *from, float *to) {
#pragma omp simd
    for (int64_t i = 0; i < row.keys.count; i++)
        to[i] = from[i] * pt_softmax_dropout_factor(&mask, row, row.keys.first + i);
}

PT_INLINE void find_shares(float scale, const float *scores, int64_t count, float *shares) {
    float largest = count > 0 ? pt_largest_of(scores, count) : 0.0F, sums[PT_LANES] = {0};
    PT_FOR_LANES(count, i, lane, shares[i] = pt_flush_tiny(pt_exp(scale * (scores[i] - largest)));
                 sums[lane] += shares[i]);
    float inverse = 1.0F / pt_float_lanes_total(sums);
    for (int64_t i = 0; i < count; i++)
        shares[i] *= inverse;
}

PT_INLINE void pass_shares_back(const pt_softmax *softmax, pt_softmax_row row, const float *shares,
                                const float *gradient, float *result) {
    if (softmax->mask.dropout > 0) {
        drop_keys(softmax->mask, row, gradient, result);
        gradient = result;
    }
    float scale = softmax->scale, products[PT_LANES] = {0};
    PT_FOR_LANES(row.keys.count, i, lane, products[lane] += shares[i] * gradient[i]);
    float mean = pt_float_lanes_total(products);
#pragma omp simd
    for (int64_t i = 0; i < row.keys.count; i++)
        result[i] = pt_flush_tiny(scale * shares[i] * (gradient[i] - mean));
}

PT_VECTORISED static void softmax_work(const void *job, pt_range rows, int part) {
    const pt_row_buffers *buffers = &((const softmax_job *)job)->buffers;
    const pt_softmax *softmax = &((const softmax_job *)job)->softmax;
    for (int64_t index = rows.first; index < rows.first + rows.count; index++) {
        pt_softmax_row row = pt_softmax_row_at(softmax, index);
        pt_range elements = {index * softmax->stride, softmax->columns};
        int64_t first = row.keys.first;
        float *shares = pt_cpu_result_tile(softmax->type, softmax->probabilities, elements,
                                           pt_cpu_row_buffer(buffers, part, 0));
        find_shares(softmax->scale, softmax->scores + elements.first + first, row.keys.count, shares + first);
        if (softmax->probability_gradient) {
            float *result = pt_cpu_result_tile(softmax->type, softmax->score_gradient, elements,
                                               pt_cpu_row_buffer(buffers, part, 1));
            pass_shares_back(softmax, row, shares + first,
                             softmax->probability_gradient + elements.first + first, result + first);
            clear_hidden(result, row.keys, softmax->columns);
            pt_cpu_commit(softmax->type, softmax->score_gradient, elements, result);
        }
        if (softmax->mask.dropout > 0)
            drop_keys(softmax->mask, row, shares + first, shares + first);
        clear_hidden(shares, row.keys, softmax->columns);
        pt_cpu_commit(softmax->type, softmax->probabilities, elements, shares);
    }
}

static pt_row_buffers softmax_buffers(const pt_device *device, const pt_softmax *call) {
    return pt_cpu_row_buffers(device, call->type != PT_F32, call->columns, 2);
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

pt_status pt_cpu_attend_scratch(pt_device *device, const pt_attention *call, int64_t *bytes) {
    if (!pt_attention_is_plain(device, call) && !pt_attention_is_decoding(call))
        *bytes = pt_fused_attention_scratch_bytes(device, call);
    return PT_OK;
}

pt_status pt_cpu_attend(pt_device *device, const pt_attention *attention) {
    if (pt_attention_is_plain(device, attention))
        return pt_attend_plainly(device, attention);
    return (pt_attention_is_decoding(attention) ? pt_cpu_decode : pt_cpu_attend_fused)(device, attention);
}
