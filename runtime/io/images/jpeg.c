/* JPEG files. Their markers are read here, before libjpeg reserves anything for them. */
#include "runtime/io/bytes.h"
#include "runtime/io/images/image_formats.h"

#include <jpeglib.h>

#include <jerror.h> /* after jpeglib.h, whose settings decide which messages there are */
#include <setjmp.h>

enum {
    TEMPORARY = 0x01,
    BASELINE_FRAME = 0xC0,
    HUFFMAN_TABLES = 0xC4,
    ARITHMETIC_TABLES = 0xCC,
    LAST_FRAME = 0xCF,
    FIRST_RESTART = 0xD0,
    START_OF_IMAGE = 0xD8,
    END_OF_IMAGE = 0xD9,
    START_OF_SCAN = 0xDA,
    EXIF_SEGMENT = 0xE1,
};
enum { PROCESS_BITS = 3, PROGRESSIVE = 2, LOSSLESS = 3, HIERARCHICAL_BIT = 4 }; /* in a frame's marker */
enum { FRAME_BYTES = 6, EXIF_NAME_BYTES = 6, MOST_REDUCTION = 8, INKS = 4 };

typedef struct {
    int marker;
    pt_range content;
} segment;

typedef struct {
    int components, scans;
    bool progressive;
    pt_range exif;
} outline;

typedef struct {
    struct jpeg_decompress_struct library;
    struct jpeg_error_mgr errors;
    jmp_buf escape;
} decoder;

static bool recognise(const pt_file *file) {
    return pt_bytes_match(file, 0, "\xFF\xD8\xFF", 3);
}

static pt_status refuse_cut_off(void) {
    return PT_REFUSE("the file is cut off: its JPEG data end early; copy or download it again");
}

static bool starts_segment(int marker) {
    return marker > TEMPORARY && marker != 0xFF && (marker < FIRST_RESTART || marker > START_OF_IMAGE);
}

/* Passes over a scan's data and any stray bytes. */
static pt_status find_next_segment(const pt_file *file, segment *segment) {
    const unsigned char *next = file->bytes + segment->content.first + segment->content.count;
    const unsigned char *end = file->bytes + file->size;
    do {
        next = memchr(next, 0xFF, (size_t)(end - next));
        if (!next || ++next == end)
            return refuse_cut_off();
    } while (!starts_segment(*next));
    segment->marker = *next++;
    if (segment->marker == END_OF_IMAGE)
        return PT_OK;
    if (end - next < 2 || end - next < pt_bytes_number(next, 2, true))
        return refuse_cut_off();
    segment->content = (pt_range){next + 2 - file->bytes, pt_max(pt_bytes_number(next, 2, true) - 2, 0)};
    return PT_OK;
}

static bool is_frame(int marker) {
    return marker >= BASELINE_FRAME && marker <= LAST_FRAME && marker != HUFFMAN_TABLES &&
           marker != ARITHMETIC_TABLES;
}

static pt_status read_frame(const pt_file *file, segment segment, outline *outline) {
    const unsigned char *frame = file->bytes + segment.content.first;
    if (segment.content.count < FRAME_BYTES || outline->components > 0)
        return PT_REFUSE("its JPEG header is damaged");
    if ((segment.marker & PROCESS_BITS) == LOSSLESS || segment.marker & HIERARCHICAL_BIT)
        return PT_REFUSE("lossless and hierarchical JPEG are not supported; convert it to PNG");
    if (frame[0] != 8)
        return PT_REFUSE("JPEG with %d bits to a sample is not supported; convert it to PNG", frame[0]);
    outline->progressive = (segment.marker & PROCESS_BITS) == PROGRESSIVE;
    outline->components = frame[5];
    if (outline->components != 1 && outline->components != 3 && outline->components != INKS)
        return PT_REFUSE("its JPEG header gives it %d channels, which isn't grey, colour or CMYK", frame[5]);
    int64_t height = pt_bytes_number(frame + 1, 2, true), width = pt_bytes_number(frame + 3, 2, true);
    return pt_image_check_size(height, width);
}

static pt_status read_segment(const pt_file *file, segment segment, outline *outline) {
    pt_range content = segment.content;
    if (is_frame(segment.marker))
        return read_frame(file, segment, outline);
    if (segment.marker == EXIF_SEGMENT && outline->exif.count == 0 && content.count > EXIF_NAME_BYTES &&
        pt_bytes_match(file, content.first, "Exif\0\0", EXIF_NAME_BYTES))
        outline->exif = (pt_range){content.first + EXIF_NAME_BYTES, content.count - EXIF_NAME_BYTES};
    /* A scan of a few bytes can cost a pass over the whole image. */
    if (segment.marker == START_OF_SCAN && ++outline->scans > PT_JPEG_MOST_SCANS)
        return PT_REFUSE("it has over %d scans, where ten are usual; save it again as a plain JPEG",
                         PT_JPEG_MOST_SCANS);
    return PT_OK;
}

static bool is_only_scan(const pt_file *file, segment segment, const outline *outline) {
    return segment.marker == START_OF_SCAN && outline->scans == 1 && !outline->progressive &&
           segment.content.count > 0 && file->bytes[segment.content.first] == outline->components;
}

/* Most files have one scan and nothing after it, so only their two ends need come from the disk. */
static pt_status read_outline(const pt_file *file, outline *outline) {
    bool ends_well = pt_bytes_match(file, file->size - 2, "\xFF\xD9", 2);
    segment segment = {START_OF_IMAGE, {2, 0}};
    while (segment.marker != END_OF_IMAGE && !(ends_well && is_only_scan(file, segment, outline))) {
        PT_TRY(find_next_segment(file, &segment));
        PT_TRY(read_segment(file, segment, outline));
    }
    return outline->components > 0 && outline->scans > 0 ? PT_OK
                                                         : PT_REFUSE("its JPEG data are damaged (no image)");
}

static pt_status check(const pt_file *file) {
    return read_outline(file, &(outline){0});
}

static void give_up(j_common_ptr library) {
    longjmp(((decoder *)library->client_data)->escape, 1);
}

/* After any other warning, libjpeg would make up the pixels that it lacks. */
static void judge_message(j_common_ptr library, int level) {
    int code = library->err->msg_code;
    if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR && code != JWRN_ADOBE_XFORM &&
        code != JWRN_NOT_SEQUENTIAL)
        give_up(library);
}

static pt_status explain_failure(decoder *decoder) {
    if (decoder->errors.msg_code == JERR_OUT_OF_MEMORY)
        return PT_FAIL("out of host memory");
    if (decoder->errors.msg_code == JWRN_JPEG_EOF)
        return refuse_cut_off();
    char detail[JMSG_LENGTH_MAX];
    decoder->errors.format_message((j_common_ptr)&decoder->library, detail);
    return PT_REFUSE("its JPEG data are damaged (%s); replace or remove it", detail);
}

static unsigned reduction_for(int64_t shorter_side, int least_side) {
    unsigned reduction = least_side > 0 ? MOST_REDUCTION : 1;
    while (reduction > 1 && shorter_side / reduction < least_side)
        reduction /= 2;
    return reduction;
}

/* 255 is no ink, as Adobe's programs store it. PIL takes it so whether or not the file has Adobe's marker. */
static void mix_inks(pt_image *image) {
    const unsigned char *inks = image->pixels;
    unsigned char *colours = image->pixels;
    for (int64_t left = (int64_t)image->height * image->width; left > 0; left--, inks += INKS)
        for (int channel = 0; channel < 3; channel++)
            *colours++ = (unsigned char)((inks[channel] * inks[3] + 127) / 255);
    image->channels = 3;
}

static pt_status read_pixels(j_decompress_ptr library, int least_side, pt_image *image) {
    jpeg_read_header(library, TRUE);
    library->scale_num = 1;
    library->scale_denom = reduction_for(pt_min(library->image_height, library->image_width), least_side);
    jpeg_start_decompress(library);
    for (int i = 0; i < library->num_components; i++)
        if (!library->comp_info[i].quant_table) /* it gets one with its first scan */
            return PT_REFUSE("its JPEG data are damaged (a channel is missing); replace or remove it");
    PT_TRY(pt_image_create((int)library->output_height, (int)library->output_width,
                           library->output_components, false, image));
    while (library->output_scanline < library->output_height) {
        JSAMPROW row = image->pixels + (int64_t)library->output_scanline * image->width * image->channels;
        jpeg_read_scanlines(library, &row, 1);
    }
    if (image->channels == INKS)
        mix_inks(image);
    return PT_OK;
}

static pt_status run_decoder(decoder *decoder, const pt_file *file, int least_side, pt_image *image) {
    decoder->library.err = jpeg_std_error(&decoder->errors);
    decoder->library.client_data = decoder;
    decoder->errors.error_exit = give_up;
    decoder->errors.emit_message = judge_message;
    if (setjmp(decoder->escape))
        return explain_failure(decoder);
    jpeg_create_decompress(&decoder->library);
    jpeg_mem_src(&decoder->library, file->bytes, (unsigned long)file->size);
    return read_pixels(&decoder->library, least_side, image);
}

static pt_status decode(const pt_file *file, const pt_decoding *decoding, pt_image *image, pt_range *exif) {
    outline outline = {0};
    PT_TRY(read_outline(file, &outline));
    *exif = outline.exif;
    decoder decoder = {0};
    pt_status status = run_decoder(&decoder, file, decoding->least_side, image);
    jpeg_destroy_decompress(&decoder.library);
    return status;
}

const pt_image_format pt_jpeg_format = {recognise, check, decode};
