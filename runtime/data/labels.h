/* Whether the labels, and any tokens, suit the model, and all values are finite. Of large arrays only the
 * start is checked beforehand. */
#pragma once

#include "runtime/data/dataset.h"

/* How many outputs the labels ask for; 0 if they don't say. */
int64_t pt_labels_count_outputs(const pt_dataset *dataset);
pt_status pt_set_check_finite(const pt_sample_set *set);
pt_status pt_labels_check(pt_dataset *dataset); /* against its form */
pt_status pt_row_check(const pt_dataset *dataset, const pt_sample_set *set,
                       int64_t row);                                    /* the rest, as it is read */
pt_status pt_refuse_class(const pt_dataset *dataset, const char *name); /* which the schema lacks */
/* Gives the data a pretrained classifier's classes: if they have none yet, if theirs are all among those, or
 * if they are as many, and only numbers. */
pt_status pt_labels_take_known_classes(pt_dataset *dataset);
