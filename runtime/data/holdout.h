/* Which rows train, and which are held out to test: never ones that the loaded weights were trained on. */
#pragma once

#include "runtime/data/dataset.h"

/* Sets the data set's `train` and `test`. */
pt_status pt_holdout_divide(pt_dataset *dataset);
