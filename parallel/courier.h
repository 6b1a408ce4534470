/* Carries tensors between a worker's device and the host, a bounded chunk at a time. */
#pragma once

#include "parallel/executor.h"

typedef struct {
    pt_executor *executor;
    float *chunk;
    int64_t capacity; /* of the chunk, the same on every worker */
    float *whole;     /* on a stage's first replica: room for any one tensor whose order differs in a file */
    pt_host_buffer buffers[2];
} pt_courier;

pt_status pt_courier_open(pt_courier *courier, pt_executor *executor);
void pt_courier_close(pt_courier *courier);

/* Between the chunk and `count` floats on the device. It waits for the copy. */
pt_status pt_courier_copy(const pt_courier *courier, pt_direction direction, float *values, int64_t count);
/* Hands the chunk's first floats from one worker to another. Any worker may call it. */
pt_status pt_courier_pass(const pt_courier *courier, int from, int to, int64_t count);

PT_INLINE pt_range pt_courier_next(const pt_courier *courier, int64_t first, int64_t total) {
    return (pt_range){first, pt_min(courier->capacity, total - first)};
}

#define PT_FOR_EACH_CHUNK(elements, courier, total)                                                          \
    for (pt_range elements = pt_courier_next(courier, 0, total); (elements).count > 0;                       \
         (elements) = pt_courier_next(courier, (elements).first + (elements).count, total))
