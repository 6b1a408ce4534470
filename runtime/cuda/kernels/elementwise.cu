/* No pointer here is __restrict__: a result may be written over its operand. */
#include "runtime/cuda/primitives/packs.cuh"

namespace {

template <typename Pack, typename Function>
__global__ void HALF_OCCUPANCY(BLOCK) map(int64_t packs, Function function, const Pack *input, Pack *output) {
    for_each_loaded<2>(
        thread_index(), packs, thread_count(), [&](int64_t i) { return input[i]; },
        [&](int64_t i, Pack loaded) { output[i] = narrow<Pack>(function(i * Pack::SIZE, widen(loaded))); });
}

template <typename Pack, typename Function>
__global__ void HALF_OCCUPANCY(BLOCK) combine(int64_t packs, const Pack *a, const Pack *b, Pack *output) {
    for_each_loaded<2>(
        thread_index(), packs, thread_count(),
        [&](int64_t i) {
            return two<Pack>{a[i], b[i]};
        },
        [&](int64_t i, two<Pack> loaded) {
            floats<Pack::SIZE> values = widen(loaded.first), others = widen(loaded.second);
#pragma unroll
            for (int j = 0; j < Pack::SIZE; j++)
                values.at[j] = Function()(values.at[j], others.at[j]);
            output[i] = narrow<Pack>(values);
        });
}

template <typename Function>
pt_status launch_map(pt_device *device, pt_type type, int64_t count, pt_section section, Function function,
                     const void *input, void *output) {
    return with_pack(
        type, {count, section.first, section.width, section.stride}, {input, output}, [&](auto sample) {
            using Pack = decltype(sample);
            return launch<map<Pack, Function>>(device, count / Pack::SIZE, count / Pack::SIZE, function,
                                               static_cast<const Pack *>(input), static_cast<Pack *>(output));
        });
}

template <typename Function>
pt_status launch_combine(pt_device *device, pt_type type, int64_t count, const void *a, const void *b,
                         void *output) {
    return with_pack(type, {count}, {a, b, output}, [&](auto sample) {
        using Pack = decltype(sample);
        return launch<combine<Pack, Function>>(device, count / Pack::SIZE, count / Pack::SIZE,
                                               static_cast<const Pack *>(a), static_cast<const Pack *>(b),
                                               static_cast<Pack *>(output));
    });
}

template <pt_activation KIND>
struct activation {
    template <int COUNT>
    __device__ floats<COUNT> operator()(int64_t, floats<COUNT> values) const {
#pragma unroll
        for (float &value : values.at)
            value = pt_activate(KIND, value);
        return values;
    }
};

template <pt_activation KIND>
struct activation_backward {
    __device__ float operator()(float saved, float gradient) const {
        return pt_activate_backward(KIND, saved, gradient);
    }
};

template <int KIND = 0, typename Visit>
pt_status with_activation(pt_activation kind, Visit visit) {
    if constexpr (KIND < PT_GELU_TANH)
        if (kind != KIND)
            return with_activation<KIND + 1>(kind, visit);
    return visit(std::integral_constant<pt_activation, static_cast<pt_activation>(KIND)>());
}

struct scaling {
    float factor;

    template <int COUNT>
    __device__ floats<COUNT> operator()(int64_t, floats<COUNT> values) const {
#pragma unroll
        for (float &value : values.at)
            value *= factor;
        return values;
    }
};

template <typename Pack>
__device__ __forceinline__ Pack product_of(floats<Pack::SIZE> a, const floats<Pack::SIZE> &b) {
#pragma unroll
    for (int i = 0; i < Pack::SIZE; i++)
        a.at[i] *= b.at[i];
    return narrow<Pack>(a);
}

template <typename Pack, bool GOES_BACK>
__global__ void HALF_OCCUPANCY(BLOCK) multiply(pt_multiplication call) {
    FOR_EACH_ELEMENT (i, call.count / Pack::SIZE) {
        floats<Pack::SIZE> a = widen(static_cast<const Pack *>(call.a)[i]),
                           b = widen(static_cast<const Pack *>(call.b)[i]), gradient = {};
        if constexpr (GOES_BACK)
            gradient = widen(static_cast<const Pack *>(call.gradient)[i]);
        floats<Pack::SIZE> factor = call.applies_silu ? widen(narrow<Pack>(activation<PT_SILU>()(0, a))) : a;
        if constexpr (!GOES_BACK) {
            static_cast<Pack *>(call.product)[i] = product_of<Pack>(factor, b);
            continue;
        }
        if (call.b_gradient)
            static_cast<Pack *>(call.b_gradient)[i] = product_of<Pack>(factor, gradient);
        gradient = widen(product_of<Pack>(b, gradient));
#pragma unroll
        for (int j = 0; j < Pack::SIZE && call.applies_silu; j++)
            gradient.at[j] = pt_activate_backward(PT_SILU, a.at[j], gradient.at[j]);
        if (call.a_gradient)
            static_cast<Pack *>(call.a_gradient)[i] = narrow<Pack>(gradient);
    }
}

/* Words are chosen, not indexed, to keep them in registers. */
__device__ __forceinline__ uint32_t word_of(const pt_random_block &block, int index) {
    return index < 2 ? (index == 0 ? block.word[0] : block.word[1])
                     : (index == 2 ? block.word[2] : block.word[3]);
}

/* A pack of several starts on a whole block of words. */
struct dropping {
    pt_dropout dropout;

    template <int COUNT>
    __device__ floats<COUNT> operator()(int64_t first, floats<COUNT> values) const {
        float scale = pt_dropout_scale(dropout.probability);
        uint64_t place = pt_section_place(dropout.section, first);
        pt_random random = {dropout.random.key,
                            dropout.scalars ? dropout.scalars->step : dropout.random.step};
        pt_random_block block = {};
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            if (i % 4 == 0)
                block = pt_philox(random, (place + i) / 4);
            uint32_t word = word_of(block, COUNT == 1 ? static_cast<int>(place % 4) : i % 4);
            values.at[i] = pt_drop(values.at[i], word, dropout.probability, scale);
        }
        return values;
    }
};

/* The word that it needs, and its partner, are moved to the front, to keep them in registers. */
__device__ __forceinline__ float draw_element(const pt_fill &fill, int64_t index) {
    int64_t place = pt_section_place(fill.section, index);
    pt_random_block words = pt_philox(fill.random, place / 4);
    int first = (int)(place & 2);
    pt_random_block pair = {{word_of(words, first), word_of(words, first + 1)}};
    return place % 2 == 0 ? pt_draw(&fill, &pair, 0) : pt_draw(&fill, &pair, 1);
}

__global__ void __launch_bounds__(BLOCK) fill_values(pt_fill fill, int64_t count, void *output) {
    FOR_EACH_ELEMENT (index, count)
        store_element(fill.type, output, index, draw_element(fill, index));
}

/* A thread draws its block twice: for the scale, and for the codes. */
__global__ void __launch_bounds__(BLOCK) fill_blocks(pt_fill fill, int64_t count, pt_nf4_block *blocks) {
    FOR_EACH_ELEMENT (block, pt_divide_up(count, PT_NF4_BLOCK)) {
        float scale = 0.0F;
        uint32_t word = 0;
        for (int turn = 0; turn < 2 * PT_NF4_BLOCK; turn++) {
            int i = turn % PT_NF4_BLOCK;
            float value =
                block * PT_NF4_BLOCK + i < count ? draw_element(fill, block * PT_NF4_BLOCK + i) : 0.0F;
            scale = fmaxf(scale, fabsf(value));
            word = word >> 4 | pt_nf4_code(value, scale) << 28;
            if (turn >= PT_NF4_BLOCK && i % 8 == 7)
                blocks[block].codes[i / 8] = word;
        }
        blocks[block].scale = scale;
    }
}

template <typename Pack, typename RowPack>
__global__ void HALF_OCCUPANCY(BLOCK) finish_rows(pt_cuda_ending ending) {
    int64_t stride = ending.stride / Pack::SIZE;
    for_each_column(ending.columns / Pack::SIZE, [&](int64_t column, int64_t top, int64_t step) {
        floats<Pack::SIZE> addends = {};
        if (ending.row)
            addends = widen(static_cast<const RowPack *>(ending.row)[column]);
        for_each_loaded<4>(
            top * stride + column, ending.rows * stride, step * stride,
            [&](int64_t i) { return static_cast<const Pack *>(ending.matrix)[i]; },
            [&](int64_t i, Pack loaded) {
                floats<Pack::SIZE> values = widen(loaded);
#pragma unroll
                for (int j = 0; j < Pack::SIZE; j++) {
                    float sum = values.at[j] + addends.at[j];
                    values.at[j] = ending.relu ? pt_activate(PT_RELU, sum) : sum;
                }
                static_cast<Pack *>(ending.result)[i] = narrow<Pack>(values);
            });
    });
}

} // namespace

pt_status pt_cuda_activate(pt_device *device, pt_activation kind, pt_type type, int64_t count,
                           const void *input, void *output) {
    return with_activation(kind, [&](auto constant) {
        return launch_map(device, type, count, {}, activation<decltype(constant)::value>(), input, output);
    });
}

pt_status pt_cuda_activate_backward(pt_device *device, pt_activation kind, pt_type type, int64_t count,
                                    const void *saved, const void *output_gradient, void *input_gradient) {
    return with_activation(kind, [&](auto constant) {
        return launch_combine<activation_backward<decltype(constant)::value>>(
            device, type, count, saved, output_gradient, input_gradient);
    });
}

pt_status pt_cuda_add(pt_device *device, pt_type type, int64_t count, const void *a, const void *b,
                      void *sum) {
    return launch_combine<plus>(device, type, count, a, b, sum);
}

pt_status pt_cuda_scale(pt_device *device, pt_type type, int64_t count, float factor, const void *input,
                        void *output) {
    return launch_map(device, type, count, {}, scaling{factor}, input, output);
}

pt_status pt_cuda_multiply(pt_device *device, const pt_multiplication *call) {
    return with_pack(call->type, {call->count},
                     {call->a, call->b, call->product, call->gradient, call->a_gradient, call->b_gradient},
                     [&](auto sample) {
                         using Pack = decltype(sample);
                         return call->gradient
                                    ? launch<multiply<Pack, true>>(device, call->count / Pack::SIZE, *call)
                                    : launch<multiply<Pack, false>>(device, call->count / Pack::SIZE, *call);
                     });
}

pt_status pt_cuda_dropout(pt_device *device, const pt_dropout *dropout, pt_type type, int64_t count,
                          const void *input, void *output) {
    return launch_map(device, type, count, dropout->section, dropping{with_scalars(device, *dropout)}, input,
                      output);
}

pt_status pt_cuda_fill(pt_device *device, const pt_fill *fill, int64_t count, void *values) {
    return fill->quantises ? launch<fill_blocks>(device, pt_divide_up(count, PT_NF4_BLOCK), *fill, count,
                                                 static_cast<pt_nf4_block *>(values))
                           : launch<fill_values>(device, count, *fill, count, values);
}

pt_status pt_cuda_finish_rows(pt_device *device, const pt_cuda_ending *ending) {
    return with_pack(ending->type, {ending->columns, ending->stride},
                     {ending->matrix, ending->row, ending->result}, [&](auto sample) {
                         using Pack = decltype(sample);
                         int64_t packs = ending->rows * ending->columns / Pack::SIZE;
                         return ending->row_type == PT_F32
                                    ? launch<finish_rows<Pack, float_pack<Pack>>>(device, packs, *ending)
                                    : launch<finish_rows<Pack, Pack>>(device, packs, *ending);
                     });
}

pt_status pt_cuda_add_row(pt_device *device, pt_type type, int64_t rows, int64_t columns, const void *matrix,
                          const float *row, void *sum) {
    pt_cuda_ending ending = {type, PT_F32, rows, columns, columns, matrix, row, false, sum};
    return pt_cuda_finish_rows(device, &ending);
}
