/* Pixels, and what image.c asks of each format. */
#pragma once

#include "runtime/io/file.h"

enum { PT_IMAGE_MOST_PIXELS = 500000000, PT_IMAGE_LONGEST_SIDE = 1000000, PT_JPEG_MOST_SCANS = 100 };

typedef struct {
    int height, width, channels;
    unsigned char *pixels; /* row by row, channels interleaved */
    bool is_deep;          /* each value is a uint16_t, as a PNG of 16 bits has them */
} pt_image;

/* What shows through a transparent image. Weights of format 1 were trained with no alpha, and on 8 bits. */
typedef enum { PT_ON_WHITE, PT_ON_BLACK, PT_AS_IN_FORMAT_1 } pt_background;

PT_INLINE uint32_t pt_image_value(const pt_image *image, int64_t index) {
    return image->is_deep ? ((const uint16_t *)(const void *)image->pixels)[index] : image->pixels[index];
}

typedef struct {
    int least_side; /* see pt_image_decode */
    pt_background background;
    bool keeps_indices; /* of a palette, in place of its colours; and grey is never scaled up to 8 bits */
} pt_decoding;

typedef struct {
    bool (*recognise)(const pt_file *file);
    pt_status (*check)(const pt_file *file);
    /* It checks the file first, and gives the pixels as they are stored: grey or RGB, perhaps with alpha, and
     * not yet turned. `exif` is where the file has its EXIF data, and stays empty without any. */
    pt_status (*decode)(const pt_file *file, const pt_decoding *decoding, pt_image *image, pt_range *exif);
} pt_image_format;

extern const pt_image_format pt_jpeg_format, pt_png_format, pt_webp_format, pt_tiff_format, pt_bmp_format;

/* Of a PNG that has been checked. The first is empty unless its pixels are indices. */
pt_range pt_png_palette(const pt_file *file);
bool pt_png_is_bilevel(const pt_file *file);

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
