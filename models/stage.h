/* A worker's portion of a graph, with its weights (stage_weights.c) and gradients on one device. */
#pragma once

#include "models/flat_params.h"

typedef struct {
    pt_device *device;
    const pt_graph *graph;
    uint64_t seed;
    pt_flat_params flat;
    pt_parts parts[PT_WEIGHT_ARRAYS], trained; /* the parameters in the flat buffers, for memory reports */
    /* Flat, and the padding stays zero. Of a transient bucket, the gradients are this worker's shard only. */
    pt_tensor weights[PT_WEIGHT_ARRAYS], gradients;
    pt_tensor *unpacked; /* by bucket: a packed one's whole weights, while they are in use */
    pt_tensor *caches;   /* by node, where the model generates */
    bool (*is_written)[PT_MAX_LAYER_PARAMETERS]; /* by node: since its step or bucket began */
    pt_tensor *bucket_gradients; /* where backward writes: in `gradients`, or an open bucket's own */
} pt_stage;

/* Its weights are zeros. */
pt_status pt_stage_open(pt_stage *stage, pt_device *device, const pt_graph *graph, const pt_portion *portion,
                        uint64_t seed);
void pt_stage_close(pt_stage *stage);

/* Initial weights depend on the seed and each parameter's name alone. */
pt_status pt_stage_draw_parameter(const pt_stage *stage, int node, int parameter);
pt_status pt_stage_draw_weights(const pt_stage *stage);

/* Borrows some of a bucket's elements, which the array holds. */
pt_tensor pt_stage_elements(const pt_stage *stage, int bucket, pt_weight_array array, pt_range elements);
/* A parameter as its layer reads it, in fp32 and in the activations' type. Each is NULL where there is no
 * such thing now. */
float *pt_stage_weight(const pt_stage *stage, int node, int parameter);
const void *pt_stage_operand(const pt_stage *stage, int node, int parameter);
void *pt_stage_cache(const pt_stage *stage, int node);

/* Brings a bucket's 16-bit copy up to date, if it has one beside whole fp32 weights. */
pt_status pt_stage_cast_weights(const pt_stage *stage, int bucket);
/* A packed bucket's operands exist from one or both of the first two calls until the third. The first puts
 * this worker's shard into `unpacked`, for the caller to all-gather. */
pt_status pt_stage_unshard(pt_stage *stage, int index);
pt_status pt_stage_dequantise(pt_stage *stage, int bucket);
void pt_stage_free_operands(pt_stage *stage, int bucket);

/* Where the node's gradients are to be written now: the first writer after pt_stage_begin_step overwrites. */
void pt_stage_claim_gradients(const pt_stage *stage, int node,
                              pt_gradient gradients[PT_MAX_LAYER_PARAMETERS]);
float *pt_stage_gradient(const pt_stage *stage, int node, int parameter); /* while backward writes it */
pt_status pt_stage_begin_step(const pt_stage *stage);
/* The gradients of the elements that pt_flat_params_shard names. */
float *pt_stage_shard_gradients(const pt_stage *stage, int bucket);

/* A transient bucket's whole gradients exist only between these two calls. Closing keeps this
 * worker's shard of them, or adds it to what an earlier micro-batch left. */
pt_status pt_stage_open_bucket(pt_stage *stage, int index);
pt_status pt_stage_close_bucket(pt_stage *stage, int index, bool accumulate);
