#include "models/state_dict.h"

#include "models/presets/presets.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static const char *optional_prefix(const pt_graph *graph) {
    return graph->preset && graph->preset->optional_prefix ? graph->preset->optional_prefix : "";
}

static bool is_ignored(const pt_graph *graph, const char *name) {
    for (int i = 0; graph->preset && i < PT_LENGTH(graph->preset->ignored); i++)
        if (graph->preset->ignored[i] && fnmatch(graph->preset->ignored[i], name, 0) == 0)
            return true;
    return fnmatch("*.num_batches_tracked", name, 0) == 0;
}

pt_shape pt_parameter_file_shape(const pt_parameter *parameter) {
    pt_shape shape = pt_parameter_whole_shape(parameter);
    return parameter->file_shape.rank > 0     ? parameter->file_shape
           : parameter->is_transposed_in_file ? PT_SHAPE(shape.size[1], shape.size[0])
                                              : shape;
}

bool pt_parameter_is_reordered(const pt_parameter *parameter) {
    return parameter->is_transposed_in_file || parameter->shape.rank == 4;
}

/* Either difference is a transposition: of the whole matrix, or of each filter's channels and taps. */
pt_transposition pt_parameter_transposition(const pt_parameter *parameter) {
    pt_shape shape = pt_parameter_whole_shape(parameter);
    return (pt_transposition){
        parameter->is_transposed_in_file ? shape.size[0] : shape.size[2] * shape.size[3], shape.size[1]};
}

void pt_parameter_reorder(const pt_parameter *parameter, bool to_file, const float *from, pt_range elements,
                          float *to) {
    pt_transposition kept = pt_parameter_transposition(parameter);
    int64_t rows = to_file ? kept.columns : kept.rows, columns = to_file ? kept.rows : kept.columns;
    int64_t column = elements.first % columns, row = elements.first / columns % rows;
    from += elements.first - row * columns - column;
    for (int64_t i = 0; i < elements.count; i++) {
        to[i] = from[column * rows + row];
        if (++column < columns)
            continue;
        column = 0;
        row = (row + 1) % rows;
        from += row == 0 ? rows * columns : 0;
    }
}

static pt_phrase alias_of(const pt_node *node) {
    return pt_phrase_of("%s.weight", node->name);
}

/* PEFT wants a tied weight under each of its names. */
pt_status pt_saved_tensors_list(const pt_graph *graph, pt_saved_tensors *tensors) {
    PT_NEW(tensors->items, graph->node_count * PT_MAX_LAYER_PARAMETERS);
    PT_NEW(tensors->headers, graph->node_count * PT_MAX_LAYER_PARAMETERS);
    for (int node = 0; node < graph->node_count; node++)
        for (int i = 0; i < graph->nodes[node].parameter_count; i++) {
            const pt_parameter *parameter = &graph->nodes[node].parameters[i];
            bool is_alias = i == PT_WEIGHT && pt_graph_borrows_weight(graph, node);
            if (parameter->is_of_base || (is_alias && !graph->has_adapters))
                continue;
            int place = tensors->names.count;
            PT_TRY(pt_words_append(
                &tensors->names, pt_phrase_of("%s%.300s", graph->has_adapters ? PT_PEFT_PREFIX : "",
                                              is_alias ? alias_of(&graph->nodes[node]).text : parameter->name)
                                     .text));
            tensors->items[place] = (pt_saved_tensor){parameter, node, i};
            tensors->headers[place] = (pt_named_array){
                tensors->names.items[place], {.type = PT_F32, .shape = pt_parameter_file_shape(parameter)}};
        }
    return PT_OK;
}

void pt_saved_tensors_destroy(pt_saved_tensors *tensors) {
    free(tensors->items);
    free(tensors->headers);
    pt_words_destroy(&tensors->names);
}

bool pt_file_holds_adapters(const pt_safetensors *file) {
    return file->count > 0 && strncmp(file->tensors[0].name, PT_PEFT_PREFIX, strlen(PT_PEFT_PREFIX)) == 0;
}

bool pt_file_supplies(const pt_safetensors *file, const pt_skipping *skipping,
                      const pt_parameter *parameter) {
    bool holds = pt_file_holds_adapters(file) ? !parameter->is_of_base
                 : skipping->has_adapter_file ? parameter->is_of_base
                                              : !parameter->is_adapter;
    return holds && !pt_words_match(&skipping->in_model, parameter->name);
}

static const pt_array *find(const pt_safetensors *file, const char *name) {
    const pt_array *found = pt_safetensors_find(
        file, pt_file_holds_adapters(file) ? pt_phrase_of(PT_PEFT_PREFIX "%.300s", name).text : name);
    const char *norm = found ? NULL : strstr(name, "LayerNorm.");
    if (!norm)
        return found;
    return pt_safetensors_find(file, pt_phrase_of("%.*sLayerNorm.%s", (int)(norm - name), name,
                                                  strstr(norm, "weight") ? "gamma" : "beta")
                                         .text); /* as the first BERTs have them */
}

static const char *without_prefix(const pt_graph *graph, const char *name) {
    const char *prefix = optional_prefix(graph);
    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : name;
}

const pt_array *pt_graph_find_in_file(const pt_graph *graph, const pt_safetensors *file, const char *name) {
    const pt_array *found = find(file, name);
    found = found ? found : find(file, without_prefix(graph, name));
    /* Of tied tensors, a library may have saved any one. */
    for (int node = 0; node < graph->node_count && !found; node++)
        if (pt_graph_borrows_weight(graph, node) &&
            strcmp(graph->nodes[node].parameters[PT_WEIGHT].name, name) == 0)
            found = find(file, alias_of(&graph->nodes[node]).text);
    return found;
}

static pt_status check_parameter(const pt_graph *graph, const pt_safetensors *file,
                                 const pt_parameter *wanted) {
    const pt_array *found = pt_graph_find_in_file(graph, file, wanted->name);
    pt_shape shape = pt_parameter_file_shape(wanted);
    pt_spelling spelling = {.typed = wanted->name};
    for (int i = 0; i < file->count && !found; i++)
        pt_spelling_offer(&spelling, file->tensors[i].name);
    if (!found)
        return PT_REFUSE("it has no tensor %s%s%s", wanted->name,
                         spelling.nearest ? "; its nearest name is " : "",
                         spelling.nearest ? spelling.nearest : "");
    if (!pt_shape_equal(found->shape, shape))
        return PT_REFUSE("its %s has the shape %s, but the model's has %s; for fine-tuning, train.init_skip "
                         "leaves a tensor out",
                         wanted->name, pt_shape_text(found->shape).text, pt_shape_text(shape).text);
    if (!pt_type_is_real(found->type))
        return PT_REFUSE("its %s has the type %s; weights are floating-point numbers", wanted->name,
                         pt_type_name(found->type));
    return PT_OK;
}

/* A file may repeat a tied weight under its other names, but a different one there means an untied model. */
static pt_status check_alias(const pt_graph *graph, const pt_safetensors *file, const pt_named_array *alias,
                             const char *original) {
    const pt_array *first = pt_graph_find_in_file(graph, file, original), *second = &alias->array;
    if (!first || (first->type == second->type && pt_shape_equal(first->shape, second->shape) &&
                   memcmp(first->data, second->data, (size_t)pt_array_bytes(first)) == 0))
        return PT_OK;
    return PT_REFUSE("its %s differs from its %s, to which the model ties it", alias->name, original);
}

static ptrdiff_t place_of(const pt_safetensors *file, const pt_array *array) {
    return ((const char *)array - (const char *)&file->tensors[0].array) / (ptrdiff_t)sizeof *file->tensors;
}

/* Marks the file's tensors that are the model's, under any of their names. */
static pt_status mark_known(const pt_graph *graph, const pt_safetensors *file, bool *is_known) {
    for (int index = 0; index < graph->node_count; index++) {
        const pt_node *node = &graph->nodes[index];
        for (int i = 0; i < node->parameter_count; i++) {
            const char *name = node->parameters[i].name;
            const pt_array *found[] = {find(file, name), find(file, without_prefix(graph, name))};
            for (int which = 0; which < 2; which++)
                if (found[which])
                    is_known[place_of(file, found[which])] |=
                        !node->parameters[i].is_of_base || !pt_file_holds_adapters(file);
        }
        const pt_array *alias =
            pt_graph_borrows_weight(graph, index) ? find(file, alias_of(node).text) : NULL;
        if (pt_graph_borrows_weight(graph, index) && pt_file_holds_adapters(file) &&
            !alias != !find(file, node->parameters[PT_WEIGHT].name))
            return PT_REFUSE(
                "it has only one of %s and %s, which the model ties; merge it with PEFT, and use that model",
                node->parameters[PT_WEIGHT].name, alias_of(node).text);
        if (alias && !is_known[place_of(file, alias)]) {
            PT_TRY(check_alias(graph, file, &file->tensors[place_of(file, alias)],
                               node->parameters[PT_WEIGHT].name));
            is_known[place_of(file, alias)] = true;
        }
    }
    return PT_OK;
}

static bool is_skipped(const pt_graph *graph, const pt_words *patterns, const char *name_in_file) {
    return pt_words_match(patterns, name_in_file) ||
           pt_words_match(patterns, pt_phrase_of("%s%s", optional_prefix(graph), name_in_file).text);
}

/* Weights of 8 bits that come with scales mean nothing without them. */
static pt_status check_unscaled(const pt_safetensors *file) {
    const char *scale = NULL;
    bool has_quarters = false;
    for (const pt_named_array *tensor = file->tensors; tensor < file->tensors + file->count; tensor++) {
        has_quarters |= tensor->array.type >= PT_F8_E4M3;
        if (strstr(tensor->name, "weight_scale") || strstr(tensor->name, "scale_weight"))
            scale = tensor->name;
    }
    return has_quarters && scale
               ? PT_REFUSE("it is quantised, with scales such as %s; save it dequantised", scale)
               : PT_OK;
}

static pt_status check_extras(const pt_graph *graph, const pt_safetensors *file, const pt_words *skipped,
                              bool *is_known) {
    for (int i = 0; i < file->count; i++)
        is_known[i] =
            is_skipped(graph, skipped, file->tensors[i].name) || is_ignored(graph, file->tensors[i].name);
    PT_TRY(mark_known(graph, file, is_known));
    for (int i = 0; i < file->count; i++)
        if (!is_known[i])
            return PT_REFUSE(
                strstr(file->tensors[i].name, ".base_layer.")
                    ? "its %s would replace a weight of the base; if that is unchanged, save the adapter "
                      "with save_embedding_layers=False, and otherwise merge it with PEFT"
                    : "it has a tensor %s that the model hasn't; train.init_skip leaves a tensor out",
                file->tensors[i].name);
    return PT_OK;
}

pt_status pt_graph_check_file(const pt_graph *graph, const pt_safetensors *file,
                              const pt_skipping *skipping) {
    const pt_words *skipped = &skipping->in_model;
    PT_TRY(check_unscaled(file));
    if (pt_file_holds_adapters(file) && !graph->has_adapters)
        return PT_REFUSE("it holds LoRA adapters, and the model has none; name it as train.init, with its "
                         "adapter_config.json beside it");
    for (int i = 0; i < skipped->count; i++) {
        bool matches_file = false;
        for (int j = 0; j < file->count; j++)
            matches_file |= is_skipped(graph, &(pt_words){&skipped->items[i], 1}, file->tensors[j].name);
        if (!matches_file)
            PT_TRY_AT(pt_graph_match(graph, skipped->items[i]), "train.init_skip");
    }
    for (const pt_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        for (int i = 0; i < node->parameter_count; i++)
            if (pt_file_supplies(file, skipping, &node->parameters[i]))
                PT_TRY(check_parameter(graph, file, &node->parameters[i]));
    bool *is_known;
    PT_NEW(is_known, file->count);
    pt_status status = check_extras(graph, file, &skipping->in_file, is_known);
    free(is_known);
    return status;
}

uint64_t pt_graph_hash_in_file(const pt_graph *graph, const pt_safetensors *file, int node, int parameter) {
    const pt_parameter *own = &graph->nodes[node].parameters[parameter];
    if (!own->is_of_base || (parameter == PT_WEIGHT && pt_graph_borrows_weight(graph, node)))
        return 0;
    const pt_array *array = pt_graph_find_in_file(graph, file, own->name);
    return XXH3_64bits_withSeed(array->data, (size_t)pt_array_bytes(array),
                                XXH3_64bits(own->name, strlen(own->name)));
}
