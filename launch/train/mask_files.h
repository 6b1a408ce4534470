/* Predicted masks as PNG files, named and sized as their images are. */
#pragma once

#include "runtime/data/dataset.h"

pt_status pt_mask_files_begin(const pt_dataset *dataset, const char *folder);
pt_status pt_mask_files_write(const pt_dataset *dataset, const char *folder, int64_t row,
                              const float *outputs);
