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
};

cudaError_t launch_test_kernel(enum test_kernel kernel, dim3 grid, dim3 block, float *values, size_t count);

#ifdef __cplusplus
}
#endif

#endif
