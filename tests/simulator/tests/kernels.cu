// Plain CUDA, but for the ptx:: functions, which stand for inline assembly.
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

static __global__ void short_pairs(float *values, size_t) {
    auto *bfloats = reinterpret_cast<__nv_bfloat162 *>(values + 4);
    auto *halves = reinterpret_cast<__half2 *>(values + 5);
    __stcs(bfloats, __floats2bfloat162_rn(259, -3));
    __stcs(halves, __floats2half2_rn(2051, 0.5F));
    float2 first = __bfloat1622float2(__ldcg(bfloats)), second = __half22float2(__ldcs(halves));
    __stcs(reinterpret_cast<float4 *>(values), make_float4(first.x, first.y, second.x, second.y));
    __stcs(reinterpret_cast<uint4 *>(values + 4), __ldcs(reinterpret_cast<const uint4 *>(values)));
    __stcs(values + 8, exp2f(3) + log2f(4));
}

static __global__ void vote_and_match(float *values, size_t count) {
    unsigned thread = threadIdx.x;
    if (thread >= count)
        return;
    float *own = values + 8 * thread;
    own[0] = static_cast<float>(__syncthreads_count(static_cast<int>(thread % 3)));
    own[1] = static_cast<float>(__syncthreads_or(thread == 40));
    own[2] = static_cast<float>(__syncthreads_or(0));
    own[3] = static_cast<float>(__syncthreads_and(thread != 40));
    own[4] = static_cast<float>(__syncthreads_and(2));
    unsigned first = thread & 16;
    own[5] = static_cast<float>(
        __match_any_sync(0xffffU << first, static_cast<long long>(thread % 4) << 40) >> first);
}

// values[0] is the ticket counter, values[1] gets the total, and the partial sums follow.
static __global__ void sum_by_last_block(float *values, size_t) {
    auto *partial = reinterpret_cast<double *>(values + 2);
    bool last = false;
    if (threadIdx.x == 0) {
        partial[blockIdx.x] = blockIdx.x + 1;
        __threadfence();
        last = atomicInc(reinterpret_cast<unsigned *>(values), gridDim.x - 1) == gridDim.x - 1;
    }
    if (__syncthreads_or(last) && threadIdx.x < gridDim.x)
        atomicAdd(values + 1, static_cast<float>(__ldcg(partial + threadIdx.x)));
}

static __global__ void fill_dynamic_shared(float *values, size_t count) {
    auto *shared = static_cast<float *>(ptx::dynamic_shared_memory());
    if (threadIdx.x == 0)
        values[2 * blockIdx.x] = shared[count - 1];
    __syncthreads();
    for (size_t index = threadIdx.x; index < count; index += blockDim.x)
        shared[index] = static_cast<float>(index);
    __syncthreads();
    values[2 * blockIdx.x + 1] = shared[count - 1];
}

static __global__ void use_static_shared(float *values, size_t) {
    __shared__ float tile[1024];
    tile[threadIdx.x] = values[threadIdx.x];
    __syncthreads();
    values[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
}

template <typename Half>
static __device__ uint32_t pack(const float *two) {
    Half halves[2] = {Half(two[0]), Half(two[1])};
    uint32_t word;
    memcpy(&word, halves, sizeof word);
    return word;
}

template <typename Half>
__global__ void multiply_fragments(float *values, size_t) {
    float *own = values + LANE_FLOATS * threadIdx.x;
    uint32_t a[4];
    float sums[4];
    for (int index = 0; index < 4; index++) {
        a[index] = pack<Half>(own + LANE_A + 2 * index);
        sums[index] = own[LANE_C + index];
    }
    ptx::mma_m16n8k16<Half>(sums, a, pack<Half>(own + LANE_B), pack<Half>(own + LANE_B + 2));
    memcpy(own + LANE_C, sums, sizeof sums);
}

// Element e of the row that lane l names holds 8 * l + e. The rows are scattered.
template <bool transposed>
__global__ void load_matrices(float *values, size_t) {
    __shared__ __align__(16) uint16_t rows[32][8];
    uint16_t *row = rows[threadIdx.x * 5 % 32];
    for (unsigned element = 0; element < 8; element++)
        row[element] = static_cast<uint16_t>(8 * threadIdx.x + element);
    __syncwarp();
    uint32_t fragments[4];
    ptx::ldmatrix_x4<transposed>(fragments, row);
    for (int element = 0; element < 8; element++)
        values[8 * threadIdx.x + element] =
            static_cast<float>(fragments[element / 2] >> element % 2 * 16 & 0xffff);
}

// Each warp replaces its 512 floats, the row-major 16 x 16 matrices A and B, by A B and A times B transposed.
static __global__ void multiply_tiles(float *values, size_t) {
    unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    float *own = values + 512 * warp;
    auto *tiles = static_cast<__nv_bfloat16 *>(ptx::dynamic_shared_memory()) + 512 * warp;
    for (unsigned index = lane; index < 512; index += 32)
        tiles[index] = __float2bfloat16(own[index]);
    __syncthreads();
    const __nv_bfloat16 *row = tiles + lane % 16 * 16 + lane / 16 * 8;
    uint32_t a[4], b[4], b_transposed[4];
    ptx::ldmatrix_x4<false>(a, row);
    ptx::ldmatrix_x4<true>(b, row + 256);
    ptx::ldmatrix_x4<false>(b_transposed, row + 256);
    for (unsigned side = 0; side < 2; side++) {
        float sums[2][4] = {};
        ptx::mma_m16n8k16<__nv_bfloat16>(sums[0], a, b[2 * side], b[2 * side + 1]);
        ptx::mma_m16n8k16<__nv_bfloat16>(sums[1], a, b_transposed[side], b_transposed[side + 2]);
        for (unsigned sum = 0; sum < 8; sum++)
            own[16 * (sum / 2 * 8 + lane / 4) + 8 * side + lane % 4 * 2 + sum % 2] = sums[sum / 4][sum % 4];
    }
}

// Thread 0 copies four quads from `values`, and appends what it sees of them at five moments.
static __global__ void copy_in_groups(float *values, size_t) {
    __shared__ __align__(16) float tile[16];
    float *seen = values + 16 + 80 * blockIdx.x;
    if (threadIdx.x == 0) {
        ptx::cp_async_wait_group<0>(); // must not land what the last block left in flight
        memcpy(seen, tile, sizeof tile);
        for (float &value : tile)
            value = -1;
        ptx::cp_async_16(tile, values, 16);
        ptx::cp_async_commit_group();
        ptx::cp_async_16(tile + 4, values + 4, 8);
        ptx::cp_async_16(tile + 8, nullptr, 0);
        ptx::cp_async_commit_group();
        ptx::cp_async_commit_group();
        ptx::cp_async_16(tile + 12, values + 12, 16);
    }
    __syncthreads();
    if (threadIdx.x != 0)
        ptx::cp_async_wait_group<0>();
    __syncthreads();
    if (threadIdx.x != 0)
        return;
    memcpy(seen + 16, tile, sizeof tile);
    ptx::cp_async_wait_group<2>();
    memcpy(seen + 32, tile, sizeof tile);
    ptx::cp_async_wait_group<1>();
    memcpy(seen + 48, tile, sizeof tile);
    ptx::cp_async_wait_group<0>();
    memcpy(seen + 64, tile, sizeof tile);
    ptx::cp_async_commit_group();
}

static __global__ void misuse_ptx(float *values, size_t misuse) {
    auto *shared = static_cast<float *>(ptx::dynamic_shared_memory());
    uint32_t words[4] = {};
    float sums[4] = {};
    switch (misuse) {
    case MMA_AFTER_AN_EXIT:
        if (threadIdx.x != 7)
            ptx::mma_m16n8k16<__half>(sums, words, 0, 0);
        return;
    case MMA_IN_TWO_BRANCHES:
        if (threadIdx.x < 16)
            return ptx::mma_m16n8k16<__half>(sums, words, 0, 0);
        return ptx::mma_m16n8k16<__half>(sums, words, 1, 1);
    case MISALIGNED_ROW:
        return ptx::ldmatrix_x4<false>(words, shared + (threadIdx.x == 9 ? 2 : 0));
    case ROW_PAST_THE_END:
        return ptx::ldmatrix_x4<true>(words, shared + 16);
    case ROW_IN_GLOBAL_MEMORY:
        return ptx::ldmatrix_x4<false>(words, values);
    case MISALIGNED_SOURCE:
        return ptx::cp_async_16(shared, values + 2, 16);
    case MISALIGNED_TARGET:
        return ptx::cp_async_16(shared + 2, values, 16);
    case TARGET_PAST_THE_END:
        return ptx::cp_async_16(shared + 16, values, 16);
    case SOURCE_IN_SHARED_MEMORY:
        return ptx::cp_async_16(shared, shared + 4, 16);
    default:
        return ptx::cp_async_16(shared, values, 17);
    }
}

static void (*const kernels[])(float *, size_t) = {add_one,
                                                   add_one_by_fours,
                                                   add_one_through_address,
                                                   number_threads,
                                                   record_order,
                                                   sum_blocks,
                                                   reverse<true>,
                                                   reverse<false>,
                                                   read_fresh_shared<float>,
                                                   shuffle,
                                                   mathematics,
                                                   divergent_barriers,
                                                   unmet_shuffle,
                                                   short_floats,
                                                   short_pairs,
                                                   vote_and_match,
                                                   sum_by_last_block,
                                                   fill_dynamic_shared,
                                                   use_static_shared,
                                                   multiply_fragments<__nv_bfloat16>,
                                                   multiply_fragments<__half>,
                                                   load_matrices<false>,
                                                   load_matrices<true>,
                                                   multiply_tiles,
                                                   copy_in_groups,
                                                   misuse_ptx};

cudaError_t launch_with_shared(enum test_kernel kernel, dim3 grid, dim3 block, size_t shared_bytes,
                               float *values, size_t count) {
    cudaLaunchConfig_t config = {};
    config.gridDim = grid;
    config.blockDim = block;
    config.dynamicSmemBytes = shared_bytes;
    return cudaLaunchKernelEx(&config, kernels[kernel], values, count);
}

cudaError_t launch_test_kernel(enum test_kernel kernel, dim3 grid, dim3 block, float *values, size_t count) {
    return launch_with_shared(kernel, grid, block, 0, values, count);
}

cudaError_t allow_shared(enum test_kernel kernel, int bytes) {
    return cudaFuncSetAttribute(kernels[kernel], cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}

cudaError_t find_occupancy(int *blocks, enum test_kernel kernel, int threads, size_t shared_bytes) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernels[kernel], threads, shared_bytes);
}
