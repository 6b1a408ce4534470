/* Where a run's work is done: which worker holds which layers, and reads which rows. */
#pragma once

#include "models/flat_params.h"
#include "parallel/comm/scatter.h"
#include "parallel/layout/schedule.h"
#include "runtime/base/notice.h"

typedef enum { PT_MODE_DATA, PT_MODE_MODEL, PT_MODE_HYBRID, PT_MODE_TENSOR, PT_MODE_AUTO } pt_mode;
typedef enum { PT_PARALLEL_LOSS, PT_PRIMARY_LOSS } pt_loss_place;

typedef enum { PT_OFFLOAD_NONE, PT_OFFLOAD_OPTIMIZER } pt_offloading;
typedef enum { PT_REDUCE_FP32, PT_REDUCE_BF16 } pt_reduce_type;

enum { PT_MAX_MICRO_BATCHES = 4096, PT_MAX_PIECES = 1024 };

/* A zero or an empty list leaves the choice to ptrain. */
typedef struct {
    pt_mode mode;
    int64_t stages, chunks, micro_batches;
    pt_words split;
    pt_schedule schedule;
    pt_loss_place loss;
    pt_sharding sharding;
    bool recompute;
    pt_reals shares;
    int64_t bucket_bytes;
    int64_t micro_batch_size; /* the most samples that a worker takes at once, in place of micro_batches */
    int64_t tensor;           /* workers that share each layer */
    pt_offloading offload;
    pt_reduce_type reduce;
    int64_t chunk_logits; /* of a head that is sliced by its classes */
    int64_t pieces;       /* of every batch; see pieces.h */
    int64_t slices;       /* of every layer that can be sliced, where there are pieces */
    int most_peers;       /* in a round of the pieces' sum */
    /* For the planner, which must have settled PT_MODE_AUTO before a layout is made. */
    bool times_split, follows_speed; /* split = auto, and shares = auto */
    bool yields;                     /* the keys were written for another number of workers */
    struct {
        bool schedule, sharding, recompute, shares, offload;
    } is_set; /* where a zero is a choice too */
    const double
        *largest_shares; /* of the batch, that each replica may come to have; NULL where shares are fixed */
} pt_layout_options;

/* The model is cut into parts, which the schedule deals out to the stages. A stage's parts are its chunks. */
typedef struct {
    const pt_graph
        *graph; /* the model, or under tensor parallelism its first slice; all node numbers are this one's */
    pt_graph *sliced;
    pt_mode mode;
    pt_mesh mesh;
    int *rank_tables; /* what the mesh's tables point into */
    int chunks;
    int *cuts; /* of the parts; see splitter.h */
    int micro_batches;
    int slices;             /* of the graph: the mesh's, or in pieces a multiple of that */
    int pieces, most_peers; /* the first is 0 where a batch isn't computed in pieces */
    pt_schedule schedule;
    pt_loss_place loss;
    pt_sharding sharding;
    bool recompute, offloads;
    pt_reduce_type reduce;
    pt_shares shares; /* borrowed from the options, as is the next */
    const double *largest_shares;
    int64_t batch_size;
    int64_t bucket_bytes;
    /* These two follow from the batch, and shape the programs. */
    int loss_chunks;        /* of a micro-batch, where the classes are sliced */
    bool gathers_embedding; /* its last rows of gradients, so that a head that is tied to it is reduced during
                               backward */
} pt_layout;

pt_status pt_layout_plan(pt_layout *layout, const pt_layout_options *options, const pt_graph *graph,
                         int workers, int64_t batch_size, const pt_listener *listener);
void pt_layout_destroy(pt_layout *layout);
/* Gives it another batch size, and returns whether its programs serve that too. */
bool pt_layout_resize(pt_layout *layout, const pt_layout_options *options, int64_t batch_size);
/* The mesh that the options ask for. Its size is another if they don't divide the workers. */
pt_mesh pt_layout_mesh(const pt_layout_options *options, int workers);
/* Whether the mesh, the split and the shares are for so many workers. */
bool pt_layout_suits(const pt_layout_options *options, int workers);

/* Places the ranks on the mesh so that as few bytes as may be cross between hosts, and those that share a
 * layer are neighbours. `hosts` has a number for each rank, equal for those on one host. */
pt_status pt_layout_map_ranks(pt_layout *layout, const uint64_t *hosts);

int pt_layout_chunks(const pt_layout_options *options, int stages); /* that each stage would hold */
int pt_layout_count_micro_batches(const pt_layout_options *options, const pt_graph *graph, pt_mesh mesh,
                                  int64_t batch_size);
int pt_layout_own_slices(const pt_layout *layout); /* that one worker computes */
int pt_layout_part_count(const pt_layout *layout);
int pt_layout_part(const pt_layout *layout, int stage, int chunk);
int pt_layout_stage_of_part(const pt_layout *layout, int part);
int pt_layout_output_stage(const pt_layout *layout); /* which takes the loss */
int pt_layout_stage_of(const pt_layout *layout, int node);
pt_portion pt_layout_portion(const pt_layout *layout, int stage, int replica);
pt_portion pt_layout_portion_of(const pt_layout *layout, int rank);

/* A batch is cut into micro-batches, and each of those is shared among the replicas. */
pt_range pt_layout_rows(const pt_layout *layout, int64_t batch_rows, int micro_batch, int replica);
int64_t pt_layout_replica_rows(const pt_layout *layout, int64_t batch_rows, int replica);
int64_t pt_layout_most_rows(const pt_layout *layout, int replica); /* of any batch of the run */
/* The pieces of a micro-batch that some neighbouring replicas take. */
pt_range pt_layout_pieces(const pt_layout *layout, int micro_batch, pt_range replicas);
pt_range pt_layout_rows_of_pieces(const pt_layout *layout, int64_t batch_rows, pt_range pieces);
/* In a step, and at most where the shares move. */
int64_t pt_layout_replica_pieces(const pt_layout *layout, int replica);
int64_t pt_layout_most_pieces(const pt_layout *layout, int replica);

/* Whether one replica takes the loss for others. */
bool pt_layout_has_primary(const pt_layout *layout);
