/* A folder of PNG masks, named as a set's images are, as labels for each pixel. */
#pragma once

#include "runtime/data/dataset.h"

enum { PT_WHITE = 255 };

/* They take the samples' height and width, as the images then do. */
pt_status pt_masks_read(pt_dataset *dataset, pt_sample_set *set);
pt_path pt_mask_path(const char *folder, const char *image_name);
/* The place among `from` whose centre is nearest to that of one among `to`. */
PT_INLINE int64_t pt_nearest_place(int64_t place, int64_t to, int64_t from) {
    return (2 * place + 1) * from / (2 * to);
}
