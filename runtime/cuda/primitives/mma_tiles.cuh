/* Matrices as the tensor cores want them: tiles of 16-bit rows in shared memory, and fp32 fragments that are
 * spread over a warp's registers. */
#pragma once

#include "runtime/cuda/primitives/packs.cuh"
#include "runtime/cuda/primitives/ptx.cuh"

/* In each 16 by 8 of a matrix, a lane holds two neighbouring columns of two rows that are 8 apart. So the
 * four lanes of a quad share a row, and a lane has a part of ROWS / 8 rows. */
constexpr int QUAD = 4;

template <int ROWS, int COLUMNS>
struct fragments {
    static constexpr int OWN_ROWS = ROWS / 8, OWN_COLUMNS = COLUMNS / QUAD;
    float tiles[ROWS / 16][COLUMNS / 8][4];

    __device__ __forceinline__ float &at(int own_row, int own_column) {
        return tiles[own_row / 2][own_column / 2][own_row % 2 * 2 + own_column % 2];
    }

    /* Calls `visit(own row, own column, element)`. */
    template <typename Visit>
    __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
        for (int row = 0; row < OWN_ROWS; row++)
#pragma unroll
            for (int column = 0; column < OWN_COLUMNS; column++)
                visit(row, column, at(row, column));
    }
};

/* Where one of a lane's own rows, or columns, lies in the matrix. */
__device__ __forceinline__ int row_of(int own_row) {
    return own_row * 8 + lane_index() / QUAD;
}

__device__ __forceinline__ int column_of(int own_column) {
    return own_column / 2 * 8 + lane_index() % QUAD * 2 + own_column % 2;
}

/* A row of a tile. Its padding puts eight rows in a run into different banks. */
template <typename Half, int WIDTH>
struct tile_row {
    using Pack = widest_pack<Half>;
    static constexpr int PACKS = WIDTH / Pack::SIZE;
    Pack packs[PACKS], padding;
};

/* A matrix in global memory. Beyond its rows and packs it reads as zeros, and isn't written. */
template <typename Half>
struct global_rows {
    widest_pack<Half> *data;
    int64_t stride; /* in packs */
    int rows, packs;
};

/* The block's THREADS threads start to copy the rows from `top` on. */
template <int THREADS, typename Half, int WIDTH, int ROWS>
__device__ __forceinline__ void start_loading(tile_row<Half, WIDTH> (&tile)[ROWS],
                                              const global_rows<Half> &matrix, int top) {
    constexpr int PACKS = tile_row<Half, WIDTH>::PACKS, STEP = THREADS / PACKS;
    static_assert(ROWS % STEP == 0);
    int column = threadIdx.x % PACKS, row = threadIdx.x / PACKS;
    const widest_pack<Half> *source = matrix.data + (top + row) * matrix.stride + column;
#pragma unroll
    for (int turn = 0; turn < ROWS / STEP; turn++, row += STEP, source += STEP * matrix.stride) {
        bool is_inside = top + row < matrix.rows && column < matrix.packs;
        ptx::cp_async_16(&tile[row].packs[column], is_inside ? source : matrix.data,
                         is_inside ? ACCESS_BYTES : 0);
    }
}

/* sums (ROWS, COLUMNS) += a (ROWS, WIDTH) · b (COLUMNS, WIDTH)ᵀ */
template <typename Half, int WIDTH, int ROWS, int COLUMNS>
__device__ __forceinline__ void multiply_by_transposed(fragments<ROWS, COLUMNS> &sums,
                                                       const tile_row<Half, WIDTH> *a,
                                                       const tile_row<Half, WIDTH> *b) {
    int lane = lane_index();
#pragma unroll
    for (int k = 0; k < WIDTH / 16; k++) {
        uint32_t left[ROWS / 16][4], right[4];
#pragma unroll
        for (int m = 0; m < ROWS / 16; m++)
            ptx::ldmatrix_x4<false>(left[m], &a[16 * m + lane % 16].packs[2 * k + lane / 16]);
#pragma unroll
        for (int n = 0; n < COLUMNS / 16; n++) {
            ptx::ldmatrix_x4<false>(right, &b[16 * n + lane / 16 * 8 + lane % 8].packs[2 * k + lane / 8 % 2]);
#pragma unroll
            for (int m = 0; m < ROWS / 16; m++) {
                ptx::mma_m16n8k16<Half>(sums.tiles[m][2 * n], left[m], right[0], right[1]);
                ptx::mma_m16n8k16<Half>(sums.tiles[m][2 * n + 1], left[m], right[2], right[3]);
            }
        }
    }
}

/* sums (ROWS, WIDTH) += a (ROWS, DEPTH), rounded to 16 bits, · b (DEPTH, WIDTH). Two neighbouring tiles of
 * sums lie in the very lanes that a left operand needs them in. */
template <typename Half, int WIDTH, int ROWS, int DEPTH>
__device__ __forceinline__ void multiply(fragments<ROWS, WIDTH> &sums, const fragments<ROWS, DEPTH> &a,
                                         const tile_row<Half, WIDTH> *b) {
    int lane = lane_index();
#pragma unroll
    for (int k = 0; k < DEPTH / 16; k++) {
        uint32_t left[ROWS / 16][4], right[4];
#pragma unroll
        for (int m = 0; m < ROWS / 16; m++)
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const float *pair = &a.tiles[m][2 * k + i / 2][i % 2 * 2];
                left[m][i] = narrow_pair<Half>(pair[0], pair[1]);
            }
#pragma unroll
        for (int n = 0; n < WIDTH / 16; n++) {
            ptx::ldmatrix_x4<true>(right, &b[16 * k + lane % 16].packs[2 * n + lane / 16]);
#pragma unroll
            for (int m = 0; m < ROWS / 16; m++) {
                ptx::mma_m16n8k16<Half>(sums.tiles[m][2 * n], left[m], right[0], right[1]);
                ptx::mma_m16n8k16<Half>(sums.tiles[m][2 * n + 1], left[m], right[2], right[3]);
            }
        }
    }
}

/* Writes a warp's fragments to the rows from `top` on. They pass through ROWS rows of a tile that no other
 * warp uses, so as to leave in whole packs. */
template <typename Half, int WIDTH, int ROWS>
__device__ __forceinline__ void store(fragments<ROWS, WIDTH> &values, tile_row<Half, WIDTH> *room,
                                      const global_rows<Half> &matrix, int top) {
    constexpr int PACKS = tile_row<Half, WIDTH>::PACKS;
    __syncwarp();
    values.for_each([&](int row, int column, float value) {
        if (column % 2 == 0)
            room[row_of(row)].packs[column / 2].words[lane_index() % QUAD] =
                narrow_pair<Half>(value, values.at(row, column + 1));
    });
    __syncwarp();
    int column = lane_index() % PACKS;
#pragma unroll 4
    for (int row = lane_index() / PACKS; row < ROWS; row += WARP / PACKS)
        if (top + row < matrix.rows && column < matrix.packs)
            matrix.data[(top + row) * matrix.stride + column] = room[row].packs[column];
}
