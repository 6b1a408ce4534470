/* A model's weights in one safetensors file, which knows no layout. They pass through a small buffer, so no
 * worker ever holds more than its own part. Every worker calls these, and all get the same status. */
#pragma once

#include "models/state_dict.h"
#include "parallel/checkpoint/tensor_stream.h"

/* Each a file or a model's folder, or NULL. */
typedef struct {
    const char *model, *adapter;
    pt_skipping skipping;
} pt_initial_weights;

/* Each stage's first worker reads its layers and hands them out; what the files don't supply is drawn.
 * `*base_hash` is that of the weights that LoRA freezes. */
pt_status pt_weights_load(pt_executor *executor, const pt_initial_weights *initial, uint64_t *base_hash);
/* Worker 0 writes the file; `path` matters there alone. `kind` is their values, or their average. */
pt_status pt_weights_save(pt_executor *executor, pt_state_kind kind, const char *path, pt_digest *digest);
pt_status pt_weights_write(pt_tensor_stream *stream, pt_state_kind kind, const char *path, pt_digest *digest);
/* Worker 0 hands out a file that only it has open, and has checked. */
pt_status pt_weights_deal(const pt_tensor_stream *stream, const pt_safetensors *file);

/* Puts the average in the weights' place, and a second call the weights back, bit for bit. */
pt_status pt_weights_swap_average(pt_executor *executor);

/* From each stage's first replica, or slice, to the others: all that they share and hold whole in fp32. */
pt_status pt_weights_replicate(pt_executor *executor, pt_mesh_dim dim);
/* The elements of a bucket that all replicas hold, or all slices. */
pt_range pt_weights_shared_along(const pt_flat_params *flat, int bucket, pt_mesh_dim dim);

/* Some of a file's tensor, as floats. This needs no other worker. */
pt_status pt_weights_read_finite(const pt_array *array, const char *name, pt_range elements, float *values);
