/* Cuts a model into a pipeline's stages. `cuts` has stages + 1 entries: stage s holds the nodes from
 * cuts[s] up to cuts[s + 1], and never none. A layer's nodes stay together. */
#pragma once

#include "models/graph.h"

/* Makes the slowest stage as fast as it can be, then the rest as even as they can be. Without `seconds`, a
 * node takes its cost; without `slowness`, the stages' devices are alike. */
pt_status pt_split_by_time(const pt_graph *graph, int stages, const double *seconds, const double *slowness,
                           int *cuts);
/* `names` lists the first layer of each stage after the first. */
pt_status pt_split_by_names(const pt_graph *graph, int stages, const pt_words *names, int *cuts);

/* Of forward and backward together, for one sample. */
double pt_split_node_cost(const pt_graph *graph, int index);
