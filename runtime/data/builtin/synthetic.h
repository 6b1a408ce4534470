/* Made-up samples for benchmarks and tests. Their labels can be learned, so a falling loss is telling. */
#pragma once

#include "runtime/data/dataset.h"

/* Fills the training arrays to suit the data set's shape and label form. */
pt_status pt_synthetic_generate(pt_dataset *dataset, int64_t rows, int64_t classes);
