#include "launch/pretrained.h"

#include "runtime/io/hub.h"
#include "runtime/io/weights_source.h"

#include <inttypes.h>
#include <string.h>

/* clang-format off */
static const struct {
    const char *theirs, *ours;
    size_t offset;
} gpt2_sizes[] = {
    {"n_head",      "heads",   offsetof(pt_preset_options, heads)},
    {"n_layer",     "layers",  offsetof(pt_preset_options, layers)},
    {"n_embd",      "width",   offsetof(pt_preset_options, width)},
    {"n_positions", "context", offsetof(pt_preset_options, context)},
    {"vocab_size",  "vocab",   offsetof(pt_preset_options, vocab)},
};
/* clang-format on */

/* The path is absolute. */
static pt_path folder_of(const char *path) {
    pt_path folder;
    snprintf(folder.text, sizeof folder.text, "%.*s",
             (int)(pt_is_folder(path) ? strlen(path) : (size_t)(strrchr(path, '/') - path)), path);
    return folder;
}

/* Weights that can't be opened have none; loading them will say why. */
static pt_status read_notes(const char *path, char **notes) {
    pt_weights_source source = {0};
    const char *text = pt_weights_source_open(&source, path) == PT_OK && source.file_count > 0
                           ? pt_safetensors_notes(source.files)
                           : NULL;
    pt_status status = pt_text_set(notes, "%s", text ? text : "");
    pt_weights_source_close(&source);
    return status;
}

/* From the weights' own notes, which stay with them when they are copied, or else from config.json. */
static json_t *read_gpt2_description(const char *init) {
    char *text = NULL;
    json_t *notes = read_notes(init, &text) == PT_OK ? json_loads(text, 0, NULL) : NULL;
    json_t *description = notes
                              ? json_incref(json_object_get(notes, "gpt2"))
                              : json_load_file(pt_path_in(folder_of(init).text, "config.json").text, 0, NULL);
    free(text);
    json_decref(notes);
    const char *type = json_string_value(json_object_get(description, "model_type"));
    if (type && strcmp(type, "gpt2") == 0)
        return description;
    json_decref(description);
    return NULL;
}

static pt_status adopt_gpt2(json_t *theirs, pt_config *config) {
    for (int i = 0; i < PT_LENGTH(gpt2_sizes); i++) {
        json_t *size = json_object_get(theirs, gpt2_sizes[i].theirs);
        long long wanted = json_integer_value(size),
                  own = *(int64_t *)((char *)&config->model.preset + gpt2_sizes[i].offset);
        bool may_differ = i > 0 && config->train.init_skip.count > 0; /* no tensor's shape shows the heads */
        if (json_is_integer(size) && !pt_config_text(config, "model", gpt2_sizes[i].ours))
            PT_TRY(pt_config_set(config, "model", gpt2_sizes[i].ours, pt_phrase_of("%lld", wanted).text));
        else if (json_is_integer(size) && wanted != own && !may_differ)
            return PT_REFUSE("its %s is %lld, but the model has %lld; set model.%s to that, or leave it out",
                             gpt2_sizes[i].theirs, wanted, own, gpt2_sizes[i].ours);
    }
    const char *activation = json_string_value(json_object_get(theirs, "activation_function"));
    json_t *epsilon = json_object_get(theirs, "layer_norm_epsilon");
    if (activation && strcmp(activation, "gelu_new") != 0 && strcmp(activation, "gelu_pytorch_tanh") != 0)
        return PT_REFUSE("its activation_function is %s, and the preset has only gelu_new", activation);
    if (json_is_number(epsilon) && (float)json_number_value(epsilon) != 1e-5F)
        return PT_REFUSE("its layer_norm_epsilon is %g, and the preset has only 1e-5",
                         json_number_value(epsilon));
    if (json_is_true(json_object_get(theirs, "scale_attn_by_inverse_layer_idx")) ||
        json_is_false(json_object_get(theirs, "scale_attn_weights")))
        return PT_REFUSE("it scales attention otherwise than the preset does");
    return PT_OK;
}

static pt_status fetch(char **name, const pt_listener *listener) {
    char *folder = NULL;
    if (!*name || !pt_hub_is_name(*name))
        return PT_OK;
    pt_status status = pt_hub_fetch(*name, listener, &folder);
    if (status == PT_OK)
        status = pt_text_set(name, "%s", folder);
    free(folder);
    return status;
}

pt_status pt_pretrained_complete(pt_config *config, const pt_listener *listener) {
    PT_TRY_AT(fetch(&config->train.init, listener), "train.init");
    PT_TRY_AT(fetch(&config->data.tokenizer, listener), "data.tokenizer");
    if (!config->train.init || !config->model.preset.is_set || config->model.preset.kind != PT_GPT2)
        return PT_OK;
    json_t *description = read_gpt2_description(config->train.init);
    pt_status status = adopt_gpt2(description, config);
    json_decref(description);
    PT_TRY_AT(status, "the config.json of %s", config->train.init);
    return PT_OK;
}

static pt_status share_notes(const char *init, pt_world *world, char **text) {
    pt_status status = !world || world->rank == 0 ? read_notes(init, text) : PT_OK;
    if (!world)
        return status;
    PT_TRY(pt_world_agree(world, status));
    int size = *text ? (int)strlen(*text) + 1 : 0;
    PT_TRY(pt_world_broadcast(world, &size, sizeof size, 0));
    if (!*text)
        PT_NEW(*text, size);
    return pt_world_broadcast(world, *text, size, 0);
}

static const char *trained_tokenizer(const pt_pretrained *pretrained) {
    return json_string_value(json_object_get(json_object_get(pretrained->notes, "data"), "tokenizer"));
}

bool pt_pretrained_reads_bytes(const pt_pretrained *pretrained, const pt_config *config) {
    const char *tokenizer = config->data.tokenizer ? config->data.tokenizer : trained_tokenizer(pretrained);
    return tokenizer && strcmp(tokenizer, PT_BYTE_TOKENS) == 0;
}

/* One that merely lies beside the weights needn't be usable unless there is a text. */
static pt_status open_tokenizer(pt_pretrained *pretrained, const pt_config *config) {
    const char *named = config->data.tokenizer, *path = named ? named : config->train.init;
    if (!path || !pt_model_reads_tokens(&config->model) || pt_pretrained_reads_bytes(pretrained, config))
        return PT_OK;
    pt_path folder = folder_of(path);
    if (named && (!pt_file_exists(named) || !pt_bpe_is_in(folder.text)))
        return PT_REFUSE("data.tokenizer is neither bytes, nor hf:OWNER/NAME, nor a folder with "
                         "tokenizer.json or with vocab.json and merges.txt: %s",
                         named);
    pt_status status = pt_bpe_is_in(folder.text) ? pt_bpe_open(folder.text, &pretrained->bpe) : PT_REFUSED;
    if (status == PT_OK)
        return pt_text_set(&pretrained->tokenizer_folder, "%s", folder.text);
    pt_bpe_close(pretrained->bpe);
    pretrained->bpe = NULL;
    return named ? status : PT_OK;
}

static pt_status parse_notes(pt_pretrained *pretrained, const pt_config *config, const char *text) {
    pretrained->notes = text && *text ? json_loads(text, 0, NULL) : NULL;
    pt_schema schema = {0};
    pt_status status =
        text && *text ? pt_schema_read(&schema, json_object_get(pretrained->notes, "data")) : PT_OK;
    pt_schema_destroy(&schema);
    PT_TRY_AT(status, "%s", config->train.init);
    return open_tokenizer(pretrained, config);
}

pt_status pt_pretrained_open(pt_pretrained *pretrained, const pt_config *config, pt_world *world) {
    if (pretrained->is_open)
        return PT_OK;
    pretrained->is_open = true;
    char *text = NULL;
    pt_status status = config->train.init || world
                           ? share_notes(config->train.init ? config->train.init : "", world, &text)
                           : PT_OK;
    if (status == PT_OK) {
        status = parse_notes(pretrained, config, text);
        status = world ? pt_world_agree(world, status) : status;
    }
    free(text);
    return status;
}

void pt_pretrained_close(pt_pretrained *pretrained) {
    json_decref(pretrained->notes);
    free(pretrained->tokenizer_folder);
    pt_bpe_close(pretrained->bpe);
    *pretrained = (pt_pretrained){0};
}

static bool loads_embedding(const pt_config *config, const pt_graph *graph) {
    for (const pt_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node->type->reads_tokens)
            return config->train.init &&
                   !pt_words_match(&config->train.init_skip, node->parameters[PT_WEIGHT].name);
    return false;
}

static pt_status check_bytes(const pt_pretrained *pretrained, const pt_config *config, int64_t vocabulary) {
    enum { GPT2_VOCABULARY = 50257 };
    const char *trained = trained_tokenizer(pretrained);
    if (trained && strcmp(trained, PT_BYTE_TOKENS) == 0)
        return PT_OK;
    pt_path folder = folder_of(config->train.init);
    if (!config->data.tokenizer && pt_bpe_is_in(folder.text)) { /* so it couldn't be opened */
        pt_bpe *bpe = NULL;
        pt_status status = pt_bpe_open(folder.text, &bpe);
        pt_bpe_close(bpe);
        PT_TRY(status);
    }
    if (!trained && !pt_bpe_is_in(folder.text) &&
        vocabulary < (config->data.tokenizer ? GPT2_VOCABULARY : 2 * (UINT8_MAX + 1) + 1))
        return PT_OK;
    return PT_REFUSE("%s: these weights weren't trained on bytes, so a text needs their tokenizer: set "
                     "data.tokenizer to its folder, or to hf:OWNER/NAME",
                     config->train.init);
}

pt_status pt_pretrained_check(const pt_pretrained *pretrained, const pt_config *config, const pt_graph *graph,
                              pt_dataset *dataset) {
    const pt_sample_set *set = &dataset->train_set;
    const char *trained = trained_tokenizer(pretrained);
    bool is_loaded = loads_embedding(config, graph),
         has_bytes = set->kind == PT_TEXT_ROWS && set->inputs.type == PT_U8;
    int64_t vocabulary = pt_graph_vocabulary(graph);
    if (pretrained->bpe) {
        pt_phrase mark = pt_phrase_of("bpe-%016" PRIx64, pt_bpe_fingerprint(pretrained->bpe));
        if (is_loaded && trained && strcmp(trained, mark.text) != 0)
            return PT_REFUSE("%s: these weights were trained with another tokenizer than that in %s; set "
                             "data.tokenizer to theirs",
                             config->train.init, pretrained->tokenizer_folder);
        return pt_text_set(&dataset->schema.tokenizer, "%s", mark.text);
    }
    if (!dataset->has_tokens || (!has_bytes && !config->data.tokenizer))
        return PT_OK;
    if (is_loaded)
        PT_TRY(check_bytes(pretrained, config, vocabulary));
    if (vocabulary > 2 * (UINT8_MAX + 1) && !pt_pretrained_reads_bytes(pretrained, config))
        pt_notify(dataset->options->once,
                  "the text is read as bytes, which use 256 of the model's %s; data.tokenizer names a "
                  "tokenizer, and a file of tokens has a name that ends in .bin",
                  pt_text_counted(vocabulary, "token").text);
    return pt_text_set(&dataset->schema.tokenizer, PT_BYTE_TOKENS);
}

json_t *pt_pretrained_describe_gpt2(const pt_preset_options *preset) {
    return json_pack("{s:s, s:[s], s:i, s:i, s:i, s:i, s:i, s:f, s:f, s:f}", "model_type", "gpt2",
                     "architectures", "GPT2LMHeadModel", "n_layer", (int)preset->layers, "n_embd",
                     (int)preset->width, "n_head", (int)preset->heads, "n_positions", (int)preset->context,
                     "vocab_size", (int)preset->vocab, "embd_pdrop", preset->dropout, "resid_pdrop",
                     preset->dropout, "attn_pdrop", 0.0);
}

pt_status pt_pretrained_write_notes(const pt_config *config, const pt_schema *schema, char **notes) {
    const pt_preset_options *preset = &config->model.preset;
    json_t *document =
        json_pack("{s:o, s:o*}", "data", pt_schema_document(schema), "gpt2",
                  preset->is_set && preset->kind == PT_GPT2 ? pt_pretrained_describe_gpt2(preset) : NULL);
    free(*notes);
    *notes = json_dumps(document, JSON_COMPACT | JSON_REAL_PRECISION(17));
    json_decref(document);
    return *notes ? PT_OK : PT_FAIL("out of host memory");
}
