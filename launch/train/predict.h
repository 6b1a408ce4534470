/* Runs a model on inputs that have no labels, and writes its outputs in their order. */
#pragma once

#include "launch/train/session.h"

/* Refuses a name that ends in none of .npy, .csv and .jsonl, or that is one of the inputs. */
pt_status pt_predictions_check_path(const char *path, const char *input, const pt_config *config);

/* Every worker calls it, in a session that was opened to predict. Worker 0 writes the file. */
pt_status pt_predict(pt_session *session, const char *path);
/* One sample's outputs in PyTorch's order, and in the labels' own units. */
void pt_predictions_show(const pt_dataset *dataset, const float *outputs, int64_t count, float *shown);
