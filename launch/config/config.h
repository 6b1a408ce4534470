/* A run's config: an INI file and overrides, turned into the plain options that each part of ptrain takes. */
#pragma once

#include "models/learning_rate.h"
#include "models/loss.h"
#include "models/optimizer.h"
#include "parallel/layout/layout.h"
#include "parallel/placement/placement.h"

typedef struct {
    int64_t epochs, steps; /* steps wins, unless it is 0 */
    int64_t batch_size, seed;
    int64_t patience; /* in evaluations; 0: endless */
    bool shuffle;
    char *init;
    pt_words init_skip;
    char *resumed_folder; /* no key: where a run that goes on has its own copy of what came with `init` */
} pt_train_options;

typedef struct {
    char *dir;
    int64_t log_every, eval_every; /* 0: at each epoch's end */
    int64_t checkpoint_every;      /* 0: by the clock */
    int64_t keep_checkpoints;
    bool trace, memory_log;
} pt_output_options;

/* What the user wrote for one key. */
typedef struct {
    char *text;   /* NULL if the key isn't set; input paths are absolute */
    char *pinned; /* a name on the hub, with the commit that it means; or NULL */
    int line;     /* in the file; 0 for an override */
} pt_setting;

typedef struct {
    pt_data_options data;
    pt_model_options model;
    pt_train_options train;
    pt_loss_options loss;
    pt_optimizer_options optimizer;
    pt_rate_options rate;
    pt_layout_options layout;
    pt_device_options device;
    pt_output_options output;
    char *path;
    pt_setting *settings; /* one for each key */
} pt_config;

/* Each override is "section.key=value"; an empty value restores the default. `path` may be NULL. */
pt_status pt_config_load(pt_config *config, const char *path, const char *const *overrides,
                         int override_count);
/* Sets a key as an override would. */
pt_status pt_config_set(pt_config *config, const char *section, const char *name, const char *value);
void pt_config_destroy(pt_config *config);
/* What the user wrote for a key, or NULL. */
const char *pt_config_text(const pt_config *config, const char *section, const char *name);

/* Refuses keys that contradict each other, and tells of those that the others leave without effect. Where a
 * new model is made, and it would be another than such a key asks for, that is refused too. */
pt_status pt_config_review(const pt_config *config, bool makes_model, const pt_listener *listener);
/* What the config.ini in a run's folder has for a key: `*value` stays as it is where that has none. */
pt_status pt_config_recall(const char *folder, const char *section, const char *name, char **value);

#define PT_CONFIG_SIGNATURE "; Written by ptrain "

/* The whole config, in a form that runs again from any folder and on any number of workers. */
void pt_config_write(const pt_config *config, FILE *stream);
void pt_config_write_layers(const pt_model_options *model, FILE *stream);
/* Equal on two workers unless they would train different things. Paths and devices may differ. */
uint64_t pt_config_fingerprint(const pt_config *config);

/* How a config spells each choice, by its enum; each list ends with NULL. */
extern const char *const pt_dataset_names[];
extern const char *const pt_loss_names[];
extern const char *const pt_optimizer_names[];
extern const char *const pt_mode_names[];
extern const char *const pt_schedule_names[];
extern const char *const pt_loss_place_names[];
extern const char *const pt_sharding_names[];
extern const char *const pt_precision_names[];
extern const char *const pt_preset_names[];
