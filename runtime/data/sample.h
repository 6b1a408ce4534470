/* One row of a set, as the model gets it. Any thread may read inputs, and one at a time labels. */
#pragma once

#include "runtime/data/dataset.h"

/* Decoded, augmented by `random` unless that is NULL, and scaled. Tokens are int64_t, and all else float. */
pt_status pt_sample_read_input(const pt_dataset *dataset, const pt_sample_set *set, int64_t row,
                               const pt_random *random, void *input);
/* Class labels are int64_t, and all else float. */
void pt_sample_read_labels(const pt_dataset *dataset, const pt_sample_set *set, int64_t row, void *labels);
/* Borrows them as the data have them, unscaled, until the next call. */
pt_array pt_sample_labels(const pt_dataset *dataset, const pt_sample_set *set, int64_t row);
