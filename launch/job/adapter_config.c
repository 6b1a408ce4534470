#include "launch/job/adapter_config.h"

#include "launch/config/config.h"
#include "launch/config/schema.h"
#include "models/lora.h"
#include "models/presets/presets.h"
#include "models/state_dict.h"
#include "runtime/io/formats/weights_source.h"
#include "runtime/io/net/hub.h"

#include <math.h>
#include <string.h>

static void add_once(json_t *list, const char *name, size_t length) {
    json_t *entry = json_stringn(name, length);
    for (size_t i = 0; i < json_array_size(list) && entry; i++)
        if (json_equal(json_array_get(list, i), entry)) {
            json_decref(entry);
            return;
        }
    json_array_append_new(list, entry);
}

pt_status pt_adapter_config_resolve(json_t *document, const pt_safetensors *file) {
    for (const pt_named_array *tensor = file->tensors; tensor < file->tensors + file->count; tensor++)
        if (strstr(tensor->name, ".lora_embedding_"))
            return PT_REFUSE("it adapts an embedding, and ptrain adapts only linear layers; merge it with "
                             "PEFT, and use that model");
    json_t *targets = json_array(), *whole = json_array();
    for (int i = 0; i < file->count && pt_file_holds_adapters(file); i++) {
        const char *name = file->tensors[i].name;
        name += strnlen(name, strlen(PT_PEFT_PREFIX));
        const char *adapter = strstr(name, ".lora_"), *end = adapter ? adapter : strrchr(name, '.');
        if (end && !strstr(name, ".base_layer."))
            add_once(adapter ? targets : whole, name, (size_t)(end - name));
    }
    json_object_set_new(document, "target_modules", targets);
    json_object_set_new(document, "modules_to_save", whole);
    return PT_OK;
}

static bool is_off(const json_t *value) {
    return json_is_null(value) || json_is_false(value) ||
           (json_is_object(value) && json_object_size(value) == 0) ||
           (json_is_array(value) && json_array_size(value) == 0);
}

/* Any key that isn't known here may change the arithmetic, as use_dora and rank_pattern do. */
static pt_status check_keys(json_t *document) {
    static const char known[] =
        "r lora_alpha lora_dropout use_rslora target_modules modules_to_save base_model_name_or_path "
        "revision exclude_modules layers_to_transform layers_pattern ensure_weight_tying fan_in_fan_out "
        "task_type inference_mode auto_mapping peft_version runtime_config megatron_core qalora_group_size "
        "eva_config " PT_ADAPTER_QUANTISATION;
    static const struct {
        const char *key, *values;
    } choices[] = {{"peft_type", "LORA"}, {"bias", "none"}, {"init_lora_weights", "gaussian eva orthogonal"}};
    const char *key;
    json_t *value;
    json_object_foreach (document, key, value) {
        bool is_fine = is_off(value) || pt_word_is_among(key, known) ||
                       (strcmp(key, "init_lora_weights") == 0 && json_is_true(value));
        for (int i = 0; i < PT_LENGTH(choices); i++)
            is_fine |= strcmp(key, choices[i].key) == 0 &&
                       pt_word_is_among(json_string_value(value), choices[i].values);
        if (!is_fine)
            return PT_REFUSE(
                "it sets %.60s%s%.40s, which ptrain doesn't compute; merge it with PEFT, and use that model",
                key, json_is_string(value) ? " to " : "",
                json_is_string(value) ? json_string_value(value) : "");
    }
    return PT_OK;
}

static pt_status adopt_number(pt_config *config, const char *name, double own, double wanted) {
    const char *text = pt_config_text(config, "lora", name);
    if (!text)
        return pt_config_set(config, "lora", name, pt_phrase_of("%.17g", wanted).text);
    return (float)own == (float)wanted
               ? PT_OK
               : PT_REFUSE("its %s is %g, and lora.%s is %s; set that to the same, or leave it out", name,
                           wanted, name, text);
}

static pt_status adopt_modules(const json_t *list, pt_words *modules) {
    for (size_t i = modules->count > 0 ? SIZE_MAX : 0; i < json_array_size(list); i++)
        PT_TRY(pt_words_append(modules, json_string_value(json_array_get(list, i))));
    return PT_OK;
}

pt_status pt_adapter_config_adopt(const json_t *document, pt_config *config) {
    pt_lora_options *lora = &config->model.lora;
    const json_t *rank = json_object_get(document, "r"), *alpha = json_object_get(document, "lora_alpha");
    PT_TRY(check_keys((json_t *)document));
    if (!json_is_integer(rank) || !json_is_number(alpha))
        return PT_REFUSE("it lacks r or lora_alpha");
    PT_TRY(adopt_number(config, "rank", (double)lora->rank, json_number_value(rank)));
    double root = json_is_true(json_object_get(document, "use_rslora")) ? sqrt(json_number_value(rank)) : 1;
    PT_TRY(adopt_number(config, "alpha", lora->alpha, json_number_value(alpha) * root));
    if (!pt_config_text(config, "lora", "dropout"))
        PT_TRY(
            adopt_number(config, "dropout", 0, json_number_value(json_object_get(document, "lora_dropout"))));
    const char *quantisation = json_string_value(json_object_get(document, PT_ADAPTER_QUANTISATION));
    if (quantisation && !pt_config_text(config, "lora", "quantize"))
        PT_TRY(pt_config_set(config, "lora", "quantize", quantisation));
    PT_TRY(adopt_modules(json_object_get(document, "target_modules"), &lora->targets));
    return adopt_modules(json_object_get(document, "modules_to_save"), &lora->modules_to_save);
}

pt_status pt_adapter_config_find_base(const json_t *document, char **name) {
    const char *base = json_string_value(json_object_get(document, "base_model_name_or_path")),
               *revision = json_string_value(json_object_get(document, "revision"));
    if (!base || !*base)
        return PT_OK;
    if (!revision && pt_file_exists(base))
        return pt_path_resolve(NULL, base, name);
    if (strchr("/.~", *base))
        return PT_REFUSE("its base, %s, isn't there; set lora.base to where it is now", base);
    return pt_text_set(name, "hf:%s%s%s", base, revision ? "@" : "", revision ? revision : "");
}

static json_t *describe_base(const pt_config *config) {
    const pt_key *key;
    bool is_inherited = config->origin.adapter != NULL;
    if (!config->train.base ||
        pt_key_find(is_inherited ? "lora" : "train", is_inherited ? "base" : "init", &key) != PT_OK)
        return json_pack("{s:n}", "base_model_name_or_path");
    const char *pinned = config->settings[key - pt_keys].pinned, *path = config->train.base;
    if (pinned)
        return json_pack("{s:s%, s:s}", "base_model_name_or_path", pinned + strlen("hf:"),
                         strcspn(pinned, "@") - strlen("hf:"), "revision", pt_hub_commit_in(pinned));
    size_t file = pt_path_has_suffix(path, "/" PT_WEIGHTS_NAME) ? strlen("/" PT_WEIGHTS_NAME)
                                                                : 0; /* PEFT wants a folder */
    return json_pack("{s:s%}", "base_model_name_or_path", path, strlen(path) - file);
}

static const char *last_part(const char *module) {
    return strrchr(module, '.') ? strrchr(module, '.') + 1 : module;
}

static bool is_adapted(const pt_graph *graph, int node) {
    return graph->nodes[node].parameter_count > 0 && pt_lora_find(graph, node, &(int){0}, &(int){0});
}

/* As "q_proj" where every module of that name is adapted, which servers expect; else by whole names. */
static json_t *list_targets(const pt_graph *graph) {
    json_t *others = json_object(), *targets = json_array();
    for (int node = 0; node < graph->node_count; node++)
        if (graph->nodes[node].parameter_count > 0 && !is_adapted(graph, node))
            json_object_set_new(others, last_part(pt_graph_module_name(graph, node).text), json_true());
    for (int node = 0; node < graph->node_count; node++) {
        if (!is_adapted(graph, node))
            continue;
        pt_phrase module = pt_graph_module_name(graph, node);
        const char *name =
            json_object_get(others, last_part(module.text)) ? module.text : last_part(module.text);
        add_once(targets, name, strlen(name));
    }
    json_decref(others);
    return targets;
}

json_t *pt_adapter_config_describe(const pt_config *config, const pt_graph *graph) {
    if (!graph->has_adapters)
        return NULL;
    const pt_lora_options *lora = &config->model.lora;
    json_t *whole = json_array();
    bool is_transposed = false;
    for (int node = 0; node < graph->node_count; node++) {
        const pt_parameter *weight = &graph->nodes[node].parameters[PT_WEIGHT];
        is_transposed |= weight->is_transposed_in_file;
        if (graph->nodes[node].parameter_count == 0 || weight->is_of_base || weight->is_adapter)
            continue;
        json_array_append_new(whole, json_string(pt_graph_module_name(graph, node).text));
    }
    json_t *document = json_pack(
        "{s:s, s:s?, s:I, s:o, s:f, s:o, s:o, s:b, s:s, s:b}", "peft_type", "LORA", "task_type",
        !graph->preset || !graph->preset->reads_tokens ? NULL
        : graph->preset->classifier                    ? "SEQ_CLS"
                                                       : "CAUSAL_LM",
        "r", (json_int_t)lora->rank, "lora_alpha",
        lora->alpha == floor(lora->alpha) && lora->alpha < INT32_MAX ? json_integer((json_int_t)lora->alpha)
                                                                     : json_real(lora->alpha),
        "lora_dropout", lora->dropout, "target_modules", list_targets(graph), "modules_to_save",
        json_array_size(whole) > 0 ? json_incref(whole) : json_null(), "fan_in_fan_out", is_transposed,
        "bias", "none", "inference_mode", true);
    json_decref(whole);
    json_object_update_new(document, describe_base(config));
    if (lora->quantisation != PT_UNQUANTISED)
        json_object_set_new(document, PT_ADAPTER_QUANTISATION,
                            json_string(pt_quantisation_names[lora->quantisation]));
    return document;
}
