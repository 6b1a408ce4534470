#include "models/graph.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

static pt_status parse_source(const char *name, const pt_graph *graph, int *value) {
    int node = pt_graph_find(graph, name);
    if (node < 0 && strcmp(name, "input") != 0)
        return PT_REFUSE("no earlier layer is named '%s'%s", name, pt_graph_suggest(graph, name).text);
    *value = node < 0 ? 0 : pt_graph_layer_end(graph, node);
    return PT_OK;
}

static pt_status parse_tie(const char *name, const pt_graph *graph, int *tie) {
    int value;
    PT_TRY(parse_source(name, graph, &value));
    const pt_node *other = value > 0 ? &graph->nodes[value - 1] : NULL;
    if (!other || other->part[0] || (other->type != &pt_linear_layer && other->type != &pt_embedding_layer))
        return PT_REFUSE("'%s' is neither a linear layer nor an embedding", name);
    *tie = other->tie >= 0 ? other->tie : value - 1;
    return PT_OK;
}

static pt_status parse_sizes(const char *text, pt_bounds bounds, pt_words *words, double *sizes) {
    PT_TRY(pt_words_split(words, text, ",()"));
    if (words->count == 0 || words->count >= PT_MAX_RANK)
        return PT_REFUSE("it takes 1 to %d sizes, as in 16,7,7", PT_MAX_RANK - 1);
    for (int i = 0; i < words->count; i++) {
        int64_t size = -1;
        if (strcmp(words->items[i], "-1") != 0)
            PT_TRY(pt_parse_integer(words->items[i], bounds, &size));
        sizes[i] = (double)size;
    }
    return PT_OK;
}

static pt_status parse_option(pt_node *node, int index, const char *text, const pt_graph *graph) {
    const pt_layer_option *option = &node->type->options[index];
    int64_t integer;
    bool boolean;
    int choice;
    switch (option->kind) {
    case PT_OPTION_INTEGER:
        if (strchr(text, ',') && node->type->order == PT_CHANNELS_LAST)
            return PT_REFUSE("it takes one number, without commas: kernels, strides and padding are square");
        PT_TRY(pt_parse_integer(text, option->bounds, &integer));
        node->options[index] = (double)integer;
        return PT_OK;
    case PT_OPTION_BOOLEAN:
        PT_TRY(pt_parse_boolean(text, &boolean));
        node->options[index] = boolean;
        return PT_OK;
    case PT_OPTION_CHOICE:
        PT_TRY(pt_parse_choice(text, option->choices, &choice));
        node->options[index] = choice;
        return PT_OK;
    case PT_OPTION_SIZES: {
        pt_words words = {0};
        pt_status status = parse_sizes(text, option->bounds, &words, node->options);
        pt_words_destroy(&words);
        return status;
    }
    case PT_OPTION_LAYER:
        return parse_source(text, graph, &node->inputs[node->input_count++]);
    case PT_OPTION_TIE:
        return parse_tie(text, graph, &node->tie);
    default:
        return pt_parse_real(text, option->bounds, &node->options[index]);
    }
}

enum { FROM = PT_MAX_LAYER_OPTIONS, STD, OPTIONS }; /* every type takes these, as if after its own */

static const char *option_name(const pt_layer_type *type, int index) {
    return index == FROM ? "from" : index == STD ? "std" : type->options[index].name;
}

/* Files a word under the option that it names, or else under the next required one. */
static pt_status assign_word(const pt_layer_type *type, const char *word, const char *texts[OPTIONS]) {
    const char *equals = strchr(word, '=');
    pt_phrase key = pt_phrase_of("%.*s", equals ? (int)(equals - word) : 0, word);
    pt_spelling spelling = {.typed = key.text};
    for (int i = 0; i < OPTIONS; i++) {
        const char *name = option_name(type, i);
        if (!name)
            continue;
        pt_spelling_offer(&spelling, name);
        if (equals ? strcasecmp(key.text, name) != 0 : i >= FROM || texts[i] || type->options[i].fallback)
            continue;
        if (texts[i])
            return PT_REFUSE("%s is given twice", name);
        texts[i] = equals ? equals + 1 : word;
        return PT_OK;
    }
    if (!equals)
        return PT_REFUSE("'%s' is one argument too many for %s; input sizes are inferred, and options are "
                         "written as key=value",
                         word, type->name);
    return PT_REFUSE("%s has no option '%s'%s", type->name, key.text, pt_spelling_hint(&spelling).text);
}

static pt_status check_name(const char *name, const pt_graph *graph) {
    if (strlen(name) >= PT_NAME_SIZE)
        return PT_REFUSE("a layer's name has at most %d bytes", PT_NAME_SIZE - 1);
    if (strcmp(name, "input") == 0)
        return PT_REFUSE("'input' is the name of the model's input; choose another");
    if (name[strcspn(name, " \t,=:;#*?[]\"'\\")] != '\0')
        return PT_REFUSE("a layer's name can't hold spaces, quotes or any of , = : ; # * ? [ ] \\");
    return pt_graph_find(graph, name) < 0 ? PT_OK : PT_REFUSE("an earlier layer has this name too");
}

pt_status pt_node_parse(pt_node *node, const pt_layer_spec *spec, const pt_graph *graph) {
    PT_TRY(check_name(spec->name, graph));
    node->tie = -1;
    snprintf(node->name, sizeof node->name, "%s", spec->name);
    if (spec->words.count == 0)
        return PT_REFUSE("it needs a type, as in '%s = linear 128'", spec->name);
    node->type = spec->type;
    if (!node->type)
        PT_TRY(pt_layer_type_find(spec->words.items[0], &node->type));

    const char *texts[OPTIONS] = {0};
    pt_phrase sizes = {""}; /* which people also part with spaces */
    for (int i = 1; i < spec->words.count; i++)
        if (node->type->options[0].kind == PT_OPTION_SIZES && !strchr(spec->words.items[i], '='))
            pt_phrase_append(&sizes, ",%s", spec->words.items[i]);
        else
            PT_TRY(assign_word(node->type, spec->words.items[i], texts));
    if (sizes.text[0])
        PT_TRY(assign_word(node->type, sizes.text, texts));
    node->inputs[node->input_count++] = graph->node_count;
    if (texts[FROM])
        PT_TRY(parse_source(texts[FROM], graph, &node->inputs[0]));
    node->has_std = texts[STD] != NULL;
    if (texts[STD])
        PT_TRY_AT(pt_parse_real(texts[STD], (pt_bounds){0, 1e30}, &node->std), "std");
    for (int i = 0; i < PT_MAX_LAYER_OPTIONS && node->type->options[i].name; i++) {
        const pt_layer_option *option = &node->type->options[i];
        if (!texts[i] && !option->fallback)
            return PT_REFUSE("%s needs its argument '%s'", node->type->name, option->name);
        if (!texts[i] && strcmp(option->fallback, PT_UNSET) == 0)
            node->options[i] = -1;
        else if (texts[i] || *option->fallback)
            PT_TRY_AT(parse_option(node, i, texts[i] ? texts[i] : option->fallback, graph), "%s",
                      option->name);
    }
    return PT_OK;
}
