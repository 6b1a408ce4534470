#include "models/lora.h"

#include <stdio.h>
#include <string.h>

bool pt_lora_matches(const pt_words *patterns, const char *module) {
    for (const char *end = module; end; end = strchr(end, '.') ? strchr(end, '.') + 1 : NULL)
        if (pt_words_match(patterns, end))
            return true;
    return false;
}

static bool is_listed(const pt_graph *graph, const pt_lora_options *lora, int node) {
    const pt_node *own = &graph->nodes[node];
    for (int i = 0; i < own->parameter_count; i++)
        if (pt_words_match(&lora->new_weights, own->parameters[i].name))
            return true;
    return own->parameter_count > 0 &&
           pt_lora_matches(&lora->modules_to_save, pt_graph_module_name(graph, node).text);
}

/* Modules that share a weight go together. */
static bool trains_whole(const pt_graph *graph, const pt_lora_options *lora, int node) {
    int tie = graph->nodes[node].tie;
    for (int other = tie; other < graph->node_count && tie >= 0; other++)
        if (graph->nodes[other].tie == tie && is_listed(graph, lora, other))
            return true;
    return is_listed(graph, lora, node);
}

static bool is_head(const pt_graph *graph, int node) {
    while (++node < graph->node_count)
        if (graph->nodes[node].parameter_count > 0)
            return false;
    return true;
}

static bool is_target(const pt_graph *graph, const pt_lora_options *lora, int node) {
    if (graph->nodes[node].type != &pt_linear_layer || trains_whole(graph, lora, node))
        return false;
    return lora->targets.count > 0 ? pt_lora_matches(&lora->targets, pt_graph_module_name(graph, node).text)
                                   : !is_head(graph, node) && graph->nodes[node].tie < 0;
}

static pt_status check_pattern(const pt_graph *graph, char *pattern, bool is_for_adapters) {
    pt_phrase example = {""};
    bool matches = false;
    for (int node = 0; node < graph->node_count; node++) {
        const pt_node *own = &graph->nodes[node];
        if (is_for_adapters ? own->type != &pt_linear_layer : own->parameter_count == 0)
            continue;
        pt_phrase name = pt_graph_module_name(graph, node);
        example = example.text[0] ? example : name;
        if (!pt_lora_matches(&(pt_words){&pattern, 1}, name.text))
            continue;
        if (is_for_adapters && own->tie >= 0)
            return PT_REFUSE("'%s' matches %s, whose weight is tied, so that merging its adapter would "
                             "change another layer too; "
                             "leave it out, or train it whole with lora.modules_to_save",
                             pattern, name.text);
        matches = true;
    }
    return matches ? PT_OK
                   : PT_REFUSE("'%s' matches no %s%s%s", pattern,
                               is_for_adapters ? "linear layer" : "layer with weights",
                               example.text[0] ? "; they have names such as " : "", example.text);
}

/* A further part of a linear node's layer. */
static pt_node part_of(const pt_node *linear, const pt_layer_type *type, const char *suffix, int input,
                       double option) {
    pt_node part = {type,     .kind = linear->kind, .options = {option}, .inputs = {input}, .input_count = 1,
                    .tie = -1};
    memcpy(part.name, linear->name, sizeof part.name);
    snprintf(part.part, sizeof part.part, "%.16s%s", linear->part, suffix);
    return part;
}

static pt_status add_matrix(pt_graph *graph, const pt_node *matrix, const char *module, char letter) {
    PT_TRY(pt_graph_append(graph, matrix));
    pt_parameter *weight = graph->nodes[graph->node_count - 1].parameters;
    snprintf(weight->name, sizeof weight->name, "%.150s.lora_%c.weight", module, letter);
    weight->is_adapter = true;
    if (letter == 'B') /* so that the model starts as its base */
        weight->distribution = PT_CONSTANT, weight->scale = 0;
    return PT_OK;
}

/* For the graph's last node. The factor is applied between the two, where the rows are short. */
static pt_status add_adapter(pt_graph *graph, const pt_lora_options *lora) {
    const pt_node linear = graph->nodes[graph->node_count - 1];
    pt_phrase module = pt_graph_module_name(graph, graph->node_count - 1);
    int output = graph->node_count;
    pt_node dropout = part_of(&linear, &pt_dropout_layer, "lora_dropout.", linear.inputs[0], lora->dropout);
    if (lora->dropout > 0)
        PT_TRY(pt_graph_append(graph, &dropout));
    pt_node a = part_of(&linear, &pt_linear_layer, "lora_A.",
                        lora->dropout > 0 ? graph->node_count : linear.inputs[0], (double)lora->rank);
    PT_TRY(add_matrix(graph, &a, module.text, 'A'));
    pt_node scale =
        part_of(&linear, &pt_scale_layer, "", graph->node_count, lora->alpha / (double)lora->rank);
    if (scale.options[0] != 1)
        PT_TRY(pt_graph_append(graph, &scale));
    pt_node b =
        part_of(&linear, &pt_linear_layer, "lora_B.", graph->node_count, linear.options[PT_LINEAR_OUT]);
    b.inputs[b.input_count++] = output;
    b.adds_residual = true;
    return add_matrix(graph, &b, module.text, 'B');
}

/* `moved` has each old value's new number. */
static pt_status copy_node(pt_graph *graph, const pt_graph *base, const pt_lora_options *lora, int index,
                           int *moved) {
    PT_GROW(graph->nodes, graph->node_count);
    PT_GROW(graph->values, graph->node_count + 1);
    pt_node *node = &graph->nodes[graph->node_count];
    *node = base->nodes[index];
    for (int i = 0; i < node->input_count; i++) {
        node->inputs[i] = moved[node->inputs[i]];
        graph->values[node->inputs[i]].last_reader = graph->node_count;
    }
    if (node->tie >= 0) /* a tied node gets no adapter, so its output follows it */
        node->tie = node->tie == index ? graph->node_count : moved[node->tie + 1] - 1;
    for (int i = 0; i < node->parameter_count; i++)
        node->parameters[i].frozen |= node->parameters[i].is_of_base = !trains_whole(base, lora, index);
    node->parameters[PT_WEIGHT].is_quantised =
        lora->quantisation == PT_QUANTISE_NF4 && node->type == &pt_linear_layer &&
        node->parameters[PT_WEIGHT].is_of_base && node->tie < 0 && !is_head(base, index);
    graph->values[++graph->node_count] = base->values[index + 1];
    if (is_target(base, lora, index)) {
        graph->has_adapters = true;
        PT_TRY(add_adapter(graph, lora));
    }
    moved[index + 1] = graph->node_count;
    return PT_OK;
}

static pt_status rebuild(pt_graph *graph, const pt_graph *base, const pt_lora_options *lora, int *moved) {
    PT_NEW(graph->values, 1);
    graph->values[0] = base->values[0];
    for (int index = 0; index < base->node_count; index++)
        PT_TRY(copy_node(graph, base, lora, index, moved));
    graph->values[graph->node_count].last_reader = graph->node_count;
    return graph->has_adapters
               ? PT_OK
               : PT_REFUSE("lora.rank is set, but the model has no linear layer to adapt, apart from its "
                           "head and those that train whole; lora.targets can name the head");
}

pt_status pt_lora_apply(pt_graph *graph, const pt_lora_options *lora) {
    if (lora->rank == 0)
        return PT_OK;
    for (int i = 0; i < lora->targets.count; i++)
        PT_TRY_AT(check_pattern(graph, lora->targets.items[i], true), "lora.targets");
    for (int i = 0; i < lora->modules_to_save.count; i++)
        PT_TRY_AT(check_pattern(graph, lora->modules_to_save.items[i], false), "lora.modules_to_save");
    int *moved;
    PT_NEW(moved, graph->node_count + 1);
    pt_graph base = *graph;
    graph->nodes = NULL;
    graph->values = NULL;
    graph->node_count = 0;
    pt_status status = rebuild(graph, &base, lora, moved);
    pt_graph_destroy(&base);
    free(moved);
    return status;
}

bool pt_lora_find(const pt_graph *graph, int node, int *a, int *b) {
    *b = graph->values[node + 1].last_reader;
    if (graph->nodes[node].parameters[PT_WEIGHT].is_adapter || *b == graph->node_count ||
        !graph->nodes[*b].parameters[PT_WEIGHT].is_adapter || graph->nodes[*b].inputs[1] != node + 1)
        return false;
    for (*a = *b - 1; !graph->nodes[*a].parameters[PT_WEIGHT].is_adapter;)
        --*a;
    return true;
}
