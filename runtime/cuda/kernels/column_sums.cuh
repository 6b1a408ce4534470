/* Sums down the columns of a matrix, several at once, in one pass and one launch. `Terms` says what is
 * summed:
 *
 *     sum, COUNT, DEPTH         the sums' type, how many a column has, and the loads to keep in flight
 *     load(row, column)         of packs
 *     add(row, column, loaded, sums[COUNT][SIZE])
 *     store(column, which, total)   of elements */
#pragma once

#include "runtime/cuda/primitives/packs.cuh"

/* A block takes a strip of columns, one cache line wide, and its threads take rows in turn. */
template <typename Pack>
struct strip {
    static constexpr int ACROSS = Pack::SIZE > 1 ? 8 : WARP, DOWN = BLOCK / ACROSS; /* threads */
    static constexpr int WIDTH = ACROSS * Pack::SIZE;                               /* elements */
};

/* Thread i · ACROSS + lane gets the totals of element i in that lane's pack. */
template <typename Pack, typename Sum, int COUNT>
__device__ __forceinline__ void add_down_strip(const Sum (&sums)[COUNT][Pack::SIZE], Sum (&totals)[COUNT]) {
    using shape = strip<Pack>;
    __shared__ Sum table[shape::DOWN][shape::WIDTH + shape::ACROSS]; /* rows start in different banks */
#pragma unroll
    for (int which = 0; which < COUNT; which++) {
#pragma unroll
        for (int i = 0; i < Pack::SIZE; i++)
            table[threadIdx.x / shape::ACROSS][i * shape::ACROSS + threadIdx.x % shape::ACROSS] =
                sums[which][i];
        __syncthreads();
        totals[which] = 0;
#pragma unroll 4
        for (int row = 0; row < shape::DOWN && threadIdx.x < shape::WIDTH; row++)
            totals[which] += table[row][threadIdx.x];
        __syncthreads();
    }
}

/* Adds up what the strip's `bands` blocks have left. */
template <typename Pack, typename Sum, int COUNT>
__device__ __forceinline__ void add_bands(const volatile Sum *parts, int bands, Sum (&totals)[COUNT]) {
    using shape = strip<Pack>;
    Sum sums[COUNT][Pack::SIZE] = {};
#pragma unroll 1
    for (int band = threadIdx.x / shape::ACROSS; band < bands; band += shape::DOWN)
#pragma unroll
        for (int i = 0; i < COUNT * Pack::SIZE; i++)
            sums[i / Pack::SIZE][i % Pack::SIZE] +=
                parts[band * COUNT * shape::WIDTH + i * shape::ACROSS + threadIdx.x % shape::ACROSS];
    add_down_strip<Pack>(sums, totals);
}

/* Where the strips alone would leave the GPU idle, `bands` blocks share each one's rows. */
template <typename Pack, typename Terms>
__global__ void HALF_OCCUPANCY(BLOCK)
    sum_columns(int64_t rows, int64_t columns, int bands, Terms terms, grid_memory memory) {
    using shape = strip<Pack>;
    using Sum = typename Terms::sum;
    static_assert(Terms::COUNT * shape::WIDTH * sizeof(Sum) <= PT_CUDA_PART_BYTES);
    unsigned strips = gridDim.x / bands, band = blockIdx.x / strips, index = blockIdx.x % strips;
    int64_t column = static_cast<int64_t>(index) * shape::ACROSS + threadIdx.x % shape::ACROSS;
    Sum sums[Terms::COUNT][Pack::SIZE] = {}, totals[Terms::COUNT];
    for_each_loaded<Terms::DEPTH, int64_t>(
        band * shape::DOWN + threadIdx.x / shape::ACROSS, column * Pack::SIZE < columns ? rows : 0,
        bands * shape::DOWN, [&](int64_t row) { return terms.load(row, column); },
        [&](int64_t row, auto loaded) { terms.add(row, column, loaded, sums); });
    add_down_strip<Pack>(sums, totals);
    if (bands > 1) {

        Sum *parts = static_cast<Sum *>(memory.parts) + index * bands * Terms::COUNT * shape::WIDTH;
#pragma unroll
        for (int which = 0; which < Terms::COUNT; which++)
            if (threadIdx.x < shape::WIDTH)
                parts[(band * Terms::COUNT + which) * shape::WIDTH + threadIdx.x] = totals[which];
        if (!arrives_last(memory.tickets + index, bands))
            return;
        add_bands<Pack>(parts, bands, totals);
    }
    int64_t element = column * Pack::SIZE + threadIdx.x / shape::ACROSS;
#pragma unroll
    for (int which = 0; which < Terms::COUNT; which++)
        if (threadIdx.x < shape::WIDTH && element < columns)
            terms.store(element, which, totals[which]);
}

template <typename Pack, typename Terms>
pt_status launch_column_sums(pt_device *device, int64_t rows, int64_t columns, Terms terms) {
    constexpr int SHORTEST_BAND = 8 * strip<Pack>::DOWN; /* rows */
    int64_t strips = pt_divide_up(columns, strip<Pack>::WIDTH), resident;
    PT_TRY((count_resident_blocks<sum_columns<Pack, Terms>>(device, &resident)));
    int bands = static_cast<int>(pt_max(pt_min(resident / pt_max(strips, 1), rows / SHORTEST_BAND), 1));
    return launch_grid<sum_columns<Pack, Terms>>(device, strips * bands, 0, rows, columns, bands, terms,
                                                 grid_memory_of(device));
}

__device__ __forceinline__ void store_gradient(pt_gradient gradient, int64_t index, float value) {
    if (gradient.data)
        gradient.data[index] = gradient.accumulate ? gradient.data[index] + value : value;
}
