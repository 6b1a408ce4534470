/* Samples from JPEG and PNG files: a folder of class folders, or for a prediction any folder or one image. */
#pragma once

#include "runtime/data/dataset.h"

/* Lists them by their content and checks them, and sets the data set's shape. */
pt_status pt_photos_list(pt_dataset *dataset, pt_sample_set *set);
/* With a sample's channels, and at no less than the size that it needs. */
pt_status pt_photo_open(const pt_dataset *dataset, const char *path, pt_image *image);
const char *pt_photo_name(const pt_sample_set *set, const char *path); /* within the set's folder */
