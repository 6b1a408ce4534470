/* A run's config as the plain options that each part of ptrain takes. */
#pragma once

#include "models/loss.h"
#include "models/optim/learning_rate.h"
#include "models/optim/optimizer.h"
#include "models/presets/presets.h"
#include "parallel/layout/layout.h"
#include "parallel/placement/placement.h"

typedef struct {
    int64_t epochs, steps; /* steps wins, unless it is 0 */
    int64_t batch_size, seed;
    int64_t patience;   /* in evaluations; 0: endless */
    double max_seconds; /* 0: no limit */
    bool shuffle, drops_last, allows_rate_jump;
    char *resume_from;
    char *init;
    char *base; /* of the adapters: what lora.base names, or else what `init` is or names */
    pt_words init_skip;
    char *resumed_folder; /* no key: where a run that goes on has its own copy of what came with `init` */
} pt_train_options;

typedef struct {
    char *dir;
    int64_t log_every, eval_every; /* 0: at each epoch's end */
    int64_t checkpoint_every;      /* 0: by the clock */
    int64_t keep_checkpoints;
    int64_t keep_every, sample_every, eval_samples; /* 0: none, and all */
    char *sample_prompt, *mlflow;
    double snapshot_every; /* seconds; 0: none, if the key is set */
    bool async_save, trace, memory_log;
} pt_output_options;

/* What the user wrote for one key. */
typedef struct {
    char *text;     /* NULL if the key isn't set; input paths are absolute */
    char *pinned;   /* a name on the hub, with the commit that it means; or NULL */
    int line;       /* in the file; 0 for an override */
    bool is_chosen; /* by ptrain, as a default that suits this model */
} pt_setting;

/* The JSON files that go with weights. Each may be NULL. */
typedef struct {
    json_t *model;      /* config.json */
    json_t *generation; /* generation_config.json */
    json_t *adapter;    /* adapter_config.json */
    json_t *processor;  /* preprocessor_config.json, of a run */
} pt_model_documents;

void pt_model_documents_destroy(pt_model_documents *documents);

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
    pt_model_documents origin; /* no key: what came with train.init */
    char *path;
    char
        *text; /* of that file, as it was read. Whoever loads the config may set it, in place of the file's */
    pt_setting *settings; /* one for each key */
} pt_config;

/* How a config spells each choice, by its enum; each list ends with NULL. */
extern const char *const pt_dataset_names[];
extern const char *const pt_loss_names[];
extern const char *const pt_optimizer_names[];
extern const char *const pt_rate_curve_names[];
extern const char *const pt_mode_names[];
extern const char *const pt_schedule_names[];
extern const char *const pt_loss_place_names[];
extern const char *const pt_sharding_names[];
extern const char *const pt_offload_names[];
extern const char *const pt_reduce_names[];
extern const char *const pt_quantisation_names[];
extern const char *const pt_precision_names[];
extern const char *const pt_preset_names[];
extern const char *const pt_device_type_names[];
