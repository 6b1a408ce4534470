/* Lays records into samples of one length: each padded, or packed with others. */
#pragma once

#include "runtime/data/dataset.h"

/* Settles the context, and so the data set's shape. */
pt_status pt_windows_choose_context(pt_dataset *dataset);
/* Makes `train` and `test`, which were records until now, the windows that hold those. */
pt_status pt_windows_make(pt_dataset *dataset);
/* Refuses a token that the model hasn't. */
pt_status pt_windows_check(const pt_sample_set *records, int64_t vocabulary);

/* Each of these fills a whole context. A place's label is the next token, if that is learned. */
void pt_window_read_tokens(const pt_sample_set *set, int64_t row, int64_t *tokens);
void pt_window_read_labels(const pt_sample_set *set, int64_t row, int64_t *labels);
/* For each place, that at which its document starts. The padding is one of its own. */
void pt_window_read_starts(const pt_sample_set *set, int64_t row, int32_t *starts);
