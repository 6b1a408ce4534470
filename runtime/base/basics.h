/* Small arithmetic that host code and GPU kernels share. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* PT_INLINE marks a function that is compiled into its callers, and PT_UNROLL a short loop within one. A
 * back end whose compiler spells them otherwise defines both first. */
#ifndef PT_INLINE
#define PT_INLINE static inline __attribute__((always_inline, unused))
#define PT_UNROLL _Pragma("GCC unroll 16")
#endif

#define PT_LENGTH(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define PT_KIB ((int64_t)1 << 10)
#define PT_MIB ((int64_t)1 << 20)
#define PT_GIB ((int64_t)1 << 30)

PT_INLINE int64_t pt_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

PT_INLINE int64_t pt_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

PT_INLINE int64_t pt_divide_up(int64_t value, int64_t divisor) {
    return (value + divisor - 1) / divisor;
}

PT_INLINE int64_t pt_round_up(int64_t value, int64_t multiple) {
    return pt_divide_up(value, multiple) * multiple;
}

/* `count` consecutive things from `first`. */
typedef struct {
    int64_t first, count;
} pt_range;

/* One of `pieces` nearly equal pieces of `total`, the larger first, as torch.tensor_split cuts. */
PT_INLINE pt_range pt_range_piece(int64_t total, int64_t pieces, int64_t index) {
    int64_t size = total / pieces, larger = total % pieces;
    pt_range piece = {index * size + pt_min(index, larger), size + (index < larger)};
    return piece;
}

PT_INLINE pt_range pt_range_overlap(pt_range a, pt_range b) {
    int64_t first = pt_max(a.first, b.first);
    pt_range overlap = {first, pt_max(pt_min(a.first + a.count, b.first + b.count) - first, 0)};
    return overlap;
}

/* As the driver or the system sees it. */
typedef struct {
    int64_t total_bytes, free_bytes;
    int64_t own_bytes;    /* of this process, with its context and libraries; -1 if unknown */
    int64_t most_for_one; /* that a process may add, where that has a limit of its own; else 0 */
} pt_memory_usage;
