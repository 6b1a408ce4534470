/* For kernels that pass over a row several times: a team of threads keeps it in registers, and so reads it
 * from memory once. What a very long row has beyond that is read again, from the cache. */
#pragma once

#include "runtime/cuda/primitives/packs.cuh"

template <int TEAM>
__device__ __forceinline__ int member_of() {
    return static_cast<int>(threadIdx.x % TEAM);
}

/* One thread's part: every TEAM-th pack, of which it holds the first HELD. Packs are named by their offset
 * from the thread's first, which is a constant: one pointer for each array then serves them all. */
template <int TEAM, int HELD, typename Load, typename Mend>
struct row_part {
    int end; /* of the offsets */
    Load load;
    Mend mend; /* changes what was loaded, once all loads are under way */
    decltype(load(0)) held[HELD] = {};

    __device__ __forceinline__ row_part(int packs, Load load, Mend mend)
        : end(packs - member_of<TEAM>()), load(load), mend(mend) {
#pragma unroll
        for (int i = 0; i < HELD; i++)
            if (i * TEAM < end)
                held[i] = load(i * TEAM);
#pragma unroll
        for (int i = 0; i < HELD; i++)
            held[i] = mend(i * TEAM, held[i]);
    }

    /* Calls `visit(offset, what was loaded)`. */
    template <typename Visit>
    __device__ __forceinline__ void walk(Visit visit) const {
#pragma unroll
        for (int i = 0; i < HELD; i++)
            if (i * TEAM < end)
                visit(i * TEAM, held[i]);
#pragma unroll 1
        for (int offset = HELD * TEAM; offset < end; offset += TEAM)
            visit(offset, mend(offset, load(offset)));
    }
};

struct unchanged {
    template <typename Loaded>
    __device__ Loaded operator()(int, Loaded loaded) const {
        return loaded;
    }
};

template <int TEAM, int HELD, typename Load, typename Mend = unchanged>
__device__ __forceinline__ row_part<TEAM, HELD, Load, Mend> read_row(int packs, Load load, Mend mend = {}) {
    return row_part<TEAM, HELD, Load, Mend>(packs, load, mend);
}

/* A warp shares its block with other teams. */
template <int TEAM>
constexpr int BLOCK_OF_TEAM = TEAM < BLOCK ? BLOCK : TEAM;

/* Calls `visit` with the size of the smallest team that holds the row, or else of the largest. */
template <typename Pack, int HELD, typename Visit>
pt_status with_team(int64_t width, Visit visit) {
    if (width > INT32_MAX / 2)
        return PT_REFUSE("a row of %lld elements is too long for a GPU", static_cast<long long>(width));
    int64_t threads = pt_divide_up(width, Pack::SIZE * HELD);
    if constexpr (Pack::SIZE > 1)
        if (threads > BLOCK)
            return visit(std::integral_constant<int, 1024>());
    return threads > WARP ? visit(std::integral_constant<int, BLOCK>())
                          : visit(std::integral_constant<int, WARP>());
}
