#include "models/graph.h"

#include <fnmatch.h>
#include <string.h>

static pt_status add_node(pt_graph *graph, const pt_layer_spec *spec) {
    pt_node *node = &graph->nodes[graph->node_count];
    PT_TRY(pt_node_parse(node, spec, graph));
    pt_shape inputs[PT_MAX_LAYER_INPUTS];
    for (int i = 0; i < node->input_count; i++) {
        inputs[i] = graph->values[node->inputs[i]].shape;
        graph->values[node->inputs[i]].last_reader = graph->node_count;
    }
    PT_TRY(node->type->describe(node, inputs));
    for (int i = 0; i < node->parameter_count; i++)
        PT_TRY(pt_shape_check(node->parameters[i].shape));
    graph->values[++graph->node_count] = (pt_value){.shape = node->shape, .last_reader = -1};
    return PT_OK;
}

static void freeze(pt_parameter *parameter) {
    parameter->frozen = true;
}

static void exempt_from_decay(pt_parameter *parameter) {
    parameter->decays = false;
}

static pt_status mark_parameters(pt_graph *graph, const pt_words *patterns, void (*mark)(pt_parameter *)) {
    for (int i = 0; i < patterns->count; i++) {
        bool matched = false;
        pt_spelling spelling = {.typed = patterns->items[i]};
        for (pt_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
            for (int j = 0; j < node->parameter_count; j++) {
                pt_spelling_offer(&spelling, node->parameters[j].name);
                if (fnmatch(patterns->items[i], node->parameters[j].name, 0) == 0) {
                    mark(&node->parameters[j]);
                    matched = true;
                }
            }
        if (!matched)
            return PT_REFUSE("the pattern '%s' matches no tensor; a pattern is a glob, such as *.bias, over "
                             "names such as %s",
                             patterns->items[i], spelling.nearest ? spelling.nearest : "fc1.weight");
    }
    return PT_OK;
}

static void trace_gradients(pt_graph *graph) {
    for (int node = 0; node < graph->node_count; node++)
        graph->values[node + 1].needs_gradient =
            pt_node_is_trainable(&graph->nodes[node]) || pt_graph_passes_gradient(graph, node);
}

/* A ReLU that is the only reader of the node before it is applied by that node. Its backward stays its own,
 * so the two may still lie in different stages. */
static void fuse(pt_graph *graph) {
    for (int index = 1; index < graph->node_count; index++) {
        pt_node *node = &graph->nodes[index], *before = node - 1;
        if (node->type == &pt_relu_layer && before->type->can_apply_relu &&
            graph->values[index].last_reader == index)
            before->applies_relu = node->already_done = true;
    }
}

pt_status pt_graph_build(pt_graph *graph, const pt_model_options *options, pt_shape input) {
    if (options->layer_count == 0)
        return PT_REFUSE(
            "the config names no model: add a [layers] section with a line such as 'fc = linear 10'");
    PT_NEW(graph->nodes, options->layer_count);
    PT_NEW(graph->values, options->layer_count + 1);
    graph->values[0].shape = input;
    const pt_layer_spec *specs = options->layers;
    for (int i = 0; i < options->layer_count; i++)
        PT_TRY_AT(add_node(graph, &specs[i]), "%s: layer %s", specs[i].place, specs[i].name);
    graph->values[graph->node_count].last_reader = graph->node_count;
    for (int i = 0; i < graph->node_count; i++)
        if (graph->values[i + 1].last_reader < 0)
            return PT_REFUSE("%s: layer %s: no later layer reads it", specs[i].place, specs[i].name);

    PT_TRY_AT(mark_parameters(graph, &options->freeze, freeze), "train.freeze");
    PT_TRY_AT(mark_parameters(graph, &options->no_decay, exempt_from_decay), "train.no_decay");
    trace_gradients(graph);
    fuse(graph);
    return PT_OK;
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

pt_phrase pt_graph_suggest(const pt_graph *graph, const char *name) {
    pt_spelling spelling = {.typed = name};
    for (int node = 0; node < graph->node_count; node++)
        pt_spelling_offer(&spelling, graph->nodes[node].name);
    return pt_spelling_hint(&spelling);
}

pt_shape pt_graph_output(const pt_graph *graph) {
    return graph->values[graph->node_count].shape;
}

bool pt_graph_crosses(const pt_graph *graph, int value, int cut) {
    return value <= cut && graph->values[value].last_reader >= cut;
}

bool pt_graph_gradient_crosses(const pt_graph *graph, int cut) {
    for (int value = 0; value <= cut; value++)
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

int64_t pt_graph_count_parameters(const pt_graph *graph, pt_range nodes, bool trainable_only) {
    int64_t count = 0;
    for (const pt_node *node = graph->nodes + nodes.first; node < graph->nodes + nodes.first + nodes.count;
         node++)
        for (int i = 0; i < node->parameter_count; i++)
            if (!trainable_only || !node->parameters[i].frozen)
                count += pt_shape_count(node->parameters[i].shape);
    return count;
}
