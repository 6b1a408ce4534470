/* The user's own files, each known by its content and handed to its reader. */
#pragma once

#include "runtime/data/dataset.h"

/* Fills in the data set's training or test set. */
pt_status pt_source_load(pt_dataset *dataset, bool is_test);
