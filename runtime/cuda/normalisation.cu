/* Kernels that normalise: layer norm, batch norm and attention's softmax. A warp takes a row, and its later
 * passes find the row in the cache. */
#include "runtime/cuda/common.cuh"

namespace {

/* Calls `visit(first, count)` for each of a lane's quads of a row; the last may be short. */
template <typename Visit>
__device__ __forceinline__ void walk_row(int64_t width, Visit visit) {
    for (int64_t first = 4 * lane_index(); first < width; first += 4 * WARP)
        visit(first, static_cast<int>(pt_min(4, width - first)));
}

__global__ void __launch_bounds__(BLOCK) layer_norm(pt_layer_norm norm) {
    FOR_EACH_ROW (row, norm.rows, WARP) {
        int64_t start = row * norm.width, end = start + norm.width;
        float sum = 0.0F, squares = 0.0F;
        walk_row(norm.width, [&](int64_t first, int) {
            quad input = load_quad(norm.type, norm.input, start + first, end);
            sum += (input.at[0] + input.at[1]) + (input.at[2] + input.at[3]);
        });
        float mean = reduce<WARP>(sum, plus()) / static_cast<float>(norm.width);
        walk_row(norm.width, [&](int64_t first, int count) {
            quad input = load_quad(norm.type, norm.input, start + first, end);
#pragma unroll
            for (int i = 0; i < 4; i++)
                squares += i < count ? (input.at[i] - mean) * (input.at[i] - mean) : 0.0F;
        });
        float inverse =
            1.0F / sqrtf(reduce<WARP>(squares, plus()) / static_cast<float>(norm.width) + norm.epsilon);
        if (norm.statistics && lane_index() == 0)
            norm.statistics[row] = {mean, inverse};
        walk_row(norm.width, [&](int64_t first, int) {
            quad values = load_quad(norm.type, norm.input, start + first, end);
            quad weight = load_quad(PT_F32, norm.weight, first, norm.width),
                 bias = load_quad(PT_F32, norm.bias, first, norm.width);
#pragma unroll
            for (int i = 0; i < 4; i++)
                values.at[i] = (values.at[i] - mean) * inverse * weight.at[i] + bias.at[i];
            store_quad(norm.type, norm.result, start + first, end, values);
        });
    }
}

__global__ void __launch_bounds__(BLOCK) layer_norm_backward(pt_layer_norm norm) {
    FOR_EACH_ROW (row, norm.rows, WARP) {
        int64_t start = row * norm.width, end = start + norm.width;
        float mean = norm.statistics[row].mean, inverse = norm.statistics[row].inverse_deviation, sum = 0.0F,
              products = 0.0F;
        quad centred, gradient;
        auto load_terms =
            [&](int64_t first) { /* past the end, the gradient is 0 */
                                 quad weight = load_quad(PT_F32, norm.weight, first, norm.width);
                                 centred = load_quad(norm.type, norm.input, start + first, end);
                                 gradient = load_quad(norm.type, norm.output_gradient, start + first, end);
#pragma unroll
                                 for (int i = 0; i < 4; i++) {
                                     centred.at[i] -= mean;
                                     gradient.at[i] *= weight.at[i];
                                 }
            };
        walk_row(norm.width, [&](int64_t first, int) {
            load_terms(first);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                sum += gradient.at[i];
                products += gradient.at[i] * centred.at[i];
            }
        });
        float shift = reduce<WARP>(sum, plus()) / static_cast<float>(norm.width);
        float slope = reduce<WARP>(products, plus()) * inverse * inverse / static_cast<float>(norm.width);
        walk_row(norm.width, [&](int64_t first, int) {
            load_terms(first);
#pragma unroll
            for (int i = 0; i < 4; i++)
                gradient.at[i] = inverse * (gradient.at[i] - shift - slope * centred.at[i]);
            store_quad(norm.type, norm.result, start + first, end, gradient);
        });
    }
}

__global__ void __launch_bounds__(BLOCK) batch_norm(pt_batch_norm norm) {
    FOR_EACH_ELEMENT (channel, norm.channels)
        pt_batch_norm_channel(&norm, channel);
}

__global__ void __launch_bounds__(BLOCK) scale_channels(pt_channel_scaling scaling) {
    int64_t count = scaling.rows * scaling.channels;
    FOR_EACH_QUAD (first, count) {
        quad values = scaling.input ? load_quad(scaling.type, scaling.input, first, count) : quad{};
        quad gradients = scaling.gradient ? load_quad(scaling.type, scaling.gradient, first, count) : quad{};
        int64_t channel = first % scaling.channels;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            values.at[i] = pt_map_channel(scaling.maps[channel], values.at[i], gradients.at[i], scaling.relu);
            channel = channel + 1 < scaling.channels ? channel + 1 : 0;
        }
        store_quad(scaling.type, scaling.result, first, count, values);
    }
}

/* A lane writes only what it alone has read, so results may lie over operands. */
__global__ void __launch_bounds__(BLOCK) softmax_rows(pt_softmax softmax) {
    FOR_EACH_ROW (row, softmax.batches * softmax.rows, WARP) {
        int64_t start = row * softmax.stride, visible = pt_softmax_visible(&softmax, row);
        const float *scores = softmax.scores + start, *gradient = softmax.probability_gradient;
        float largest = -INFINITY, sum = 0.0F, product = 0.0F;
        for (int64_t i = lane_index(); i < visible; i += WARP)
            largest = fmaxf(largest, scores[i]);
        largest = reduce<WARP>(largest, larger());
        for (int64_t i = lane_index(); i < visible; i += WARP) {
            float weight = expf(softmax.scale * (scores[i] - largest));
            sum += weight;
            product += gradient ? weight * gradient[start + i] : 0.0F;
        }
        float inverse = 1.0F / reduce<WARP>(sum, plus()),
              mean = gradient ? reduce<WARP>(product, plus()) * inverse : 0.0F;
        for (int64_t i = lane_index(); i < softmax.columns; i += WARP) {
            float share = i < visible ? expf(softmax.scale * (scores[i] - largest)) * inverse : 0.0F;
            store(softmax.type, softmax.probabilities, start + i, share);
            if (gradient)
                store(softmax.type, softmax.score_gradient, start + i,
                      i < visible ? softmax.scale * share * (gradient[start + i] - mean) : 0.0F);
        }
    }
}

} // namespace

pt_status pt_cuda_layer_norm(pt_device *device, const pt_layer_norm *norm) {
    if (norm->task == PT_FIND_WEIGHT_GRADIENT)
        return pt_cuda_sum_normalised(device, norm);
    return launch(device, norm->task == PT_FIND_OUTPUT ? layer_norm : layer_norm_backward,
                  blocks_for_warps(device, norm->rows), *norm);
}

pt_status pt_cuda_batch_norm(pt_device *device, const pt_batch_norm *norm) {
    return launch(device, batch_norm, blocks_for_elements(device, norm->channels), *norm);
}

pt_status pt_cuda_scale_channels(pt_device *device, const pt_channel_scaling *scaling) {
    return launch(device, scale_channels, blocks_for_quads(device, scaling->rows * scaling->channels),
                  *scaling);
}

pt_status pt_cuda_softmax(pt_device *device, const pt_softmax *softmax) {
    return launch(device, softmax_rows, blocks_for_warps(device, softmax->batches * softmax->rows), *softmax);
}
