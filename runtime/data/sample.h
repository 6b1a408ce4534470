/* One row of a set, as the model gets it. Any thread may read inputs, and one at a time labels. */
#pragma once

#include "runtime/data/image/augment.h"

/* Decoded, augmented by `random` unless that is NULL, and scaled. Tokens are int64_t, and all else float. */
pt_status pt_sample_read_input(const pt_dataset *dataset, const pt_sample_set *set, int64_t row,
                               const pt_random *random, void *input);
/* Class labels are int64_t, and all else float. Those that are an image move as `random` moves the input. */
void pt_sample_read_labels(const pt_dataset *dataset, const pt_sample_set *set, int64_t row,
                           const pt_random *random, void *labels);
/* Borrows them as the data have them, unscaled, until the next call. */
pt_array pt_sample_labels(const pt_dataset *dataset, const pt_sample_set *set, int64_t row);

/* A row's labels, one by one and unscaled. Where a crop's padding comes in, a class is ignored, and a value
 * 0. */
typedef struct {
    pt_array given;
    bool moves;
    pt_motion motion;
    double padding;
} pt_label_view;

pt_label_view pt_sample_view_labels(const pt_dataset *dataset, const pt_sample_set *set, int64_t row,
                                    const pt_random *random);
double pt_label_view_at(const pt_label_view *view, int64_t index);

/* Whether a float loses digits of such an array's values. */
bool pt_sample_is_wide(const pt_dataset *dataset, const pt_array *array);

/* Where the data set is padded: the tokens before a sample's padding. */
int32_t pt_sample_length(const pt_dataset *dataset, const pt_sample_set *set, int64_t row);
