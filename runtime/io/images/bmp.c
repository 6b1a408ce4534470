/* BMP files, through TurboJPEG's reader. That wants a path, rows from the bottom up and no colour masks, so
 * it gets a copy whose header says so. */
#include "runtime/io/bytes.h"
#include "runtime/io/images/image_formats.h"

#include "runtime/base/linux.h"
#include <errno.h>
#include <sys/mman.h>
#include <turbojpeg.h>
#include <unistd.h>

/* Where the header has its fields. */
enum {
    PIXELS_AT = 10,
    HEADER_SIZE = 14,
    WIDTH = 18,
    HEIGHT = 22,
    BITS = 28,
    COMPRESSION = 30,
    MASKS = 54,
    ALPHA_MASK = 66
};
enum { UNCOMPRESSED = 0, BIT_FIELDS = 3, SHORT_HEADER = 40 };

static int32_t field(const pt_file *file, int offset) {
    return (int32_t)pt_bytes_number(file->bytes + offset, offset == BITS ? 2 : 4, false);
}

/* A table may start with BMI. */
static bool recognise(const pt_file *file) {
    return pt_bytes_match(file, 0, "BM", 2) && file->size >= MASKS &&
           field(file, HEADER_SIZE) >= SHORT_HEADER && field(file, HEADER_SIZE) <= 124;
}

static bool has_usual_masks(const pt_file *file) {
    return field(file, COMPRESSION) == BIT_FIELDS && field(file, BITS) == 32 &&
           pt_bytes_match(file, MASKS, "\0\0\xFF\0\0\xFF\0\0\xFF\0\0\0", 12);
}

static pt_status check(const pt_file *file) {
    int64_t width = pt_max(field(file, WIDTH), 0), height = llabs(field(file, HEIGHT)),
            bits = field(file, BITS);
    PT_TRY(pt_image_check_size(height, width));
    if ((bits != 8 && bits != 24 && bits != 32) ||
        (field(file, COMPRESSION) != UNCOMPRESSED && !has_usual_masks(file)))
        return PT_REFUSE(
            "this BMP has %d bits a pixel%s, and ptrain reads plain ones of 8, 24 and 32; convert it to PNG",
            (int)bits, field(file, COMPRESSION) != UNCOMPRESSED ? ", packed" : "");
    return (uint32_t)field(file, PIXELS_AT) + pt_round_up(width * bits / 8, 4) * height <= file->size
               ? PT_OK
               : PT_REFUSE("the file is cut off: its BMP data end early; copy or download it again");
}

static pt_status load(const pt_file *file, int copy, pt_image *image) {
    int32_t height = abs(field(file, HEIGHT)), compression = UNCOMPRESSED;
    if (copy < 0 || pt_write_all(copy, (const char *)file->bytes, (size_t)file->size) != 0 ||
        pwrite(copy, &height, sizeof height, HEIGHT) < 0 ||
        pwrite(copy, &compression, sizeof compression, COMPRESSION) < 0)
        return PT_FAIL("can't copy it to memory: %s", strerror(errno));
    bool has_alpha = has_usual_masks(file) && field(file, HEADER_SIZE) > SHORT_HEADER &&
                     pt_bytes_match(file, ALPHA_MASK, "\0\0\0\xFF", 4);
    int format = has_alpha ? TJPF_RGBA : TJPF_RGB, width, rows;
    unsigned char *pixels =
        tjLoadImage(pt_linux_process_link(getpid(), pt_phrase_of("fd/%d", copy).text).text, &width, 1, &rows,
                    &format, field(file, HEIGHT) < 0 ? TJFLAG_BOTTOMUP : 0);
    pt_status status =
        pixels ? pt_image_create(rows, width, 3 + has_alpha, false, image)
               : PT_REFUSE("its BMP data are damaged (%s); replace or remove it", tjGetErrorStr2(NULL));
    if (status == PT_OK)
        memcpy(image->pixels, pixels, (size_t)rows * (size_t)width * (size_t)image->channels);
    tjFree(pixels);
    return status;
}

static pt_status decode(const pt_file *file, const pt_decoding *decoding, pt_image *image, pt_range *exif) {
    PT_TRY(check(file));
    int copy = memfd_create("bmp", MFD_CLOEXEC);
    pt_status status = load(file, copy, image);
    close(copy);
    return status;
}

const pt_image_format pt_bmp_format = {recognise, check, decode};
