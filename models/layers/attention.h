/* A GPU runs attention fused where the graph's owner has checked that it can: `fuses_attention`. */
#pragma once

#include "models/layer.h"

/* Whether a node is the middle of an attention layer. If so, it fills in the sizes and the mask of one
 * sample. */
bool pt_node_attends(const pt_node *node, pt_attention *form);
