// Barriers, warp functions and atomics for kernels compiled as host C++.
#ifndef SIMULATED_KERNEL_COOPERATION_H
#define SIMULATED_KERNEL_COOPERATION_H

#include "interface.h"

#include <cstring>
#include <type_traits>

inline constexpr int warpSize = 32;

namespace simulated {

inline int lane() {
    const simulated_position &at = simulated_running;
    return static_cast<int>((at.thread.x + at.block_size.x * (at.thread.y + at.block_size.y * at.thread.z)) %
                            warpSize);
}

inline simulated_exchange exchange(unsigned mask, uint64_t value, int source_lane) {
    simulated_exchange result;
    simulated_warp_exchange(mask, value, source_lane, &result);
    return result;
}

template <typename Value>
uint64_t bits_of(Value value) {
    static_assert(std::is_trivially_copyable_v<Value> && sizeof value <= sizeof(uint64_t));
    uint64_t bits = 0;
    std::memcpy(&bits, &value, sizeof value);
    return bits;
}

template <typename Value>
Value shuffle(unsigned mask, Value value, int source_lane) {
    uint64_t bits = exchange(mask, bits_of(value), source_lane).value;
    std::memcpy(static_cast<void *>(&value), &bits, sizeof value);
    return value;
}

// Keeps an operand out of template deduction, so that it converts as it would for CUDA's overloads.
template <typename Value>
using operand = std::common_type_t<Value>;

// Fibers change only at barriers and warp functions, so a plain update is atomic.
template <typename Value>
Value replace(Value *address, Value value) {
    Value old = *address;
    *address = value;
    return old;
}

} // namespace simulated

inline void __syncthreads(int line = __builtin_LINE()) {
    simulated_block_barrier(line);
}

inline int __syncthreads_count(int predicate, int line = __builtin_LINE()) {
    return simulated_block_count(predicate, line);
}

inline int __syncthreads_or(int predicate, int line = __builtin_LINE()) {
    return simulated_block_count(predicate, line) != 0;
}

inline int __syncthreads_and(int predicate, int line = __builtin_LINE()) {
    return simulated_block_count(!predicate, line) == 0;
}

inline void __syncwarp(unsigned mask = 0xffffffffU) {
    simulated::exchange(mask, 0, 0);
}

inline void __threadfence() {
}

inline void __threadfence_block() {
}

inline unsigned __ballot_sync(unsigned mask, int predicate) {
    return simulated::exchange(mask, predicate != 0, 0).ballot;
}

inline int __any_sync(unsigned mask, int predicate) {
    return __ballot_sync(mask, predicate) != 0;
}

inline int __all_sync(unsigned mask, int predicate) {
    return __ballot_sync(mask, !predicate) == 0;
}

template <typename Value>
unsigned __match_any_sync(unsigned mask, Value value) {
    return simulated::exchange(mask, simulated::bits_of(value), SIMULATED_MATCHING_LANES).ballot;
}

// `width` cuts the warp into segments. A lane whose source lies outside its own keeps its value.
template <typename Value>
Value __shfl_sync(unsigned mask, Value value, int source_lane, int width = warpSize) {
    return simulated::shuffle(mask, value, (simulated::lane() & -width) | (source_lane & (width - 1)));
}

template <typename Value>
Value __shfl_up_sync(unsigned mask, Value value, unsigned delta, int width = warpSize) {
    int lane = simulated::lane(), source = lane - static_cast<int>(delta % warpSize);
    return simulated::shuffle(mask, value, source >= (lane & -width) ? source : lane);
}

template <typename Value>
Value __shfl_down_sync(unsigned mask, Value value, unsigned delta, int width = warpSize) {
    int lane = simulated::lane(), source = lane + static_cast<int>(delta % warpSize);
    return simulated::shuffle(mask, value, source < (lane & -width) + width ? source : lane);
}

// Unlike the others, this may read from an earlier segment.
template <typename Value>
Value __shfl_xor_sync(unsigned mask, Value value, int lane_mask, int width = warpSize) {
    int lane = simulated::lane(), source = (lane ^ lane_mask) & (warpSize - 1);
    return simulated::shuffle(mask, value, source < (lane & -width) + width ? source : lane);
}

template <typename Value>
Value atomicAdd(Value *address, simulated::operand<Value> value) {
    Value sum;
    if constexpr (std::is_integral_v<Value>)
        __builtin_add_overflow(*address, value, &sum);
    else
        sum = *address + value;
    return simulated::replace(address, sum);
}

template <typename Value>
Value atomicSub(Value *address, simulated::operand<Value> value) {
    Value difference;
    __builtin_sub_overflow(*address, value, &difference);
    return simulated::replace(address, difference);
}

template <typename Value>
Value atomicExch(Value *address, simulated::operand<Value> value) {
    return simulated::replace(address, value);
}

template <typename Value>
Value atomicCAS(Value *address, simulated::operand<Value> expected, simulated::operand<Value> value) {
    return simulated::replace(address, *address == expected ? value : *address);
}

template <typename Value>
Value atomicMin(Value *address, simulated::operand<Value> value) {
    return simulated::replace(address, value < *address ? value : *address);
}

template <typename Value>
Value atomicMax(Value *address, simulated::operand<Value> value) {
    return simulated::replace(address, value > *address ? value : *address);
}

template <typename Value>
Value atomicAnd(Value *address, simulated::operand<Value> value) {
    return simulated::replace<Value>(address, *address & value);
}

template <typename Value>
Value atomicOr(Value *address, simulated::operand<Value> value) {
    return simulated::replace<Value>(address, *address | value);
}

template <typename Value>
Value atomicXor(Value *address, simulated::operand<Value> value) {
    return simulated::replace<Value>(address, *address ^ value);
}

inline unsigned atomicInc(unsigned *address, unsigned limit) {
    return simulated::replace(address, *address >= limit ? 0 : *address + 1);
}

inline unsigned atomicDec(unsigned *address, unsigned limit) {
    return simulated::replace(address, *address == 0 || *address > limit ? limit : *address - 1);
}

#endif
