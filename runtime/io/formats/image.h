/* JPEG and PNG files, as upright pixels. Any thread may call these functions. Messages leave naming
 * the file to the caller. */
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

bool pt_image_recognise(const pt_file *file);          /* JPEG or PNG, by content */
bool pt_image_is_of_other_format(const pt_file *file); /* such as WebP */
/* Cheap: the header, the limits, and that the file isn't cut off, as far as that shows without decoding. */
pt_status pt_image_check(const pt_file *file);
/* Gives 1 or 3 channels, as PIL's exif_transpose and convert do. With a `least_side` above 0,
 * a JPEG comes at 1/2, 1/4 or 1/8 of its size if that leaves its shorter side at least so long. */
pt_status pt_image_decode(const pt_file *file, int channels, int least_side, pt_background background,
                          pt_image *image);
void pt_image_destroy(pt_image *image);
