/* Where a worker's parameters lie in its flat buffers. Weights, gradients and optimizer state all follow
 * the same order, which depends on no processor: trainable parameters in buckets, in the order in which
 * backward finishes them, then the frozen ones. Frozen operands that need no fp32 copy have a buffer of their
 * own, in running order. */
#pragma once

#include "models/graph.h"

enum { PT_MAX_CHUNKS = 32 };

/* What is divided among the holders of the same nodes. Each step adds to the one before. */
typedef enum { PT_SHARD_NONE, PT_SHARD_OPTIMIZER, PT_SHARD_GRADIENTS } pt_sharding;

/* What one worker holds of a model. */
typedef struct {
    pt_range chunks[PT_MAX_CHUNKS]; /* of nodes, in running order */
    int chunk_count;
    int64_t bucket_bytes; /* a bucket is closed once it holds this much */
    pt_sharding sharding;
    int shard, shard_count; /* it updates this one of so many equal parts of each bucket */
} pt_portion;

/* Parameters whose gradients are exchanged together, and updated by one kernel. A bucket lies within one
 * chunk, and a node's parameters stay together. */
typedef struct {
    pt_range elements;         /* with padding at the end, so that they divide into shards */
    int64_t filled_count;      /* before that padding */
    int64_t decayed_count;     /* those under weight decay come first */
    int first_node, last_node; /* backward begins the bucket at the last, and ends it at the first */
    /* A tied weight has a bucket to itself, as its users may lie far apart. Its gradient stays whole, and is
     * summed after all backward. This is its first user in the model, or -1. */
    int tie;
    int64_t gradient_offset; /* in the stage's gradients, of all of it that they keep */
} pt_bucket;

typedef struct {
    int bucket;      /* -1 unless the node is held, and has something trainable that isn't tied */
    int tied_bucket; /* of its first parameter, or -1 */
    int64_t offsets[PT_MAX_LAYER_PARAMETERS]; /* in elements */
} pt_node_place;

PT_INLINE int pt_node_place_bucket(const pt_node_place *place, int parameter) {
    return parameter == PT_WEIGHT && place->tied_bucket >= 0 ? place->tied_bucket : place->bucket;
}

typedef struct {
    pt_portion portion;
    pt_node_place *places; /* by node of the whole graph */
    pt_bucket *buckets;
    int bucket_count;
    int64_t trainable_count, gradient_count, count; /* elements, with padding */
    int64_t frozen_operand_count;
} pt_flat_params;

bool pt_portion_holds(const pt_portion *portion, int node);
/* Its first node that shares the weight of node `tie`, or -1. */
int pt_portion_find_tie(const pt_portion *portion, const pt_graph *graph, int tie);
int64_t pt_portion_count_parameters(const pt_portion *portion, const pt_graph *graph, bool trainable_only);

/* Whether a parameter exists only in the activations' type. */
bool pt_is_frozen_operand(const pt_graph *graph, const pt_parameter *parameter);

pt_status pt_flat_params_plan(pt_flat_params *flat, const pt_graph *graph, const pt_portion *portion);
void pt_flat_params_destroy(pt_flat_params *flat);

/* Whether the bucket's whole gradients exist only while backward fills it. */
bool pt_flat_params_is_transient(const pt_flat_params *flat, int bucket);
/* The elements of a bucket that this worker updates. */
pt_range pt_flat_params_shard(const pt_flat_params *flat, int bucket);
/* Where they start in a buffer that holds nothing but this worker's shards. */
int64_t pt_flat_params_shard_offset(const pt_flat_params *flat, int bucket);
