/* Antialiased bilinear and bicubic scaling that gives Pillow 12's bytes, and so torchvision's. Any thread may
 * call it. */
#pragma once

#include "runtime/io/images/image.h"

typedef struct {
    int top, left, height, width;
} pt_box;

typedef struct {
    int height, width;
    bool is_bicubic;
} pt_resizing;

/* Scales the part `from` of an image, and writes the part `wanted` of the result as planes
 * (channels, wanted.height, wanted.width). Neither part may be empty, or reach outside its whole. */
pt_status pt_image_resample(const pt_image *image, pt_box from, pt_resizing size, pt_box wanted,
                            unsigned char *planes);
/* The same of an image of 16 bits, as values from 0 to 1 that are never rounded to its levels. */
pt_status pt_image_resample_deep(const pt_image *image, pt_box from, pt_resizing size, pt_box wanted,
                                 float *planes);
