/* data.normalize: which means and deviations scale the inputs, and the labels of a regression. */
#pragma once

#include "runtime/data/dataset.h"

pt_status pt_normalization_check(const pt_words *words);
/* Fills in the schema's scalings, or keeps those that the weights were trained with. */
pt_status pt_normalization_choose(pt_dataset *dataset);
