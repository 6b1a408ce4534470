#include "runtime/cuda/common.cuh"

namespace {

constexpr int WARPS = BLOCK / WARP;

/* Each of these gives the term of a sum at a row and a column. */
struct element_term {
    pt_type type;
    int64_t stride;
    const void *matrix;
    __device__ float operator()(int64_t row, int64_t column) const {
        return load(type, matrix, row * stride + column);
    }
};

struct normalised_term {
    pt_layer_norm norm;
    __device__ float operator()(int64_t row, int64_t column) const {
        pt_row_statistics statistics = norm.statistics[row];
        int64_t index = row * norm.width + column;
        return load(norm.type, norm.output_gradient, index) *
               ((load(norm.type, norm.input, index) - statistics.mean) * statistics.inverse_deviation);
    }
};

/* The columns of `a`, and then those of its product with `b`. */
struct product_term {
    pt_type type;
    int64_t columns;
    const void *a, *b;
    __device__ double operator()(int64_t row, int64_t column) const {
        int64_t index = row * columns + (column < columns ? column : column - columns);
        return (double)load(type, a, index) * (column < columns ? 1.0F : load(type, b, index));
    }
};

template <typename Sum>
struct partial_term {
    int64_t stride;
    const Sum *partials;
    __device__ Sum operator()(int64_t row, int64_t column) const {
        return partials[row * stride + column];
    }
};

/* A warp reads WARP neighbouring columns, and the block's warps take rows in turn. The grid's y cuts the rows
 * into bands, each of which leaves one row of `sums`. */
template <typename Term, typename Sum>
__global__ void __launch_bounds__(BLOCK)
    sum_bands(int64_t rows, int64_t columns, Term term, bool accumulate, Sum *__restrict__ sums) {
    __shared__ Sum of_warps[WARPS][WARP];
    int lane = lane_index(), warp = warp_index();
    pt_range band = pt_range_piece(rows, gridDim.y, blockIdx.y);
    for (int64_t left = (int64_t)blockIdx.x * WARP; left < columns; left += (int64_t)gridDim.x * WARP) {
        int64_t column = left + lane;
        Sum sum = 0;
        if (column < columns)
#pragma unroll 4
            for (int64_t row = band.first + warp; row < band.first + band.count; row += WARPS)
                sum += term(row, column);
        of_warps[warp][lane] = sum;
        __syncthreads();
        if (warp == 0 && column < columns) {
#pragma unroll
            for (int other = 1; other < WARPS; other++)
                sum += of_warps[other][lane];
            Sum *result = &sums[blockIdx.y * columns + column];
            *result = accumulate ? *result + sum : sum;
        }
        __syncthreads();
    }
}

template <typename Term, typename Sum>
pt_status sum_columns(pt_device *device, int64_t rows, int64_t columns, Term term, bool accumulate,
                      Sum *sums) {
    constexpr int64_t SHORTEST_BAND = 32 * WARPS; /* rows: fewer aren't worth a second launch */
    int across = blocks_for(device, pt_divide_up(columns, WARP));
    /* Bands only fill a GPU that the columns leave idle, so their sums are few and fit the workspace. */
    int bands = across > 0 ? blocks_for(device, across * (rows / SHORTEST_BAND)) / across : 0;
    if (bands <= 1)
        return launch(device, sum_bands<Term, Sum>, across, rows, columns, term, accumulate, sums);
    Sum *partials = static_cast<Sum *>(device->workspace.data);
    PT_TRY(launch(device, sum_bands<Term, Sum>, dim3(across, bands), rows, columns, term, false, partials));
    return launch(device, sum_bands<partial_term<Sum>, Sum>, across, bands, columns,
                  partial_term<Sum>{columns, partials}, accumulate, sums);
}

__global__ void __launch_bounds__(BLOCK)
    sum_squares(int64_t count, const float *__restrict__ values, double *__restrict__ partials) {
    double sum = 0.0;
    FOR_EACH_QUAD (first, count) {
        quad loaded = load_quad(PT_F32, values, first, count);
#pragma unroll
        for (float value : loaded.at)
            sum += (double)value * value;
    }
    sum = reduce<BLOCK>(sum, plus());
    if (threadIdx.x == 0)
        partials[blockIdx.x] = sum;
}

/* One block, in which each warp adds up one column. */
__global__ void __launch_bounds__(BLOCK)
    add_partials(int count, int width, const double *__restrict__ partials, bool accumulate,
                 double *__restrict__ totals) {
    int lane = lane_index();
    for (int column = warp_index(); column < width; column += WARPS) {
        double sum = 0.0;
        for (int row = lane; row < count; row += WARP)
            sum += partials[row * width + column];
        sum = reduce<WARP>(sum, plus());
        if (lane == 0)
            totals[column] = accumulate ? totals[column] + sum : sum;
    }
}

} // namespace

pt_status pt_cuda_sum_columns(pt_device *device, pt_type type, int64_t rows, int64_t columns, int64_t stride,
                              const void *matrix, pt_gradient sums) {
    return sum_columns(device, rows, columns, element_term{type, stride, matrix}, sums.accumulate, sums.data);
}

pt_status pt_cuda_sum_normalised(pt_device *device, const pt_layer_norm *norm) {
    return sum_columns(device, norm->rows, norm->width, normalised_term{*norm},
                       norm->weight_gradient.accumulate, norm->weight_gradient.data);
}

pt_status pt_cuda_sum_products(pt_device *device, pt_type type, int64_t rows, int64_t columns, const void *a,
                               const void *b, double *sums) {
    return sum_columns(device, rows, 2 * columns, product_term{type, columns, a, b}, false, sums);
}

pt_status pt_cuda_add_partials(pt_device *device, int count, int width, bool accumulate, double *totals) {
    return launch(device, add_partials, 1, count, width, static_cast<const double *>(device->workspace.data),
                  accumulate, totals);
}

pt_status pt_cuda_sum_squares(pt_device *device, int64_t count, const float *values, bool accumulate,
                              double *sum) {
    int blocks = blocks_for_quads(device, count);
    PT_TRY(launch(device, sum_squares, blocks, count, values, static_cast<double *>(device->workspace.data)));
    return pt_cuda_add_partials(device, blocks, 1, accumulate, sum);
}
