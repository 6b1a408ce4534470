/* Dividing rows among a stage's replicas, and moving them accordingly. Any share may be empty. Every
 * replica calls each function, with replica 0 as the source or the destination. */
#pragma once

#include "parallel/comm/communicator.h"

typedef struct {
    int replicas;
    const double *weights; /* one for each replica, or NULL for equal shares */
} pt_shares;

pt_range pt_share_of(pt_shares shares, int64_t rows, int replica);
/* A share of one of a batch's pieces, counted from the piece's start. The odd rows go to different replicas
 * from piece to piece, if their `phase` is spread evenly between 0 and 1. */
pt_range pt_share_of_piece(pt_shares shares, pt_range piece, double phase, int replica);

/* These two post a group, which the caller waits for. `whole` has `rows` rows, and matters on replica 0
 * alone; `part` has this replica's share of them. */
pt_status pt_scatter(pt_communicator *communicator, pt_shares shares, int64_t rows, const pt_tensor *whole,
                     pt_tensor *part, pt_group **group);
pt_status pt_gather(pt_communicator *communicator, pt_shares shares, int64_t rows, const pt_tensor *part,
                    pt_tensor *whole, pt_group **group);

pt_status pt_replicate(pt_communicator *communicator, pt_mesh_dim dim, pt_tensor *tensor);
