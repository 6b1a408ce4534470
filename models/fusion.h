/* Lets a node do its neighbours' work, to spare passes over memory. The fused kernels round wherever the
 * separate ones would, so no bit depends on what is fused, nor on where a stage ends. */
#pragma once

#include "models/graph.h"

/* Once it is known which nodes take sums. It may change which nodes read a value. */
void pt_graph_fuse(pt_graph *graph);
