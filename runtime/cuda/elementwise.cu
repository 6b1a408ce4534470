/* No pointer here is __restrict__: a result may be written over its operand. */
#include "runtime/cuda/common.cuh"

namespace {

template <pt_activation ACTIVATION>
__global__ void __launch_bounds__(BLOCK)
    activate(pt_type type, int64_t count, const void *input, void *output) {
    FOR_EACH_QUAD (first, count) {
        quad values = load_quad(type, input, first, count);
#pragma unroll
        for (float &value : values.at)
            value = pt_activate(ACTIVATION, value);
        store_quad(type, output, first, count, values);
    }
}

template <pt_activation ACTIVATION>
__global__ void __launch_bounds__(BLOCK)
    activate_backward(pt_type type, int64_t count, const void *saved, const void *output_gradient,
                      void *input_gradient) {
    FOR_EACH_QUAD (first, count) {
        quad values = load_quad(type, saved, first, count),
             gradients = load_quad(type, output_gradient, first, count);
#pragma unroll
        for (int i = 0; i < 4; i++)
            gradients.at[i] = pt_activate_backward(ACTIVATION, values.at[i], gradients.at[i]);
        store_quad(type, input_gradient, first, count, gradients);
    }
}

struct activation_kernels {
    decltype(&activate<PT_RELU>) forward;
    decltype(&activate_backward<PT_RELU>) backward;
};

template <pt_activation ACTIVATION>
activation_kernels kernels_of() {
    return {activate<ACTIVATION>, activate_backward<ACTIVATION>};
}

activation_kernels kernels_of(pt_activation activation) {
    const activation_kernels in_order[] = {kernels_of<PT_RELU>(), kernels_of<PT_SILU>(),
                                           kernels_of<PT_TANH>(), kernels_of<PT_SIGMOID>(),
                                           kernels_of<PT_GELU>(), kernels_of<PT_GELU_TANH>()};
    return in_order[activation];
}

__global__ void __launch_bounds__(BLOCK)
    add(pt_type type, int64_t count, const void *a, const void *b, void *sum) {
    FOR_EACH_QUAD (first, count) {
        quad values = load_quad(type, a, first, count), addends = load_quad(type, b, first, count);
#pragma unroll
        for (int i = 0; i < 4; i++)
            values.at[i] += addends.at[i];
        store_quad(type, sum, first, count, values);
    }
}

/* Four words of the sequence, from any place in it. Words are moved, not indexed, to keep them in registers.
 */
__device__ __forceinline__ pt_random_block draw_words(pt_random random, int64_t first) {
    pt_random_block words = pt_philox(random, first / 4);
    if (first % 4 == 0)
        return words;
    pt_random_block next = pt_philox(random, first / 4 + 1);
    for (int shift = 0; shift < first % 4; shift++) {
        words = {{words.word[1], words.word[2], words.word[3], next.word[0]}};
        next = {{next.word[1], next.word[2], next.word[3], 0}};
    }
    return words;
}

__global__ void __launch_bounds__(BLOCK)
    drop(pt_dropout dropout, pt_type type, int64_t count, const void *input, void *output) {
    float scale = pt_dropout_scale(dropout.probability);
    FOR_EACH_QUAD (first, count) {
        quad values = load_quad(type, input, first, count);
        pt_random_block words = draw_words(dropout.random, dropout.first + first);
#pragma unroll
        for (int i = 0; i < 4; i++)
            values.at[i] = pt_drop(values.at[i], words.word[i], dropout.probability, scale);
        store_quad(type, output, first, count, values);
    }
}

__global__ void __launch_bounds__(BLOCK) fill_values(pt_fill fill, int64_t count, float *output) {
    FOR_EACH_QUAD (first, count) {
        pt_random_block words = pt_philox(fill.random, first / 4);
        quad values;
#pragma unroll
        for (int i = 0; i < 4; i++)
            values.at[i] = pt_draw(&fill, &words, i);
        store_quad(PT_F32, output, first, count, values);
    }
}

__global__ void __launch_bounds__(BLOCK) finish_rows(pt_cuda_ending ending) {
    int64_t columns = ending.columns, quads = pt_divide_up(columns, 4);
    FOR_EACH_ELEMENT (index, ending.rows * quads) {
        int64_t start = index / quads * ending.stride, column = index % quads * 4;
        quad values = load_quad(ending.type, ending.matrix, start + column, start + columns);
        quad addends = ending.row ? load_quad(ending.row_type, ending.row, column, columns) : quad{};
#pragma unroll
        for (int i = 0; i < 4; i++)
            values.at[i] = ending.relu ? pt_activate(PT_RELU, values.at[i] + addends.at[i])
                                       : values.at[i] + addends.at[i];
        store_quad(ending.type, ending.result, start + column, start + columns, values);
    }
}

} // namespace

pt_status pt_cuda_activate(pt_device *device, pt_activation activation, pt_type type, int64_t count,
                           const void *input, void *output) {
    return launch(device, kernels_of(activation).forward, blocks_for_quads(device, count), type, count, input,
                  output);
}

pt_status pt_cuda_activate_backward(pt_device *device, pt_activation activation, pt_type type, int64_t count,
                                    const void *saved, const void *output_gradient, void *input_gradient) {
    return launch(device, kernels_of(activation).backward, blocks_for_quads(device, count), type, count,
                  saved, output_gradient, input_gradient);
}

pt_status pt_cuda_add(pt_device *device, pt_type type, int64_t count, const void *a, const void *b,
                      void *sum) {
    return launch(device, add, blocks_for_quads(device, count), type, count, a, b, sum);
}

pt_status pt_cuda_dropout(pt_device *device, const pt_dropout *dropout, pt_type type, int64_t count,
                          const void *input, void *output) {
    return launch(device, drop, blocks_for_quads(device, count), *dropout, type, count, input, output);
}

pt_status pt_cuda_fill(pt_device *device, const pt_fill *fill, int64_t count, float *values) {
    return launch(device, fill_values, blocks_for_quads(device, count), *fill, count, values);
}

pt_status pt_cuda_finish_rows(pt_device *device, const pt_cuda_ending *ending) {
    return launch(device, finish_rows,
                  blocks_for_elements(device, ending->rows * pt_divide_up(ending->columns, 4)), *ending);
}

pt_status pt_cuda_add_row(pt_device *device, pt_type type, int64_t rows, int64_t columns, const void *matrix,
                          const float *row, void *sum) {
    pt_cuda_ending ending = {type, PT_F32, rows, columns, columns, matrix, row, false, sum};
    return pt_cuda_finish_rows(device, &ending);
}
