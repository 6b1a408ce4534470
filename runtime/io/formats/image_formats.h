/* What image.c asks of each format, and what the formats share. */
#pragma once

#include "runtime/io/formats/image.h"

/* A decoder checks the file first, and gives the pixels as they are stored: grey or RGB, and not yet turned.
 * `exif` is where the file has its EXIF data, and stays empty without any. */
bool pt_jpeg_recognise(const pt_file *file);
pt_status pt_jpeg_check(const pt_file *file);
pt_status pt_jpeg_decode(const pt_file *file, int least_side, pt_image *image, pt_range *exif);

bool pt_png_recognise(const pt_file *file);
pt_status pt_png_check(const pt_file *file);
pt_status pt_png_decode(const pt_file *file, pt_background background, pt_image *image, pt_range *exif);

pt_status pt_image_check_size(int64_t height, int64_t width);
pt_status pt_image_create(int height, int width, int channels, bool is_deep,
                          pt_image *image); /* for the caller to fill */

PT_INLINE void pt_image_set(const pt_image *image, int64_t index, uint32_t value) {
    if (image->is_deep)
        ((uint16_t *)(void *)image->pixels)[index] = (uint16_t)value;
    else
        image->pixels[index] = (unsigned char)value;
}
pt_status pt_image_turn_upright(pt_image *image, const unsigned char *exif, int64_t exif_bytes);
