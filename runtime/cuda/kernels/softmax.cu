/* The softmax of attention's plain path. A warp takes a row, and its later passes find it in the cache. */
#include "runtime/cuda/primitives/packs.cuh"

namespace {

/* A lane writes only what it alone has read, so results may lie over operands. */
__global__ void HALF_OCCUPANCY(BLOCK) softmax_rows(pt_softmax softmax) {
    FOR_EACH_ROW (index, softmax.batches * softmax.rows, WARP) {
        pt_softmax_row row = pt_softmax_row_at(&softmax, index);
        int64_t start = index * softmax.stride, first = row.keys.first, end = first + row.keys.count;
        const float *scores = softmax.scores + start, *gradient = softmax.probability_gradient;
        auto factor_of = [&](int64_t key) {
            return softmax.mask.dropout > 0.0F ? pt_softmax_dropout_factor(&softmax.mask, row, key) : 1.0F;
        };
        int64_t own_first = first + ((lane_index() - first) & (WARP - 1));
        float largest = -INFINITY, sum = 0.0F, product = 0.0F;
        for (int64_t i = own_first; i < end; i += WARP)
            largest = fmaxf(largest, scores[i]);
        largest = reduce<WARP>(largest, larger());
        for (int64_t i = own_first; i < end; i += WARP) {
            float weight = expf(softmax.scale * (scores[i] - largest));
            sum += weight;
            product += gradient ? weight * factor_of(i) * gradient[start + i] : 0.0F;
        }
        float inverse = 1.0F / reduce<WARP>(sum, plus()),
              mean = gradient ? reduce<WARP>(product, plus()) * inverse : 0.0F;
        for (int64_t i = lane_index(); i < softmax.columns; i += WARP) {
            bool is_seen = i >= first && i < end;
            float share = is_seen ? expf(softmax.scale * (scores[i] - largest)) * inverse : 0.0F,
                  factor = factor_of(i);
            store_element(softmax.type, softmax.probabilities, start + i, share * factor);
            if (gradient)
                store_element(softmax.type, softmax.score_gradient, start + i,
                              is_seen ? softmax.scale * share * (factor * gradient[start + i] - mean) : 0.0F);
        }
    }
}

} // namespace

pt_status pt_cuda_softmax(pt_device *device, const pt_softmax *softmax) {
    pt_softmax call = *softmax;
    call.mask = with_scalars(device, call.mask);
    return launch<softmax_rows>(device, softmax->batches * softmax->rows * WARP, call);
}
