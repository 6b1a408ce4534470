/* A worker's portion of a graph, with its weights and gradients on one device. */
#pragma once

#include "models/flat_params.h"

typedef struct {
    pt_device *device;
    const pt_graph *graph;
    uint64_t seed;
    pt_flat_params flat;
    pt_parts held, trained, frozen; /* the parameters in the flat buffers, for memory reports */
    /* Flat, and the padding stays zero. Under PT_SHARD_GRADIENTS, the gradients are this worker's shards
     * only. */
    pt_tensor weights, gradients;
    pt_tensor short_weights;                     /* a copy in the activations' type, where that has 16 bits */
    pt_tensor frozen_operands;                   /* in the activations' type */
    pt_tensor *caches;                           /* by node, where the model generates */
    bool (*is_written)[PT_MAX_LAYER_PARAMETERS]; /* by node: since its step or bucket began */
    pt_tensor *bucket_gradients; /* where backward writes: in `gradients`, or an open bucket's own */
} pt_stage;

/* Its weights are zeros. */
pt_status pt_stage_open(pt_stage *stage, pt_device *device, const pt_graph *graph, const pt_portion *portion,
                        uint64_t seed);
void pt_stage_close(pt_stage *stage);

/* Initial weights depend on the seed and each parameter's name alone. The first leaves the 16-bit copy
 * behind. */
pt_status pt_stage_draw_parameter(const pt_stage *stage, int node, int parameter);
pt_status pt_stage_draw_weights(const pt_stage *stage);

/* Borrows a parameter's elements, in the best type that they are held in. */
pt_tensor pt_stage_parameter(const pt_stage *stage, int node, int parameter);
float *pt_stage_weight(const pt_stage *stage, int node, int parameter);       /* NULL for a frozen operand */
void *pt_stage_cache(const pt_stage *stage, int node);                        /* or NULL */
const void *pt_stage_operand(const pt_stage *stage, int node, int parameter); /* in the activations' type */
/* Brings some of the 16-bit copy up to date, if there is one. */
pt_status pt_stage_cast_weights(const pt_stage *stage, pt_range elements);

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
