// Stand-ins for what a kernel would write as inline PTX. README.md gives their rules.
#ifndef SIMULATED_KERNEL_PTX_H
#define SIMULATED_KERNEL_PTX_H

#include "interface.h"

#include <type_traits>

// The vendor's headers are slow to compile, and not every kernel needs them.
struct __half;
struct __nv_bfloat16;

namespace ptx {

// mma.sync.aligned.m16n8k16.row.col.f32.{bf16|f16}.{bf16|f16}.f32, with D = C = `sums`.
template <typename Half>
void mma_m16n8k16(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                  int line = __builtin_LINE()) {
    static_assert(std::is_same_v<Half, __nv_bfloat16> || std::is_same_v<Half, __half>);
    const simulated_mma operands = {sums, a, {b0, b1}};
    if constexpr (std::is_same_v<Half, __half>)
        simulated_mma_half(&operands, line);
    else
        simulated_mma_bfloat(&operands, line);
}

// ldmatrix.sync.aligned.m8n8.x4[.trans].shared.b16
template <bool TRANSPOSED>
void ldmatrix_x4(uint32_t (&fragments)[4], const void *row, int line = __builtin_LINE()) {
    const simulated_ldmatrix operands = {fragments, row};
    if constexpr (TRANSPOSED)
        simulated_ldmatrix_transposed(&operands, line);
    else
        simulated_ldmatrix_plain(&operands, line);
}

// cp.async.cg.shared.global [shared], [global], 16, source_bytes
inline void cp_async_16(void *shared, const void *global, int source_bytes) {
    simulated_async_copy(shared, global, source_bytes);
}

inline void cp_async_commit_group() {
    simulated_async_commit();
}

template <int PENDING>
void cp_async_wait_group() {
    static_assert(PENDING >= 0);
    simulated_async_wait(PENDING);
}

// What `extern __shared__` gives.
inline void *dynamic_shared_memory() {
    return simulated_dynamic_shared_memory();
}

} // namespace ptx

#endif
