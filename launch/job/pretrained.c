#include "launch/job/pretrained.h"

#include "launch/config/config.h"
#include "launch/job/adapter_config.h"
#include "models/state_dict.h"
#include "runtime/data/text/tokens.h"
#include "runtime/io/formats/weights_source.h"

#include "launch/config/schema.h"
#include "launch/job/classifier_config.h"
#include "models/presets/presets.h"
#include <inttypes.h>
#include <string.h>
#include <time.h>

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
    pt_status status = pt_weights_are_at(path) ? pt_weights_source_open(&source, path) : PT_OK;
    const char *text =
        status == PT_OK && source.file_count > 0 ? pt_safetensors_metadata(source.files) : NULL;
    if (text)
        status = pt_text_set(metadata, "%s", text);
    pt_weights_source_close(&source);
    return status;
}

static pt_status read_beside(const char *weights, const char *name, json_t **document) {
    pt_path path = pt_path_in(folder_of(weights).text, name);
    PT_TRY(pt_file_read_json(path.text, document));
    return !*document || json_is_object(*document) ? PT_OK : PT_REFUSE("%s isn't a JSON object", path.text);
}

/* Metadata can't be parted from its weights, so it goes before a file. But generation_config.json is there to
 * be edited. */
static pt_status read_documents(const char *weights, pt_weights_source *source, json_t **metadata,
                                pt_model_documents *documents) {
    if (pt_weights_are_at(weights))
        PT_TRY(pt_weights_source_open(source, weights));
    const char *text = source->file_count > 0 ? pt_safetensors_metadata(source->files) : NULL;
    *metadata = text ? json_loads(text, 0, NULL) : NULL;
    documents->model = json_incref(json_object_get(
        *metadata, json_object_get(*metadata, "gpt2") ? "gpt2" : "model")); /* the first is format 1's */
    documents->adapter = json_incref(json_object_get(*metadata, "adapter"));
    if (!*metadata)
        PT_TRY(read_beside(weights, "config.json", &documents->model));
    PT_TRY(read_beside(weights, "generation_config.json", &documents->generation));
    if (!documents->generation)
        documents->generation = json_incref(json_object_get(*metadata, "generation"));
    if (!pt_file_holds_adapters(&source->all))
        return PT_OK;
    if (!documents->adapter)
        PT_TRY(read_beside(weights, PT_ADAPTER_CONFIG_NAME, &documents->adapter));
    if (!documents->adapter)
        return PT_REFUSE("%s holds adapters, and no " PT_ADAPTER_CONFIG_NAME
                         " beside them says how they are scaled",
                         weights);
    return PT_AT(pt_adapter_config_resolve(documents->adapter, &source->all), "%s", weights);
}

pt_status pt_pretrained_read_documents(const char *weights, pt_model_documents *documents) {
    pt_weights_source source = {0};
    json_t *metadata = NULL;
    pt_status status = read_documents(weights, &source, &metadata, documents);
    json_decref(metadata);
    pt_weights_source_close(&source);
    return status;
}

const pt_preset *pt_pretrained_classifier(const pt_config *config) {
    const pt_preset *preset = pt_preset_behind(&config->model);
    return preset && preset->head[0] ? preset : NULL;
}

/* Beside a file of another name, such a file may be anybody's. */
static pt_status read_as_text(const char *weights, const char *name, char **text) {
    json_t *document = NULL;
    if (pt_is_folder(weights) || pt_path_has_suffix(weights, "/model.safetensors"))
        PT_TRY(pt_file_read_json(pt_path_in(folder_of(weights).text, name).text, &document));
    *text = json_dumps(document, JSON_COMPACT | JSON_REAL_PRECISION(17));
    json_decref(document);
    return PT_OK;
}

static pt_status count_rows(const char *weights, const pt_preset *preset, const char *name, int64_t *rows) {
    pt_weights_source source = {0};
    pt_status status = pt_weights_source_open(&source, weights);
    const pt_array *weight =
        status == PT_OK ? pt_graph_find_in_file(&(pt_graph){.preset = preset}, &source.all, name) : NULL;
    *rows = weight && weight->shape.rank == 2 ? weight->shape.size[0] : 0;
    pt_weights_source_close(&source);
    return status;
}

static pt_status measure_head(pt_pretrained *pretrained, const pt_config *config, const char *weights) {
    const pt_preset *preset = pt_pretrained_classifier(config);
    weights = config->train.base ? config->train.base : weights;
    for (int i = 0; preset && i < PT_LENGTH(preset->head) && preset->head[i] && pt_weights_are_at(weights);
         i++)
        PT_TRY(count_rows(weights, preset, pt_phrase_of("%s.weight", preset->head[i]).text,
                          &pretrained->head_rows[i]));
    return PT_OK;
}

/* A config.json may name classes though its weights have no head, or another. */
static pt_status read_classes(pt_pretrained *pretrained, const pt_config *config, const char *of_layers) {
    const pt_preset *preset = pt_pretrained_classifier(config);
    if (!preset || config->loss.kind != PT_CROSS_ENTROPY ||
        pt_words_match(&config->train.init_skip, preset->classifier))
        return PT_OK;
    json_t *model = of_layers ? json_loads(of_layers, 0, NULL) : json_incref(config->origin.model);
    pt_status status = pt_classifier_config_read_classes(model, &pretrained->classes);
    json_decref(model);
    PT_TRY(status);
    if (pretrained->classes.count != pretrained->head_rows[preset->head[1] ? 1 : 0])
        pt_words_destroy(&pretrained->classes);
    return PT_OK;
}

static const char *trained_tokenizer(const pt_pretrained *pretrained) {
    return json_string_value(json_object_get(json_object_get(pretrained->metadata, "data"), "tokenizer"));
}

bool pt_pretrained_reads_bytes(const pt_pretrained *pretrained, const pt_config *config) {
    const char *tokenizer = config->data.tokenizer ? config->data.tokenizer : trained_tokenizer(pretrained);
    return tokenizer && strcmp(tokenizer, PT_BYTE_TOKENS) == 0;
}

/* A run's folder has copies of the files that its own config.ini names, which may since have changed or gone.
 */
static bool is_named_by_run(const pt_config *config, const char *name) {
    const pt_key *key;
    return config->path && config->train.init && pt_key_find("data", name, &key) == PT_OK &&
           config->settings[key - pt_keys].line > 0 &&
           pt_is_same_file(config->path, pt_path_in(folder_of(config->train.init).text, "config.ini").text);
}

/* One that merely lies beside the weights needn't be usable unless there is a text. */
static pt_status open_tokenizer(pt_pretrained *pretrained, const pt_config *config) {
    bool has_copy = trained_tokenizer(pretrained) && is_named_by_run(config, "tokenizer") &&
                    pt_bpe_is_in(folder_of(config->train.init).text);
    const char *named = has_copy ? NULL : config->data.tokenizer, *resumed = config->train.resumed_folder;
    const char *path = named                                       ? named
                       : resumed && !trained_tokenizer(pretrained) ? NULL
                       : resumed && pt_bpe_is_in(resumed)          ? resumed
                                                                   : config->train.init;
    if (path == config->train.init && config->train.base && !pt_bpe_is_in(folder_of(path).text))
        path = config->train.base;
    bool has_model = config->model.preset.type || config->model.layer_count > 0;
    if (!path || (has_model && !pt_model_reads_tokens(&config->model)) ||
        pt_pretrained_reads_bytes(pretrained, config))
        return PT_OK;
    pt_path folder = folder_of(path);
    if (named && (!pt_file_exists(named) || !pt_bpe_is_in(folder.text)))
        return PT_REFUSE("data.tokenizer is neither bytes, nor hf:OWNER/NAME, nor a folder with "
                         "tokenizer.json, with vocab.json and merges.txt or with vocab.txt: %s",
                         named);
    pt_status status = pt_bpe_is_in(folder.text) ? pt_bpe_open(folder.text, &pretrained->bpe) : PT_REFUSED;
    if (status == PT_OK)
        return pt_text_set(&pretrained->tokenizer_folder, "%s", folder.text);
    pt_bpe_close(pretrained->bpe);
    pretrained->bpe = NULL;
    if (!pt_bpe_is_in(folder.text))
        return PT_OK;
    if (named || trained_tokenizer(pretrained) || status == PT_FAILED)
        return status;
    PT_TRY(pt_text_set(&pretrained->unusable_cause, "%s", pt_error_message()));
    return pt_text_set(&pretrained->unusable_folder, "%s", folder.text);
}

enum { METADATA, PREPROCESSING, CONFIG_OF_LAYERS, TEXTS };

static pt_status read_texts(const char *weights, const pt_config *config, char *texts[TEXTS]) {
    PT_TRY(read_metadata(weights, &texts[METADATA]));
    if (!texts[METADATA] && config->train.base) { /* another program's adapters */
        weights = config->train.base;
        PT_TRY(read_metadata(weights, &texts[METADATA]));
    }
    bool is_classifier = pt_pretrained_classifier(config);
    if (is_classifier && config->model.layer_count > 0)
        PT_TRY(read_as_text(weights, "config.json", &texts[CONFIG_OF_LAYERS]));
    return texts[METADATA] || pt_model_reads_tokens(&config->model)
               ? PT_OK
               : read_as_text(weights, is_classifier ? PT_PROCESSOR_NAME : "config.json",
                              &texts[PREPROCESSING]);
}

static pt_status parse_texts(pt_pretrained *pretrained, const pt_config *config, char *const texts[TEXTS]) {
    json_t *preprocessing = texts[PREPROCESSING] ? json_loads(texts[PREPROCESSING], 0, NULL) : NULL;
    bool takes_images = pt_pretrained_classifier(config) && !pt_model_reads_tokens(&config->model) &&
                        (!texts[METADATA] || !*texts[METADATA]);
    pt_status status =
        takes_images
            ? PT_AT(pt_image_processor_read(preprocessing, config->origin.model,
                                            pt_pretrained_classifier(config), &pretrained->processor),
                    "its " PT_PROCESSOR_NAME)
            : pt_image_processor_read_timm(preprocessing, &pretrained->processor);
    json_decref(preprocessing);
    if (!texts[METADATA] || !*texts[METADATA])
        return status;
    pretrained->metadata = json_loads(texts[METADATA], 0, NULL);
    pt_schema schema = {0};
    status = pt_schema_read(&schema, json_object_get(pretrained->metadata, "data"));
    pt_schema_destroy(&schema);
    return status;
}

/* A run's folder has a copy of the template that its config names. */
static pt_status open_chat(pt_pretrained *pretrained, const pt_config *config, bool has_copy) {
    const char *path = config->data.chat_template;
    bool takes_copy = path && has_copy && (!pt_file_exists(path) || is_named_by_run(config, "chat_template"));
    PT_TRY(pt_chat_open(&pretrained->chat, pretrained->bpe, takes_copy ? NULL : path,
                        (time_t)pretrained->chat_time));
    if (pretrained->unusable_cause)
        pretrained->chat.refusal = pt_phrase_of("%s", pretrained->unusable_cause);
    return PT_OK;
}

/* A template may tell the date. The tokens of a run that is resumed or evaluated stay those of its first day.
 */
static pt_status agree_on_time(pt_pretrained *pretrained, bool is_as_begun, pt_world *world) {
    const json_t *begun = json_object_get(pretrained->metadata, "chat_time");
    pretrained->chat_time = is_as_begun && begun
                                ? json_integer_value(begun)
                                : timegm(localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    return pt_world_broadcast(world, &pretrained->chat_time, sizeof pretrained->chat_time, 0);
}

static pt_status open_with(pt_pretrained *pretrained, const pt_config *config, const char *weights,
                           pt_purpose purpose, pt_world *world, char *texts[TEXTS]) {
    pt_status status = weights && world->rank == 0 ? read_texts(weights, config, texts) : PT_OK;
    if (status == PT_OK && weights && world->rank == 0)
        status = measure_head(pretrained, config, weights);
    if (status != PT_OK && weights == config->train.init)
        pt_error_prefix("train.init");
    PT_TRY(pt_world_agree(world, status));
    for (int i = 0; i < TEXTS; i++)
        PT_TRY(pt_world_broadcast_text(world, &texts[i]));
    PT_TRY(pt_world_broadcast(world, pretrained->head_rows, sizeof pretrained->head_rows, 0));
    status = parse_texts(pretrained, config, texts);
    if (status == PT_OK)
        status = read_classes(pretrained, config, texts[CONFIG_OF_LAYERS]);
    if (status != PT_OK)
        pt_error_prefix("%s", weights ? weights : "the weights");
    PT_TRY(pt_world_agree(world, status == PT_OK ? open_tokenizer(pretrained, config) : status));
    const char *hash = json_string_value(json_object_get(pretrained->metadata, "base_hash"));
    pretrained->base_hash = hash ? strtoull(hash, NULL, 16) : 0;
    bool is_resumed = weights != config->train.init;
    PT_TRY(agree_on_time(pretrained, is_resumed || purpose == PT_TO_EVALUATE, world));
    return pt_world_agree(
        world, open_chat(pretrained, config, pretrained->metadata && (is_resumed || purpose != PT_TO_TRAIN)));
}

pt_status pt_pretrained_open(pt_pretrained *pretrained, const pt_config *config, const char *checkpoint,
                             pt_purpose purpose, pt_world *world) {
    if (pretrained->is_open)
        return PT_OK;
    pretrained->is_open = true;
    char *texts[TEXTS] = {0};
    pt_status status = open_with(pretrained, config, checkpoint ? checkpoint : config->train.init, purpose,
                                 world ? world : &(pt_world){.size = 1}, texts);
    for (int i = 0; i < TEXTS; i++)
        free(texts[i]);
    return status;
}

void pt_pretrained_close(pt_pretrained *pretrained) {
    json_decref(pretrained->metadata);
    pt_words_destroy(&pretrained->processor.scaling);
    pt_words_destroy(&pretrained->classes);
    free(pretrained->tokenizer_folder);
    free(pretrained->unusable_folder);
    free(pretrained->unusable_cause);
    pt_chat_close(&pretrained->chat);
    pt_bpe_close(pretrained->bpe);
    *pretrained = (pt_pretrained){0};
}

pt_status pt_pretrained_count_classes(const pt_config *config, const char *classifier, int64_t *classes) {
    PT_TRY(count_rows(config->train.init, NULL, classifier, classes));
    return *classes == 0 && config->train.base ? count_rows(config->train.base, NULL, classifier, classes)
                                               : PT_OK;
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
    if (pretrained->unusable_cause)
        return PT_REFUSE("%s", pretrained->unusable_cause);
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
         has_bytes = set->kind == PT_RECORD_ROWS || set->kind == PT_PASSAGE_ROWS ||
                     (set->kind == PT_TEXT_ROWS && set->inputs.type == PT_U8 && !pt_tokens_are_in(set->path));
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
        return PT_REFUSE(
            config->data.tokenizer
                ? "the run has a tokenizer, so it can't go on with bytes"
                : "the run's tokenizer is no longer in its folder; set data.tokenizer to a copy");
    if (is_loaded && !is_resumed)
        PT_TRY(check_bytes(pretrained, config, vocabulary));
    if (vocabulary > 2 * (UINT8_MAX + 1) && !pt_pretrained_reads_bytes(pretrained, config))
        pt_notify(dataset->options->once,
                  "the text is read as bytes, which use 256 of the model's %s; data.tokenizer names a "
                  "tokenizer, and a file of tokens has a name that ends in .bin",
                  pt_text_counted(vocabulary, "token").text);
    return pt_text_set(&dataset->schema.tokenizer, PT_BYTE_TOKENS);
}

pt_status pt_pretrained_check_base(pt_pretrained *pretrained, const pt_config *config, uint64_t hash,
                                   const pt_listener *listener) {
    const char *base = config->train.base;
    hash = base ? hash : (uint64_t)config->train.seed ^ UINT64_MAX; /* which it was drawn from */
    bool is_other = pretrained->base_hash != 0 && pretrained->base_hash != hash;
    pretrained->base_hash = hash;
    if (!is_other)
        return PT_OK;
    if (!base)
        return PT_REFUSE("the adapters' base was drawn from another train.seed; use their run's config.ini");
    if (config->train.resumed_folder || !pt_config_text(config, "lora", "base"))
        return PT_REFUSE("the adapters were trained on other weights than those in %s; %s", base,
                         config->train.resumed_folder
                             ? "restore the run's base"
                             : "set lora.base to their base, or to this one if you mean it");
    pt_notify(listener, "the adapters were trained on other weights than those of lora.base");
    return PT_OK;
}
