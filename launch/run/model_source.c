#include "launch/run/model_source.h"

#include "launch/config/schema.h"
#include "launch/run/checkpoints.h"
#include "runtime/io/net/hub.h"

#include <math.h>
#include <stdlib.h>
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

static pt_status adopt_gpt2(json_t *theirs, pt_config *config) {
    for (int i = 0; i < PT_LENGTH(gpt2_sizes); i++) {
        json_t *size = json_object_get(theirs, gpt2_sizes[i].theirs);
        long long wanted = json_integer_value(size),
                  own = *(int64_t *)((char *)&config->model.preset + gpt2_sizes[i].offset);
        bool may_differ = i > 0 && config->train.init_skip.count > 0; /* no tensor's shape shows the heads */
        if (json_is_integer(size) && !pt_config_text(config, "model", gpt2_sizes[i].ours))
            PT_TRY(pt_config_set(config, "model", gpt2_sizes[i].ours, pt_phrase_of("%lld", wanted).text));
        else if (json_is_integer(size) && wanted != own && !may_differ && !config->train.resumed_folder)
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

enum { INIT, TOKENIZER, SOURCES };

static const char *const keys[SOURCES][2] = {{"train", "init"}, {"data", "tokenizer"}};

/* What worker 0 finds out for all. */
typedef struct {
    bool has_checkpoint, has_tokenizer; /* of the folder of a run that is resumed */
    bool is_as_begun[SOURCES];          /* that run had the same model from the hub */
    pt_phrase commits[SOURCES];         /* empty where it isn't known */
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
    else if (!found->has_checkpoint || (source == TOKENIZER && !found->is_as_begun[source]))
        return pt_hub_find_commit(name, lookup->listener, &found->commits[source]);
    return PT_OK;
}

static pt_status look_around(lookup *lookup) {
    int64_t newest = 0;
    if (lookup->folder)
        PT_TRY(pt_checkpoints_newest(lookup->folder, &newest));
    lookup->found.has_checkpoint = newest > 0;
    lookup->found.has_tokenizer = newest > 0 && pt_bpe_is_in(lookup->folder);
    for (int source = 0; source < SOURCES; source++)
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

/* A resumed run wants only its tokenizer, and takes that from its folder on any host that sees it. */
static pt_status obtain(lookup *lookup, int source) {
    const findings *found = &lookup->found;
    char **name = lookup->names[source];
    if (!*name || (source == TOKENIZER && strcmp(*name, PT_BYTE_TOKENS) == 0))
        return PT_OK;
    bool is_on_hub = pt_hub_is_name(*name), has_copy = found->has_tokenizer && pt_bpe_is_in(lookup->folder);
    PT_TRY(pin(lookup, source));
    if (source == TOKENIZER && has_copy && (is_on_hub ? found->is_as_begun[source] : !pt_file_exists(*name)))
        return pt_text_set(name, "%s", lookup->folder);
    if (!is_on_hub || (source == INIT && found->has_checkpoint && (has_copy || !found->has_tokenizer)))
        return PT_OK;
    pt_phrase commit = found->commits[source];
    if (!commit.text[0])
        PT_TRY(pt_hub_find_commit(*name, lookup->listener, &commit));
    PT_TRY(
        pt_hub_fetch(*name, commit.text, lookup->need == PT_TO_FETCH_AHEAD, lookup->listener, &lookup->text));
    return pt_text_set(name, "%s", lookup->text);
}

static pt_status obtain_all(lookup *lookup) {
    for (int source = 0; source < SOURCES; source++)
        PT_TRY_AT(obtain(lookup, source), "%s.%s", keys[source][0], keys[source][1]);
    return lookup->found.has_checkpoint
               ? pt_text_set(&lookup->config->train.resumed_folder, "%s", lookup->folder)
               : PT_OK;
}

static pt_status describe_gpt2(lookup *lookup) {
    const pt_train_options *train = &lookup->config->train;
    json_t *description = NULL;
    if (train->resumed_folder)
        PT_TRY(pt_file_read_json(pt_path_in(train->resumed_folder, "config.json").text, &description));
    if (!description)
        PT_TRY(pt_pretrained_read_gpt2(train->init, &description));
    free(lookup->text);
    lookup->text = json_dumps(description, JSON_COMPACT);
    json_decref(description);
    return PT_OK;
}

static pt_status adopt_sizes(lookup *lookup) {
    pt_world *world = lookup->world;
    PT_TRY(pt_world_agree(world, world->rank == 0 ? describe_gpt2(lookup) : PT_OK));
    PT_TRY(pt_world_broadcast_text(world, &lookup->text));
    json_t *description = lookup->text ? json_loads(lookup->text, JSON_ALLOW_NUL, NULL) : NULL;
    pt_status status = adopt_gpt2(description, lookup->config);
    json_decref(description);
    if (status != PT_OK)
        pt_error_prefix("the config.json of %s", lookup->config->train.init);
    return pt_world_agree(world, status);
}

static pt_status settle(lookup *lookup) {
    pt_config *config = lookup->config;
    pt_world *world = lookup->world;
    if (lookup->need == PT_TO_RESUME && config->output.dir)
        PT_TRY(pt_path_resolve(NULL, config->output.dir, &lookup->folder));
    PT_TRY(pt_world_agree(world, world->rank == 0 ? look_around(lookup) : PT_OK));
    PT_TRY(pt_world_broadcast(world, &lookup->found, sizeof lookup->found, 0));
    lookup->found.has_checkpoint &= lookup->folder != NULL;
    lookup->found.has_tokenizer &= lookup->folder != NULL;
    PT_TRY(pt_world_agree(world, obtain_all(lookup)));
    bool has_sizes = config->train.init && config->model.preset.type == &pt_gpt2_preset;
    PT_TRY(pt_world_broadcast(world, &has_sizes, sizeof has_sizes, 0)); /* its own config may be stale */
    return has_sizes ? adopt_sizes(lookup) : PT_OK;
}

pt_status pt_model_source_settle(pt_config *config, pt_world *world, pt_source_need need,
                                 const pt_listener *listener) {
    lookup lookup = {config, world, need, listener, {&config->train.init, &config->data.tokenizer}};
    double timeout = world->timeout;
    world->timeout = INFINITY; /* a download has its own patience, and may take hours */
    pt_status status = settle(&lookup);
    world->timeout = timeout;
    free(lookup.folder);
    free(lookup.text);
    return status;
}
