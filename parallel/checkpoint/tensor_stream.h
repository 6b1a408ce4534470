/* Carries whole tensors between one worker's host, the hub, and those that hold their slices and shards, a
 * bounded chunk at a time. */
#pragma once

#include "parallel/executor/executor.h"
#include "runtime/io/atomic_file.h"
#include "runtime/io/formats/safetensors.h"

typedef struct {
    pt_executor *executor;
    float *chunk, *piece; /* the hub's part of a whole tensor, and what one worker has of that */
    int64_t capacity;     /* of each, the same on every worker */
    float *whole; /* on a stage's first worker: room for any one tensor whose order differs in a file */
    pt_host_buffer buffers[2];
    pt_atomic_file atomic; /* on worker 0: the file being written */
    const char *unsound;   /* the first tensor in it that isn't finite */
} pt_tensor_stream;

/* A parameter, or its state in the optimizer. */
typedef struct {
    int node, parameter;
    pt_state_kind kind;
} pt_streamed_tensor;

pt_status pt_tensor_stream_open(pt_tensor_stream *stream, pt_executor *executor);
void pt_tensor_stream_close(pt_tensor_stream *stream);

/* Between `piece` and `count` floats on the device. It waits for the copy. */
pt_status pt_tensor_stream_copy(const pt_tensor_stream *stream, pt_direction direction, float *values,
                                int64_t count);

/* From the hub's chunk to the workers of the node's stage, which all call it. Each shard goes to the replica
 * that updates it, which without sharding is the first. */
pt_status pt_tensor_stream_deal(const pt_tensor_stream *stream, pt_streamed_tensor tensor, pt_range elements,
                                int hub);
/* The reverse, to worker 0. */
pt_status pt_tensor_stream_collect(const pt_tensor_stream *stream, pt_streamed_tensor tensor,
                                   pt_range elements);

/* Exchanges this worker's shards of the trained weights with their average. */
pt_status pt_tensor_stream_swap_average(const pt_tensor_stream *stream);

/* Worker 0 writes a safetensors file from its chunks. Every worker calls these; the first and
 * the last give all the same status. The list and the digest matter on worker 0 alone. */
pt_status pt_tensor_stream_begin_file(pt_tensor_stream *stream, const char *path,
                                      const pt_named_array *tensors, int count, const char *metadata);
void pt_tensor_stream_write(pt_tensor_stream *stream, const char *name, int64_t count);
pt_status pt_tensor_stream_end_file(pt_tensor_stream *stream, pt_digest *digest);
pt_status pt_fail_to_save_infinite(const char *name);

PT_INLINE pt_range pt_tensor_stream_next(const pt_tensor_stream *stream, int64_t first, int64_t total) {
    return (pt_range){first, pt_min(stream->capacity, total - first)};
}

#define PT_FOR_EACH_CHUNK(elements, stream, total)                                                           \
    for (pt_range elements = pt_tensor_stream_next(stream, 0, total); (elements).count > 0;                  \
         (elements) = pt_tensor_stream_next(stream, (elements).first + (elements).count, total))
