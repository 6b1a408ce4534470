/* What our kernels share: how they are launched, how they walk an array, and how threads add up.
 *
 * No kernel uses a floating-point atomic. Sums are taken in an order that only the sizes and the grid decide,
 * so a GPU repeats its bits. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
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

/* A kernel serves every type. These kernels wait for memory, so a branch that all threads take alike is free.
 */
__device__ __forceinline__ float widen(pt_type type, unsigned short bits) {
    return type == PT_BF16 ? __bfloat162float(__ushort_as_bfloat16(bits))
                           : __half2float(__ushort_as_half(bits));
}

__device__ __forceinline__ unsigned short narrow(pt_type type, float value) {
    return type == PT_BF16 ? __bfloat16_as_ushort(__float2bfloat16_rn(value))
                           : __half_as_ushort(__float2half_rn(value));
}

__device__ __forceinline__ float load(pt_type type, const void *array, int64_t index) {
    return type == PT_F32 ? static_cast<const float *>(array)[index]
                          : widen(type, static_cast<const unsigned short *>(array)[index]);
}

__device__ __forceinline__ void store(pt_type type, void *array, int64_t index, float value) {
    if (type == PT_F32)
        static_cast<float *>(array)[index] = value;
    else
        static_cast<unsigned short *>(array)[index] = narrow(type, value);
}

#define FOR_EACH_ELEMENT(index, count)                                                                       \
    for (int64_t index = (int64_t)blockIdx.x * BLOCK + threadIdx.x; (index) < (count);                       \
         (index) += (int64_t)gridDim.x * BLOCK)

inline int blocks_for_elements(const pt_device *device, int64_t count) {
    return blocks_for(device, pt_divide_up(count, BLOCK));
}

/* Rows go to groups of `threads` threads: a warp, or the block. */
#define FOR_EACH_ROW(row, rows, threads)                                                                     \
    for (int64_t row = (int64_t)blockIdx.x * (BLOCK / (threads)) + threadIdx.x / (threads); (row) < (rows);  \
         (row) += (int64_t)gridDim.x * (BLOCK / (threads)))

inline int blocks_for_warps(const pt_device *device, int64_t rows) {
    return blocks_for(device, pt_divide_up(rows, BLOCK / WARP));
}

/* Element-wise kernels give each thread four neighbouring elements at a time, in one access. */
struct quad {
    float at[4];
};

inline int blocks_for_quads(const pt_device *device, int64_t count) {
    return blocks_for(device, pt_divide_up(count, 4 * BLOCK));
}

#define FOR_EACH_QUAD(first, count)                                                                          \
    for (int64_t first = 4 * ((int64_t)blockIdx.x * BLOCK + threadIdx.x); (first) < (count);                 \
         (first) += 4 * (int64_t)gridDim.x * BLOCK)

__device__ __forceinline__ bool is_whole_quad(pt_type type, const void *array, int64_t first, int64_t count) {
    uintptr_t size = type == PT_F32 ? sizeof(float) : sizeof(short);
    return first + 4 <= count && ((reinterpret_cast<uintptr_t>(array) + first * size) & (4 * size - 1)) == 0;
}

/* Elements past the end read as 0. */
__device__ __forceinline__ quad load_quad(pt_type type, const void *array, int64_t first, int64_t count) {
    quad values;
    if (!is_whole_quad(type, array, first, count)) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            values.at[i] = first + i < count ? load(type, array, first + i) : 0.0F;
    } else if (type == PT_F32) {
        float4 packed = *reinterpret_cast<const float4 *>(static_cast<const float *>(array) + first);
        values = {{packed.x, packed.y, packed.z, packed.w}};
    } else {
        ushort4 packed =
            *reinterpret_cast<const ushort4 *>(static_cast<const unsigned short *>(array) + first);
        values = {
            {widen(type, packed.x), widen(type, packed.y), widen(type, packed.z), widen(type, packed.w)}};
    }
    return values;
}

__device__ __forceinline__ void store_quad(pt_type type, void *array, int64_t first, int64_t count,
                                           const quad &values) {
    const float(&at)[4] = values.at;
    if (!is_whole_quad(type, array, first, count)) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (first + i < count)
                store(type, array, first + i, at[i]);
    } else if (type == PT_F32) {
        *reinterpret_cast<float4 *>(static_cast<float *>(array) + first) =
            make_float4(at[0], at[1], at[2], at[3]);
    } else {
        *reinterpret_cast<ushort4 *>(static_cast<unsigned short *>(array) + first) =
            make_ushort4(narrow(type, at[0]), narrow(type, at[1]), narrow(type, at[2]), narrow(type, at[3]));
    }
}

struct larger {
    __device__ float operator()(float a, float b) const {
        return fmaxf(a, b);
    }
};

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
