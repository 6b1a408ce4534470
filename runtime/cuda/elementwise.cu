/* No pointer here is __restrict__: a result may be written over its operand. */
#include "runtime/cuda/common.cuh"

namespace {

template <pt_activation ACTIVATION>
__global__ void __launch_bounds__(BLOCK) activate(int64_t count, const float *input, float *output) {
    FOR_EACH_QUAD(first, count) {
        quad values = load_quad(input, first, count);
#pragma unroll
        for (float &value : values.at)
            value = pt_activate(ACTIVATION, value);
        store_quad(output, first, count, values);
    }
}

template <pt_activation ACTIVATION>
__global__ void __launch_bounds__(BLOCK)
    activate_backward(int64_t count, const float *saved, const float *output_gradient,
                      float *input_gradient) {
    FOR_EACH_QUAD(first, count) {
        quad values = load_quad(saved, first, count), gradients = load_quad(output_gradient, first, count);
#pragma unroll
        for (int i = 0; i < 4; i++)
            gradients.at[i] = pt_activate_backward(ACTIVATION, values.at[i], gradients.at[i]);
        store_quad(input_gradient, first, count, gradients);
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

__global__ void __launch_bounds__(BLOCK) add(int64_t count, const float *a, const float *b, float *sum) {
    FOR_EACH_QUAD(first, count) {
        quad values = load_quad(a, first, count), addends = load_quad(b, first, count);
#pragma unroll
        for (int i = 0; i < 4; i++)
            values.at[i] += addends.at[i];
        store_quad(sum, first, count, values);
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
    drop(pt_dropout dropout, int64_t count, const float *input, float *output) {
    float scale = pt_dropout_scale(dropout.probability);
    FOR_EACH_QUAD(first, count) {
        quad values = load_quad(input, first, count);
        pt_random_block words = draw_words(dropout.random, dropout.first + first);
#pragma unroll
        for (int i = 0; i < 4; i++)
            values.at[i] = pt_drop(values.at[i], words.word[i], dropout.probability, scale);
        store_quad(output, first, count, values);
    }
}

__global__ void __launch_bounds__(BLOCK)
    fill_uniform(pt_random random, float bound, int64_t count, float *output) {
    FOR_EACH_QUAD(first, count) {
        pt_random_block words = pt_philox(random, first / 4);
        quad values;
#pragma unroll
        for (int i = 0; i < 4; i++)
            values.at[i] = bound * pt_random_signed(words.word[i]);
        store_quad(output, first, count, values);
    }
}

__global__ void __launch_bounds__(BLOCK)
    finish_product(int64_t count, int64_t columns, const float *bias, bool relu, float *matrix) {
    FOR_EACH_QUAD(first, count) {
        quad values = load_quad(matrix, first, count);
        int64_t column = first % columns;
#pragma unroll
        for (float &value : values.at) {
            value += bias ? bias[column] : 0.0F;
            value = relu ? pt_activate(PT_RELU, value) : value;
            column = column + 1 < columns ? column + 1 : 0;
        }
        store_quad(matrix, first, count, values);
    }
}

} // namespace

pt_status pt_cuda_activate(pt_device *device, pt_activation activation, int64_t count, const float *input,
                           float *output) {
    return launch(device, kernels_of(activation).forward, blocks_for_quads(device, count), count, input,
                  output);
}

pt_status pt_cuda_activate_backward(pt_device *device, pt_activation activation, int64_t count,
                                    const float *saved, const float *output_gradient, float *input_gradient) {
    return launch(device, kernels_of(activation).backward, blocks_for_quads(device, count), count, saved,
                  output_gradient, input_gradient);
}

pt_status pt_cuda_add(pt_device *device, int64_t count, const float *a, const float *b, float *sum) {
    return launch(device, add, blocks_for_quads(device, count), count, a, b, sum);
}

pt_status pt_cuda_dropout(pt_device *device, const pt_dropout *dropout, int64_t count, const float *input,
                          float *output) {
    return launch(device, drop, blocks_for_quads(device, count), *dropout, count, input, output);
}

pt_status pt_cuda_fill_uniform(pt_device *device, pt_random random, float bound, int64_t count,
                               float *values) {
    return launch(device, fill_uniform, blocks_for_quads(device, count), random, bound, count, values);
}

pt_status pt_cuda_finish_product(pt_device *device, const pt_matmul *product) {
    int64_t count = product->rows * product->columns;
    return launch(device, finish_product, blocks_for_quads(device, count), count, product->columns,
                  product->bias, product->relu, product->c);
}
