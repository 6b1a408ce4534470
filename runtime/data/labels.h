/* Whether the labels, and any tokens, suit the model. */
#pragma once

#include "runtime/data/dataset.h"

/* How many outputs the labels ask for; 0 if they don't say. */
int64_t pt_labels_count_outputs(const pt_dataset *dataset);
pt_status pt_labels_check(pt_dataset *dataset, int64_t classes, int64_t vocabulary); /* against its form */
pt_status pt_refuse_class(const pt_dataset *dataset, const char *name); /* which the schema lacks */
