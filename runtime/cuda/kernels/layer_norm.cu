#include "runtime/cuda/kernels/column_sums.cuh"
#include "runtime/cuda/primitives/rows.cuh"

namespace {

constexpr int HELD = 4; /* packs of a row, for each thread: a warp holds 1,024 elements of 16 bits */

/* A thread later reads only the sums that it has written itself. */
template <typename Pack, int TEAM>
__device__ __forceinline__ void add_rows(int packs, const Pack *a, const Pack *b, Pack *sum) {
    read_row<TEAM, HELD>(packs, [=](int i) {
        return two<Pack>{a[i], b[i]};
    }).walk([&](int i, two<Pack> loaded) {
        sum[i] = narrow<Pack>(add_rounded(widen(loaded.first), loaded.second));
    });
}

template <typename Pack, int TEAM>
__global__ void HALF_OCCUPANCY(BLOCK_OF_TEAM<TEAM>) layer_norm(pt_layer_norm norm) {
    constexpr int SIZE = Pack::SIZE;
    auto packs = static_cast<int>(norm.width / SIZE);
    auto width = static_cast<float>(norm.width);
    const auto *weights = reinterpret_cast<const float_pack<Pack> *>(norm.weight) + member_of<TEAM>();
    const auto *biases = reinterpret_cast<const float_pack<Pack> *>(norm.bias) + member_of<TEAM>();
    FOR_EACH_ROW (row, norm.rows, TEAM) {
        int64_t start = row * packs + member_of<TEAM>();
        Pack *input = static_cast<Pack *>(norm.input) + start;
        if (norm.addends[0])
            add_rows<Pack, TEAM>(packs, static_cast<const Pack *>(norm.addends[0]) + start,
                                 static_cast<const Pack *>(norm.addends[1]) + start, input);
        auto part = read_row<TEAM, HELD>(packs, [=](int i) { return input[i]; });
        float sum = 0.0F, squares = 0.0F;
        part.walk([&](int, Pack loaded) {
#pragma unroll
            for (float value : widen(loaded).at)
                sum += value;
        });
        float mean = norm.is_rms ? 0.0F : reduce<TEAM>(sum, plus()) / width;
        part.walk([&](int, Pack loaded) {
#pragma unroll
            for (float value : widen(loaded).at)
                squares += (value - mean) * (value - mean);
        });
        float inverse = 1.0F / sqrtf(reduce<TEAM>(squares, plus()) / width + norm.epsilon);
        if (norm.statistics && member_of<TEAM>() == 0)
            norm.statistics[row] = {mean, inverse};
        part.walk([&](int i, Pack loaded) {
            floats<SIZE> values = widen(loaded), weight = widen(weights[i]),
                         bias = widen(norm.is_rms ? float_pack<Pack>{} : biases[i]);
#pragma unroll
            for (int j = 0; j < SIZE; j++)
                values.at[j] = (values.at[j] - mean) * inverse * weight.at[j] + bias.at[j];
            static_cast<Pack *>(norm.result)[start + i] = narrow<Pack>(values);
        });
    }
}

constexpr int HELD_BACKWARD = 3; /* of two rows */

template <typename Pack, int TEAM>
__global__ void HALF_OCCUPANCY(BLOCK_OF_TEAM<TEAM>) layer_norm_backward(pt_layer_norm norm) {
    constexpr int SIZE = Pack::SIZE;
    auto packs = static_cast<int>(norm.width / SIZE);
    auto width = static_cast<float>(norm.width);
    const auto *weights = reinterpret_cast<const float_pack<Pack> *>(norm.weight) + member_of<TEAM>();
    FOR_EACH_ROW (row, norm.rows, TEAM) {
        int64_t start = row * packs + member_of<TEAM>();
        auto part = read_row<TEAM, HELD_BACKWARD>(packs, [&](int i) {
            return two<Pack>{static_cast<const Pack *>(norm.input)[start + i],
                             static_cast<const Pack *>(norm.output_gradient)[start + i]};
        });
        float mean = norm.statistics[row].mean, inverse = norm.statistics[row].inverse_deviation;
        /* The centred input, and the gradient from before the weight. */
        auto terms_of = [&](int i, two<Pack> loaded) {
            two<floats<SIZE>> terms = {widen(loaded.first), widen(loaded.second)};
            floats<SIZE> weight = widen(weights[i]);
#pragma unroll
            for (int j = 0; j < SIZE; j++) {
                terms.first.at[j] -= mean;
                terms.second.at[j] *= weight.at[j];
            }
            return terms;
        };
        float sum = 0.0F, products = 0.0F;
        part.walk([&](int i, two<Pack> loaded) {
            auto [centred, gradient] = terms_of(i, loaded);
#pragma unroll
            for (int j = 0; j < SIZE; j++) {
                sum += gradient.at[j];
                products += gradient.at[j] * centred.at[j];
            }
        });
        float shift = norm.is_rms ? 0.0F : reduce<TEAM>(sum, plus()) / width,
              slope = reduce<TEAM>(products, plus()) * inverse * inverse / width;
        part.walk([&](int i, two<Pack> loaded) {
            auto [centred, gradient] = terms_of(i, loaded);
#pragma unroll
            for (int j = 0; j < SIZE; j++)
                gradient.at[j] = inverse * (gradient.at[j] - shift - slope * centred.at[j]);
            if (norm.gradient_addend)
                gradient = add_rounded(gradient, static_cast<const Pack *>(norm.gradient_addend)[start + i]);
            static_cast<Pack *>(norm.result)[start + i] = narrow<Pack>(gradient);
        });
    }
}

/* The weight's gradient, and the bias's. */
template <typename Pack>
struct layer_norm_terms {
    using sum = float;
    static constexpr int COUNT = 2, DEPTH = 2;
    pt_layer_norm norm;

    __device__ two<two<Pack>, pt_row_statistics> load(int64_t row, int64_t column) const {
        int64_t index = row * (norm.width / Pack::SIZE) + column;
        return {{static_cast<const Pack *>(norm.input)[index],
                 static_cast<const Pack *>(norm.output_gradient)[index]},
                norm.statistics[row]};
    }

    __device__ void add(int64_t, int64_t, two<two<Pack>, pt_row_statistics> loaded,
                        float (&sums)[COUNT][Pack::SIZE]) const {
        floats<Pack::SIZE> input = widen(loaded.first.first), gradient = widen(loaded.first.second);
#pragma unroll
        for (int i = 0; i < Pack::SIZE; i++) {
            sums[0][i] +=
                gradient.at[i] * ((input.at[i] - loaded.second.mean) * loaded.second.inverse_deviation);
            sums[1][i] += gradient.at[i];
        }
    }

    __device__ void store(int64_t column, int which, float total) const {
        store_gradient(which == 0 ? norm.weight_gradient : norm.bias_gradient, column, total);
    }
};

template <typename Pack>
pt_status launch_layer_norm(pt_device *device, const pt_layer_norm &norm) {
    if (norm.task == PT_PASS_BACKWARD_WEIGHTS)
        return launch_column_sums<Pack>(device, norm.rows, norm.width, layer_norm_terms<Pack>{norm});
    if (norm.task == PT_PASS_FORWARD)
        return with_team<Pack, HELD>(norm.width, [&](auto team) {
            constexpr int TEAM = decltype(team)::value;
            return launch<layer_norm<Pack, TEAM>, BLOCK_OF_TEAM<TEAM>>(device, norm.rows * TEAM, norm);
        });
    return with_team<Pack, HELD_BACKWARD>(norm.width, [&](auto team) {
        constexpr int TEAM = decltype(team)::value;
        return launch<layer_norm_backward<Pack, TEAM>, BLOCK_OF_TEAM<TEAM>>(device, norm.rows * TEAM, norm);
    });
}

} // namespace

pt_status pt_cuda_layer_norm(pt_device *device, const pt_layer_norm *norm) {
    return with_pack(norm->type, {norm->width},
                     {norm->input, norm->addends[0], norm->addends[1], norm->output_gradient,
                      norm->gradient_addend, norm->result, norm->weight, norm->bias},
                     [&](auto sample) { return launch_layer_norm<decltype(sample)>(device, *norm); });
}
