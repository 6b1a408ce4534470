/* Configs as a program builds them, and the snapshots that are taken from them. */
#include "library/config_snapshot.h"

#include <stdarg.h>
#include <string.h>
#include <strings.h>

static pt_status load(const ptrain_config *config, pt_config *loaded) {
    return pt_config_load(loaded, config->path, (const char *const *)config->overrides.items,
                          config->overrides.count);
}

static pt_status try_loading(const ptrain_config *config) {
    pt_config loaded = {0};
    pt_status status = load(config, &loaded);
    pt_config_destroy(&loaded);
    return status;
}

ptrain_status ptrain_config_open(const char *path, ptrain_config **config) {
    PT_NEED_OUTPUT(config);
    ptrain_config *opened;
    PT_NEW(opened, 1);
    pt_status status = path ? pt_path_resolve(NULL, path, &opened->path) : PT_OK;
    return PT_HAND_OUT(status == PT_OK ? try_loading(opened) : status, opened, config, ptrain_config_free);
}

static void destroy_layers(pt_custom_layer *layers, int count) {
    for (int i = 0; i < count; i++)
        pt_custom_layer_destroy(&layers[i]);
    free(layers);
}

void ptrain_config_free(ptrain_config *config) {
    if (!config)
        return;
    destroy_layers(config->layers, config->layer_count);
    pt_words_destroy(&config->overrides);
    free(config->path);
    free(config);
}

static pt_status add_override(ptrain_config *config, const char *text) {
    PT_TRY(pt_words_append(&config->overrides, text));
    pt_status status = try_loading(config);
    if (status != PT_OK)
        free(config->overrides.items[--config->overrides.count]);
    return status;
}

ptrain_status ptrain_config_set(ptrain_config *config, const char *format, ...) {
    PT_NEED(config, format);
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    PT_TRY_ALLOCATION(length >= 0);
    pt_status status = add_override(config, text);
    free(text);
    return status;
}

static pt_status check_new_name(const ptrain_config *config, const char *name, pt_config *loaded) {
    if (!*name || name[strcspn(name, " \t=")] != '\0')
        return PT_REFUSE("'%s' can't be a layer's name", name);
    PT_TRY(load(config, loaded));
    for (int i = 0; i < loaded->model.layer_count; i++)
        if (strcmp(loaded->model.layers[i].name, name) == 0)
            return PT_REFUSE("there is a layer named '%s' already; setting layers.%s replaces it", name,
                             name);
    return PT_OK;
}

ptrain_status ptrain_config_add_layer(ptrain_config *config, const char *name, const char *description) {
    PT_NEED(config, name, description);
    pt_config loaded = {0};
    pt_status status = check_new_name(config, name, &loaded);
    pt_config_destroy(&loaded);
    PT_TRY(status);
    return ptrain_config_set(config, "layers.%s=%s", name, description);
}

static pt_custom_layer *find_layer(pt_custom_layer *layers, int count, const char *type) {
    for (int i = 0; i < count; i++)
        if (strcasecmp(layers[i].type.name, type) == 0)
            return &layers[i];
    return NULL;
}

static pt_status add_layer_type(pt_custom_layer **layers, int *count, const ptrain_layer *callbacks) {
    PT_GROW(*layers, *count);
    pt_custom_layer *layer = &(*layers)[*count];
    pt_status status = pt_custom_layer_define(layer, callbacks);
    if (status == PT_OK)
        ++*count;
    else
        pt_custom_layer_destroy(layer);
    return status;
}

ptrain_status ptrain_config_define_layer(ptrain_config *config, const ptrain_layer *layer) {
    PT_NEED(config, layer);
    ptrain_layer known;
    PT_TRY(pt_struct_adopt(&known, sizeof known, layer, PT_END_OF(ptrain_layer, backward_parameters),
                           "ptrain_layer"));
    if (known.type && find_layer(config->layers, config->layer_count, known.type))
        return PT_REFUSE("the config has a type of layer named '%s' already", known.type);
    return add_layer_type(&config->layers, &config->layer_count, &known);
}

/* A field that this library doesn't know asks for something that it can't give, unless it is zero. */
pt_status pt_struct_adopt(void *own, size_t own_size, const void *given, size_t first_size,
                          const char *name) {
    enum { LARGEST_SIZE = 4096 };
    size_t size = *(const size_t *)given;
    if (size < first_size || size > LARGEST_SIZE)
        return PT_REFUSE("a %s starts with .size = sizeof(%s), not %zu", name, name, size);
    for (size_t i = own_size; i < size; i++)
        if (((const char *)given)[i] != 0)
            return PT_REFUSE("this %s uses a field that is newer than the library, " PTRAIN_VERSION, name);
    memset(own, 0, own_size);
    memcpy(own, given, size < own_size ? size : own_size);
    return PT_OK;
}

/* A program's own type hides one of the same name, so that a new built-in layer never changes a program. */
static pt_status bind_layers(pt_config_snapshot *snapshot, const ptrain_config *config) {
    for (int i = 0; i < config->layer_count; i++) {
        PT_TRY(add_layer_type(&snapshot->layers, &snapshot->layer_count, &config->layers[i].callbacks));
        snapshot->layers[i].snapshot = snapshot;
    }
    pt_model_options *model = &snapshot->config.model;
    for (pt_layer_spec *spec = model->layers; spec < model->layers + model->layer_count; spec++) {
        pt_custom_layer *own = spec->words.count > 0
                                   ? find_layer(snapshot->layers, snapshot->layer_count, spec->words.items[0])
                                   : NULL;
        spec->type = own ? &own->type : NULL;
        if (!config->path || strncmp(spec->place, config->path, strlen(config->path)) != 0)
            PT_TRY(pt_text_set(&spec->place, "the program"));
    }
    return PT_OK;
}

static pt_status bind_source(pt_config_snapshot *snapshot, const ptrain_config *config) {
    static const char *const replaced[] = {"dataset", "train", "train_labels", "test", "test_labels"};
    for (int i = 0; i < PT_LENGTH(replaced); i++)
        PT_TRY(pt_config_set(&snapshot->config, "data", replaced[i], ""));
    snapshot->source = config->source;
    snapshot->supplier = pt_custom_source_of(snapshot, config->source_shape);
    snapshot->config.data.source = PT_OWN_FILES;
    snapshot->config.data.supplier = &snapshot->supplier;
    return PT_OK;
}

static pt_status bind_loss(pt_config_snapshot *snapshot, const ptrain_config *config) {
    pt_loss_options *loss = &snapshot->config.loss;
    if (loss->class_weights.count > 0 || loss->label_smoothing > 0)
        return PT_REFUSE("train.class_weights and train.label_smoothing are for the built-in loss, and the "
                         "program has set its own");
    snapshot->loss = config->loss;
    loss->own = pt_custom_loss_of(snapshot);
    return PT_OK;
}

pt_status pt_config_snapshot_open(pt_config_snapshot *snapshot, const ptrain_config *config) {
    PT_TRY(load(config, &snapshot->config));
    PT_TRY(bind_layers(snapshot, config));
    if (config->source.read_input)
        PT_TRY(bind_source(snapshot, config));
    if (config->loss.compute)
        PT_TRY(bind_loss(snapshot, config));
    return config->path ? PT_OK : pt_text_set(&snapshot->config.path, "program"); /* names its folder */
}

void pt_config_snapshot_close(pt_config_snapshot *snapshot) {
    pt_config_destroy(&snapshot->config);
    destroy_layers(snapshot->layers, snapshot->layer_count);
    *snapshot = (pt_config_snapshot){0};
}

pt_status pt_callback_status(ptrain_status returned) {
    if (returned == PTRAIN_OK)
        return PT_OK;
    if (!*pt_error_message())
        pt_error_set("its callback returned %d; ptrain_fail would give a reason", returned);
    return returned == PTRAIN_REFUSED ? PT_REFUSED : PT_FAILED;
}

bool pt_config_snapshot_has_fault(const pt_config_snapshot *snapshot) {
    return snapshot->fault && snapshot->fault->status != PT_OK;
}

pt_status pt_config_snapshot_defer(const pt_config_snapshot *snapshot, pt_status status, const char *kind,
                                   const char *name) {
    if (status == PT_OK || !snapshot->fault)
        return status;
    pt_error_prefix("%s %s", kind, name);
    pt_fault_note(snapshot->fault, status);
    return PT_OK;
}
