/* A run's config as the plain options that each part of ptrain takes. */
#pragma once

#include "models/learning_rate.h"
#include "models/loss.h"
#include "models/optimizer.h"
#include "models/presets/presets.h"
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
extern const char *const pt_device_type_names[];
