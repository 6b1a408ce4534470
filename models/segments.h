/* Cuts a run of nodes into segments for recomputing. Forward keeps only each segment's inputs, and backward
 * runs one segment's forward again at a time. */
#pragma once

#include "models/graph.h"

typedef struct {
    int *cuts; /* segment s holds the nodes from cuts[s] up to cuts[s + 1] */
    int count;
} pt_segments;

/* Chooses the cuts that need the least memory while `alive` micro-batches wait for their backward. Leading
 * nodes that no gradient reaches keep nothing anyway, and belong to no segment. */
pt_status pt_segments_plan(pt_segments *segments, const pt_graph *graph, pt_range nodes, int alive);
void pt_segments_destroy(pt_segments *segments);
