/* Where a run's work is done: which worker holds which layers, and reads which rows. */
#pragma once

#include "models/graph.h"
#include "parallel/scatter.h"
#include "parallel/schedule.h"
#include "runtime/notice.h"

typedef enum { PT_MODE_DATA, PT_MODE_MODEL, PT_MODE_HYBRID } pt_mode;

/* A zero or an empty list leaves the choice to ptrain. */
typedef struct {
    pt_mode mode;
    int64_t stages, micro_batches;
    pt_words split;
    pt_schedule schedule;
    pt_reals shares;
} pt_layout_options;

typedef struct {
    pt_mode mode;
    pt_grid grid;
    int *cuts; /* see splitter.h */
    int micro_batches;
    pt_schedule schedule;
    pt_shares shares; /* borrowed from the options */
    int64_t batch_size;
    int64_t bucket_bytes;
} pt_layout;

pt_status pt_layout_plan(pt_layout *layout, const pt_layout_options *options, const pt_graph *graph,
                         int workers, int64_t batch_size, const pt_listener *listener);
void pt_layout_destroy(pt_layout *layout);

pt_range pt_layout_nodes(const pt_layout *layout, int stage);
/* A batch is cut into micro-batches, and each of those is shared among the replicas. */
pt_range pt_layout_rows(const pt_layout *layout, int64_t batch_rows, int micro_batch, int replica);
int64_t pt_layout_replica_rows(const pt_layout *layout, int64_t batch_rows, int replica);
