/* PNG files. Their size and their end are checked here, before libpng reserves anything for them. */
#include "runtime/io/bytes.h"
#include "runtime/io/images/image_formats.h"

#include <png.h>

/* A chunk is a length, a name, its content and a checksum. The first gives the width and the height. */
enum { SIGNATURE_BYTES = 8, FIELD_BYTES = 4, BEFORE_CONTENT = 8, EMPTY_CHUNK_BYTES = 12 };

typedef struct {
    const pt_file *file;
    const pt_decoding *decoding;
    int64_t offset;
    png_structp library;
    png_infop facts;
    bool lacked_memory;
} decoder;

static bool recognise(const pt_file *file) {
    return pt_bytes_match(file, 0, "\x89PNG\r\n\x1A\n", SIGNATURE_BYTES);
}

/* Finds the content of the first whole chunk of this name. */
static bool find_chunk(const pt_file *file, const char *name, pt_range *content) {
    for (int64_t offset = SIGNATURE_BYTES; offset + EMPTY_CHUNK_BYTES <= file->size;) {
        int64_t length = pt_bytes_number(file->bytes + offset, FIELD_BYTES, true);
        if (offset + EMPTY_CHUNK_BYTES + length > file->size)
            return false;
        if (pt_bytes_match(file, offset + FIELD_BYTES, name, FIELD_BYTES)) {
            *content = (pt_range){offset + BEFORE_CONTENT, length};
            return true;
        }
        if (pt_bytes_match(file, offset + FIELD_BYTES, "IEND", FIELD_BYTES))
            return false;
        offset += EMPTY_CHUNK_BYTES + length;
    }
    return false;
}

/* Most files have nothing after their last chunk, so only their two ends need come from the disk. */
static bool has_end(const pt_file *file) {
    return pt_bytes_match(file, file->size - EMPTY_CHUNK_BYTES, "\0\0\0\0IEND", BEFORE_CONTENT) ||
           find_chunk(file, "IEND", &(pt_range){0});
}

static pt_status check(const pt_file *file) {
    if (!has_end(file))
        return PT_REFUSE("the file is cut off: its PNG data end early; copy or download it again");
    if (pt_bytes_match(file, SIGNATURE_BYTES + FIELD_BYTES, "CgBI", FIELD_BYTES))
        return PT_REFUSE("this is Apple's own variant of PNG; convert it to a standard one");
    pt_range header;
    if (!find_chunk(file, "IHDR", &header) || header.count < 2 * FIELD_BYTES)
        return PT_REFUSE("its PNG header is damaged");
    const unsigned char *width = file->bytes + header.first, *height = width + FIELD_BYTES;
    return pt_image_check_size(pt_bytes_number(height, FIELD_BYTES, true),
                               pt_bytes_number(width, FIELD_BYTES, true));
}

static void give_up(png_structp library, const char *detail) {
    pt_error_set("its PNG data are damaged (%s); replace or remove it", detail);
    png_longjmp(library, 1);
}

/* libpng only warns of what leaves the pixels whole. */
static void ignore_warning(png_structp library, const char *detail) {
}

/* libpng's errors have no codes, and a lack of memory mustn't be blamed on the file. */
static void *allocate(png_structp library, png_alloc_size_t bytes) {
    void *memory = malloc(bytes);
    if (!memory)
        ((decoder *)png_get_mem_ptr(library))->lacked_memory = true;
    return memory;
}

static void supply_bytes(png_structp library, unsigned char *bytes, size_t count) {
    decoder *decoder = png_get_io_ptr(library);
    if (count > (size_t)(decoder->file->size - decoder->offset))
        png_error(library, "a chunk runs past the file's end");
    memcpy(bytes, decoder->file->bytes + decoder->offset, count);
    decoder->offset += (int64_t)count;
}

static pt_status read_pixels(png_structp library, png_infop facts, const pt_decoding *decoding,
                             pt_image *image) {
    /* Text and colour profiles go unread, and so can't unpack to gigabytes. */
    png_set_keep_unknown_chunks(library, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_user_limits(library, PT_IMAGE_LONGEST_SIDE, PT_IMAGE_LONGEST_SIDE);
    png_read_info(library, facts);
    (decoding->keeps_indices ? png_set_packing : png_set_expand)(library);
    png_set_swap(library);
    if (decoding->background == PT_AS_IN_FORMAT_1) {
        png_set_scale_16(library);
        png_set_strip_alpha(library);
    }
    int passes = png_set_interlace_handling(library);
    png_read_update_info(library, facts);
    PT_TRY(pt_image_create((int)png_get_image_height(library, facts),
                           (int)png_get_image_width(library, facts), png_get_channels(library, facts),
                           png_get_bit_depth(library, facts) == 16, image));
    for (int pass = 0; pass < passes; pass++)
        for (int64_t y = 0; y < image->height; y++)
            png_read_row(library, image->pixels + (y * image->width * image->channels << image->is_deep),
                         NULL);
    png_read_end(library, NULL);
    return PT_OK;
}

static pt_status run_decoder(decoder *decoder, pt_image *image) {
    decoder->library = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, NULL, give_up, ignore_warning, decoder,
                                                allocate, NULL);
    decoder->facts = png_create_info_struct(decoder->library);
    PT_TRY_ALLOCATION(decoder->facts);
    if (setjmp(png_jmpbuf(decoder->library)))
        return decoder->lacked_memory ? PT_FAIL("out of host memory") : PT_REFUSED;
    png_set_read_fn(decoder->library, decoder, supply_bytes);
    return read_pixels(decoder->library, decoder->facts, decoder->decoding, image);
}

static pt_status decode(const pt_file *file, const pt_decoding *decoding, pt_image *image, pt_range *exif) {
    PT_TRY(check(file));
    find_chunk(file, "eXIf", exif);
    decoder decoder = {.file = file, .decoding = decoding};
    pt_status status = run_decoder(&decoder, image);
    png_destroy_read_struct(&decoder.library, &decoder.facts, NULL);
    return status;
}

enum { DEPTH_OFFSET = 24, COLOUR_TYPE_OFFSET };

pt_range pt_png_palette(const pt_file *file) {
    pt_range palette = {0};
    if (file->bytes[COLOUR_TYPE_OFFSET] == PNG_COLOR_TYPE_PALETTE)
        find_chunk(file, "PLTE", &palette);
    return palette;
}

bool pt_png_is_bilevel(const pt_file *file) {
    return file->bytes[DEPTH_OFFSET] == 1 && file->bytes[COLOUR_TYPE_OFFSET] == PNG_COLOR_TYPE_GRAY;
}

const pt_image_format pt_png_format = {recognise, check, decode};
