/* Kernels that move elements, or change their type. */
#include "runtime/cuda/common.cuh"

namespace {

__global__ void __launch_bounds__(BLOCK)
    convert(int64_t count, pt_type from_type, const void *from, pt_type to_type, void *to) {
    FOR_EACH_QUAD (first, count)
        store_quad(to_type, to, first, count, load_quad(from_type, from, first, count));
}

__global__ void __launch_bounds__(BLOCK) refit_rows(pt_cuda_refit refit) {
    FOR_EACH_ELEMENT (index, refit.rows * refit.to_width) {
        int64_t row = index / refit.to_width, column = index % refit.to_width;
        float value = column < refit.from_width
                          ? load(refit.from_type, refit.from, row * refit.from_width + column)
                          : 0.0F;
        store(refit.to_type, refit.to, index,
              refit.accumulate ? load(refit.to_type, refit.to, index) + value : value);
    }
}

/* Squares go through shared memory, so that reads and writes both run along rows. */
__global__ void __launch_bounds__(BLOCK)
    transpose(pt_type type, int64_t batches, int64_t rows, int64_t columns, const void *input, void *output) {
    __shared__ float square[WARP][WARP + 1]; /* the odd width spreads a column over the banks */
    int64_t down = pt_divide_up(rows, WARP), across = pt_divide_up(columns, WARP);
    int lane = lane_index();
    FOR_EACH_ROW (tile, batches * down * across, BLOCK) {
        int64_t start = tile / (down * across) * rows * columns, top = tile / across % down * WARP,
                left = tile % across * WARP;
        for (int i = warp_index(); i < WARP; i += BLOCK / WARP)
            if (top + i < rows && left + lane < columns)
                square[i][lane] = load(type, input, start + (top + i) * columns + left + lane);
        __syncthreads();
        for (int i = warp_index(); i < WARP; i += BLOCK / WARP)
            if (left + i < columns && top + lane < rows)
                store(type, output, start + (left + i) * rows + top + lane, square[lane][i]);
        __syncthreads();
    }
}

__global__ void __launch_bounds__(BLOCK) embed(pt_lookup lookup, const float *table, void *output) {
    FOR_EACH_ROW (place, lookup.count, WARP) {
        int64_t from = lookup.tokens[place] * lookup.width, to = place * lookup.width;
        for (int64_t i = 4 * lane_index(); i < lookup.width; i += 4 * WARP)
            store_quad(lookup.type, output, to + i, to + lookup.width,
                       load_quad(PT_F32, table, from + i, from + lookup.width));
    }
}

/* Without atomics: each row of the table belongs to one block, which finds its tokens in their order. */
__global__ void __launch_bounds__(BLOCK)
    embed_backward(pt_lookup lookup, const void *gradient, float *table) {
    for (int64_t first = 0; first < lookup.count; first += WARP) {
        int64_t own = first + lane_index();
        bool is_ours =
            own < lookup.count && static_cast<unsigned>(lookup.tokens[own]) % gridDim.x == blockIdx.x;
        for (unsigned ours = __ballot_sync(WHOLE_WARP, is_ours); ours != 0; ours &= ours - 1) {
            int64_t place = first + __ffs(static_cast<int>(ours)) - 1;
            float *sums = table + lookup.tokens[place] * lookup.width;
            for (int64_t i = threadIdx.x; i < lookup.width; i += BLOCK)
                sums[i] += load(lookup.type, gradient, place * lookup.width + i);
        }
    }
}

} // namespace

pt_status pt_cuda_convert(pt_device *device, int64_t count, pt_type from_type, const void *from,
                          pt_type to_type, void *to) {
    return launch(device, convert, blocks_for_quads(device, count), count, from_type, from, to_type, to);
}

pt_status pt_cuda_refit_rows(pt_device *device, const pt_cuda_refit *refit) {
    return launch(device, refit_rows, blocks_for_elements(device, refit->rows * refit->to_width), *refit);
}

pt_status pt_cuda_transpose(pt_device *device, pt_type type, int64_t batches, int64_t rows, int64_t columns,
                            const void *input, void *output) {
    return launch(device, transpose,
                  blocks_for(device, batches * pt_divide_up(rows, WARP) * pt_divide_up(columns, WARP)), type,
                  batches, rows, columns, input, output);
}

pt_status pt_cuda_embed(pt_device *device, const pt_lookup *lookup, const float *table, void *output) {
    return launch(device, embed, blocks_for_warps(device, lookup->count), *lookup, table, output);
}

pt_status pt_cuda_embed_backward(pt_device *device, const pt_lookup *lookup, const void *output_gradient,
                                 float *table_gradient) {
    return launch(device, embed_backward, blocks_for_warps(device, lookup->count), *lookup, output_gradient,
                  table_gradient);
}
