// Plain CUDA, which nvcc compiles too.
#include "kernels.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

constexpr unsigned all_lanes = 0xffffffffU;

static __global__ void __launch_bounds__(1024) add_one(float *__restrict__ values, size_t count) {
    for (size_t index = blockIdx.x * blockDim.x + threadIdx.x; index < count; index += gridDim.x * blockDim.x)
        values[index] += 1;
}

static __global__ void add_one_by_fours(float *values, size_t) {
    float4 four = reinterpret_cast<float4 *>(values)[threadIdx.x];
    reinterpret_cast<float4 *>(values)[threadIdx.x] =
        make_float4(four.x + 1, four.y + 1, four.z + 1, four.w + 1);
}

// Hides its pointer from the check at launch.
static __global__ void add_one_through_address(float *, size_t address) {
    *reinterpret_cast<float *>(address) += 1; // NOLINT(performance-no-int-to-ptr)
}

static __global__ void number_threads(float *values, size_t) {
    unsigned block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
    unsigned index =
        threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * (threadIdx.z + blockDim.z * block));
    values[index] += static_cast<float>(index);
}

static __global__ void record_order(float *values, size_t count) {
    unsigned turn = atomicAdd(reinterpret_cast<unsigned *>(values + count), 1);
    values[turn] = static_cast<float>(blockIdx.x * blockDim.x + threadIdx.x);
}

static __device__ __forceinline__ float warp_sum(float value) {
    for (int distance = warpSize / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(all_lanes, value, distance);
    return value;
}

static __global__ void sum_blocks(float *values, size_t) {
    static __shared__ float sums[32];
    float sum = warp_sum(__ldg(values + blockIdx.x * blockDim.x + threadIdx.x));
    if (threadIdx.x % warpSize == 0)
        sums[threadIdx.x / warpSize] = sum;
    __syncthreads();
    if (threadIdx.x >= 32)
        return;
    sum = warp_sum(threadIdx.x < blockDim.x / warpSize ? sums[threadIdx.x] : 0);
    if (threadIdx.x == 0)
        values[blockIdx.x * blockDim.x] = sum;
}

template <bool waits>
__global__ void reverse(float *values, size_t count) {
    __shared__ __align__(16) float tile[128];
    if (threadIdx.x >= count)
        return;
    tile[threadIdx.x] = values[threadIdx.x];
    if (waits)
        __syncthreads();
    values[threadIdx.x] = tile[count - 1 - threadIdx.x];
}

template <typename Value>
__global__ void read_fresh_shared(Value *values, size_t) {
    __shared__ Value tile[32];
    values[blockIdx.x * 32 + threadIdx.x] = tile[threadIdx.x];
    __syncthreads();
    tile[threadIdx.x] = 1;
}

static __global__ void shuffle(float *values, size_t) {
    int lane = static_cast<int>(threadIdx.x);
    values[lane] = static_cast<float>(__shfl_down_sync(all_lanes, lane, 3, 8));
    values[32 + lane] = static_cast<float>(__shfl_up_sync(all_lanes, static_cast<double>(lane), 2));
    values[64 + lane] =
        static_cast<float>(__shfl_sync(all_lanes, static_cast<long long>(lane) << 40, 5, 16) >> 40);
    __syncwarp();
    values[96 + lane] = __shfl_down_sync(lane < 16 ? 0xffffU : 0xffff0000U, static_cast<float>(lane), 1);
}

static __global__ void mathematics(float *values, size_t) {
    values[0] = rsqrtf(4) + __expf(0) + log1pf(0) + tanhf(0) + erff(0) + fmaxf(NAN, 1);
    values[1] = static_cast<float>(__umulhi(0x80000000U, 6) + min(3U, threadIdx.x + 9) + max(-1, 2));
    values[2] = isnan(values[2]) && !isfinite(__uint_as_float(0x7f800000U)) ? 1.0F : 0.0F;
    values[3] = __half2float(__float2half(2049)) + __bfloat162float(__float2bfloat16(257));
}

static __global__ void divergent_barriers(float *, size_t) {
    if (threadIdx.x < 16) // NOLINT(bugprone-branch-clone)
        __syncthreads();
    else
        __syncthreads();
}

static __global__ void unmet_shuffle(float *values, size_t) {
    if (threadIdx.x < 16)
        values[0] = warp_sum(1);
    __syncthreads();
}

static __global__ void short_floats(float *values, size_t) {
    unsigned voters = __ballot_sync(all_lanes, threadIdx.x >= 5);
    if (threadIdx.x > 0)
        return;
    *reinterpret_cast<ushort4 *>(values) =
        make_ushort4(__half_as_ushort(__float2half_rn(2051)), __bfloat16_as_ushort(__float2bfloat16_rn(259)),
                     0x3e00, 0xc040);
    ushort4 four = *reinterpret_cast<const ushort4 *>(values);
    uint2 two = *reinterpret_cast<const uint2 *>(values);
    values[0] = __half2float(__ushort_as_half(four.x));
    values[1] = __bfloat162float(__ushort_as_bfloat16(four.y));
    values[2] = __half2float(__ushort_as_half(static_cast<unsigned short>(two.y)));
    values[3] = __bfloat162float(__ushort_as_bfloat16(static_cast<unsigned short>(two.y >> 16)));
    values[4] = static_cast<float>(__ffs(static_cast<int>(voters)));
    values[5] = rsqrtf(4) + static_cast<float>(rsqrt(16.0));
}

cudaError_t launch_test_kernel(enum test_kernel kernel, dim3 grid, dim3 block, float *values, size_t count) {
    static void (*const kernels[])(float *,
                                   size_t) = {add_one,        add_one_by_fours, add_one_through_address,
                                              number_threads, record_order,     sum_blocks,
                                              reverse<true>,  reverse<false>,   read_fresh_shared<float>,
                                              shuffle,        mathematics,      divergent_barriers,
                                              unmet_shuffle,  short_floats};
    cudaLaunchConfig_t config = {};
    config.gridDim = grid;
    config.blockDim = block;
    return cudaLaunchKernelEx(&config, kernels[kernel], values, count);
}
