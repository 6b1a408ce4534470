/* All of our PTX: the tensor cores' product, and the two loads that feed it. They need compute
 * capability 8.0; code for older GPUs has traps in their place, and never calls them. The simulated device
 * brings its own. */
#pragma once

#include "runtime/cuda/primitives/common.cuh"

#include <type_traits>

#ifndef SIMULATED_DEVICE

#if __CUDA_ARCH__ >= 800
#define AMPERE_ASM(...) asm volatile(__VA_ARGS__)
#else
#define AMPERE_ASM(...) __trap()
#endif

namespace ptx {

#define MMA_M16N8K16(type)                                                                                   \
    AMPERE_ASM("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                                \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                             \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                  \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

/* sums (16, 8) += a (16, 16) · b (16, 8), each spread over the warp. */
template <typename Half>
__device__ __forceinline__ void mma_m16n8k16(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0,
                                             uint32_t b1) {
    if constexpr (std::is_same_v<Half, __nv_bfloat16>)
        MMA_M16N8K16("bf16");
    else
        MMA_M16N8K16("f16");
}

#define LDMATRIX_X4(transposition)                                                                           \
    AMPERE_ASM("ldmatrix.sync.aligned.m8n8.x4" transposition ".shared.b16 {%0, %1, %2, %3}, [%4];"           \
               : "=r"(fragments[0]), "=r"(fragments[1]), "=r"(fragments[2]), "=r"(fragments[3])              \
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(row)))                                   \
               : "memory")

/* Four matrices of 8 by 8 from shared memory. Lanes 8 i to 8 i + 7 point at the rows of matrix i. */
template <bool TRANSPOSED>
__device__ __forceinline__ void ldmatrix_x4(uint32_t (&fragments)[4], const void *row) {
    if constexpr (TRANSPOSED)
        LDMATRIX_X4(".trans");
    else
        LDMATRIX_X4("");
}

/* Starts to copy 16 bytes, of which those after `source_bytes` are zeros. */
__device__ __forceinline__ void cp_async_16(void *shared, const void *global, int source_bytes) {
    AMPERE_ASM("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(shared))),
                 "l"(__cvta_generic_to_global(global)), "r"(source_bytes)
               : "memory");
}

__device__ __forceinline__ void cp_async_commit_group() {
    AMPERE_ASM("cp.async.commit_group;" ::: "memory");
}

/* Until this thread has at most PENDING groups under way. */
template <int PENDING>
__device__ __forceinline__ void cp_async_wait_group() {
    AMPERE_ASM("cp.async.wait_group %0;" : : "n"(PENDING) : "memory");
}

__device__ __forceinline__ void *dynamic_shared_memory() {
    extern __shared__ uint4 memory[];
    return memory;
}

} // namespace ptx

#endif
