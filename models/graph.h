/* A model: its nodes in running order, and what flows between them. It holds no tensor, so every worker
 * has the whole graph and builds only its own part. */
#pragma once

#include "models/layer.h"

/* A layer as the user wrote it. */
typedef struct {
    char *name;
    pt_words words; /* its type, then arguments and key=value options */
    char *place;    /* where it was written, for messages */
} pt_layer_spec;

typedef struct {
    pt_layer_spec *layers;
    int layer_count;
    pt_words freeze, no_decay; /* globs over parameter names */
} pt_model_options;

typedef struct {
    pt_shape shape;      /* of one sample */
    int last_reader;     /* a node; the model's output has the node count, which stands for the loss */
    bool needs_gradient; /* something trainable lies before it */
} pt_value;

typedef struct {
    pt_node *nodes;
    pt_value *values; /* one more than nodes */
    int node_count;
} pt_graph;

pt_status pt_graph_build(pt_graph *graph, const pt_model_options *options, pt_shape input);
void pt_graph_destroy(pt_graph *graph);

int pt_graph_find(const pt_graph *graph, const char *name); /* a node, or -1 */
pt_phrase pt_graph_suggest(const pt_graph *graph, const char *name);
pt_shape pt_graph_output(const pt_graph *graph);

/* Whether a value is made before node `cut` and read at or after it. */
bool pt_graph_crosses(const pt_graph *graph, int value, int cut);
/* Whether any gradient goes back across the cut. */
bool pt_graph_gradient_crosses(const pt_graph *graph, int cut);
/* Whether the node has any input to find a gradient for. */
bool pt_graph_passes_gradient(const pt_graph *graph, int node);

int64_t pt_graph_count_parameters(const pt_graph *graph, pt_range nodes, bool trainable_only);

/* Fills in a node's type, name, options and inputs. `graph` holds the nodes before it. */
pt_status pt_node_parse(pt_node *node, const pt_layer_spec *spec, const pt_graph *graph);
