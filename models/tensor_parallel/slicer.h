/* Tensor parallelism, as a pass over a graph. It narrows what can be sliced, replicates the rest, and puts in
 * the nodes that change a value's form. Every slice gets the same nodes, with sizes of its own. */
#pragma once

#include "models/graph.h"

/* `whole` outlives the slice. */
pt_status pt_graph_slice(pt_graph *sliced, const pt_graph *whole, int slices, int slice);
/* Of the whole model's work, that every slice repeats. */
double pt_graph_replicated_share(const pt_graph *sliced);
bool pt_graph_is_mostly_sliced(const pt_graph *sliced);
