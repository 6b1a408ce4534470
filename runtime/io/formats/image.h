/* JPEG and PNG files, as upright pixels. Any thread may call these functions. Messages leave naming
 * the file to the caller. */
#pragma once

#include "runtime/io/formats/image_formats.h"

bool pt_image_recognise(const pt_file *file);          /* JPEG or PNG, by content */
bool pt_image_is_of_other_format(const pt_file *file); /* such as WebP */
/* Cheap: the header, the limits, and that the file isn't cut off, as far as that shows without decoding. */
pt_status pt_image_check(const pt_file *file);
/* Gives 1 or 3 channels, as PIL's exif_transpose and convert do. With a `least_side` above 0,
 * a JPEG comes at 1/2, 1/4 or 1/8 of its size if that leaves its shorter side at least so long. */
pt_status pt_image_decode(const pt_file *file, int channels, int least_side, pt_background background,
                          pt_image *image);
