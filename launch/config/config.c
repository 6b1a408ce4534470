#include "launch/config/config.h"
#include "launch/config/ini.h"
#include "launch/config/schema.h"
#include "runtime/io/net/hub.h"

#include "runtime/io/path_list.h"
#include "runtime/io/unicode.h"
#include <libgen.h>
#include <string.h>
#include <strings.h>

enum { MOST_LAYERS = 10000 };

/* Where the entries being read come from. */
typedef struct {
    pt_config *config;
    const char *folder; /* that input paths are relative to; NULL for the current one */
} source;

/* "bias = false" is one word, like "bias=false". */
static pt_status split_layer(const char *text, pt_words *words) {
    char *joined = NULL;
    PT_TRY(pt_text_set(&joined, "%s", text));
    char *to = joined;
    for (const char *from = text; *from; from++) {
        bool is_blank = *from == ' ' || *from == '\t';
        if (!is_blank || (from[strspn(from, " \t")] != '=' && (to == joined || to[-1] != '=')))
            *to++ = *from;
    }
    *to = '\0';
    pt_words_destroy(words);
    pt_status status = pt_words_split(words, joined, " \t");
    free(joined);
    return status;
}

/* An override replaces the layer of its name, or else is added at the end. */
static pt_status set_layer(pt_config *config, const pt_ini_entry *entry) {
    pt_model_options *model = &config->model;
    int index = 0;
    while (index < model->layer_count && strcmp(model->layers[index].name, entry->key) != 0)
        index++;
    if (index < model->layer_count && entry->line > 0)
        return PT_REFUSE("a layer named '%s' stands at %s already", entry->key, model->layers[index].place);
    if (index == MOST_LAYERS)
        return PT_REFUSE("a model has at most %s", pt_text_counted(MOST_LAYERS, "layer").text);
    if (index == model->layer_count) {
        PT_GROW(model->layers, model->layer_count);
        model->layers[model->layer_count++] = (pt_layer_spec){0};
    }
    pt_layer_spec *layer = &model->layers[index];
    PT_TRY(pt_text_set(&layer->name, "%s", entry->key));
    PT_TRY(entry->line > 0 ? pt_text_set(&layer->place, "%s:%d", config->path, entry->line)
                           : pt_text_set(&layer->place, "the command line"));
    return split_layer(entry->value, &layer->words);
}

static pt_status set_key(const source *source, const pt_key *key, const pt_ini_entry *entry) {
    pt_config *config = source->config;
    pt_setting *setting = &config->settings[key - pt_keys];
    if (setting->line > 0 && entry->line > 0)
        return PT_REFUSE("it is set on line %d already", setting->line);
    setting->line = entry->line;
    if (!*entry->value) {
        if (entry->line > 0 && key->fallback)
            return PT_REFUSE("it has no value");
        free(setting->text);
        setting->text = NULL;
        return pt_key_store(key, config, key->fallback);
    }
    bool is_path = key->kind == PT_KEY_PATH && !(key->names_model && pt_hub_is_name(entry->value)) &&
                   !(key->alias && strcasecmp(entry->value, key->alias) == 0);
    PT_TRY(is_path ? (key->takes_list ? pt_path_list_resolve : pt_path_resolve)(source->folder, entry->value,
                                                                                &setting->text)
                   : pt_text_set(&setting->text, "%s", entry->value));
    return pt_key_store(key, config, setting->text);
}

static pt_status take_entry(void *context, const pt_ini_entry *entry) {
    const source *source = context;
    int index;
    PT_TRY_AT(pt_parse_choice(entry->section, pt_section_names, &index), "unknown section");
    const char *section = pt_section_names[index];
    if (!entry->key)
        return PT_OK;
    if (strcmp(section, "layers") == 0)
        return set_layer(source->config, entry);
    const pt_key *key;
    PT_TRY(pt_key_find(section, entry->key, &key));
    return PT_AT(set_key(source, key, entry), "%s.%s", key->section, key->name);
}

static pt_status take_override(pt_config *config, char *text) {
    PT_TRY(pt_ini_check_text(text));
    char *equals = strchr(text, '='), *dot = strchr(text, '.');
    if (!equals || !dot || dot + 1 >= equals) {
        text[strcspn(text, "=")] = '\0';
        for (const pt_key *key = pt_keys; key < pt_keys + pt_key_count; key++)
            if (strcmp(key->name, text) == 0)
                return PT_REFUSE("an override names its section, as in %s.%s=...", key->section, key->name);
        return PT_REFUSE("an override is written section.key=value");
    }
    *dot = *equals = '\0';
    pt_ini_entry entry = {
        .section = pt_text_trim(text), .key = pt_text_trim(dot + 1), .value = pt_text_trim(equals + 1)};
    return take_entry(&(source){config, NULL}, &entry);
}

static bool is_auto(const pt_config *config, const char *name) {
    const char *text = pt_config_text(config, "parallel", name);
    return text && strcasecmp(text, "auto") == 0;
}

static void note_what_is_left_to_the_planner(pt_config *config) {
    pt_layout_options *layout = &config->layout;
    layout->times_split = is_auto(config, "split");
    layout->follows_speed = is_auto(config, "shares");
    layout->is_set.schedule = pt_config_text(config, "parallel", "schedule");
    layout->is_set.sharding = pt_config_text(config, "parallel", "shard");
    layout->is_set.offload = pt_config_text(config, "parallel", "offload");
    layout->is_set.recompute = pt_config_text(config, "parallel", "recompute");
    layout->is_set.shares = pt_config_text(config, "parallel", "shares") && !layout->follows_speed;
}

static pt_status set_sizes(pt_config *config, const pt_words *pairs) {
    for (int i = 0; i < pairs->count; i += 2)
        if (!pt_config_text(config, "model", pairs->items[i]))
            PT_TRY(pt_config_set(config, "model", pairs->items[i], pairs->items[i + 1]));
    return PT_OK;
}

static pt_status settle_preset(pt_config *config) {
    pt_preset_options *preset = &config->model.preset;
    preset->type = pt_config_text(config, "model", "preset") ? pt_presets[preset->choice] : NULL;
    if (!preset->type)
        return PT_OK;
    if (!pt_config_text(config, "model", "dropout"))
        preset->dropout = preset->type->dropout;
    preset->details = preset->type->details;
    preset->classifier = preset->type->classifier_details;
    pt_words pairs = {0};
    pt_status status = preset->type->sizes ? pt_words_split(&pairs, preset->type->sizes, " =") : PT_OK;
    if (status == PT_OK)
        status = set_sizes(config, &pairs);
    pt_words_destroy(&pairs);
    return status;
}

pt_status pt_config_set_preset(pt_config *config, const char *name) {
    PT_TRY(pt_config_set(config, "model", "preset", name));
    return settle_preset(config);
}

static pt_status settle_optimizer(pt_config *config) {
    config->model.uses_muon = config->optimizer.rule == PT_MUON;
    if (!config->model.uses_muon)
        return PT_OK;
    PT_TRY(pt_config_choose(config, "train", "nesterov", "true"));
    return pt_config_choose(config, "train", "momentum", "0.95");
}

/* `scratch` is a heap string for the functions that write into their argument. */
static pt_status load(pt_config *config, const char *const *overrides, int override_count, char **scratch) {
    PT_NEW(config->settings, pt_key_count);
    for (const pt_key *key = pt_keys; key < pt_keys + pt_key_count; key++)
        PT_TRY(pt_key_store(key, config, key->fallback));
    if (config->path) {
        PT_TRY(pt_text_set(scratch, "%s", config->path));
        if (!config->text)
            PT_TRY_AT(pt_text_file_read(config->path, &config->text), "%s", config->path);
        PT_TRY(pt_ini_parse(config->path, config->text, take_entry, &(source){config, dirname(*scratch)}));
    }
    for (int i = 0; i < override_count; i++) {
        PT_TRY(pt_text_set(scratch, "%s", overrides[i]));
        PT_TRY_AT(take_override(config, *scratch), "the override '%s'", overrides[i]);
    }
    if (!pt_config_text(config, "data", "dataset"))
        config->data.source = PT_OWN_FILES;
    note_what_is_left_to_the_planner(config);
    PT_TRY(settle_optimizer(config));
    return settle_preset(config);
}

pt_status pt_config_load(pt_config *config, const char *path, const char *const *overrides,
                         int override_count) {
    if (path)
        PT_TRY(pt_text_set(&config->path, "%s", path));
    char *scratch = NULL;
    pt_status status = load(config, overrides, override_count, &scratch);
    free(scratch);
    return status;
}

pt_status pt_config_set(pt_config *config, const char *section, const char *name, const char *value) {
    return take_entry(&(source){config, NULL}, &(pt_ini_entry){section, name, value});
}

pt_status pt_config_choose(pt_config *config, const char *section, const char *name, const char *value) {
    const pt_key *key;
    PT_TRY(pt_key_find(section, name, &key));
    pt_setting *setting = &config->settings[key - pt_keys];
    if (setting->text)
        return PT_OK;
    setting->is_chosen = true;
    return pt_config_set(config, section, name, value);
}

pt_status pt_config_fit_mesh(pt_config *config, bool suits_workers) {
    static const char *const names[] = {"mode", "stages", "tensor", "split", "shares", "schedule", "chunks"};
    bool is_overridden = false;
    for (int i = 0; i < PT_LENGTH(names); i++) {
        const pt_key *key;
        PT_TRY(pt_key_find("parallel", names[i], &key));
        const pt_setting *setting = &config->settings[key - pt_keys];
        is_overridden |= setting->text && setting->line == 0;
        if (!suits_workers && setting->line > 0)
            PT_TRY(pt_config_set(config, "parallel", names[i], ""));
    }
    note_what_is_left_to_the_planner(config);
    /* Whether there is a layer for every stage shows only once the model is built. */
    config->layout.yields = config->layout.mode == PT_MODE_MODEL && !is_overridden;
    return PT_OK;
}

void pt_model_documents_destroy(pt_model_documents *documents) {
    json_decref(documents->model);
    json_decref(documents->generation);
    json_decref(documents->adapter);
    json_decref(documents->processor);
    *documents = (pt_model_documents){0};
}

void pt_config_destroy(pt_config *config) {
    pt_model_documents_destroy(&config->origin);
    for (int i = 0; i < pt_key_count && config->settings; i++) {
        pt_key_store(&pt_keys[i], config, NULL);
        free(config->settings[i].text);
        free(config->settings[i].pinned);
    }
    pt_layer_specs_destroy(config->model.layers, config->model.layer_count);
    free(config->train.resumed_folder);
    free(config->settings);
    free(config->path);
    free(config->text);
    *config = (pt_config){0};
}

const char *pt_config_text(const pt_config *config, const char *section, const char *name) {
    const pt_key *key;
    return pt_key_find(section, name, &key) == PT_OK ? config->settings[key - pt_keys].text : NULL;
}

typedef struct {
    const char *section, *name;
    char **value;
} recollection;

static pt_status recall_entry(void *context, const pt_ini_entry *entry) {
    const recollection *wanted = context;
    return entry->key && strcasecmp(entry->section, wanted->section) == 0 &&
                   strcasecmp(entry->key, wanted->name) == 0
               ? pt_text_set(wanted->value, "%s", entry->value)
               : PT_OK;
}

pt_status pt_config_recall(const char *folder, const char *section, const char *name, char **value) {
    pt_path path = pt_path_in(folder, "config.ini");
    return pt_file_exists(path.text)
               ? pt_ini_read(path.text, recall_entry, &(recollection){section, name, value})
               : PT_OK;
}

static pt_status review_model(const pt_config *config, bool makes_model, const pt_listener *listener) {
    const char *where = config->model.preset.type ? "on this preset" : "without model.preset";
    for (const pt_key *key = pt_keys; key < pt_keys + pt_key_count; key++) {
        const char *text = config->settings[key - pt_keys].text;
        if (!text || pt_key_suits_model(key, config))
            continue;
        if (makes_model && (key->kind == PT_KEY_BOOLEAN ? config->model.preset.tie : strtod(text, NULL) != 0))
            return PT_REFUSE("model.%s has no effect %s; remove it", key->name, where);
        pt_notify(listener, "model.%s has no effect %s", key->name, where);
    }
    return PT_OK;
}

static pt_status review_lora(const pt_config *config) {
    for (const pt_key *key = pt_keys; key < pt_keys + pt_key_count && config->model.lora.rank == 0; key++) {
        const char *text = config->settings[key - pt_keys].text;
        if (text && strcmp(key->section, "lora") == 0 && !(key->fallback && strcmp(text, key->fallback) == 0))
            return PT_REFUSE("lora.%s has no effect without lora.rank, so every weight would train; set "
                             "that, or remove it",
                             key->name);
    }
    return PT_OK;
}

pt_status pt_config_review(const pt_config *config, bool makes_model, const pt_listener *listener) {
    const pt_optimizer_options *optimizer = &config->optimizer;
    const pt_loss_options *loss = &config->loss;
    bool is_sgd = optimizer->rule == PT_SGD, is_adam = !is_sgd && optimizer->rule != PT_MUON;
    const struct {
        bool is_idle;
        const char *key, *reason;
        bool asks_for_another_model;
    } keys[] = {
        {is_adam && optimizer->momentum > 0, "momentum", "it is for optimizer = sgd or muon"},
        {is_adam && optimizer->nesterov, "nesterov", "it is for optimizer = sgd or muon"},
        {is_sgd && (optimizer->betas[0] != 0.9 || optimizer->betas[1] != 0.999), "betas",
         "it is for optimizer = adam or adamw"},
        {is_sgd && optimizer->epsilon != 1e-8, "eps", "it is for optimizer = adam or adamw"},
        {loss->kind != PT_CROSS_ENTROPY && loss->label_smoothing > 0, "label_smoothing",
         "it is for loss = cross_entropy", true},
        {(loss->kind != PT_CROSS_ENTROPY || loss->own.run) && loss->z_loss > 0, "z_loss",
         "it is for loss = cross_entropy", true},
        {config->rate.curve != PT_WSD_RATE && config->rate.decay_steps > 0, "decay_steps",
         "it is for lr_schedule = wsd", true},
        {loss->kind == PT_MSE && loss->class_weights.count > 0, "class_weights",
         "it is for loss = cross_entropy or bce", true},
        {config->rate.curve == PT_CONSTANT_RATE && config->rate.floor > 0, "min_lr",
         "lr_schedule is constant"},
        {optimizer->weight_decay == 0 && config->model.no_decay.count > 0, "no_decay", "weight_decay is 0"},
        {!config->train.init && config->train.init_skip.count > 0, "init_skip", "train.init isn't set"},
    };
    for (int i = 0; i < PT_LENGTH(keys); i++) {
        if (keys[i].is_idle && keys[i].asks_for_another_model && makes_model)
            return PT_REFUSE("train.%s has no effect: %s; remove it", keys[i].key, keys[i].reason);
        if (keys[i].is_idle)
            pt_notify(listener, "train.%s has no effect: %s", keys[i].key, keys[i].reason);
    }
    PT_TRY(review_model(config, makes_model, listener));
    if (makes_model)
        PT_TRY(review_lora(config));
    if (config->layout.micro_batches > 0 && config->layout.micro_batch_size > 0)
        return PT_REFUSE("parallel.micro_batches and parallel.micro_batch_size both say how a batch is cut; "
                         "leave one out, as with the override parallel.micro_batches=");
    if (config->layout.pieces == 0 && config->layout.slices > 1)
        return PT_REFUSE("train.slices needs train.pieces, which isn't set; for "
                         "tensor parallelism alone, set parallel.tensor");
    if (config->layout.pieces > 0 && config->device.autotune)
        return PT_REFUSE("train.pieces can't keep the bits under device.autotune, which chooses algorithms "
                         "by timing; leave one of them out");
    if (config->rate.curve != PT_CONSTANT_RATE && config->rate.floor > config->rate.peak)
        return PT_REFUSE("train.min_lr (%g) is above train.lr (%g)", config->rate.floor, config->rate.peak);
    return PT_OK;
}
