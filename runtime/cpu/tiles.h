/* Kernels compute on floats. These let them read and write any type: floats where they lie, and 16-bit
 * elements through a buffer. */
#pragma once

#include "runtime/cpu/internal.h"

enum { PT_TILE = 1024 }; /* floats in a buffer on the stack */

#define PT_FOR_TILES(tile, range)                                                                            \
    for (pt_range tile = {(range).first, 0};                                                                 \
         ((tile).count = pt_min(PT_TILE, (range).first + (range).count - (tile).first)) > 0;                 \
         (tile).first += PT_TILE)

void pt_cpu_widen(pt_type type, const uint16_t *from, int64_t count, float *to);
void pt_cpu_narrow(pt_type type, const float *from, int64_t count, uint16_t *to);

PT_INLINE const float *pt_cpu_read(pt_type type, const void *array, pt_range elements, float *buffer) {
    if (type == PT_F32)
        return (const float *)array + elements.first;
    pt_cpu_widen(type, (const uint16_t *)array + elements.first, elements.count, buffer);
    return buffer;
}

/* Where to put results, which pt_cpu_commit then stores. */
PT_INLINE float *pt_cpu_result_tile(pt_type type, void *array, pt_range elements, float *buffer) {
    return type == PT_F32 ? (float *)array + elements.first : buffer;
}

PT_INLINE void pt_cpu_commit(pt_type type, void *array, pt_range elements, const float *draft) {
    if (type != PT_F32)
        pt_cpu_narrow(type, draft, elements.count, (uint16_t *)array + elements.first);
}

/* Rounds up to PT_TILE floats as storing them would, for a kernel that does the work of two. */
PT_INLINE void pt_cpu_round(pt_type type, float *values, int64_t count) {
    uint16_t stored[PT_TILE];
    if (type == PT_F32)
        return;
    pt_cpu_narrow(type, values, count, stored);
    pt_cpu_widen(type, stored, count, values);
}

/* Buffers for whole rows, in the kernel's scratch: `count` of them for each thread. Rows of floats mostly
 * need none. */
typedef struct {
    float *floats;
    int64_t width;
    int count;
    int64_t bytes;
} pt_row_buffers;

pt_row_buffers pt_cpu_row_buffers(const pt_device *device, bool are_needed, int64_t width, int count);

PT_INLINE float *pt_cpu_row_buffer(const pt_row_buffers *buffers, int part, int index) {
    return buffers->floats ? buffers->floats + (part * buffers->count + index) * buffers->width : NULL;
}

/* Rows that are worth waking a thread for. */
PT_INLINE int64_t pt_cpu_row_grain(int64_t width) {
    return pt_divide_up(PT_CPU_GRAIN, pt_max(width, 1));
}
