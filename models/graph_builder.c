/* Turns layers into nodes: expands them, adapts their inputs, and settles what is tied and frozen. */
#include "models/fusion.h"
#include "models/lora.h"
#include "models/presets/presets.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

struct pt_builder {
    pt_graph *graph;
    const pt_node *layer;
};

static pt_status check_tie(pt_graph *graph, const pt_node *node) {
    pt_node *first = &graph->nodes[node->tie];
    pt_shape ours = node->parameters[PT_WEIGHT].shape, theirs = first->parameters[PT_WEIGHT].shape;
    first->tie = node->tie;
    if (pt_shape_equal(ours, theirs))
        return PT_OK;
    return PT_REFUSE("tie: its weight has the shape %s, but that of %s has %s", pt_shape_text(ours).text,
                     first->name, pt_shape_text(theirs).text);
}

static void list_shapes(const pt_graph *graph, const pt_node *node, pt_shape inputs[PT_MAX_LAYER_INPUTS]) {
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = graph->values[node->inputs[i]].shape;
}

static void draw_normally(pt_node *node) {
    for (pt_parameter *parameter = node->parameters; parameter < node->parameters + node->parameter_count;
         parameter++) {
        bool is_matrix = parameter->shape.rank > 1;
        parameter->distribution = is_matrix && node->std > 0 ? PT_NORMAL : PT_CONSTANT;
        parameter->scale = is_matrix ? (float)node->std : 0;
    }
}

static bool has_matrix(const pt_node *node) {
    return node->parameter_count > 0 && node->parameters[PT_WEIGHT].shape.rank > 1;
}

pt_status pt_graph_append(pt_graph *graph, const pt_node *atomic) {
    PT_GROW(graph->nodes, graph->node_count);
    PT_GROW(graph->values, graph->node_count + 1);
    pt_node *node = &graph->nodes[graph->node_count];
    *node = *atomic;
    node->continues = graph->node_count > 0 && strcmp(node[-1].name, node->name) == 0;
    pt_shape inputs[PT_MAX_LAYER_INPUTS];
    list_shapes(graph, node, inputs);
    for (int i = 0; i < node->input_count; i++)
        graph->values[node->inputs[i]].last_reader = graph->node_count;
    const pt_value *first = &graph->values[node->inputs[0]];
    node->input_shape = first->shape;
    PT_TRY(node->type->describe(node, inputs));
    for (int i = 0; i < node->parameter_count; i++)
        PT_TRY(pt_shape_check(node->parameters[i].shape));
    if (node->has_std && has_matrix(node))
        draw_normally(node);
    if (node->tie >= 0)
        PT_TRY(check_tie(graph, node));
    bool is_channels_last =
        node->type->order == PT_AS_IT_COMES ? first->is_channels_last : node->type->order == PT_CHANNELS_LAST;
    graph->values[++graph->node_count] =
        (pt_value){node->shape, graph->type, is_channels_last, .last_reader = -1};
    return PT_OK;
}

/* Replaces `*value` with what an adapter of the reader's makes of it. */
static pt_status adapt(pt_graph *graph, const pt_node *reader, const pt_layer_type *adapter, int *value) {
    pt_node node = {.type = adapter, .kind = reader->kind, .inputs = {*value}, .input_count = 1, .tie = -1};
    memcpy(node.name, reader->name, sizeof node.name);
    PT_TRY(pt_graph_append(graph, &node));
    *value = graph->node_count;
    return PT_OK;
}

static pt_status bring_into_order(pt_graph *graph, const pt_node *reader, bool channels_last, int *value) {
    const pt_value *given = &graph->values[*value];
    int64_t channels = given->shape.size[0];
    if (given->is_channels_last == channels_last || given->shape.rank > 3 || channels == 1 ||
        channels == pt_shape_count(given->shape))
        return PT_OK;
    return adapt(graph, reader, channels_last ? &pt_to_channels_last_layer : &pt_from_channels_last_layer,
                 value);
}

static pt_status adapt_inputs(pt_graph *graph, pt_node *node) {
    pt_order order = node->type->order;
    bool channels_last =
        order == PT_AS_IT_COMES ? graph->values[node->inputs[0]].is_channels_last : order != PT_AS_SHAPED;
    for (int *value = node->inputs; value < node->inputs + node->input_count; value++) {
        pt_type type = graph->values[*value].type;
        if (node->type->reads_tokens != (type == PT_I64))
            return PT_REFUSE("%s", type == PT_I64
                                       ? "the model's input is tokens, which only an embedding can read"
                                       : "an embedding reads tokens, so it must be the first layer, or read "
                                         "from=input after one that is");
        if (type != PT_I64 && type != graph->type)
            PT_TRY(adapt(graph, node, &pt_rounding_layer, value));
        PT_TRY(bring_into_order(graph, node, channels_last, value));
    }
    return PT_OK;
}

pt_status pt_builder_add(pt_builder *builder, pt_node part, int *value) {
    memcpy(part.name, builder->layer->name, sizeof part.name);
    part.kind = builder->layer->kind;
    part.tie = -1;
    PT_TRY(adapt_inputs(builder->graph, &part));
    PT_TRY(pt_graph_append(builder->graph, &part));
    *value = builder->graph->node_count;
    return PT_OK;
}

static pt_status add_layer(pt_graph *graph, const pt_layer_spec *spec) {
    pt_node layer = {0};
    PT_TRY(pt_node_parse(&layer, spec, graph));
    layer.kind = layer.type->name;
    PT_TRY(adapt_inputs(graph, &layer));
    graph->layer_count++;
    if (!layer.type->expand) {
        PT_TRY(pt_graph_append(graph, &layer));
        return !layer.has_std || (has_matrix(&graph->nodes[graph->node_count - 1]) && layer.tie < 0)
                   ? PT_OK
                   : PT_REFUSE("std is for a layer with a matrix or filters of its own");
    }
    pt_shape inputs[PT_MAX_LAYER_INPUTS];
    list_shapes(graph, &layer, inputs);
    return layer.type->expand(&(pt_builder){graph, &layer}, &layer, inputs);
}

/* Three sizes are an image's, unless a layer that works on the last of them has made them. */
static bool ends_in_an_image(const pt_graph *graph) {
    int value = graph->node_count;
    while (value > 0 && graph->nodes[value - 1].type->order == PT_AS_IT_COMES)
        value = graph->nodes[value - 1].inputs[0];
    return pt_graph_output(graph).rank == 3 &&
           (value == 0 || graph->nodes[value - 1].type->order == PT_CHANNELS_LAST ||
            graph->nodes[value - 1].type == &pt_from_channels_last_layer ||
            graph->nodes[value - 1].type == &pt_reshape_layer);
}

static pt_status adapt_output(pt_graph *graph, bool takes_channels_as_classes) {
    const pt_node last = graph->nodes[graph->node_count - 1];
    int value = graph->node_count;
    graph->has_pixel_classes = takes_channels_as_classes && ends_in_an_image(graph);
    PT_TRY(bring_into_order(graph, &last, graph->has_pixel_classes, &value));
    return graph->has_pixel_classes ? adapt(graph, &last, &pt_pixels_layer, &value) : PT_OK;
}

static pt_status add_layers(pt_graph *graph, const pt_layer_spec *specs, int count, pt_value input,
                            bool takes_channels_as_classes) {
    if (count == 0)
        return PT_REFUSE("the config names no model: set model.preset, or add a [layers] section with a line "
                         "such as 'fc = linear 10'");
    PT_NEW(graph->values, 1);
    graph->values[0] = input;
    for (int i = 0; i < count; i++)
        PT_TRY_AT(add_layer(graph, &specs[i]), "%s: layer %s", specs[i].place, specs[i].name);
    PT_TRY(adapt_output(graph, takes_channels_as_classes));
    graph->values[graph->node_count].last_reader = graph->node_count;
    for (int i = 0, node = 0; i < count; i++) {
        node = pt_graph_layer_end(graph, node);
        if (graph->values[node].last_reader < 0)
            return PT_REFUSE("%s: layer %s: no later layer reads it", specs[i].place, specs[i].name);
    }
    return PT_OK;
}

static pt_status add_preset(pt_graph *graph, const pt_preset_options *preset, pt_value input) {
    pt_layer_spec *specs;
    int count;
    pt_status status = pt_preset_expand(preset, &specs, &count);
    if (status == PT_OK)
        status = add_layers(graph, specs, count, input, false);

    pt_layer_specs_destroy(specs, count);
    return status;
}

static bool matches_only_statistics(const pt_graph *graph, const pt_words *pattern) {
    for (const pt_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        for (int i = 0; i < node->parameter_count; i++)
            if (!node->parameters[i].is_statistic && pt_words_match(pattern, node->parameters[i].name))
                return false;
    return true;
}

static pt_status check_patterns(const pt_graph *graph, const pt_words *patterns) {
    for (int i = 0; i < patterns->count; i++) {
        PT_TRY(pt_graph_match(graph, patterns->items[i]));
        if (matches_only_statistics(graph, &(pt_words){&patterns->items[i], 1}))
            return PT_REFUSE(
                "'%s' matches only running statistics, which aren't trained; they stay as they are if their "
                "layer's weight and bias are frozen",
                patterns->items[i]);
    }
    return PT_OK;
}

static pt_status parse_rate_factor(const char *word, pt_phrase *pattern, double *factor) {
    const char *colon = strrchr(word, ':');
    if (!colon || colon == word)
        return PT_REFUSE("'%s' isn't a pattern with its factor, as *.bias:2 is", word);
    *pattern = pt_phrase_of("%.*s", (int)(colon - word), word);
    pt_text_trim(pattern->text);
    return PT_AT(pt_parse_real(colon + 1 + strspn(colon + 1, " \t"), (pt_bounds){0, 1e30}, factor), "'%s'",
                 word);
}

/* The first match holds, so that goes last. */
static pt_status mark_rate_factors(pt_graph *graph, const pt_words *scales) {
    for (int i = scales->count - 1; i >= 0; i--) {
        pt_phrase pattern;
        double factor;
        PT_TRY(parse_rate_factor(scales->items[i], &pattern, &factor));
        pt_words patterns = {(char *[]){pattern.text}, 1};
        PT_TRY(check_patterns(graph, &patterns));
        for (pt_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
            for (int j = 0; j < node->parameter_count; j++)
                if (pt_words_match(&patterns, node->parameters[j].name))
                    node->parameters[j].rate_factor = (float)factor;
    }
    return PT_OK;
}

/* Muon is for the hidden linear layers, and not for a matrix that one of those shares with any other. */
static void mark_hidden_matrices(pt_graph *graph) {
    pt_node *end = graph->nodes + graph->node_count, *output = end - 1;
    while (output > graph->nodes && !has_matrix(output))
        output--;
    for (pt_node *node = graph->nodes; node < end; node++) {
        bool is_hidden = !node->parameters[PT_WEIGHT].frozen;
        for (const pt_node *user = node->tie < 0 ? node : graph->nodes;
             user < (node->tie < 0 ? node + 1 : end); user++)
            if (user->tie == node->tie)
                is_hidden &= user->type == &pt_linear_layer && strcmp(user->name, output->name) != 0;
        node->parameters[PT_WEIGHT].is_orthogonalised = is_hidden;
        graph->orthogonalises |= is_hidden;
    }
}

static pt_status mark_parameters(pt_graph *graph, const pt_model_options *options) {
    for (int node = 0; node < graph->node_count; node++)
        if (pt_graph_borrows_weight(graph, node))
            graph->nodes[node].parameters[PT_WEIGHT] =
                graph->nodes[graph->nodes[node].tie].parameters[PT_WEIGHT];
    PT_TRY_AT(check_patterns(graph, &options->freeze), "train.freeze");
    PT_TRY_AT(check_patterns(graph, &options->no_decay), "train.no_decay");
    for (pt_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        for (pt_parameter *parameter = node->parameters; parameter < node->parameters + node->parameter_count;
             parameter++) {
            parameter->frozen |=
                options->is_for_inference || pt_words_match(&options->freeze, parameter->name);
            parameter->decays = !pt_words_match(&options->no_decay, parameter->name);
        }
        if (node->sums_when_frozen && graph->has_adapters)
            return PT_REFUSE("%s: statistics=batch can't go with [lora], whose files hold only what trains",
                             node->name);
        bool still_sums = node->sums_when_frozen && !options->is_for_inference;
        if (node->sum_count > 0 && !pt_node_is_trainable(node) &&
            !still_sums) { /* it only scales and shifts */
            node->sum_count = 0;
            node->saves = 0;
        }
    }
    return PT_OK;
}

void pt_graph_trace_gradients(pt_graph *graph, bool input_needs_one) {
    graph->values[0].needs_gradient = input_needs_one;
    for (int node = 0; node < graph->node_count; node++)
        graph->values[node + 1].needs_gradient =
            pt_node_is_trainable(&graph->nodes[node]) || pt_graph_passes_gradient(graph, node);
}

bool pt_model_reads_tokens(const pt_model_options *options) {
    if (options->preset.type)
        return options->preset.type->reads_tokens;
    const pt_words *first = options->layer_count > 0 ? &options->layers[0].words : NULL;
    return first && first->count > 0 && strcasecmp(first->items[0], pt_embedding_layer.name) == 0;
}

bool pt_model_pools_tokens(const pt_model_options *options) {
    bool pools = options->preset.type && options->preset.type->classifier;
    for (const pt_layer_spec *layer = options->layers; layer < options->layers + options->layer_count;
         layer++)
        pools |= layer->words.count > 0 && strcasecmp(layer->words.items[0], "pool") == 0;
    return pools && pt_model_reads_tokens(options);
}

int64_t pt_model_positions(const pt_model_options *options) {
    if (options->preset.type)
        return options->preset.type->reads_tokens ? options->preset.context : 0;
    for (const pt_layer_spec *layer = options->layers; layer < options->layers + options->layer_count;
         layer++)
        if (layer->words.count > 1 && strcasecmp(layer->words.items[0], pt_positions_layer.name) == 0)
            return (int64_t)fmin(strtod(layer->words.items[1], NULL), INT32_MAX);
    return 0;
}

pt_status pt_graph_build(pt_graph *graph, const pt_model_options *options, pt_shape input) {
    const pt_preset_options *preset = &options->preset;
    pt_value first = {.shape = input, .type = pt_model_reads_tokens(options) ? PT_I64 : PT_F32};
    graph->type = pt_precision_type(options->precision);
    graph->preset = preset->type               ? preset->type
                    : options->layer_count > 0 ? pt_preset_named_like(options->layers[0].name)
                                               : NULL;
    graph->slices = 1;

    if (preset->type && options->layer_count > 0)
        return PT_REFUSE("%s: model.preset and [layers] are both set; keep one", options->layers[0].place);
    PT_TRY(preset->type ? add_preset(graph, preset, first)
                        : add_layers(graph, options->layers, options->layer_count, first,
                                     options->takes_channels_as_classes));
    PT_TRY(pt_lora_apply(graph, &options->lora));
    PT_TRY(mark_parameters(graph, options));
    if (!options->is_for_inference)
        PT_TRY_AT(mark_rate_factors(graph, &options->lr_scale), "train.lr_scale");
    if (options->uses_muon)
        mark_hidden_matrices(graph);
    pt_graph_fuse(graph);
    pt_graph_trace_gradients(graph, false);
    return PT_OK;
}
