/* Settles whether a model's attention is fused or plain, before any memory is planned. It is one or the other
 * for all layers and all workers. */
#pragma once

#include "models/graph.h"
#include "parallel/placement/placement.h"

/* "fused" or "plain"; NULL for a model without attention. */
const char *pt_attention_path_name(const pt_graph *graph);

/* By the model and the kind of device, which is NULL for a recent GPU that isn't here. It sets the graph's
 * `fuses_attention`, and refuses `fused` where that can't run. */
pt_status pt_attention_path_foresee(pt_graph *graph, const pt_device *device, pt_attention_choice choice,
                                    const pt_listener *listener);
/* The same, and a GPU must also pass a check of the fused kernels against the plain ones. Every worker calls
 * it, and all get the same outcome. */
pt_status pt_attention_path_choose(pt_graph *graph, pt_world *world, pt_device *device,
                                   pt_attention_choice choice, const pt_listener *listener);
