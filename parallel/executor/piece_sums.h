/* The pieces' gradients on their way up the tree of parallel/layout/pieces.h. A bucket has one sum, and a
 * tied one has one for each node that uses it. */
#pragma once

#include "models/pass.h"
#include "parallel/layout/pieces.h"
#include "parallel/program/program.h"

typedef struct {
    pt_range pieces;
    pt_tensor values;
    bool is_shard; /* and no part of a larger tensor */
} pt_subtree;

typedef struct {
    pt_subtree *items; /* in the pieces' order */
    int count;
} pt_subtrees;

typedef struct {
    pt_subtrees open;   /* of the micro-batch at hand: first whole buckets, and after the last round shards */
    pt_subtrees closed; /* shards, of the micro-batches before */
} pt_piece_sum;

typedef struct {
    pt_stage *stage;
    const pt_layout *layout;
    int stage_index, replica, slice; /* in the mesh */
    pt_piece_sum *sums;              /* by trained bucket, and then by node */
    /* For the node at hand: room for subtrees that will have joined others by its last piece. */
    pt_tensor spare[PT_MAX_SUBTREES];
    pt_gradient gradients[PT_MAX_LAYER_PARAMETERS];
} pt_piece_sums;

pt_status pt_piece_sums_open(pt_piece_sums *sums, pt_stage *stage, const pt_layout *layout, int rank);
void pt_piece_sums_close(pt_piece_sums *sums);

pt_status pt_piece_sums_open_bucket(pt_piece_sums *sums, const pt_instruction *opening);
/* These go round the finding of one node's weight gradients for one piece. */
pt_status pt_piece_sums_begin_piece(pt_piece_sums *sums, int micro_batch, pt_pass *pass, int node);
pt_status pt_piece_sums_end_piece(pt_piece_sums *sums, int micro_batch, pt_pass *pass, int node);
/* After the last micro-batch, the stage has its shard of the gradients, unless the bucket is tied. */
pt_status pt_piece_sums_close_bucket(pt_piece_sums *sums, const pt_instruction *closing);
pt_status pt_piece_sums_add_tied(pt_piece_sums *sums, int bucket);

/* Transfers to post, and tensors to release once they are done. */
typedef struct {
    pt_transfer *transfers;
    pt_tensor *sent;
    int count, sent_count;
} pt_piece_transfers;

/* For a PT_REDUCE_GRADS, and for a tied send or receive on the way to the original's stage. */
pt_status pt_piece_sums_exchange(pt_piece_sums *sums, const pt_instruction *reduction,
                                 pt_piece_transfers *list);
pt_status pt_piece_sums_move_tied(pt_piece_sums *sums, const pt_instruction *transfer,
                                  pt_piece_transfers *list);

/* The most that a worker's open buckets can take beyond one copy each, whatever the shares. */
int64_t pt_piece_sums_most_bytes(const pt_piece_sums *sums);
