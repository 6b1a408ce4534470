/* TensorBoard's event files: records with checksums, each a protocol buffer. Only scalars are written. */
#pragma once

#include "runtime/io/file.h"

#include <jansson.h>

/* Starts a new file in the folder. Readers then drop what earlier ones hold from after `steps_done`. */
pt_status pt_tensorboard_open(FILE **events, const char *folder, const char *host, int64_t steps_done);
/* A line of metrics.jsonl, with tags such as train/loss. */
pt_status pt_tensorboard_write(FILE *events, json_t *line);
bool pt_tensorboard_is_our_file(const char *name);
