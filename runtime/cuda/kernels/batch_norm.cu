#include "runtime/cuda/kernels/column_sums.cuh"

namespace {

/* The sums are fp64 throughout, as a variance is a small difference between them. That keeps them the same,
 * to fp32's last bit or so, however the batch is cut. */
template <typename Pack>
struct channel_terms {
    using sum = double;
    static constexpr int COUNT = 2;
    pt_channel_sums call;
    int64_t packs; /* of a row */

    __device__ int64_t index_of(int64_t row, int64_t column) const {
        return row * packs + column;
    }

    __device__ void add_products(const floats<Pack::SIZE> &a, const floats<Pack::SIZE> &b,
                                 double (&sums)[COUNT][Pack::SIZE]) const {
#pragma unroll
        for (int i = 0; i < Pack::SIZE; i++) {
            sums[0][i] += a.at[i];
            sums[1][i] += static_cast<double>(a.at[i]) * b.at[i];
        }
    }

    __device__ void store(int64_t channel, int which, double total) const {
        call.sums[which * call.channels + channel] = total;
    }
};

template <typename Pack>
struct input_terms : channel_terms<Pack> {
    static constexpr int DEPTH = 2;

    __device__ Pack load(int64_t row, int64_t column) const {
        return static_cast<const Pack *>(this->call.input)[this->index_of(row, column)];
    }

    __device__ void add(int64_t, int64_t, Pack loaded, double (&sums)[2][Pack::SIZE]) const {
        this->add_products(widen(loaded), widen(loaded), sums);
    }
};

template <typename Pack>
struct gradient_terms : channel_terms<Pack> {
    static constexpr int DEPTH = 1;
    struct operands {
        Pack input, gradient, relu_output;
    };

    __device__ operands load(int64_t row, int64_t column) const {
        const pt_channel_sums &call = this->call;
        int64_t index = this->index_of(row, column);
        return {static_cast<const Pack *>(call.input)[index], static_cast<const Pack *>(call.gradient)[index],
                call.relu_output ? static_cast<const Pack *>(call.relu_output)[index] : Pack()};
    }

    __device__ void add(int64_t row, int64_t column, operands loaded, double (&sums)[2][Pack::SIZE]) const {
        if (this->call.relu_output) {
            floats<Pack::SIZE> gradient = widen(loaded.gradient), output = widen(loaded.relu_output);
#pragma unroll
            for (int i = 0; i < Pack::SIZE; i++)
                gradient.at[i] = pt_activate_backward(PT_RELU, output.at[i], gradient.at[i]);
            loaded.gradient = narrow<Pack>(gradient);
            static_cast<Pack *>(this->call.relu_gradient)[this->index_of(row, column)] = loaded.gradient;
        }
        this->add_products(widen(loaded.gradient), widen(loaded.input), sums);
    }
};

__global__ void __launch_bounds__(BLOCK) batch_norm(pt_batch_norm norm) {
    FOR_EACH_ELEMENT (channel, norm.channels)
        pt_batch_norm_channel(&norm, channel);
}

/* The second operand is the gradient going back, and else the addend. */
template <typename Pack, bool GOES_BACK>
__global__ void HALF_OCCUPANCY(BLOCK) scale_channels(pt_channel_scaling scaling) {
    constexpr int SIZE = Pack::SIZE;
    const auto *input = static_cast<const Pack *>(scaling.input),
               *other = static_cast<const Pack *>(GOES_BACK ? scaling.gradient : scaling.addend);
    int64_t packs = scaling.channels / SIZE;
    for_each_column(packs, [&](int64_t column, int64_t top, int64_t step) {
        pt_channel_map maps[SIZE];
#pragma unroll
        for (int i = 0; i < SIZE; i++) {
            maps[i] = scaling.maps[column * SIZE + i];
            maps[i].gradient_slope = GOES_BACK ? maps[i].gradient_slope : 0.0F;
        }
        for_each_loaded<GOES_BACK ? 1 : 2>(
            top * packs + column, scaling.rows * packs, step * packs,
            [&](int64_t index) {
                return two<Pack>{input ? input[index] : Pack(), other ? other[index] : Pack()};
            },
            [&](int64_t index, two<Pack> loaded) {
                floats<SIZE> values = widen(loaded.first), gradients = widen(loaded.second);
#pragma unroll
                for (int i = 0; i < SIZE; i++)
                    values.at[i] = pt_map_channel(maps[i], values.at[i], GOES_BACK ? gradients.at[i] : 0.0F);
                if (!GOES_BACK && other)
                    values = add_rounded(values, loaded.second);
#pragma unroll
                for (float &value : values.at)
                    value = !GOES_BACK && scaling.relu ? pt_activate(PT_RELU, value) : value;
                static_cast<Pack *>(scaling.result)[index] = narrow<Pack>(values);
            });
    });
}

} // namespace

pt_status pt_cuda_sum_channels(pt_device *device, const pt_channel_sums *sums) {
    return with_pack(sums->type, {sums->channels},
                     {sums->input, sums->gradient, sums->relu_output, sums->relu_gradient}, [&](auto sample) {
                         using Pack = decltype(sample);
                         channel_terms<Pack> terms = {*sums, sums->channels / Pack::SIZE};
                         return sums->gradient ? launch_column_sums<Pack>(device, sums->rows, sums->channels,
                                                                          gradient_terms<Pack>{terms})
                                               : launch_column_sums<Pack>(device, sums->rows, sums->channels,
                                                                          input_terms<Pack>{terms});
                     });
}

pt_status pt_cuda_batch_norm(pt_device *device, const pt_batch_norm *norm) {
    return launch<batch_norm>(device, norm->channels, *norm);
}

pt_status pt_cuda_scale_channels(pt_device *device, const pt_channel_scaling *scaling) {
    return with_pack(scaling->type, {scaling->channels},
                     {scaling->input, scaling->gradient, scaling->addend, scaling->result}, [&](auto sample) {
                         using Pack = decltype(sample);
                         int64_t packs = scaling->rows * scaling->channels / Pack::SIZE;
                         return scaling->gradient
                                    ? launch<scale_channels<Pack, true>>(device, packs, *scaling)
                                    : launch<scale_channels<Pack, false>>(device, packs, *scaling);
                     });
}
