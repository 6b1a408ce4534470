/* A program's config, and the copy of it that each model and run takes for itself. The copy's layers, loss
 * and data lead to the program's callbacks. */
#pragma once

#include "launch/config/config.h"
#include "library/handles.h"
#include "runtime/base/fault.h"

typedef struct pt_config_snapshot pt_config_snapshot;

/* A type of layer that a program has defined. */
typedef struct {
    pt_layer_type type; /* first, so that a node leads back here */
    ptrain_layer callbacks;
    pt_words texts; /* that the type points into */
    pt_config_snapshot *snapshot;
} pt_custom_layer;

/* It is kept as it was written, since some keys' defaults follow from others. */
struct ptrain_config {
    char *path;
    pt_words overrides;
    pt_custom_layer *layers;
    int layer_count;
    ptrain_loss loss;
    ptrain_source source;
    pt_shape source_shape;
};

/* It must stay where it is. */
struct pt_config_snapshot {
    pt_config config;
    pt_custom_layer *layers;
    int layer_count;
    ptrain_loss loss;
    ptrain_source source;
    pt_supplier supplier;
    /* Its owner sets these. */
    pt_host_copier *copier; /* for the device at work */
    pt_fault *fault;        /* where a callback's error waits for the step's end; NULL to fail at once */
    const pt_graph *graph;  /* for a source */
};

pt_status pt_config_snapshot_open(pt_config_snapshot *snapshot, const ptrain_config *config);
void pt_config_snapshot_close(pt_config_snapshot *snapshot);

/* Runs a program's callback, and makes a status and a message of whatever it returns. */
#define PT_CALL_BACK(call) (pt_error_set("%s", ""), pt_callback_status(call))
pt_status pt_callback_status(ptrain_status returned);

/* After a fault, the rest of the step runs without the program's code. */
bool pt_config_snapshot_has_fault(const pt_config_snapshot *snapshot);
/* Leaves a callback's error for the step's end, if there is a step, under the name of its place. */
pt_status pt_config_snapshot_defer(const pt_config_snapshot *snapshot, pt_status status, const char *kind,
                                   const char *name);

/* Copies the fields that both the program and this library know of. */
pt_status pt_struct_adopt(void *own, size_t own_size, const void *given, size_t first_size, const char *name);
#define PT_END_OF(type, field) (offsetof(type, field) + sizeof(((type *)0)->field))

pt_status pt_custom_layer_define(pt_custom_layer *layer, const ptrain_layer *callbacks);
void pt_custom_layer_destroy(pt_custom_layer *layer);
pt_custom_loss pt_custom_loss_of(pt_config_snapshot *snapshot);
pt_supplier pt_custom_source_of(pt_config_snapshot *snapshot, pt_shape shape);
