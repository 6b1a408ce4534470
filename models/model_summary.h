/* A model's figures, layer by layer. */
#pragma once

#include "models/graph.h"

typedef struct {
    const char *name, *kind;
    pt_range nodes;
    pt_shape output;               /* of one sample, as are the last two */
    int64_t parameters, trainable; /* a tied weight counts with its first layer */
    int64_t weight_bytes;          /* in fp32 but for frozen operands, with running statistics */
    int64_t output_bytes;
    double flops; /* of forward's matrix products and convolutions */
} pt_layer_figures;

pt_layer_figures pt_layer_figures_at(const pt_graph *graph, int first_node);

#define PT_FOR_EACH_LAYER(layer, graph)                                                                      \
    for (pt_layer_figures layer = pt_layer_figures_at(graph, 0); (layer).name;                               \
         (layer) = pt_layer_figures_at(graph, (int)((layer).nodes.first + (layer).nodes.count)))
