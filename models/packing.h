/* Where a worker's parameters lie in its flat buffers. Weights, gradients and optimizer state all follow
 * the same order, which depends on the graph alone: trainable parameters in buckets, in the order in which
 * backward finishes them, then the frozen ones. */
#pragma once

#include "models/graph.h"

/* Parameters whose gradients are exchanged together, and updated by one kernel. */
typedef struct {
    pt_range elements;
    int64_t decayed_count; /* those under weight decay come first */
    int first_node;        /* the bucket is complete once this node's backward has run */
} pt_bucket;

typedef struct {
    int64_t (*offsets)[PT_MAX_LAYER_PARAMETERS]; /* in elements, by node; only those of `nodes` are set */
    pt_range nodes;
    pt_bucket *buckets;
    int bucket_count;
    int64_t trainable_count, count; /* elements, with padding */
} pt_packing;

/* A bucket is closed once it holds `bucket_bytes`; a node's parameters stay together. */
pt_status pt_packing_plan(pt_packing *packing, const pt_graph *graph, pt_range nodes, int64_t bucket_bytes);
void pt_packing_destroy(pt_packing *packing);
