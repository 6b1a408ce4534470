/* JPEG, PNG, WebP, TIFF and BMP files, as upright pixels. Any thread may call these functions. Messages leave
 * naming the file to the caller. */
#pragma once

#include "runtime/io/images/image_formats.h"

bool pt_image_recognise(const pt_file *file);          /* by content */
bool pt_image_is_of_other_format(const pt_file *file); /* such as GIF */
/* Cheap: the header, the limits, and that the file isn't cut off, as far as that shows without decoding. */
pt_status pt_image_check(const pt_file *file);
/* Gives 1 or 3 channels, as PIL's exif_transpose and convert do. With a `least_side` above 0,
 * a JPEG comes at 1/2, 1/4 or 1/8 of its size if that leaves its shorter side at least so long. */
pt_status pt_image_decode(const pt_file *file, int channels, int least_side, pt_background background,
                          pt_image *image);
/* One channel of class numbers: a PNG's grey values, or its palette's indices. */
pt_status pt_image_decode_mask(const pt_file *file, pt_image *image);
