#include "launch/job/metadata.h"

#include "launch/job/adapter_config.h"
#include "launch/job/model_config.h"

#include "launch/job/classifier_config.h"
#include "models/presets/presets.h"
#include <inttypes.h>
#include <stdlib.h>

static json_t *describe_own_code(const pt_config *config) {
    json_t *layers = json_object();
    for (const pt_layer_spec *layer = config->model.layers;
         layer < config->model.layers + config->model.layer_count; layer++)
        if (layer->type)
            json_object_set_new(layers, layer->name, json_string(layer->type->name));
    return json_pack("{s:b, s:o}", "loss", config->loss.own.run != NULL, "layers", layers);
}

pt_status pt_metadata_check_own_code(const pt_pretrained *pretrained, const pt_config *config,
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

/* Ids mean nothing under another tokenizer, for which the embedding has been drawn anew. */
static bool keeps_token_ids(const pt_config *config) {
    return !config->data.tokenizer || config->train.init_skip.count == 0;
}

static void add_token(json_t *tokens, json_int_t token) {
    for (size_t i = 0; i < json_array_size(tokens); i++)
        if (json_integer_value(json_array_get(tokens, i)) == token)
            return;
    if (token >= 0)
        json_array_append_new(tokens, json_integer(token));
}

/* As transformers has them: one, or a list. */
static void add_end_tokens(json_t *tokens, const json_t *document) {
    const json_t *ids = json_object_get(document, "eos_token_id");
    if (json_is_integer(ids))
        add_token(tokens, json_integer_value(ids));
    for (size_t i = 0; i < json_array_size(ids); i++)
        add_token(tokens,
                  json_is_integer(json_array_get(ids, i)) ? json_integer_value(json_array_get(ids, i)) : -1);
}

json_t *pt_metadata_end_tokens(const pt_pretrained *pretrained, const pt_config *config) {
    const pt_model_documents *origin = &config->origin;
    json_t *tokens = json_array();
    if (keeps_token_ids(config) || pretrained->metadata) {
        add_end_tokens(tokens, origin->generation);
        add_end_tokens(tokens, origin->model);
    }
    if (pretrained->bpe) {
        add_token(tokens, pt_bpe_end_of_text(pretrained->bpe));
        add_token(tokens, pretrained->chat.turn_end);
    }
    return tokens;
}

int32_t pt_metadata_end_token(const pt_pretrained *pretrained, const pt_config *config) {
    if (!pretrained->bpe || pt_bpe_end_of_text(pretrained->bpe) >= 0)
        return pretrained->bpe ? pt_bpe_end_of_text(pretrained->bpe) : '\0';
    json_t *tokens = pt_metadata_end_tokens(pretrained, config);
    json_int_t token = json_array_size(tokens) > 0 ? json_integer_value(json_array_get(tokens, 0)) : -1;
    json_decref(tokens);
    return token < pt_bpe_size(pretrained->bpe) ? (int32_t)token : -1;
}

/* Where a file has none, transformers would take its class's defaults, which are another tokenizer's. */
static void settle_token_ids(const pt_config *config, json_t *end_tokens, pt_model_documents *documents) {
    static const char *const keys[] = {"bos_token_id", "eos_token_id", "pad_token_id"};
    for (int i = 0; i < PT_LENGTH(keys); i++) {
        json_t *own = keeps_token_ids(config) ? json_object_get(documents->model, keys[i]) : NULL;
        json_object_set(documents->model, keys[i], own ? own : json_null());
        if (!keeps_token_ids(config) ||
            (json_is_integer(own) && !json_object_get(documents->generation, keys[i])))
            json_object_set(documents->generation, keys[i], own ? own : json_null());
    }
    json_t *ends = json_array_size(end_tokens) == 1  ? json_array_get(end_tokens, 0)
                   : json_array_size(end_tokens) > 1 ? end_tokens
                                                     : json_null();
    json_object_set(documents->generation, "eos_token_id", ends);
    if (json_is_null(json_object_get(documents->model, "eos_token_id")))
        json_object_set(documents->model, "eos_token_id", ends);
    json_object_del(documents->generation, "_from_model_config"); /* or transformers may read that again */
}

pt_model_documents pt_metadata_describe(const pt_pretrained *pretrained, const pt_config *config,
                                        const pt_graph *graph, bool has_records, const pt_schema *schema) {
    pt_model_documents documents = {pt_model_config_describe(config),
                                    .adapter = pt_adapter_config_describe(config, graph)};
    if (documents.model && graph->preset->classifier) {
        if (schema) {
            pt_classifier_config_describe_data(config, schema, pt_shape_last(pt_graph_output(graph)),
                                               documents.model);
            documents.processor = pt_image_processor_describe(schema);
        }
        return documents;
    }
    json_t *end_tokens = pt_metadata_end_tokens(pretrained, config);
    if (has_records)
        add_token(end_tokens, pt_metadata_end_token(pretrained, config));
    if (documents.model || has_records || config->origin.generation) {
        documents.generation =
            config->origin.generation ? json_deep_copy(config->origin.generation) : json_object();
        settle_token_ids(config, end_tokens, &documents);
    }
    json_decref(end_tokens);
    return documents;
}

pt_status pt_metadata_write(const pt_pretrained *pretrained, const pt_config *config,
                            const pt_model_documents *documents, const pt_schema *schema, char **metadata) {
    json_t *document =
        json_pack("{s:o, s:o, s:O*, s:O*, s:O*, s:o*, s:o*}", "data", pt_schema_document(schema), "own",
                  describe_own_code(config), "model", documents->model, "generation", documents->generation,
                  "adapter", documents->adapter, "base_hash",
                  documents->adapter ? json_sprintf("%016" PRIx64, pretrained->base_hash) : NULL, "chat_time",
                  pretrained->chat.tells_date ? json_integer(pretrained->chat_time) : NULL);
    free(*metadata);
    *metadata = json_dumps(document, JSON_COMPACT | JSON_REAL_PRECISION(17));
    json_decref(document);
    return *metadata ? PT_OK : PT_FAIL("out of host memory");
}
