/* A thread takes a pack of one pixel's channels, and keeps its column as it goes down all images' rows. */
#include "runtime/cuda/primitives/packs.cuh"

namespace {

template <int SIZE>
using choice_pack = pack<uint16_t, SIZE>;

/* Within one image, whose sides have 31 bits. */
struct span {
    int first, end;

    __device__ span(pt_range range, int64_t size)
        : first(static_cast<int>(pt_max(range.first, 0))),
          end(static_cast<int>(pt_min(range.first + range.count, size))) {
    }
};

template <typename Pack, bool IS_MAXIMUM>
__global__ void HALF_OCCUPANCY(BLOCK)
    pool(pt_pooling pooling, const Pack *__restrict__ input, Pack *__restrict__ output) {
    constexpr int SIZE = Pack::SIZE;
    const pt_window &window = pooling.window;
    int64_t packs = window.channels / SIZE, across = window.out_width * packs;
    for_each_column(across, [&](int64_t place, int64_t top, int64_t step) {
        pt_range columns = pt_pooled_range(&pooling, place / packs, window.width, window.out_width);
        span inside_columns(columns, window.width);
        const Pack *channel = input + place % packs;
        for (int64_t line = top; line < window.samples * window.out_height; line += step) {
            pt_range rows =
                pt_pooled_range(&pooling, line % window.out_height, window.height, window.out_height);
            span inside_rows(rows, window.height);
            const Pack *image = channel + line / window.out_height * window.height * window.width * packs;
            float share = 1.0F / static_cast<float>(rows.count * columns.count);
            auto choice_of = [&](int row, int column) {
                return (row - static_cast<int>(rows.first)) * static_cast<int>(window.kernel) + column -
                       static_cast<int>(columns.first);
            };
            floats<SIZE> pooled;
            uint32_t choices[SIZE];
#pragma unroll
            for (int i = 0; i < SIZE; i++) {
                pooled.at[i] = IS_MAXIMUM ? -INFINITY : 0.0F;
                choices[i] = IS_MAXIMUM ? choice_of(inside_rows.first, inside_columns.first) : 0;
            }
#pragma unroll 1
            for (int row = inside_rows.first; row < inside_rows.end; row++)
#pragma unroll 2
                for (int column = inside_columns.first; column < inside_columns.end; column++) {
                    floats<SIZE> values = widen(image[(row * window.width + column) * packs]);
#pragma unroll
                    for (int i = 0; i < SIZE; i++)
                        if (!IS_MAXIMUM) {
                            pooled.at[i] += share * values.at[i];
                        } else if (values.at[i] > pooled.at[i] || isnan(values.at[i])) {
                            pooled.at[i] = values.at[i];
                            choices[i] = choice_of(row, column);
                        }
                }
            output[line * across + place] = narrow<Pack>(pooled);
            if (!IS_MAXIMUM || !pooling.choices)
                continue;
            choice_pack<SIZE> stored = {};
#pragma unroll
            for (int i = 0; i < SIZE; i++)
                stored.words[i / 2] |=
                    (pooling.undoes_relu && !(pooled.at[i] > 0.0F) ? PT_NO_CHOICE : choices[i])
                    << 16 * (i % 2);
            reinterpret_cast<choice_pack<SIZE> *>(pooling.choices)[line * across + place] = stored;
        }
    });
}

/* An input gathers from the outputs that pooled it, which needs no atomics. */
template <typename Pack, bool IS_MAXIMUM>
__global__ void HALF_OCCUPANCY(BLOCK)
    pool_backward(pt_pooling pooling, const Pack *__restrict__ output_gradient,
                  Pack *__restrict__ input_gradient) {
    constexpr int SIZE = Pack::SIZE;
    const pt_window &window = pooling.window;
    pooling.kind = IS_MAXIMUM ? PT_MAXIMUM : pooling.kind;
    int64_t packs = window.channels / SIZE, across = window.width * packs;
    for_each_column(across, [&](int64_t place, int64_t top, int64_t step) {
        int64_t own_column = place / packs, channel = place % packs;
        span out_columns(pt_pooling_outputs(&pooling, own_column, window.width, window.out_width),
                         window.out_width);
        for (int64_t line = top; line < window.samples * window.height; line += step) {
            int64_t own_row = line % window.height,
                    image = line / window.height * window.out_height * window.out_width * packs + channel;
            span out_rows(pt_pooling_outputs(&pooling, own_row, window.height, window.out_height),
                          window.out_height);
            floats<SIZE> sums = {};
#pragma unroll 1
            for (int row = out_rows.first; row < out_rows.end; row++)
#pragma unroll 1
                for (int column = out_columns.first; column < out_columns.end; column++) {
                    pt_range rows = pt_pooled_range(&pooling, row, window.height, window.out_height),
                             columns = pt_pooled_range(&pooling, column, window.width, window.out_width);
                    int64_t index = image + (row * window.out_width + column) * packs;
                    floats<SIZE> gradients = widen(output_gradient[index]);
                    choice_pack<SIZE> choices =
                        IS_MAXIMUM ? reinterpret_cast<const choice_pack<SIZE> *>(pooling.choices)[index]
                                   : choice_pack<SIZE>();
                    auto own = static_cast<uint32_t>((own_row - rows.first) * columns.count + own_column -
                                                     columns.first);
                    float share = 1.0F / static_cast<float>(rows.count * columns.count);
#pragma unroll
                    for (int i = 0; i < SIZE; i++)
                        if (!IS_MAXIMUM)
                            sums.at[i] += share * gradients.at[i];
                        else if ((choices.words[i / 2] >> 16 * (i % 2) & 0xFFFFU) == own)
                            sums.at[i] += gradients.at[i];
                }
            input_gradient[line * across + place] = narrow<Pack>(sums);
        }
    });
}

template <bool GOES_BACK, typename Pack, bool IS_MAXIMUM>
pt_status launch_pooling(pt_device *device, const pt_pooling &pooling, const void *from, void *to) {
    const pt_window &window = pooling.window;
    int64_t pixels = GOES_BACK ? window.height * window.width : window.out_height * window.out_width;
    constexpr auto KERNEL = GOES_BACK ? &pool_backward<Pack, IS_MAXIMUM> : &pool<Pack, IS_MAXIMUM>;
    return launch<KERNEL>(device, window.samples * pixels * window.channels / Pack::SIZE, pooling,
                          static_cast<const Pack *>(from), static_cast<Pack *>(to));
}

template <typename Pack>
__global__ void __launch_bounds__(BLOCK) pool_sequences(pt_pooling pooling, const Pack *input, Pack *output) {
    int64_t across = pooling.window.channels / Pack::SIZE;
    for (int64_t i = thread_index(); i < pooling.window.samples * across; i += thread_count()) {
        pt_range places = pt_pooled_places(&pooling, i / across);
        const Pack *first = input + (i / across * pooling.window.width + places.first) * across + i % across;
        auto sums = widen(*first);
        for (int64_t place = 1; place < places.count; place++) {
            auto values = widen(first[place * across]);
#pragma unroll
            for (int j = 0; j < Pack::SIZE; j++)
                sums.at[j] += values.at[j];
        }
#pragma unroll
        for (int j = 0; j < Pack::SIZE; j++)
            sums.at[j] /= static_cast<float>(places.count);
        output[i] = narrow<Pack>(sums);
    }
}

template <typename Pack>
__global__ void __launch_bounds__(BLOCK)
    spread_sequences(pt_pooling pooling, const Pack *output_gradient, Pack *input_gradient) {
    int64_t across = pooling.window.channels / Pack::SIZE, length = pooling.window.width;
    for (int64_t i = thread_index(); i < pooling.window.samples * length * across; i += thread_count()) {
        int64_t sample = i / across / length, place = i / across % length;
        pt_range places = pt_pooled_places(&pooling, sample);
        bool is_pooled = place >= places.first && place < places.first + places.count;
        auto shares = widen(output_gradient[sample * across + i % across]);
#pragma unroll
        for (int j = 0; j < Pack::SIZE; j++)
            shares.at[j] = is_pooled ? shares.at[j] / static_cast<float>(places.count) : 0.0F;
        input_gradient[i] = narrow<Pack>(shares);
    }
}

template <bool GOES_BACK, typename Pack>
pt_status launch_over_sequences(pt_device *device, const pt_pooling &pooling, const void *from, void *to) {
    const pt_window &window = pooling.window;
    constexpr auto KERNEL = GOES_BACK ? &spread_sequences<Pack> : &pool_sequences<Pack>;
    return launch<KERNEL>(device,
                          window.samples * (GOES_BACK ? window.width : 1) * window.channels / Pack::SIZE,
                          pooling, static_cast<const Pack *>(from), static_cast<Pack *>(to));
}

template <bool GOES_BACK>
pt_status run_pooling(pt_device *device, const pt_pooling &pooling, const void *from, void *to) {
    if (pt_max(pooling.window.height, pooling.window.width) > INT32_MAX / 2)
        return PT_REFUSE("an image's side is too long for pooling on a GPU");
    return with_pack(pooling.type, {pooling.window.channels}, {from, to, pooling.choices}, [&](auto sample) {
        return pooling.kind >= PT_FIRST_PLACE
                   ? launch_over_sequences<GOES_BACK, decltype(sample)>(device, pooling, from, to)
               : pooling.kind == PT_MAXIMUM
                   ? launch_pooling<GOES_BACK, decltype(sample), true>(device, pooling, from, to)
                   : launch_pooling<GOES_BACK, decltype(sample), false>(device, pooling, from, to);
    });
}

} // namespace

pt_status pt_cuda_pool(pt_device *device, const pt_pooling *pooling, const void *input, void *output) {
    return run_pooling<false>(device, *pooling, input, output);
}

pt_status pt_cuda_pool_backward(pt_device *device, const pt_pooling *pooling, const void *output_gradient,
                                void *input_gradient) {
    return run_pooling<true>(device, *pooling, output_gradient, input_gradient);
}
