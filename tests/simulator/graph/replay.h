/* An instantiated graph. Its lanes are streams that the program never sees, so the scheduler gives its
 * branches the same freedom as any streams that only events order. */
#ifndef SIMULATED_REPLAY_H
#define SIMULATED_REPLAY_H

#include "graph/graph.h"

struct replay {
    struct graph *graph;
    cudaStream_t lanes[MAX_LANES];
};

struct replay *replay_create(struct graph *graph);
/* Launches that are queued still run. */
void replay_destroy(struct replay *replay);
/* Never blocks, since lanes take no room in the queue. */
void replay_launch(struct replay *replay, cudaStream_t stream);

#endif
