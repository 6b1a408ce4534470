#include "launch/run/model_source.h"

#include "launch/config/schema.h"
#include "launch/job/adapter_config.h"
#include "launch/job/model_config.h"
#include "launch/run/saving/checkpoints.h"
#include "runtime/io/formats/weights_source.h"
#include "runtime/io/net/hub.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { INIT, TOKENIZER, BASE, SOURCES };

static const char *const keys[SOURCES][2] = {{"train", "init"}, {"data", "tokenizer"}, {"lora", "base"}};

/* What worker 0 finds out for all. */
typedef struct {
    bool has_checkpoint, has_tokenizer, has_adapters; /* of the folder of a run that is resumed */
    bool is_as_begun[SOURCES];                        /* that run had the same model from the hub */
    pt_phrase commits[SOURCES];                       /* empty where it isn't known */
} findings;

typedef struct {
    pt_config *config;
    pt_world *world;
    pt_source_need need;
    const pt_listener *listener;
    char **names[SOURCES];
    char *folder, *text;
    findings found;
} lookup;

static pt_status check_before_download(void *context, const char *folder) {
    pt_config *config = context;
    json_t *document = NULL;
    pt_status status = pt_file_read_json(pt_path_in(folder, "config.json").text, &document);
    if (status == PT_OK && config->model.layer_count == 0)
        status = pt_model_config_adopt(document, config);
    json_decref(document);
    return PT_AT(status, "its config.json");
}

static pt_hub_request request_of(const lookup *lookup, int source) {
    bool skips_weights = source == TOKENIZER || lookup->need == PT_TO_TOKENIZE;
    return (pt_hub_request){lookup->listener, skips_weights,
                            skips_weights || lookup->need == PT_TO_FETCH_AHEAD,
                            skips_weights ? NULL : check_before_download, lookup->config};
}

static pt_status find_commit(lookup *lookup, int source) {
    const char *name = *lookup->names[source];
    findings *found = &lookup->found;
    if (!name || !pt_hub_is_name(name))
        return PT_OK;
    PT_TRY(pt_text_set(&lookup->text, "%s", ""));
    if (lookup->folder)
        PT_TRY(pt_config_recall(lookup->folder, keys[source][0], keys[source][1], &lookup->text));
    const char *then = pt_hub_commit_in(lookup->text), *now = pt_hub_commit_in(name);
    found->is_as_begun[source] =
        pt_hub_is_same_model(name, lookup->text) && (!now || !then || strcmp(now, then) == 0);
    if (found->is_as_begun[source] && then)
        found->commits[source] = pt_phrase_of("%s", then);
    else if (!found->has_checkpoint || source == BASE || (source == TOKENIZER && !found->is_as_begun[source]))
        return pt_hub_find_commit(name, (pt_hub_request[]){request_of(lookup, source)},
                                  &found->commits[source]);
    return PT_OK;
}

static pt_status look_around(lookup *lookup) {
    int64_t newest = 0;
    if (lookup->folder)
        PT_TRY(pt_checkpoints_newest(lookup->folder, &newest));
    lookup->found.has_checkpoint = newest > 0;
    lookup->found.has_tokenizer = newest > 0 && pt_bpe_is_in(lookup->folder);
    lookup->found.has_adapters =
        newest > 0 && pt_file_exists(pt_path_in(lookup->folder, PT_ADAPTER_CONFIG_NAME).text);
    for (int source = INIT; source < BASE; source++)
        PT_TRY_AT(find_commit(lookup, source), "%s.%s", keys[source][0], keys[source][1]);
    return PT_OK;
}

static pt_status pin(lookup *lookup, int source) {
    const char *name = *lookup->names[source], *commit = lookup->found.commits[source].text;
    const pt_key *key;
    PT_TRY(pt_key_find(keys[source][0], keys[source][1], &key));
    return *commit ? pt_text_set(&lookup->config->settings[key - pt_keys].pinned, "%.*s@%s",
                                 (int)strcspn(name, "@"), name, commit)
                   : PT_OK;
}

/* A resumed run wants only its adapters' base and its tokenizer, and takes the latter from its folder on any
 * host that sees it. */
static pt_status obtain(lookup *lookup, int source) {
    const findings *found = &lookup->found;
    char **name = lookup->names[source];
    if (!*name || (source == TOKENIZER && strcmp(*name, PT_BYTE_TOKENS) == 0))
        return PT_OK;
    bool is_on_hub = pt_hub_is_name(*name), has_copy = found->has_tokenizer && pt_bpe_is_in(lookup->folder);
    PT_TRY(pin(lookup, source));
    if (source == TOKENIZER && has_copy && (is_on_hub ? found->is_as_begun[source] : !pt_file_exists(*name)))
        return pt_text_set(name, "%s", lookup->folder);
    if (!is_on_hub || (source == INIT && found->has_checkpoint && !found->has_adapters &&
                       (has_copy || !found->has_tokenizer)))
        return PT_OK;
    pt_phrase commit = found->commits[source];
    pt_hub_request request = request_of(lookup, source);
    if (!commit.text[0])
        PT_TRY(pt_hub_find_commit(*name, &request, &commit));
    PT_TRY(pt_hub_fetch(*name, commit.text, &request, &lookup->text));
    return pt_text_set(name, "%s", lookup->text);
}

static pt_status obtain_all(lookup *lookup) {
    if (lookup->found.has_checkpoint)
        PT_TRY(pt_text_set(&lookup->config->train.resumed_folder, "%s", lookup->folder));
    for (int source = INIT; source < BASE; source++)
        PT_TRY_AT(obtain(lookup, source), "%s.%s", keys[source][0], keys[source][1]);
    return PT_OK;
}

static pt_status read_documents(lookup *lookup, const char *weights) {
    pt_model_documents found = {0};
    pt_status status =
        weights && !pt_hub_is_name(weights) ? pt_pretrained_read_documents(weights, &found) : PT_OK;
    /* Beside a file of another name, a config.json may be anybody's. */
    bool is_sure = weights && (pt_is_folder(weights) || pt_path_has_suffix(weights, "/" PT_WEIGHTS_NAME));
    const pt_preset *preset = lookup->config->model.preset.type;
    bool is_wanted = lookup->config->model.layer_count == 0 && (!preset || preset->family) &&
                     (is_sure || !preset || pt_model_config_suits(found.model, lookup->config));
    json_t *all =
        json_pack("{s:O*, s:O*, s:O*}", "model",
                  is_wanted && (!preset || json_object_get(found.model, "model_type")) ? found.model : NULL,
                  "generation", is_sure || found.model || found.adapter || !preset ? found.generation : NULL,
                  "adapter", found.adapter);
    free(lookup->text);
    lookup->text = json_dumps(all, JSON_COMPACT | JSON_REAL_PRECISION(17));
    json_decref(all);
    pt_model_documents_destroy(&found);
    return status;
}

/* Adds those that the config's origin still lacks. Worker 0 alone need see the weights. */
static pt_status learn_from(lookup *lookup, const char *weights, int source) {
    pt_world *world = lookup->world;
    PT_TRY(pt_world_agree(world, world->rank == 0 ? PT_AT(read_documents(lookup, weights), "%s.%s",
                                                          keys[source][0], keys[source][1])
                                                  : PT_OK));
    PT_TRY(pt_world_broadcast_text(world, &lookup->text));
    json_t *all = lookup->text ? json_loads(lookup->text, JSON_ALLOW_NUL, NULL) : NULL;
    pt_model_documents *origin = &lookup->config->origin;
    json_t **documents[] = {&origin->model, &origin->generation, &origin->adapter};
    const char *names[] = {"model", "generation", "adapter"};
    for (int i = 0; i < PT_LENGTH(names); i++)
        if (!*documents[i])
            *documents[i] = json_incref(json_object_get(all, names[i]));
    json_decref(all);
    return PT_OK;
}

static pt_status adopt_adapter(pt_config *config) {
    PT_TRY(pt_adapter_config_adopt(config->origin.adapter, config));
    return config->train.base ? PT_OK
                              : pt_adapter_config_find_base(config->origin.adapter, &config->train.base);
}

static pt_status obtain_base(lookup *lookup) {
    pt_world *world = lookup->world;
    PT_TRY(pt_world_agree(
        world, PT_AT(adopt_adapter(lookup->config), "the adapter %s", lookup->config->train.init)));
    PT_TRY(pt_world_agree(world,
                          world->rank == 0 ? PT_AT(find_commit(lookup, BASE), "the adapter's base") : PT_OK));
    PT_TRY(pt_world_broadcast(world, &lookup->found.commits[BASE], sizeof(pt_phrase), 0));
    PT_TRY(pt_world_agree(world, PT_AT(obtain(lookup, BASE), "the adapter's base")));
    return learn_from(lookup, lookup->config->train.base, BASE);
}

/* A preset's layers have it in the first: "embedding VOCAB WIDTH" or "conv2d WIDTH". GPT-2's keep the usual
 * defaults, as its keys do. */
static int64_t width_of(const pt_model_options *model) {
    if (model->layer_count == 0 || strcmp(pt_preset_behind(model)->family, "resnet") == 0)
        return model->preset.width;
    const pt_words *words = &model->layers[0].words;
    int place = pt_model_reads_tokens(model) ? 2 : 1;
    return place < words->count && pt_preset_behind(model) != &pt_gpt2_preset
               ? strtoll(words->items[place], NULL, 10)
               : 0;
}

/* The best rate falls as a model widens, and is some twenty times higher for adapters than for whole weights.
 */
static pt_status choose_defaults(pt_config *config) {
    int64_t width = width_of(&config->model);
    if (width <= 0)
        return PT_OK;
    double rate = 0.024 / sqrt((double)width) / (config->model.lora.rank > 0 ? 1 : 20);
    PT_TRY(pt_config_choose(config, "train", "batch_size", "8"));
    return config->optimizer.rule == PT_SGD
               ? PT_OK
               : pt_config_choose(config, "train", "lr", pt_phrase_of("%.2g", rate).text);
}

static pt_status adopt_model(const lookup *lookup, bool had_gpt2) {
    pt_config *config = lookup->config;
    pt_train_options *train = &config->train;
    if (!config->origin.adapter && train->base)
        return PT_REFUSE("lora.base is for a train.init that holds adapters; to train new ones, name their "
                         "base as train.init");
    if (!config->origin.adapter && train->init && config->model.lora.rank > 0)
        PT_TRY(pt_text_set(&train->base, "%s", train->init));
    config->model.lora.new_weights = train->init ? train->init_skip : (pt_words){0};
    if (config->origin.model &&
        (lookup->need != PT_TO_TOKENIZE || pt_model_config_suits(config->origin.model, config)))
        PT_TRY_AT(pt_model_config_adopt(config->origin.model, config), "the config.json of %s",
                  train->base ? train->base : train->init);
    const pt_preset *preset = pt_preset_behind(&config->model);
    bool fine_tunes = train->init && preset && preset->family && (!had_gpt2 || config->model.lora.rank > 0);
    return fine_tunes ? choose_defaults(config) : PT_OK;
}

static pt_status settle(lookup *lookup) {
    pt_config *config = lookup->config;
    pt_world *world = lookup->world;
    bool had_gpt2 =
        config->model.preset.type == &pt_gpt2_preset; /* whose keys have their documented defaults */
    if (lookup->need == PT_TO_RESUME && config->output.dir)
        PT_TRY(pt_path_resolve(NULL, config->output.dir, &lookup->folder));
    PT_TRY(pt_world_agree(world, world->rank == 0 ? look_around(lookup) : PT_OK));
    PT_TRY(pt_world_broadcast(world, &lookup->found, sizeof lookup->found, 0));
    bool has_own_copy = lookup->found.has_checkpoint && !lookup->found.has_adapters;
    lookup->found.has_checkpoint &= lookup->folder != NULL;
    lookup->found.has_tokenizer &= lookup->folder != NULL;
    PT_TRY(pt_world_agree(world, obtain_all(lookup)));
    PT_TRY(
        learn_from(lookup, has_own_copy && config->train.init ? lookup->folder : config->train.init, INIT));
    if (config->origin.adapter)
        PT_TRY(obtain_base(lookup));
    return pt_world_agree(world, adopt_model(lookup, had_gpt2));
}

pt_status pt_model_source_settle(pt_config *config, pt_world *world, pt_source_need need,
                                 const pt_listener *listener) {
    lookup lookup = {
        config, world, need, listener, {&config->train.init, &config->data.tokenizer, &config->train.base}};
    double timeout = world->timeout;
    world->timeout = INFINITY; /* a download has its own patience, and may take hours */
    pt_status status = settle(&lookup);
    world->timeout = timeout;
    free(lookup.folder);
    free(lookup.text);
    return status;
}
