/* A model that a program drives by hand: a graph, and one stage on each device that holds some of it. */
#pragma once

#include "library/config_snapshot.h"
#include "models/pass.h"
#include "models/state_dict.h"

typedef struct {
    ptrain_device *device;
    pt_stage stage;
    pt_optimizer optimizer; /* from the first update on */
} pt_model_part;

typedef struct {
    pt_model_part *parts;
    int part_count;
    pt_model_part **part_of; /* by node */
} pt_arrangement;

/* One parameter. A tied weight has its first user's. */
typedef pt_saved_tensor pt_model_entry;

struct ptrain_model {
    ptrain_context *context;
    pt_config_snapshot snapshot;
    pt_graph graph;
    pt_model_entry *entries;
    int entry_count;
    pt_arrangement arrangement;
    pt_pass kept;   /* of the last training forward; without slots, there is none */
    uint64_t step;  /* counts those, so that each draws other dropout masks */
    char *metadata; /* that came with its weights */
};

/* The arrays that a parameter has, each of its size. */
typedef enum { PT_VALUES, PT_GRADIENT, PT_FIRST_MOMENTS, PT_SECOND_MOMENTS, PT_MODEL_ARRAYS } pt_model_array;

/* Borrows one. It is absent where the parameter is frozen, or the optimizer has no such thing. */
pt_tensor pt_model_array_of(const pt_model_part *part, const pt_model_entry *entry, pt_model_array array);
pt_status pt_model_open_optimizers(const ptrain_model *model, const pt_arrangement *arrangement);
/* To be called once weights have changed. */
pt_status pt_model_refresh(ptrain_model *model);
pt_status pt_model_load(ptrain_model *model, const char *path, const pt_skipping *skipping);
