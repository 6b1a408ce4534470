/* Any bytes, as an image file. */
#include "runtime/data/image/resample.h"
#include "runtime/io/bytes.h"
#include "tests/fuzz/input.h"

enum { SIDE = 8, MOST_PIXELS = 1 << 20 };

/* Images within the product's limit would still exhaust a fuzzer's time and memory. This looks at everything
 * that might be a JPEG's frame or a PNG's header. */
static bool may_be_large(const pt_file *file) {
    for (int64_t offset = 0; offset + 12 <= file->size; offset++) {
        const unsigned char *at = file->bytes + offset;
        if (at[0] == 0xFF && at[1] >> 4 == 0xC && at[4] == 8 &&
            pt_bytes_number(at + 5, 2, true) * pt_bytes_number(at + 7, 2, true) > MOST_PIXELS)
            return true;
        if (pt_bytes_match(file, offset, "IHDR", 4) &&
            pt_bytes_number(at + 4, 4, true) > MOST_PIXELS / pt_max(pt_bytes_number(at + 8, 4, true), 1))
            return true;
    }
    return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    pt_file file = {.bytes = bytes, .size = (int64_t)size};
    if (pt_image_check(&file) != PT_OK || may_be_large(&file))
        return 0;
    pt_image image = {0};
    unsigned char planes[3 * SIDE * SIDE];
    float values[3 * SIDE * SIDE];
    bool is_sound =
        pt_image_decode(&file, size % 2 ? 1 : 3, size % 3 ? 0 : SIDE, PT_ON_WHITE, &image) == PT_OK;
    pt_box all = {0, 0, image.height, image.width}, wanted = {0, 0, SIDE, SIDE};
    if (is_sound &&
        (image.is_deep
             ? pt_image_resample_deep(&image, all, (pt_resizing){SIDE, SIDE, size % 5 == 0}, wanted, values)
             : pt_image_resample(&image, all, (pt_resizing){SIDE, SIDE, size % 5 == 0}, wanted, planes)) !=
            PT_OK)
        abort();
    pt_image_destroy(&image);
    pt_image_decode_mask(&file, &image);
    pt_image_destroy(&image);
    return 0;
}
