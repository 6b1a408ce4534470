#include "runtime/io/images/image.h"

#include "runtime/io/bytes.h"

#include <ctype.h>

#define CONVERT "; convert it to JPEG or PNG"

/* What turns up under an image's name. */
static const struct {
    int offset, count;
    const char *bytes, *verdict;
} others[] = {
    {0, 4, "GIF8", "a GIF image" CONVERT},
    {4, 7, "ftypavi", "an AVIF image" CONVERT},
    {4, 6, "ftyphe", "a HEIC image" CONVERT},
    {4, 8, "ftypmif1", "a HEIC image" CONVERT},
    {0, 2, "\xFF\x0A", "a JPEG XL image" CONVERT},
    {4, 4, "JXL ", "a JPEG XL image" CONVERT},
    {4, 4, "jP  ", "a JPEG 2000 image" CONVERT},
    {128, 4, "DICM", "a DICOM image" CONVERT},
    {0, 4, "8BPS", "a Photoshop image" CONVERT},
    {0, 4, "%PDF", "a PDF document" CONVERT},
    {0, 23, "version https://git-lfs", "a Git LFS pointer, not an image; run git lfs pull"},
};

static bool is_markup(const pt_file *file) {
    int64_t offset = pt_bytes_match(file, 0, "\xEF\xBB\xBF", 3) ? 3 : 0;
    while (offset < file->size && isspace(file->bytes[offset]))
        offset++;
    return pt_bytes_match(file, offset, "<", 1);
}

static pt_status refuse_other(const pt_file *file) {
    if (file->size == 0)
        return PT_REFUSE("the file is empty");
    for (int i = 0; i < PT_LENGTH(others); i++)
        if (pt_bytes_match(file, others[i].offset, others[i].bytes, others[i].count))
            return PT_REFUSE("this is %s", others[i].verdict);
    if (is_markup(file))
        return PT_REFUSE("this is HTML or XML, not an image; a download may have saved an error page");
    return PT_REFUSE("this is not a JPEG, PNG, WebP, TIFF or BMP image");
}

static const pt_image_format *format_of(const pt_file *file) {
    static const pt_image_format *const formats[] = {&pt_jpeg_format, &pt_png_format, &pt_webp_format,
                                                     &pt_tiff_format, &pt_bmp_format, NULL};
    const pt_image_format *const *format = formats;
    while (*format && !(*format)->recognise(file))
        format++;
    return *format;
}

bool pt_image_recognise(const pt_file *file) {
    return format_of(file) != NULL;
}

/* A text may begin as one does, but has no zero byte. */
bool pt_image_is_of_other_format(const pt_file *file) {
    for (int i = 0; i < PT_LENGTH(others); i++)
        if (pt_bytes_match(file, others[i].offset, others[i].bytes, others[i].count))
            return strstr(others[i].verdict, "image" CONVERT) &&
                   memchr(file->bytes, 0, (size_t)pt_min(file->size, 4 * PT_KIB));
    return false;
}

pt_status pt_image_check(const pt_file *file) {
    const pt_image_format *format = format_of(file);
    return format ? format->check(file) : refuse_other(file);
}

pt_status pt_image_check_size(int64_t height, int64_t width) {
    if (height == 0 || width == 0)
        return PT_REFUSE("its header is damaged: it gives the image no pixels");
    if (pt_max(height, width) > PT_IMAGE_LONGEST_SIDE || height * width > PT_IMAGE_MOST_PIXELS)
        return PT_REFUSE("it is %s pixels wide and %s high, and the limit is %s pixels, with %s to a side; "
                         "scale it down first",
                         pt_text_number(width).text, pt_text_number(height).text,
                         pt_text_number(PT_IMAGE_MOST_PIXELS).text,
                         pt_text_number(PT_IMAGE_LONGEST_SIDE).text);
    return PT_OK;
}

pt_status pt_image_create(int height, int width, int channels, bool is_deep, pt_image *image) {
    int64_t bytes = (int64_t)height * width * channels << is_deep;
    *image = (pt_image){height, width, channels, malloc((size_t)bytes), is_deep};
    return image->pixels ? PT_OK : PT_FAIL("out of host memory for %s of pixels", pt_text_bytes(bytes).text);
}

/* By ITU-R 601's weights, in 16 bits. The images are copies, so that the loops needn't read them again. */
static void copy_channels(pt_image from, pt_image to) {
    int64_t count = (int64_t)from.height * from.width;
    for (int64_t i = 0; i < count && to.channels == 1; i++)
        pt_image_set(&to, i,
                     (19595 * pt_image_value(&from, 3 * i) + 38470 * pt_image_value(&from, 3 * i + 1) +
                      7471 * pt_image_value(&from, 3 * i + 2) + 32768) >>
                         16);
    for (int64_t i = 0; i < count && to.channels == 3; i++)
        for (int channel = 0; channel < 3; channel++)
            pt_image_set(&to, 3 * i + channel, pt_image_value(&from, i));
}

static pt_status change_channels(pt_image *image, int channels) {
    pt_image changed;
    PT_TRY(pt_image_create(image->height, image->width, channels, image->is_deep, &changed));
    copy_channels(*image, changed);
    pt_image_destroy(image);
    *image = changed;
    return PT_OK;
}

/* In place, since the pixels only shrink. */
static pt_status lay_on(pt_background background, pt_image *image) {
    const pt_image layers = *image;
    int colours = --image->channels;
    uint64_t full = layers.is_deep ? UINT16_MAX : UINT8_MAX, behind = background == PT_ON_WHITE ? full : 0,
             first_alpha = pt_image_value(&layers, colours);
    bool alpha_varies = false, colour_varies = false;
    for (int64_t pixel = 0; pixel < (int64_t)layers.height * layers.width; pixel++) {
        uint64_t alpha = pt_image_value(&layers, pixel * layers.channels + colours);
        alpha_varies |= alpha != first_alpha;
        for (int i = 0; i < colours; i++) {
            uint64_t sum =
                pt_image_value(&layers, pixel * layers.channels + i) * alpha + behind * (full - alpha);
            uint32_t value = (uint32_t)(layers.is_deep ? (sum + UINT16_MAX / 2) / UINT16_MAX
                                                       : (sum + UINT8_MAX / 2) / UINT8_MAX);
            pt_image_set(&layers, pixel * colours + i, value);
            colour_varies |= value != pt_image_value(&layers, i);
        }
    }
    if (colour_varies || !alpha_varies)
        return PT_OK;
    return PT_REFUSE(
        "its picture is all in its transparency, and on %s it is blank; set data.background = %s",
        behind ? "white" : "black", behind ? "black" : "white");
}

pt_status pt_image_decode(const pt_file *file, int channels, int least_side, pt_background background,
                          pt_image *image) {
    if (channels != 1 && channels != 3)
        return PT_REFUSE("images are read with 1 or 3 channels, not %d", channels);
    const pt_image_format *format = format_of(file);
    if (!format)
        return refuse_other(file);
    pt_range exif = {0};
    PT_TRY(format->decode(file, &(pt_decoding){least_side, background}, image, &exif));
    if (image->channels % 2 == 0)
        PT_TRY(lay_on(background, image));
    if (image->channels != channels)
        PT_TRY(change_channels(image, channels));
    return pt_image_turn_upright(image, file->bytes + exif.first, exif.count);
}

pt_status pt_image_decode_mask(const pt_file *file, pt_image *image) {
    if (!pt_png_format.recognise(file))
        return PT_REFUSE("a mask is a PNG, since other formats may blur its classes");
    pt_range exif = {0};
    PT_TRY(pt_png_format.check(file));
    PT_TRY(
        pt_png_format.decode(file, &(pt_decoding){.keeps_indices = !pt_png_is_bilevel(file)}, image, &exif));
    const pt_image stored = *image;
    for (int64_t pixel = 0; pixel < (int64_t)stored.height * stored.width && stored.channels > 1; pixel++) {
        uint32_t value = pt_image_value(&stored, pixel * stored.channels);
        bool has_alpha = stored.channels % 2 == 0;
        for (int i = 1; i < stored.channels; i++)
            if (pt_image_value(&stored, pixel * stored.channels + i) != (!has_alpha || i + 1 < stored.channels
                                                                             ? value
                                                                         : stored.is_deep ? UINT16_MAX
                                                                                          : UINT8_MAX))
                return PT_REFUSE("its pixel in row %d and column %d is coloured or transparent, which names "
                                 "no class; save "
                                 "the classes' numbers as grey values, or as a palette's indices",
                                 (int)(pixel / stored.width), (int)(pixel % stored.width));
        pt_image_set(&stored, pixel, value);
    }
    image->channels = 1;
    return pt_image_turn_upright(image, file->bytes + exif.first, exif.count);
}

void pt_image_destroy(pt_image *image) {
    free(image->pixels);
    *image = (pt_image){0};
}
