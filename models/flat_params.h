/* Where a worker's parameters lie in its flat buffers. They are gathered into buckets, in an order that
 * depends on no processor: the trained ones as backward finishes them, then the frozen ones. A buffer has all
 * of a bucket, this worker's shard, or nothing. */
#pragma once

#include "models/graph.h"

enum { PT_MAX_CHUNKS = 32 };

/* What is divided among the holders of the same nodes. Each step adds to the one before. */
typedef enum { PT_SHARD_NONE, PT_SHARD_OPTIMIZER, PT_SHARD_GRADIENTS, PT_SHARD_WEIGHTS } pt_sharding;

/* What one worker holds of a model. */
typedef struct {
    pt_range chunks[PT_MAX_CHUNKS]; /* of nodes, in running order */
    int chunk_count;
    int64_t bucket_bytes; /* a bucket is closed once it holds this much in fp32 */
    pt_sharding sharding;
    int shard, shard_count; /* it updates this one of so many equal parts of each bucket */
    bool offloads;          /* the master weights and the optimizer, to the host */
    pt_device *host;        /* which the owner of such a stage supplies */
} pt_portion;

/* A stage's buffers of weights. */
typedef enum { PT_HOST_FLOATS, PT_FLOATS, PT_SHORTS, PT_NF4_BLOCKS, PT_WEIGHT_ARRAYS } pt_weight_array;

/* A bucket's parameters are of one kind. Layers read operands in the compute type alone, so their master
 * weights can be sharded. The others, such as norms, are small, and stay whole in fp32. */
typedef enum {
    PT_TRAINED, /* operands, or all that is trained where master weights are whole */
    PT_TRAINED_OTHERS,
    PT_FROZEN,
    PT_FROZEN_OTHERS,
    PT_BARE, /* frozen operands that will never be saved, and so have no master weights */
    PT_QUANTISED,
    PT_BUCKET_KINDS
} pt_bucket_kind;

/* A bucket's parameters in their order: those under weight decay lie together, as do those that every slice
 * holds. */
enum {
    PT_SLICED_DECAYED,
    PT_REPLICATED_DECAYED,
    PT_REPLICATED_UNDECAYED,
    PT_SLICED_UNDECAYED,
    PT_BUCKET_SEGMENTS
};

/* Parameters that travel together, and are updated by one kernel. A bucket lies within one chunk. */
typedef struct {
    pt_bucket_kind kind;
    int64_t count;                    /* with padding at the end, so that it divides into shards */
    int64_t ends[PT_BUCKET_SEGMENTS]; /* the last is before that padding */
    int first_node, last_node;        /* backward begins the bucket at the last, and ends it at the first */
    /* A tied weight has a bucket to itself, as its users may lie far apart, and its gradient stays whole.
     * This is its first user in the model, or -1. */
    int tie;
    pt_range arrays[PT_WEIGHT_ARRAYS]; /* the elements of each that are this bucket's */
    pt_weight_array source;            /* what layers' operands come from, and so what replicas share */
    int64_t gradient_offset;
} pt_bucket;

typedef struct {
    int bucket; /* -1 unless the node is held, and has something trainable that isn't tied */
    int buckets[PT_MAX_LAYER_PARAMETERS];     /* by parameter, or -1 */
    int64_t offsets[PT_MAX_LAYER_PARAMETERS]; /* within those */
} pt_node_place;

typedef struct {
    pt_portion portion;
    pt_type type;          /* of the activations */
    pt_node_place *places; /* by node of the whole model */
    pt_bucket *buckets;
    int bucket_count, trained_count;                                /* of buckets */
    int64_t counts[PT_WEIGHT_ARRAYS], gradient_count, moment_count; /* of elements, with padding */
} pt_flat_params;

bool pt_portion_holds(const pt_portion *portion, int node);
/* Its first node that shares the weight of node `tie`, or -1. */
int pt_portion_find_tie(const pt_portion *portion, const pt_graph *graph, int tie);
/* Whether it holds the parameter, and for this node rather than an earlier one that shares it. */
bool pt_portion_keeps(const pt_portion *portion, const pt_graph *graph, int node, int parameter);
int64_t pt_portion_count_parameters(const pt_portion *portion, const pt_graph *graph, bool trainable_only);

/* Whether a parameter exists only in the activations' type. */
bool pt_is_frozen_operand(const pt_graph *graph, const pt_parameter *parameter);

pt_status pt_flat_params_plan(pt_flat_params *flat, const pt_graph *graph, const pt_portion *portion);
void pt_flat_params_destroy(pt_flat_params *flat);

/* Whether the bucket's whole gradients exist only while backward fills it. */
bool pt_flat_params_is_transient(const pt_flat_params *flat, int bucket);
/* Whether its operands exist only while layers use them, since it is sharded or quantised. */
bool pt_flat_params_is_packed(const pt_flat_params *flat, int bucket);
/* That of a node's weight, if that is tied and trained; else -1. */
int pt_flat_params_tied_bucket(const pt_flat_params *flat, int node);
/* Whether it is a copy of a tied weight that another stage has. */
bool pt_flat_params_is_copy(const pt_flat_params *flat, int bucket);
bool pt_flat_params_has_whole(const pt_flat_params *flat, int bucket, pt_weight_array array);

/* These are of a bucket's elements: those that this worker updates, those of them that every slice holds, and
 * those in an array. */
pt_range pt_flat_params_shard(const pt_flat_params *flat, int bucket);
pt_range pt_flat_params_replicated(const pt_flat_params *flat, int bucket);
pt_range pt_flat_params_held(const pt_flat_params *flat, int bucket, pt_weight_array array);

/* So many of an array's elements, as a tensor without data. Blocks of NF4 are bytes. */
pt_tensor pt_flat_params_tensor(const pt_flat_params *flat, pt_weight_array array, int64_t count);
