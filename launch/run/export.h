/* Writes trained weights as a model that stands alone, with any adapters merged. It needs no device, and
 * holds one tensor at a time. */
#pragma once

#include "launch/config/options.h"

typedef struct {
    const char *folder; /* new or empty */
    pt_type type;
    int64_t shard_bytes; /* that a file has at most, unless one tensor is larger */
} pt_export_options;

/* Of the config's train.init. */
pt_status pt_export(const pt_config *config, const pt_export_options *options, const pt_listener *listener,
                    int *shard_count);
