/* Kernels for the simulator's own tests. All take the same arguments. */
#ifndef SIMULATOR_TEST_KERNELS_H
#define SIMULATOR_TEST_KERNELS_H

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

enum test_kernel {
    ADD_ONE,
    ADD_ONE_BY_FOURS,
    ADD_ONE_THROUGH_ADDRESS,
    NUMBER_THREADS,
    RECORD_ORDER,
    SUM_BLOCKS,
    REVERSE,
    REVERSE_WITHOUT_BARRIER,
    READ_FRESH_SHARED,
    SHUFFLE,
    MATHEMATICS,
    DIVERGENT_BARRIERS,
    UNMET_SHUFFLE,
    SHORT_FLOATS,
    SHORT_PAIRS,
    VOTE_AND_MATCH,
    SUM_BY_LAST_BLOCK,
    FILL_DYNAMIC_SHARED,
    USE_STATIC_SHARED, /* 4 KiB of it */
    MMA_BFLOAT,
    MMA_HALF,
    LOAD_MATRICES,
    LOAD_MATRICES_TRANSPOSED,
    MULTIPLY_TILES,
    COPY_IN_GROUPS,
    MISUSE_PTX,
};

/* What MISUSE_PTX does, given as its count. It needs 64 bytes of dynamic shared memory. */
enum misuse {
    MMA_AFTER_AN_EXIT,
    MMA_IN_TWO_BRANCHES,
    MISALIGNED_ROW,
    ROW_PAST_THE_END,
    ROW_IN_GLOBAL_MEMORY,
    MISALIGNED_SOURCE,
    MISALIGNED_TARGET,
    TARGET_PAST_THE_END,
    SOURCE_IN_SHARED_MEMORY,
    OVERSIZED_SOURCE,
};

/* The floats of each lane in MMA_BFLOAT and MMA_HALF: its elements of A, then of B, then of C. */
enum { LANE_A = 0, LANE_B = 8, LANE_C = 12, LANE_FLOATS = 16 };

cudaError_t launch_test_kernel(enum test_kernel kernel, dim3 grid, dim3 block, float *values, size_t count);
cudaError_t launch_with_shared(enum test_kernel kernel, dim3 grid, dim3 block, size_t shared_bytes,
                               float *values, size_t count);
cudaError_t allow_shared(enum test_kernel kernel, int bytes);
cudaError_t find_occupancy(int *blocks, enum test_kernel kernel, int threads, size_t shared_bytes);

#ifdef __cplusplus
}
#endif

#endif
