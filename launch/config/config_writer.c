#include "launch/config/config.h"
#include "launch/config/ini.h"
#include "launch/config/schema.h"

#include <string.h>
#include <xxhash.h>

static const char *text_of(const pt_config *config, const pt_key *key) {
    const pt_setting *setting = &config->settings[key - pt_keys];
    return setting->pinned ? setting->pinned
           : setting->text ? setting->text
           : key->fallback ? key->fallback
                           : "";
}

static void write_value(FILE *stream, const char *value) {
    bool quoted = pt_ini_needs_quotes(value);
    fputs(quoted ? " \"" : *value ? " " : "", stream);
    for (; *value; value++) {
        if (quoted && *value == '"')
            fputc('"', stream);
        fputc(*value, stream);
    }
    fputs(quoted ? "\"\n" : "\n", stream);
}

/* The folder and ptrain's own choices of layout stand as comments, so that they don't bind the next run. */
static void write_key(FILE *stream, const pt_config *config, const pt_key *key) {
    bool is_about_place = strcmp(key->section, "parallel") == 0 || strcmp(key->section, "device") == 0;
    bool is_binding = config->settings[key - pt_keys].text
                          ? key->offset != offsetof(pt_config, output.dir)
                          : key->fallback && !is_about_place && pt_key_suits_model(key, config);
    fprintf(stream, "%s%s =", is_binding ? "" : "; ", key->name);
    write_value(stream, key->offset == offsetof(pt_config, output.dir) && config->output.dir
                            ? config->output.dir
                            : text_of(config, key));
}

void pt_config_write_layers(const pt_model_options *model, FILE *stream) {
    for (const pt_layer_spec *layer = model->layers; layer < model->layers + model->layer_count; layer++) {
        fprintf(stream, "%s =", layer->name);
        for (int i = 0; i < layer->words.count; i++)
            fprintf(stream, " %s", layer->words.items[i]);
        fputc('\n', stream);
    }
}

void pt_config_write(const pt_config *config, FILE *stream) {
    fprintf(stream, PT_CONFIG_SIGNATURE "%s.\n", PTRAIN_VERSION);
    for (const char *const *section = pt_section_names; *section; section++) {
        fprintf(stream, "\n[%s]\n", *section);
        if (strcmp(*section, "layers") == 0)
            pt_config_write_layers(&config->model, stream);
        for (const pt_key *key = pt_keys; key < pt_keys + pt_key_count; key++)
            if (strcmp(key->section, *section) == 0)
                write_key(stream, config, key);
    }
}

static uint64_t hash_text(uint64_t hash, const char *text) {
    return XXH64(text, strlen(text) + 1, hash);
}

uint64_t pt_config_fingerprint(const pt_config *config) {
    uint64_t hash = 0;
    for (const pt_key *key = pt_keys; key < pt_keys + pt_key_count; key++) {
        const char *text = text_of(config, key);
        if (strcmp(key->section, "device") != 0 && key->kind != PT_KEY_TEXT)
            hash = hash_text(hash, key->kind == PT_KEY_PATH && *text ? "a file" : text);
    }
    for (const pt_layer_spec *layer = config->model.layers;
         layer < config->model.layers + config->model.layer_count; layer++) {
        hash = hash_text(hash, layer->name);
        for (int i = 0; i < layer->words.count; i++)
            hash = hash_text(hash, layer->words.items[i]);
    }
    return hash;
}
