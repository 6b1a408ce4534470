/* A thread takes four neighbouring channels of one pixel. */
#include "runtime/cuda/common.cuh"

namespace {

struct place {
    int64_t sample, row, column, channel;
};

struct image {
    int64_t samples, height, width, channels;

    __host__ __device__ int64_t quads() const {
        return samples * height * width * pt_divide_up(channels, 4);
    }

    __device__ place place_of(int64_t quad_index) const {
        int64_t each = pt_divide_up(channels, 4), pixel = quad_index / each;
        return {pixel / (height * width), pixel / width % height, pixel % width, quad_index % each * 4};
    }

    __device__ int64_t start_of(int64_t sample, int64_t row, int64_t column) const {
        return ((sample * height + row) * width + column) * channels;
    }
};

__global__ void __launch_bounds__(BLOCK)
    pool(pt_pooling pooling, image in, image out, const void *input, void *output) {
    FOR_EACH_ELEMENT (index, out.quads()) {
        place at = out.place_of(index);
        pt_range rows = pt_pooled_range(&pooling, at.row, in.height, out.height),
                 columns = pt_pooled_range(&pooling, at.column, in.width, out.width);
        float share = 1.0F / static_cast<float>(rows.count * columns.count);
        quad pooled;
        int choices[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            pooled.at[i] = pooling.kind == PT_MAXIMUM ? -INFINITY : 0.0F;
            choices[i] = static_cast<int>(pt_max(-rows.first, 0) * columns.count + pt_max(-columns.first, 0));
        }
        for (int64_t row = pt_max(rows.first, 0); row < pt_min(rows.first + rows.count, in.height); row++)
            for (int64_t column = pt_max(columns.first, 0);
                 column < pt_min(columns.first + columns.count, in.width); column++) {
                int64_t start = in.start_of(at.sample, row, column);
                quad values = load_quad(pooling.type, input, start + at.channel, start + in.channels);
#pragma unroll
                for (int i = 0; i < 4; i++)
                    if (pooling.kind != PT_MAXIMUM) {
                        pooled.at[i] += share * values.at[i];
                    } else if (values.at[i] > pooled.at[i] || isnan(values.at[i])) {
                        pooled.at[i] = values.at[i];
                        choices[i] =
                            static_cast<int>((row - rows.first) * columns.count + column - columns.first);
                    }
            }
        int64_t start = out.start_of(at.sample, at.row, at.column);
        store_quad(pooling.type, output, start + at.channel, start + out.channels, pooled);
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (pooling.choices && at.channel + i < out.channels)
                pooling.choices[start + at.channel + i] = static_cast<uint16_t>(choices[i]);
    }
}

/* An input gathers from the outputs that pooled it, which needs no atomics. */
__global__ void __launch_bounds__(BLOCK) pool_backward(pt_pooling pooling, image in, image out,
                                                       const void *output_gradient, void *input_gradient) {
    FOR_EACH_ELEMENT (index, in.quads()) {
        place at = in.place_of(index);
        pt_range out_rows = pt_pooling_outputs(&pooling, at.row, in.height, out.height),
                 out_columns = pt_pooling_outputs(&pooling, at.column, in.width, out.width);
        quad sums = {};
        for (int64_t row = out_rows.first; row < out_rows.first + out_rows.count; row++)
            for (int64_t column = out_columns.first; column < out_columns.first + out_columns.count;
                 column++) {
                pt_range rows = pt_pooled_range(&pooling, row, in.height, out.height),
                         columns = pt_pooled_range(&pooling, column, in.width, out.width);
                int64_t start = out.start_of(at.sample, row, column),
                        choice = (at.row - rows.first) * columns.count + at.column - columns.first;
                quad gradients =
                    load_quad(pooling.type, output_gradient, start + at.channel, start + out.channels);
#pragma unroll
                for (int i = 0; i < 4; i++)
                    if (pooling.kind != PT_MAXIMUM)
                        sums.at[i] += gradients.at[i] / static_cast<float>(rows.count * columns.count);
                    else if (at.channel + i < out.channels &&
                             pooling.choices[start + at.channel + i] == choice)
                        sums.at[i] += gradients.at[i];
            }
        int64_t start = in.start_of(at.sample, at.row, at.column);
        store_quad(pooling.type, input_gradient, start + at.channel, start + in.channels, sums);
    }
}

image input_of(const pt_window &window) {
    return {window.samples, window.height, window.width, window.channels};
}

image output_of(const pt_window &window) {
    return {window.samples, window.out_height, window.out_width, window.channels};
}

} // namespace

pt_status pt_cuda_pool(pt_device *device, const pt_pooling *pooling, const void *input, void *output) {
    image in = input_of(pooling->window), out = output_of(pooling->window);
    return launch(device, pool, blocks_for_elements(device, out.quads()), *pooling, in, out, input, output);
}

pt_status pt_cuda_pool_backward(pt_device *device, const pt_pooling *pooling, const void *output_gradient,
                                void *input_gradient) {
    image in = input_of(pooling->window), out = output_of(pooling->window);
    return launch(device, pool_backward, blocks_for_elements(device, in.quads()), *pooling, in, out,
                  output_gradient, input_gradient);
}
