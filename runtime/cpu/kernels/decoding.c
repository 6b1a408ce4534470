/* The products and the attention of a single new token. They only stream weights and cached keys through the
 * processor, so packing or tiling those would be a loss. */
#include "runtime/base/math/half_floats.h"
#include "runtime/cpu/lanes.h"
#include "runtime/cpu/tiles.h"
#include "runtime/cpu/vector_math.h"

PT_INLINE float element_at(pt_type type, const void *array, int64_t index) {
    return type == PT_F32    ? ((const float *)array)[index]
           : type == PT_BF16 ? pt_from_bf16(((const uint16_t *)array)[index])
                             : pt_from_f16(((const uint16_t *)array)[index]);
}

/* Two sets of lanes, since one would wait for its own additions. */
PT_INLINE float dot(pt_type type, const float *a, const void *b, int64_t first, int64_t count) {
    float sums[2 * PT_LANES] = {0};
    int64_t done = 0;
    for (; done + 2 * PT_LANES <= count; done += 2 * PT_LANES)
        PT_UNROLL
    for (int half = 0; half < 2 * PT_LANES; half += PT_LANES)
#pragma omp simd
        for (int lane = half; lane < half + PT_LANES; lane++)
            sums[lane] += a[done + lane] * element_at(type, b, first + done + lane);
    for (int lane = 0; done + lane < count; lane++)
        sums[lane] += a[done + lane] * element_at(type, b, first + done + lane);
    for (int lane = 0; lane < PT_LANES; lane++)
        sums[lane] += sums[lane + PT_LANES];
    return pt_float_lanes_total(sums);
}

typedef struct {
    pt_matmul product;
    const float *row;
} row_job;

PT_INLINE void multiply_columns(pt_type type, const row_job *job, pt_range columns) {
    const pt_matmul *product = &job->product;
    float buffer[PT_TILE];
    PT_FOR_TILES (tile, columns) {
        float *results = pt_cpu_result_tile(product->c_type, product->c, tile, buffer);
        for (int64_t i = 0, column = tile.first; i < tile.count; i++, column++) {
            float sum = dot(type, job->row, product->b, column * product->b_strides.row, product->depth);
            sum += product->bias         ? element_at(type, product->bias, column)
                   : product->accumulate ? element_at(product->c_type, product->c, column)
                                         : 0.0F;
            results[i] = product->relu ? pt_activate(PT_RELU, sum) : sum;
        }
        pt_cpu_commit(product->c_type, product->c, tile, results);
    }
}

/* Each case names its type, so that its loops hold no choice. */
PT_VECTORISED static void multiply_row_work(const void *job, pt_range columns, int part) {
    pt_type type = ((const row_job *)job)->product.type;
    if (type == PT_F32)
        multiply_columns(PT_F32, job, columns);
    else if (type == PT_BF16)
        multiply_columns(PT_BF16, job, columns);
    else
        multiply_columns(PT_F16, job, columns);
}

pt_status pt_cpu_multiply_row(pt_device *device, const pt_matmul *product) {
    row_job job = {*product, pt_cpu_read(product->type, product->a, (pt_range){0, product->depth},
                                         device->scratch.data)};
    pt_cpu_parallel(device, product->columns, pt_round_up(pt_cpu_row_grain(product->depth), PT_LANES),
                    multiply_row_work, &job);
    return PT_OK;
}

/* Goes through the keys a tile at a time, and rescales its sums whenever the largest score rises. */
PT_INLINE void decode_head(pt_type type, const pt_attention *attention, int64_t sample, int64_t head) {
    const pt_heads *k = &attention->k, *v = &attention->v;
    int64_t size = attention->head_size, kv_offset = head / (attention->heads / attention->kv_heads) * size;
    float buffer[PT_LARGEST_ROTATED_HEAD], sums[PT_LARGEST_ROTATED_HEAD] = {0}, shares[PT_TILE],
                                           largest = -INFINITY, total = 0;
    const float *query = pt_cpu_read(
        type, attention->q.data, (pt_range){sample * attention->q.strides.batch + head * size, size}, buffer);
    pt_range keys = pt_attention_keys_of(&attention->mask, sample, 0);
    PT_FOR_TILES (tile, keys) {
        for (int64_t i = 0; i < tile.count; i++)
            shares[i] = attention->scale *
                        dot(type, query, k->data,
                            sample * k->strides.batch + (tile.first + i) * k->strides.row + kv_offset, size);
        float before = largest;
        largest = fmaxf(largest, pt_largest_of(shares, tile.count));
        float shrinking = expf(before - largest);
        total *= shrinking;
        for (int64_t j = 0; j < size; j++)
            sums[j] *= shrinking;
        for (int64_t i = 0; i < tile.count; i++)
            shares[i] = pt_flush_tiny(pt_exp(shares[i] - largest));
        for (int64_t i = 0; i < tile.count; i++) {
            int64_t first = sample * v->strides.batch + (tile.first + i) * v->strides.row + kv_offset;
            total += shares[i];
            for (int64_t j = 0; j < size; j++)
                sums[j] += shares[i] * element_at(type, v->data, first + j);
        }
    }
    pt_range elements = {sample * attention->output.strides.batch + head * size, size};
    float *output = pt_cpu_result_tile(type, attention->output.data, elements, buffer);
    for (int64_t j = 0; j < size; j++)
        output[j] = keys.count > 0 ? sums[j] / total : 0.0F;
    pt_cpu_commit(type, attention->output.data, elements, output);
}

PT_VECTORISED static void decode_work(const void *job, pt_range heads, int part) {
    const pt_attention *attention = job;
    for (int64_t i = heads.first; i < heads.first + heads.count; i++)
        if (attention->type == PT_F32)
            decode_head(PT_F32, attention, i / attention->heads, i % attention->heads);
        else
            decode_head(attention->type, attention, i / attention->heads, i % attention->heads);
}

pt_status pt_cpu_decode(pt_device *device, const pt_attention *attention) {
    pt_cpu_parallel(device, attention->samples * attention->heads,
                    pt_cpu_row_grain(attention->mask.keys * attention->head_size), decode_work, attention);
    return PT_OK;
}
