#include "models/graph.h"

#include <fnmatch.h>
#include <string.h>

void pt_layer_specs_destroy(pt_layer_spec *layers, int count) {
    for (int i = 0; i < count; i++) {
        free(layers[i].name);
        free(layers[i].place);
        pt_words_destroy(&layers[i].words);
    }
    free(layers);
}

void pt_graph_destroy(pt_graph *graph) {
    free(graph->nodes);
    free(graph->values);
    *graph = (pt_graph){0};
}

int pt_graph_find(const pt_graph *graph, const char *name) {
    for (int node = 0; node < graph->node_count; node++)
        if (strcmp(graph->nodes[node].name, name) == 0)
            return node;
    return -1;
}

int pt_graph_layer_end(const pt_graph *graph, int node) {
    do
        node++;
    while (node < graph->node_count && graph->nodes[node].continues);
    return node;
}

pt_phrase pt_graph_suggest(const pt_graph *graph, const char *name) {
    pt_spelling spelling = {.typed = name};
    for (const pt_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (strncmp(node->name, name, strlen(name)) == 0 && node->name[strlen(name)] == '.')
            return pt_phrase_of("; the first layer within it is '%s'", node->name);
        pt_spelling_offer(&spelling, node->name);
    }
    return pt_spelling_hint(&spelling);
}

pt_shape pt_graph_output(const pt_graph *graph) {
    return graph->values[graph->node_count].shape;
}

const pt_graph *pt_graph_whole(const pt_graph *graph) {
    return graph->whole ? graph->whole : graph;
}

double pt_graph_value_count(const pt_graph *graph, int value) {
    return (double)pt_shape_count(graph->values[value].shape) /
           (graph->values[value].form == PT_BY_ROWS ? graph->slices : 1);
}

bool pt_graph_slices_classes(const pt_graph *graph) {
    return graph->values[graph->node_count].form == PT_BY_FEATURES;
}

bool pt_graph_crosses(const pt_graph *graph, int value, int cut) {
    return value <= cut && graph->values[value].last_reader >= cut;
}

bool pt_graph_gradient_crosses(const pt_graph *graph, int cut) {
    for (int value = cut; value >= 0; value--)
        if (pt_graph_crosses(graph, value, cut) && graph->values[value].needs_gradient)
            return true;
    return false;
}

bool pt_graph_passes_gradient(const pt_graph *graph, int node) {
    for (int i = 0; i < graph->nodes[node].input_count; i++)
        if (graph->values[graph->nodes[node].inputs[i]].needs_gradient)
            return true;
    return false;
}

unsigned pt_graph_saves(const pt_graph *graph, int node) {
    return pt_graph_passes_gradient(graph, node) || graph->nodes[node].sum_count > 0
               ? graph->nodes[node].saves
               : 0;
}

bool pt_graph_borrows_weight(const pt_graph *graph, int node) {
    return graph->nodes[node].tie >= 0 && graph->nodes[node].tie != node;
}

bool pt_graph_takes_sums(const pt_graph *graph) {
    for (int node = 0; node < graph->node_count; node++)
        if (graph->nodes[node].sum_count > 0)
            return true;
    return false;
}

int64_t pt_graph_vocabulary(const pt_graph *graph) {
    int64_t rows = INT64_MAX;
    for (const pt_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        rows = node->type->reads_tokens ? pt_min(rows, node->parameters[PT_WEIGHT].shape.size[0]) : rows;
    return rows;
}

pt_phrase pt_graph_module_name(const pt_graph *graph, int node) {
    const char *name = graph->nodes[node].parameters[PT_WEIGHT].name;
    return pt_graph_borrows_weight(graph, node)
               ? pt_phrase_of("%s", graph->nodes[node].name)
               : pt_phrase_of("%.*s", (int)(strrchr(name, '.') - name), name);
}

pt_status pt_graph_match(const pt_graph *graph, const char *pattern) {
    pt_spelling spelling = {.typed = pattern};
    for (const pt_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        for (int i = 0; i < node->parameter_count; i++) {
            if (fnmatch(pattern, node->parameters[i].name, 0) == 0)
                return PT_OK;
            pt_spelling_offer(&spelling, node->parameters[i].name);
        }
    for (int node = 0; node < graph->node_count; node++)
        if (pt_graph_borrows_weight(graph, node) &&
            fnmatch(pattern, pt_phrase_of("%s.weight", graph->nodes[node].name).text, 0) == 0)
            return PT_REFUSE(
                "the pattern '%s' matches no tensor: that weight is tied, and goes by the name %s", pattern,
                graph->nodes[node].parameters[PT_WEIGHT].name);
    return PT_REFUSE(
        "the pattern '%s' matches no tensor; a pattern is a glob, such as *.bias, over names such as %s",
        pattern, spelling.nearest ? spelling.nearest : "fc1.weight");
}

int64_t pt_graph_padded_outputs(const pt_graph *graph) {
    enum { PRODUCT_TILE = 64 };
    int64_t outputs = pt_graph_slices_classes(graph)
                          ? pt_slicing_largest(&graph->nodes[graph->node_count - 1].slicing)
                          : pt_shape_last(pt_graph_output(graph));
    if (!graph->has_fused_loss)
        return outputs;
    return pt_round_up(outputs, outputs >= PT_MANY_CLASSES ? PRODUCT_TILE
                                : graph->type != PT_F32    ? PT_ROW_ALIGNMENT
                                                           : 1);
}

int64_t pt_graph_stored_count(const pt_graph *graph, int node, int parameter) {
    const pt_node *own = &graph->nodes[node], *head = &graph->nodes[graph->node_count - 1];
    const pt_parameter *stored = &own->parameters[parameter];
    pt_shape shape = stored->shape;
    if (stored->slicing.kind != PT_UNSLICED)
        shape.size[stored->sliced_dim] = pt_slicing_largest(&stored->slicing);
    if (graph->has_fused_loss &&
        (own == head || (parameter == PT_WEIGHT && own->tie >= 0 && own->tie == head->tie)))
        shape.size[0] = pt_graph_padded_outputs(graph);
    return pt_shape_count(shape);
}

double pt_graph_training_flops(const pt_graph *graph) {
    double flops = 0;
    for (int index = 0; index < graph->node_count; index++) {
        const pt_node *node = &graph->nodes[index];
        /* A product of two activations, as in attention, has a gradient for each. */
        int products = node->parameter_count == 0
                           ? 2 * pt_graph_passes_gradient(graph, index)
                           : pt_graph_passes_gradient(graph, index) + !node->parameters[PT_WEIGHT].frozen;
        flops += (1 + products) * node->flops;
    }
    return flops;
}

int64_t pt_graph_count_parameters(const pt_graph *graph, pt_range nodes, bool trainable_only) {
    int64_t count = 0;
    for (int node = (int)nodes.first; node < nodes.first + nodes.count; node++)
        for (int i = pt_graph_borrows_weight(graph, node); i < graph->nodes[node].parameter_count; i++) {
            const pt_parameter *parameter = &graph->nodes[node].parameters[i];
            count += parameter->is_statistic || (trainable_only && parameter->frozen)
                         ? 0
                         : pt_shape_count(parameter->shape);
        }
    return count;
}

const pt_node *pt_graph_last_computation(const pt_graph *graph) {
    const pt_node *node = &graph->nodes[graph->node_count - 1];
    while (node->inputs[0] > 0 &&
           (node->type == &pt_flatten_layer || node->type == &pt_reshape_layer ||
            node->type == &pt_dropout_layer || node->type == &pt_from_channels_last_layer))
        node = &graph->nodes[node->inputs[0] - 1];
    return node;
}
