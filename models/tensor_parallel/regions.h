/* Chooses the values that are sliced by their features. A region is the values that element-wise nodes join.
 * It is sliced whole, so that the linear layers that feed it go by their outputs, as Megatron's
 * column-parallel ones, and those that read it by their inputs. */
#pragma once

#include "models/graph.h"

/* Fills in a slicing for each value. A head that goes by its classes has its output's. */
pt_status pt_regions_choose(const pt_graph *graph, int slices, pt_slicing *slicings);

/* Whether a node's work on one feature, or one head, needs no other. */
bool pt_node_is_featurewise(const pt_node *node);
/* Of plain features. The kind is PT_UNSLICED where they are too few. */
pt_slicing pt_slicing_of_features(int64_t size, int slices, bool is_quantised);
/* Whether a linear layer's weight can go so. A quantised one is only cut between its blocks. */
bool pt_slicing_suits(const pt_slicing *slicing, const pt_node *linear, int dim);
