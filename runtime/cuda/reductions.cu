#include "runtime/cuda/common.cuh"

namespace {

constexpr int WARPS = BLOCK / WARP;

/* A warp reads WARP neighbouring columns, and the block's warps take rows in turn. The grid's y cuts the rows
 * into bands, each of which leaves one row of `sums`. */
__global__ void __launch_bounds__(BLOCK)
    sum_columns(int64_t rows, int64_t columns, const float *__restrict__ matrix, bool accumulate,
                float *__restrict__ sums) {
    __shared__ float of_warps[WARPS][WARP];
    int lane = lane_index(), warp = warp_index();
    pt_range band = pt_range_piece(rows, gridDim.y, blockIdx.y);
    for (int64_t left = (int64_t)blockIdx.x * WARP; left < columns; left += (int64_t)gridDim.x * WARP) {
        int64_t column = left + lane;
        float sum = 0.0F;
        if (column < columns)
#pragma unroll 4
            for (int64_t row = band.first + warp; row < band.first + band.count; row += WARPS)
                sum += matrix[row * columns + column];
        of_warps[warp][lane] = sum;
        __syncthreads();
        if (warp == 0 && column < columns) {
#pragma unroll
            for (int other = 1; other < WARPS; other++)
                sum += of_warps[other][lane];
            float *result = &sums[blockIdx.y * columns + column];
            *result = accumulate ? *result + sum : sum;
        }
        __syncthreads();
    }
}

__global__ void __launch_bounds__(BLOCK)
    sum_squares(int64_t count, const float *__restrict__ values, double *__restrict__ partials) {
    double sum = 0.0;
    FOR_EACH_QUAD(first, count) {
        quad loaded = load_quad(values, first, count);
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

pt_status pt_cuda_sum_columns(pt_device *device, int64_t rows, int64_t columns, const float *matrix,
                              bool accumulate, float *sums) {
    constexpr int64_t SHORTEST_BAND = 32 * WARPS; /* rows: fewer aren't worth a second launch */
    int across = blocks_for(device, pt_divide_up(columns, WARP));
    /* Bands only fill a GPU that the columns leave idle, so their sums are few and fit the workspace. */
    int bands = across > 0 ? blocks_for(device, across * (rows / SHORTEST_BAND)) / across : 0;
    if (bands <= 1)
        return launch(device, sum_columns, across, rows, columns, matrix, accumulate, sums);
    float *partials = static_cast<float *>(device->workspace.data);
    PT_TRY(launch(device, sum_columns, dim3(across, bands), rows, columns, matrix, false, partials));
    return launch(device, sum_columns, across, bands, columns, partials, accumulate, sums);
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
