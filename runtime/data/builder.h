/* Fills in a data set from its options. */
#pragma once

#include "runtime/data/dataset.h"

/* Opening takes two steps, because the model is built from `shape` and the labels must suit the model. */
pt_status pt_dataset_open(pt_dataset *dataset, const pt_data_options *options, uint64_t seed,
                          const pt_listener *listener);
pt_status pt_dataset_fit(pt_dataset *dataset, pt_label_form form, int64_t vocabulary);
