/* What our kernels share: how they are launched, how they walk an array, and how threads add up.
 *
 * No kernel uses a floating-point atomic. Sums are taken in an order that only the sizes and the grid decide,
 * so a GPU repeats its bits. */
#pragma once

#include <cuda_runtime.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

#define PT_INLINE static inline __host__ __device__ __attribute__((always_inline, unused))
#define PT_UNROLL _Pragma("unroll")
#define pt_exp expf
#define pt_tanh tanhf
#define pt_erf erff
#define pt_log1p log1pf

extern "C" {
#include "runtime/cuda/internal.h"
#include "runtime/formulas.h"
}

constexpr int WARP = 32, BLOCK = 256;
constexpr unsigned WHOLE_WARP = 0xFFFFFFFFU;

/* Enough blocks to fill the GPU, and no more: kernels stride over the rest. */
inline int blocks_for(const pt_device *device, int64_t wanted) {
    constexpr int BLOCKS_FOR_EACH_MULTIPROCESSOR = 8;
    return (int)pt_min(wanted, BLOCKS_FOR_EACH_MULTIPROCESSOR *
                                   static_cast<const pt_cuda *>(device->state)->multiprocessors);
}

/* Queues a kernel on the compute stream, in blocks of BLOCK threads. An empty grid is skipped. */
template <typename... Parameters, typename... Arguments>
pt_status launch(pt_device *device, void (*kernel)(Parameters...), dim3 grid, Arguments... arguments) {
    if (grid.x == 0)
        return PT_OK;
    PT_TRY(pt_cuda_enter(device));
    cudaLaunchConfig_t config = {};
    config.gridDim = grid;
    config.blockDim = dim3(BLOCK);
    config.stream = static_cast<const pt_cuda *>(device->state)->streams[PT_STREAM_COMPUTE];
    return pt_cuda_check(device, cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

__device__ __forceinline__ int lane_index() {
    return static_cast<int>(threadIdx.x % WARP);
}

__device__ __forceinline__ int warp_index() {
    return static_cast<int>(threadIdx.x / WARP);
}

/* Element-wise kernels give each thread four neighbouring elements at a time: one 16-byte access. */
struct quad {
    float at[4];
};

inline int blocks_for_quads(const pt_device *device, int64_t count) {
    return blocks_for(device, pt_divide_up(count, 4 * BLOCK));
}

#define FOR_EACH_QUAD(first, count)                                                                          \
    for (int64_t first = 4 * ((int64_t)blockIdx.x * BLOCK + threadIdx.x); (first) < (count);                 \
         (first) += 4 * (int64_t)gridDim.x * BLOCK)

__device__ __forceinline__ bool is_whole_quad(const float *array, int64_t first, int64_t count) {
    return first + 4 <= count && reinterpret_cast<uintptr_t>(array) % sizeof(float4) == 0;
}

/* Elements past the end read as 0. */
__device__ __forceinline__ quad load_quad(const float *array, int64_t first, int64_t count) {
    if (is_whole_quad(array, first, count)) {
        float4 packed = *reinterpret_cast<const float4 *>(array + first);
        return {{packed.x, packed.y, packed.z, packed.w}};
    }
    quad values;
#pragma unroll
    for (int i = 0; i < 4; i++)
        values.at[i] = first + i < count ? array[first + i] : 0.0F;
    return values;
}

__device__ __forceinline__ void store_quad(float *array, int64_t first, int64_t count, const quad &values) {
    if (is_whole_quad(array, first, count)) {
        *reinterpret_cast<float4 *>(array + first) =
            make_float4(values.at[0], values.at[1], values.at[2], values.at[3]);
        return;
    }
#pragma unroll
    for (int i = 0; i < 4; i++)
        if (first + i < count)
            array[first + i] = values.at[i];
}

struct plus {
    template <typename Value>
    __device__ Value operator()(Value a, Value b) const {
        return a + b;
    }
};

/* Combines one value from each of THREADS threads, a warp or the block, and gives the result to them all. */
template <int THREADS, typename Value, typename Combine>
__device__ __forceinline__ Value reduce(Value value, Combine combine) {
    static_assert(THREADS == WARP || THREADS == BLOCK, "a warp or the block");
#pragma unroll
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
    if constexpr (THREADS == BLOCK) {
        __shared__ Value of_warps[BLOCK / WARP];
        __syncthreads(); /* the previous call's readers are done */
        if (lane_index() == 0)
            of_warps[warp_index()] = value;
        __syncthreads();
        value = of_warps[0];
#pragma unroll
        for (int warp = 1; warp < BLOCK / WARP; warp++)
            value = combine(value, of_warps[warp]);
    }
    return value;
}
