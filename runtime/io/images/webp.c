/* WebP files, through libwebp. */
#include "runtime/io/bytes.h"
#include "runtime/io/images/image_formats.h"

#include <webp/decode.h>

/* The file, like each chunk in it, starts with a name and a length. */
enum { FIELD_BYTES = 4, BEFORE_CONTENT = 8, FIRST_CHUNK = 12 };

static bool recognise(const pt_file *file) {
    return pt_bytes_match(file, 0, "RIFF", FIELD_BYTES) &&
           pt_bytes_match(file, BEFORE_CONTENT, "WEBP", FIELD_BYTES);
}

static pt_status read_features(const pt_file *file, WebPBitstreamFeatures *features) {
    if (BEFORE_CONTENT + pt_bytes_number(file->bytes + FIELD_BYTES, FIELD_BYTES, false) > file->size)
        return PT_REFUSE("the file is cut off: its WebP data end early; copy or download it again");
    if (WebPGetFeatures(file->bytes, (size_t)file->size, features) != VP8_STATUS_OK)
        return PT_REFUSE("its WebP header is damaged");
    return features->has_animation
               ? PT_REFUSE("this is an animated WebP; save the frame that is meant by itself")
               : pt_image_check_size(features->height, features->width);
}

static pt_status check(const pt_file *file) {
    return read_features(file, &(WebPBitstreamFeatures){0});
}

static pt_range find_exif(const pt_file *file) {
    for (int64_t offset = FIRST_CHUNK; offset + BEFORE_CONTENT <= file->size;) {
        int64_t first = offset + BEFORE_CONTENT,
                length = pt_min(pt_bytes_number(file->bytes + offset + FIELD_BYTES, FIELD_BYTES, false),
                                file->size - first);
        int64_t skipped =
            length >= 6 && pt_bytes_match(file, first, "Exif\0\0", 6) ? 6 : 0; /* as in a JPEG */
        if (pt_bytes_match(file, offset, "EXIF", FIELD_BYTES))
            return (pt_range){first + skipped, length - skipped};
        offset = first + length + length % 2;
    }
    return (pt_range){0};
}

static pt_status decode(const pt_file *file, const pt_decoding *decoding, pt_image *image, pt_range *exif) {
    WebPBitstreamFeatures features;
    PT_TRY(read_features(file, &features));
    PT_TRY(pt_image_create(features.height, features.width, features.has_alpha ? 4 : 3, false, image));
    *exif = find_exif(file);
    int pitch = image->width * image->channels;
    return (features.has_alpha ? WebPDecodeRGBAInto : WebPDecodeRGBInto)(
               file->bytes, (size_t)file->size, image->pixels, (size_t)pitch * (size_t)image->height, pitch)
               ? PT_OK
               : PT_REFUSE("its WebP data are damaged; replace or remove it");
}

const pt_image_format pt_webp_format = {recognise, check, decode};
