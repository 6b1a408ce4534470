/* Carries tensors between a worker's device and the host, a bounded chunk at a time. */
#pragma once

#include "parallel/executor/executor.h"
#include "runtime/io/atomic_file.h"
#include "runtime/io/formats/safetensors.h"

typedef struct {
    pt_executor *executor;
    float *chunk;
    int64_t capacity; /* of the chunk, the same on every worker */
    float *whole;     /* on a stage's first replica: room for any one tensor whose order differs in a file */
    pt_host_buffer buffers[2];
    pt_atomic_file atomic; /* on worker 0: the file being written */
    const char *unsound;   /* the first tensor in it that isn't finite */
} pt_tensor_stream;

pt_status pt_tensor_stream_open(pt_tensor_stream *stream, pt_executor *executor);
void pt_tensor_stream_close(pt_tensor_stream *stream);

/* Between the chunk and `count` floats on the device. It waits for the copy. */
pt_status pt_tensor_stream_copy(const pt_tensor_stream *stream, pt_direction direction, float *values,
                                int64_t count);
/* Rounds the chunk's floats to a tensor's type, and copies them to some of its elements. */
pt_status pt_tensor_stream_store(const pt_tensor_stream *stream, const pt_tensor *tensor, pt_range elements);
/* Hands the chunk's first floats from one worker to another. Any worker may call it. */
pt_status pt_tensor_stream_pass(const pt_tensor_stream *stream, int from, int to, int64_t count);

/* Worker 0 writes a safetensors file from the chunks of their owners. Every worker calls these; the first and
 * the last give all the same status. The list and the digest matter on worker 0 alone. */
pt_status pt_tensor_stream_begin_file(pt_tensor_stream *stream, const char *path,
                                      const pt_named_array *tensors, int count, const char *metadata);
pt_status pt_tensor_stream_write(pt_tensor_stream *stream, int owner, const char *name, int64_t count);
pt_status pt_tensor_stream_end_file(pt_tensor_stream *stream, pt_digest *digest);

PT_INLINE pt_range pt_tensor_stream_next(const pt_tensor_stream *stream, int64_t first, int64_t total) {
    return (pt_range){first, pt_min(stream->capacity, total - first)};
}

#define PT_FOR_EACH_CHUNK(elements, stream, total)                                                           \
    for (pt_range elements = pt_tensor_stream_next(stream, 0, total); (elements).count > 0;                  \
         (elements) = pt_tensor_stream_next(stream, (elements).first + (elements).count, total))
