/* What our kernels share: how they are launched, how they walk an array, and how threads add up.
 *
 * No kernel uses a floating-point atomic. Sums are taken in an order that only the sizes and the grid decide,
 * so a GPU repeats its bits. */
#pragma once

#include <atomic>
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
#include "runtime/kernels/formulas.h"
}

constexpr int WARP = 32, BLOCK = 256;
constexpr unsigned WHOLE_WARP = 0xFFFFFFFFU;

/* At most 64 registers a thread, so that a multiprocessor holds at least half of its 2,048 threads. */
#define HALF_OCCUPANCY(threads) __launch_bounds__(threads, 1024 / (threads))

inline const pt_cuda *cuda_of(const pt_device *device) {
    return static_cast<const pt_cuda *>(device->state);
}

/* Queues a kernel on the compute stream. An empty grid is skipped. */
template <auto KERNEL, int THREADS = BLOCK, typename... Arguments>
pt_status launch_grid(pt_device *device, int64_t blocks, size_t shared_bytes, Arguments... arguments) {
    if (blocks == 0)
        return PT_OK;
    PT_TRY(pt_cuda_enter(device));
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(static_cast<unsigned>(blocks));
    config.blockDim = dim3(THREADS);
    config.dynamicSmemBytes = shared_bytes;
    config.stream = cuda_of(device)->streams[PT_STREAM_COMPUTE];
    return pt_cuda_check(device,
                         PT_WATCHED(device, "CUDA", cudaLaunchKernelEx(&config, KERNEL, arguments...)),
                         "launching a kernel");
}

/* How many of a kernel's blocks the GPU runs at once. */
template <auto KERNEL, int THREADS = BLOCK>
pt_status count_resident_blocks(pt_device *device, int64_t *blocks) {
    static std::atomic<int> by_gpu[PT_MAX_GPUS];
    int each = by_gpu[device->request.index];
    if (each == 0) {
        PT_TRY(pt_cuda_enter(device));
        PT_TRY(pt_cuda_check(device, cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, KERNEL, THREADS, 0),
                             "sizing a kernel's grid"));
        by_gpu[device->request.index] = each;
    }
    *blocks = pt_min(pt_max(each, 1) * cuda_of(device)->multiprocessors, PT_CUDA_MOST_BLOCKS);
    return PT_OK;
}

/* Starts `wanted` threads, or as many as fill the GPU once: the kernel strides over the rest. */
template <auto KERNEL, int THREADS = BLOCK, typename... Arguments>
pt_status launch(pt_device *device, int64_t wanted, Arguments... arguments) {
    int64_t resident;
    PT_TRY((count_resident_blocks<KERNEL, THREADS>(device, &resident)));
    return launch_grid<KERNEL, THREADS>(device, pt_min(pt_divide_up(wanted, THREADS), resident), 0,
                                        arguments...);
}

__device__ __forceinline__ int lane_index() {
    return static_cast<int>(threadIdx.x % WARP);
}

__device__ __forceinline__ int warp_index() {
    return static_cast<int>(threadIdx.x / WARP);
}

__device__ __forceinline__ int64_t thread_index() {
    return static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}

__device__ __forceinline__ int64_t thread_count() {
    return static_cast<int64_t>(gridDim.x) * blockDim.x;
}

#define FOR_EACH_ELEMENT(index, count)                                                                       \
    for (int64_t index = thread_index(); (index) < (count); (index) += thread_count())

/* Rows go to teams of `threads` threads: a warp, or the block. */
#define FOR_EACH_ROW(row, rows, threads)                                                                     \
    for (int64_t row = thread_index() / (threads); (row) < (rows); (row) += thread_count() / (threads))

/* Calls `use(index, load(index))` along a stride, with DEPTH loads in flight. The compiler can't start a load
 * early by itself, as a result may lie over its operand. */
template <int DEPTH, typename Index, typename Load, typename Use>
__device__ __forceinline__ void for_each_loaded(Index first, Index end, Index step, Load load, Use use) {
    for (; first + (DEPTH - 1) * step < end; first += DEPTH * step) {
        decltype(load(first)) loaded[DEPTH];
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            loaded[i] = load(first + i * step);
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            use(first + i * step, loaded[i]);
    }
    if constexpr (DEPTH > 1)
#pragma unroll 1
        for (; first < end; first += step)
            use(first, load(first));
}

/* Calls `walk(column, first row, step between rows)`. A thread stays in one column, whose parameters it can
 * keep in registers, and the grid still reads memory in order. */
template <typename Walk>
__device__ __forceinline__ void for_each_column(int64_t columns, Walk walk) {
    int64_t rows_at_once = pt_max(thread_count() / columns, 1);
    FOR_EACH_ELEMENT (place, rows_at_once * columns)
        walk(place % columns, place / columns, rows_at_once);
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

/* Combines one value from each of THREADS neighbouring threads, which are within a warp or else the whole
 * block, and gives the result to them all. */
template <int THREADS, typename Value, typename Combine>
__device__ __forceinline__ Value reduce(Value value, Combine combine) {
#pragma unroll
    for (int distance = (THREADS < WARP ? THREADS : WARP) / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
    if constexpr (THREADS > WARP) {
        __shared__ Value of_warps[THREADS / WARP];
        __syncthreads(); /* the previous call's readers are done */
        if (lane_index() == 0)
            of_warps[warp_index()] = value;
        __syncthreads();
        value = of_warps[0];
#pragma unroll 4
        for (int warp = 1; warp < THREADS / WARP; warp++)
            value = combine(value, of_warps[warp]);
    }
    return value;
}

/* A sum over several blocks needs no second launch: each leaves its part here and takes a ticket, and the
 * last adds up the parts in their order. */
struct grid_memory {
    void *parts;       /* PT_CUDA_PART_BYTES for each block */
    unsigned *tickets; /* PT_CUDA_MOST_BLOCKS counters, which are zeros between kernels */
};

inline grid_memory grid_memory_of(const pt_device *device) {
    return {device->workspace.data, cuda_of(device)->tickets};
}

/* Whether the other blocks that share the ticket have all been here, so that their parts can be read. */
__device__ __forceinline__ bool arrives_last(unsigned *ticket, unsigned blocks) {
    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
        is_last = atomicInc(ticket, blocks - 1) == blocks - 1;
        __threadfence();
    }
    __syncthreads();
    return is_last;
}

/* Every thread of the grid brings its sums. One gets true, and the totals. */
template <int THREADS, int COUNT>
__device__ __forceinline__ bool sum_over_grid(double (&sums)[COUNT], grid_memory memory) {
    volatile double *parts = static_cast<double *>(memory.parts);
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        sums[i] = reduce<THREADS>(sums[i], plus());
        if (threadIdx.x == 0)
            parts[blockIdx.x * COUNT + i] = sums[i];
    }
    if (gridDim.x == 1)
        return threadIdx.x == 0;
    if (!arrives_last(memory.tickets, gridDim.x))
        return false;
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        double sum = 0;
        for (unsigned block = threadIdx.x; block < gridDim.x; block += THREADS)
            sum += parts[block * COUNT + i];
        sums[i] = reduce<THREADS>(sum, plus());
    }
    return threadIdx.x == 0;
}

template <typename Call>
static Call with_scalars(const pt_device *device, Call call) {
    call.scalars = device->captured_scalars;
    return call;
}
