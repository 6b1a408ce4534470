/* Under train.pieces a batch is cut into so many pieces, whatever the layout. A kernel sees one piece, and
 * the pieces' gradients are added in one binary tree by their numbers: ((0 + 1) + (2 + 3)) + 4. Micro-batches
 * and shares are runs of whole pieces, so a replica can add up the subtrees within its run.
 *
 * The replicas then finish the tree in rounds. In each, a few that hold neighbouring runs divide the elements
 * among themselves, and send each other the subtrees of those. That is a reduce-scatter, in which the
 * transport adds nothing. */
#pragma once

#include "parallel/layout/layout.h"

enum { PT_MAX_SUBTREES = 20 }; /* of a run, and one more on its way */

/* Takes the largest subtree from the front of a run. */
pt_range pt_layout_take_subtree(const pt_layout *layout, pt_range *pieces);
int pt_layout_count_subtrees(const pt_layout *layout, pt_range pieces);
/* Whether the tree adds these two next. */
bool pt_layout_joins(const pt_layout *layout, pt_range left, pt_range right);

/* Its members are `size` replicas, `stride` apart. Each holds the sums of `stride` replicas, for one of
 * `stride` parts of the elements. The last of several rounds has a size of 1: it takes every part to the
 * replica whose shard that is. */
typedef struct {
    int stride, size;
} pt_round;

int pt_layout_count_rounds(const pt_layout *layout);
pt_round pt_layout_round(const pt_layout *layout, int round);
int pt_round_member(pt_round round, int replica, int member); /* of those with this replica */
/* In that last round. */
int pt_layout_shard_owner(const pt_layout *layout, int holder);
int pt_layout_shard_holder(const pt_layout *layout, int owner);
