/* Pixels, and what image.c asks of each format. */
#pragma once

#include "runtime/io/file.h"

enum { PT_IMAGE_MOST_PIXELS = 500000000, PT_IMAGE_LONGEST_SIDE = 1000000, PT_JPEG_MOST_SCANS = 100 };

typedef struct {
    int height, width, channels;
    unsigned char *pixels; /* row by row, channels interleaved */
    bool is_deep;          /* each value is a uint16_t, as a PNG of 16 bits has them */
} pt_image;

/* What shows through a transparent PNG. Weights of format 1 were trained with no alpha, and on 8 bits. */
typedef enum { PT_ON_WHITE, PT_ON_BLACK, PT_AS_IN_FORMAT_1 } pt_background;

PT_INLINE uint32_t pt_image_value(const pt_image *image, int64_t index) {
    return image->is_deep ? ((const uint16_t *)(const void *)image->pixels)[index] : image->pixels[index];
}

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

void pt_image_destroy(pt_image *image);
PT_INLINE void pt_image_set(const pt_image *image, int64_t index, uint32_t value) {
    if (image->is_deep)
        ((uint16_t *)(void *)image->pixels)[index] = (uint16_t)value;
    else
        image->pixels[index] = (unsigned char)value;
}
pt_status pt_image_turn_upright(pt_image *image, const unsigned char *exif, int64_t exif_bytes);
