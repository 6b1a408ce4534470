/* Which of a warp's scores are hidden, and which are dropped. Its rows are queries and its columns keys, or
 * where it is TURNED, the other way round. */
#pragma once

#include "runtime/cuda/primitives/mma_tiles.cuh"

struct interval {
    int first, end;
};

/* The columns that each of a lane's own rows sees. */
template <int ROWS, bool TURNED>
struct visibility {
    static constexpr int OWN_ROWS = ROWS / 8;
    interval seen[OWN_ROWS];

    /* `top` is the warp's first row. A row that sees nothing has an empty interval. */
    __device__ __forceinline__ visibility(const pt_attention_mask &mask, int64_t sample, int top) {
#pragma unroll
        for (int own = 0; own < OWN_ROWS; own++) {
            int row = top + row_of(own);
            pt_range range = {0, 0};
            if (row < (TURNED ? mask.keys : mask.queries))
                range = TURNED ? pt_attention_queries_of(&mask, sample, row)
                               : pt_attention_keys_of(&mask, sample, row);
            seen[own] = range.count > 0 ? interval{static_cast<int>(range.first),
                                                   static_cast<int>(range.first + range.count)}
                                        : interval{INT32_MAX, 0};
        }
    }

    /* From the first column that any row of the block sees, to the last. */
    __device__ __forceinline__ interval of_block() const {
        __shared__ interval all;
        if (threadIdx.x == 0)
            all = {INT32_MAX, 0};
        __syncthreads();
#pragma unroll
        for (int own = 0; own < OWN_ROWS; own++)
            if (own % QUAD == lane_index() % QUAD) {
                atomicMin(&all.first, seen[own].first);
                atomicMax(&all.end, seen[own].end);
            }
        __syncthreads();
        return all.end > 0 ? all : interval{0, 0};
    }

    __device__ __forceinline__ bool warp_sees_any(int left, int columns) const {
        bool sees = false;
#pragma unroll
        for (interval own : seen)
            sees |= own.first < left + columns && own.end > left;
        return __any_sync(WHOLE_WARP, sees);
    }

    /* Makes the hidden ones -inf. Most tiles have none. */
    template <int COLUMNS>
    __device__ __forceinline__ void hide(fragments<ROWS, COLUMNS> &scores, int left) const {
        bool sees_all = true;
#pragma unroll
        for (interval own : seen)
            sees_all &= own.first <= left && own.end >= left + COLUMNS;
        if (!sees_all)
            scores.for_each([&](int row, int column, float &score) {
                int place = left + column_of(column);
                score = place >= seen[row].first && place < seen[row].end ? score : -INFINITY;
            });
    }
};

/* A bit for each of a lane's scores in a tile. It is drawn before the scores take their registers. */
template <int ROWS, int COLUMNS, bool TURNED>
struct dropped_scores {
    static constexpr int OWN_COLUMNS = COLUMNS / QUAD;
    static_assert(ROWS / 8 * OWN_COLUMNS <= 64);
    std::conditional_t<(ROWS / 8 * OWN_COLUMNS > 32), uint64_t, uint32_t> bits = 0;

    /* `top` and `left` are multiples of 16. */
    __device__ __forceinline__ dropped_scores(const pt_attention_mask &mask, int64_t sample, int64_t head,
                                              int top, int left) {
        constexpr int ACROSS = OWN_COLUMNS / 2;
#pragma unroll 1
        for (int draw = 0; draw < (mask.dropout > 0.0F ? ROWS / 16 * ACROSS : 0); draw++) {
            int own_row = draw / ACROSS * 2, own_column = draw % ACROSS / 2 * 4 + draw % 2;
            int row = top + row_of(own_row), column = left + column_of(own_column);
            pt_random_block block =
                pt_attention_draw(&mask, sample, head, TURNED ? column : row, TURNED ? row : column);
#pragma unroll
            for (int word = 0; word < 4; word++) {
                int down = TURNED ? word % 2 : word / 2, right = TURNED ? word / 2 : word % 2;
                decltype(bits) is_dropped = pt_random_unit(block.word[word]) < mask.dropout;
                bits |= is_dropped << ((own_row + down) * OWN_COLUMNS + own_column + 2 * right);
            }
        }
    }

    /* Those that stay are the caller's to scale. */
    __device__ __forceinline__ void zero(fragments<ROWS, COLUMNS> &values) const {
        if (bits != 0)
            values.for_each([&](int row, int column, float &value) {
                value = bits >> (row * OWN_COLUMNS + column) & 1 ? 0.0F : value;
            });
    }
};
