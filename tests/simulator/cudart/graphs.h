/* The handles of graphs and of executable graphs, and the calls that take them. */
#ifndef SIMULATED_GRAPHS_H
#define SIMULATED_GRAPHS_H

#include "graph/graph.h"

/* Takes the caller's reference. */
cudaGraph_t graph_handle_create(struct graph *graph);

#endif
