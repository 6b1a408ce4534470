#include "launch/job/pretrained.h"

#include "runtime/data/text/tokens.h"
#include "runtime/io/formats/weights_source.h"

#include <inttypes.h>
#include <string.h>

static pt_path folder_of(const char *path) {
    const char *slash = strrchr(path, '/');
    pt_path folder;
    snprintf(folder.text, sizeof folder.text, "%.*s",
             (int)(pt_is_folder(path) || !slash ? strlen(path) : (size_t)(slash - path)), path);
    return folder;
}

/* Weights that aren't there have none; loading them will say so. */
static pt_status read_metadata(const char *path, char **metadata) {
    pt_weights_source source = {0};
    pt_status status = pt_file_exists(path) ? pt_weights_source_open(&source, path) : PT_OK;
    const char *text =
        status == PT_OK && source.file_count > 0 ? pt_safetensors_metadata(source.files) : NULL;
    if (text)
        status = pt_text_set(metadata, "%s", text);
    pt_weights_source_close(&source);
    return status;
}

pt_status pt_pretrained_read_gpt2(const char *weights, json_t **description) {
    char *text = NULL;
    PT_TRY(read_metadata(weights, &text));
    json_t *metadata = text ? json_loads(text, 0, NULL) : NULL;
    free(text);
    *description = json_incref(json_object_get(metadata, "gpt2"));
    pt_status status =
        metadata ? PT_OK
                 : pt_file_read_json(pt_path_in(folder_of(weights).text, "config.json").text, description);
    json_decref(metadata);
    const char *type = json_string_value(json_object_get(*description, "model_type"));
    if (!type || strcmp(type, "gpt2") != 0) {
        json_decref(*description);
        *description = NULL;
    }
    return status;
}

/* Beside a file of another name, a config.json may be anybody's. */
static pt_status read_preprocessing(const char *weights, char **text) {
    json_t *document = NULL;
    if (pt_is_folder(weights) || pt_path_has_suffix(weights, "/model.safetensors"))
        PT_TRY(pt_file_read_json(pt_path_in(folder_of(weights).text, "config.json").text, &document));
    json_t *nested = json_object_get(document, "pretrained_cfg");
    *text = json_dumps(nested ? nested : document,
                       JSON_COMPACT | JSON_REAL_PRECISION(17)); /* older ones have it at the top */
    json_decref(document);
    return PT_OK;
}

static pt_status adopt_preprocessing(pt_pretrained *pretrained, json_t *document) {
    const json_t *means = json_object_get(document, "mean"), *deviations = json_object_get(document, "std");
    json_int_t size[3];
    if (json_unpack(document, "{s:[III]}", "input_size", &size[0], &size[1], &size[2]) == 0 && size[1] > 0 &&
        size[2] > 0)
        pretrained->photo_shape = PT_SHAPE(size[0], size[1], size[2]);
    for (size_t i = 0; i < json_array_size(means); i++) {
        double deviation = json_number_value(json_array_get(deviations, i));
        if (!json_is_number(json_array_get(means, i)) || deviation <= 0)
            return PT_REFUSE("its config.json hasn't a mean and a std above 0 for each channel");
        pt_phrase pair = pt_phrase_of("%.17g/%.17g", json_number_value(json_array_get(means, i)), deviation);
        PT_TRY(pt_words_append(&pretrained->photo_scaling, pair.text));
    }
    return PT_OK;
}

static const char *trained_tokenizer(const pt_pretrained *pretrained) {
    return json_string_value(json_object_get(json_object_get(pretrained->metadata, "data"), "tokenizer"));
}

bool pt_pretrained_reads_bytes(const pt_pretrained *pretrained, const pt_config *config) {
    const char *tokenizer = config->data.tokenizer ? config->data.tokenizer : trained_tokenizer(pretrained);
    return tokenizer && strcmp(tokenizer, PT_BYTE_TOKENS) == 0;
}

/* One that merely lies beside the weights needn't be usable unless there is a text. */
static pt_status open_tokenizer(pt_pretrained *pretrained, const pt_config *config) {
    const char *named = config->data.tokenizer, *resumed = config->train.resumed_folder;
    const char *path = named                                       ? named
                       : resumed && !trained_tokenizer(pretrained) ? NULL
                       : resumed && pt_bpe_is_in(resumed)          ? resumed
                                                                   : config->train.init;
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
    return named || (pt_bpe_is_in(folder.text) && (trained_tokenizer(pretrained) || status == PT_FAILED))
               ? status
               : PT_OK;
}

enum { METADATA, PREPROCESSING, TEXTS };

static pt_status read_texts(const char *weights, const pt_config *config, char *texts[TEXTS]) {
    PT_TRY(read_metadata(weights, &texts[METADATA]));
    return texts[METADATA] || pt_model_reads_tokens(&config->model)
               ? PT_OK
               : read_preprocessing(weights, &texts[PREPROCESSING]);
}

static pt_status parse_texts(pt_pretrained *pretrained, char *const texts[TEXTS]) {
    json_t *preprocessing = texts[PREPROCESSING] ? json_loads(texts[PREPROCESSING], 0, NULL) : NULL;
    pt_status status = adopt_preprocessing(pretrained, preprocessing);
    json_decref(preprocessing);
    if (!texts[METADATA] || !*texts[METADATA])
        return status;
    pretrained->metadata = json_loads(texts[METADATA], 0, NULL);
    pt_schema schema = {0};
    status = pt_schema_read(&schema, json_object_get(pretrained->metadata, "data"));
    pt_schema_destroy(&schema);
    return status;
}

static pt_status open_with(pt_pretrained *pretrained, const pt_config *config, const char *weights,
                           pt_world *world, char *texts[TEXTS]) {
    pt_status status = weights && world->rank == 0 ? read_texts(weights, config, texts) : PT_OK;
    if (status != PT_OK && weights == config->train.init)
        pt_error_prefix("train.init");
    PT_TRY(pt_world_agree(world, status));
    for (int i = 0; i < TEXTS; i++)
        PT_TRY(pt_world_broadcast_text(world, &texts[i]));
    status = parse_texts(pretrained, texts);
    if (status != PT_OK)
        pt_error_prefix("%s", weights ? weights : "the weights");
    return pt_world_agree(world, status == PT_OK ? open_tokenizer(pretrained, config) : status);
}

pt_status pt_pretrained_open(pt_pretrained *pretrained, const pt_config *config, const char *checkpoint,
                             pt_world *world) {
    if (pretrained->is_open)
        return PT_OK;
    pretrained->is_open = true;
    char *texts[TEXTS] = {0};
    pt_status status = open_with(pretrained, config, checkpoint ? checkpoint : config->train.init,
                                 world ? world : &(pt_world){.size = 1}, texts);
    for (int i = 0; i < TEXTS; i++)
        free(texts[i]);
    return status;
}

void pt_pretrained_close(pt_pretrained *pretrained) {
    json_decref(pretrained->metadata);
    pt_words_destroy(&pretrained->photo_scaling);
    free(pretrained->tokenizer_folder);
    pt_bpe_close(pretrained->bpe);
    *pretrained = (pt_pretrained){0};
}

static json_t *describe_own_code(const pt_config *config) {
    json_t *layers = json_object();
    for (const pt_layer_spec *layer = config->model.layers;
         layer < config->model.layers + config->model.layer_count; layer++)
        if (layer->type)
            json_object_set_new(layers, layer->name, json_string(layer->type->name));
    return json_pack("{s:b, s:o}", "loss", config->loss.own.run != NULL, "layers", layers);
}

pt_status pt_pretrained_check_own_code(const pt_pretrained *pretrained, const pt_config *config,
                                       bool needs_loss) {
    json_t *then = json_object_get(pretrained->metadata, "own"), *now = describe_own_code(config);
    bool had_loss = json_is_true(json_object_get(then, "loss")),
         had_layers = json_object_size(json_object_get(then, "layers")) > 0;
    bool other_loss = then && needs_loss && had_loss != (config->loss.own.run != NULL),
         other_layers = then && !json_equal(json_object_get(then, "layers"), json_object_get(now, "layers"));
    json_decref(now);
    if (!other_loss && !other_layers)
        return PT_OK;
    if (other_layers ? !had_layers : !had_loss)
        return PT_REFUSE("these weights were trained with ptrain's %s, and not with a program's own",
                         other_layers ? "layers" : "loss");
    return PT_REFUSE("these weights were trained with a program's own %s, which only that program has; use "
                     "it to go on or to evaluate",
                     other_layers ? "layers" : "loss");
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
        vocabulary < (config->data.tokenizer ? GPT2_VOCABULARY : UINT8_MAX + 2))
        return PT_OK;
    return PT_REFUSE("%s: these weights weren't trained on bytes, so a text needs their tokenizer: set "
                     "data.tokenizer to its folder, or to hf:OWNER/NAME%s",
                     config->train.init,
                     !trained && !config->data.tokenizer && vocabulary < GPT2_VOCABULARY
                         ? "; or to bytes, if they were after all"
                         : "");
}

pt_status pt_pretrained_check(const pt_pretrained *pretrained, const pt_config *config, const pt_graph *graph,
                              pt_dataset *dataset) {
    const pt_sample_set *set = &dataset->train_set;
    const char *trained = trained_tokenizer(pretrained);
    bool is_resumed = dataset->options->is_resumed, is_loaded = is_resumed || loads_embedding(config, graph),
         has_bytes = set->kind == PT_TEXT_ROWS && set->inputs.type == PT_U8 && !pt_tokens_are_in(set->path);
    const char *weights = is_resumed ? "the checkpoint" : config->train.init;
    int64_t vocabulary = pt_graph_vocabulary(graph);
    if (pretrained->bpe) {
        pt_phrase mark = pt_phrase_of("bpe-%016" PRIx64, pt_bpe_fingerprint(pretrained->bpe));
        if (is_loaded && trained && strcmp(trained, mark.text) != 0)
            return PT_REFUSE("%s: these weights were trained with another tokenizer than that in %s; set "
                             "data.tokenizer to theirs",
                             weights, pretrained->tokenizer_folder);
        return pt_text_set(&dataset->schema.tokenizer, "%s", mark.text);
    }
    if (!dataset->has_tokens || (!has_bytes && !config->data.tokenizer))
        return PT_OK;
    if (is_resumed && trained && strcmp(trained, PT_BYTE_TOKENS) != 0)
        return PT_REFUSE("the run's tokenizer is no longer in its folder; set data.tokenizer to a copy");
    if (is_loaded && !is_resumed)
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

pt_status pt_pretrained_write_metadata(const pt_config *config, const pt_schema *schema, char **metadata) {
    const pt_preset_options *preset = &config->model.preset;
    json_t *document =
        json_pack("{s:o, s:o, s:o*}", "data", pt_schema_document(schema), "own", describe_own_code(config),
                  "gpt2", preset->type == &pt_gpt2_preset ? pt_pretrained_describe_gpt2(preset) : NULL);
    free(*metadata);
    *metadata = json_dumps(document, JSON_COMPACT | JSON_REAL_PRECISION(17));
    json_decref(document);
    return *metadata ? PT_OK : PT_FAIL("out of host memory");
}
