/* TIFF files, through libtiff. */
#include "runtime/io/bytes.h"
#include "runtime/io/images/image_formats.h"

#include <pthread.h>
#include <tiffio.h>

#define MOST_PIECE_BYTES (2 * PT_GIB) /* of a strip or a tile */

typedef struct {
    const pt_file *file;
    int64_t offset;
} reader;

static bool recognise(const pt_file *file) {
    return pt_bytes_match(file, 0, "II*\0", 4) || pt_bytes_match(file, 0, "MM\0*", 4) ||
           pt_bytes_match(file, 0, "II+\0", 4) || pt_bytes_match(file, 0, "MM\0+", 4);
}

static tmsize_t read_bytes(thandle_t context, void *bytes, tmsize_t count) {
    reader *reader = context;
    count = pt_min(count, reader->file->size - reader->offset);
    memcpy(bytes, reader->file->bytes + reader->offset, (size_t)count);
    reader->offset += count;
    return count;
}

static toff_t measure(thandle_t context) {
    return (toff_t)((reader *)context)->file->size;
}

static toff_t seek(thandle_t context, toff_t offset, int whence) {
    reader *reader = context;
    offset += whence == SEEK_CUR ? (toff_t)reader->offset : whence == SEEK_END ? measure(context) : 0;
    reader->offset = (int64_t)(offset < measure(context) ? offset : measure(context));
    return (toff_t)reader->offset;
}

static int leave_open(thandle_t context) {
    return 0;
}

static void note_error(const char *module, const char *format, va_list arguments) {
    pt_phrase detail;
    vsnprintf(detail.text, sizeof detail.text, format, arguments);
    pt_error_set("its TIFF data are damaged or cut off (%s); replace or remove it", detail.text);
}

static void set_handlers(void) {
    TIFFSetErrorHandler(note_error);
    TIFFSetWarningHandler(NULL);
}

static uint32_t long_field(TIFF *tiff, uint32_t tag) {
    uint32_t value = 0;
    TIFFGetField(tiff, tag, &value);
    return value;
}

static uint16_t short_field(TIFF *tiff, uint32_t tag) {
    uint16_t value = 0;
    TIFFGetFieldDefaulted(tiff, tag, &value);
    return value;
}

static pt_status check_pages(TIFF *tiff) {
    if (!TIFFLastDirectory(tiff)) {
        if (TIFFReadDirectory(tiff) && !(long_field(tiff, TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE))
            return PT_REFUSE("this TIFF has several pages; save each as a file, or the stack as an array");
        if (!TIFFSetDirectory(tiff, 0))
            return PT_REFUSED;
    }
    PT_TRY(pt_image_check_size(long_field(tiff, TIFFTAG_IMAGELENGTH), long_field(tiff, TIFFTAG_IMAGEWIDTH)));
    if (short_field(tiff, TIFFTAG_SAMPLEFORMAT) != SAMPLEFORMAT_UINT)
        return PT_REFUSE("this TIFF holds floating-point or signed numbers, which have no black or white; "
                         "save them as an array");
    uint16_t extras = 0, *kinds = NULL;
    TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &extras, &kinds);
    if (extras > 1)
        return PT_REFUSE("this TIFF has %d bands; save them as an array",
                         short_field(tiff, TIFFTAG_SAMPLESPERPIXEL));
    int colours = short_field(tiff, TIFFTAG_PHOTOMETRIC);
    const char *oddity =
        colours == PHOTOMETRIC_CIELAB                  ? "Lab colours"
        : colours == PHOTOMETRIC_PALETTE && extras > 0 ? "a palette and an alpha band"
        : TIFFIsBigTIFF(tiff) && short_field(tiff, TIFFTAG_ORIENTATION) != ORIENTATION_TOPLEFT
            ? "BigTIFF's layout, and is stored turned"
            : NULL;
    if (oddity)
        return PT_REFUSE("this TIFF has %s; convert it to PNG", oddity);
    char cause[1024];
    if (!TIFFRGBAImageOK(tiff, cause))
        return PT_REFUSE("this TIFF can't be read as a picture (%.200s); convert it to PNG", cause);
    return (TIFFIsTiled(tiff) ? TIFFTileSize64 : TIFFStripSize64)(tiff) <= MOST_PIECE_BYTES
               ? PT_OK
               : PT_REFUSE("a strip or tile of this TIFF is larger than %s",
                           pt_text_bytes(MOST_PIECE_BYTES).text);
}

/* libtiff's own conversion would keep only 8 of the 16 bits. */
static pt_status read_deep(TIFF *tiff, int height, int width, pt_image *image) {
    int kind = short_field(tiff, TIFFTAG_PHOTOMETRIC), channels = short_field(tiff, TIFFTAG_SAMPLESPERPIXEL);
    if (TIFFIsTiled(tiff) || channels > 4 || TIFFScanlineSize(tiff) != (tmsize_t)width * channels * 2 ||
        kind != (channels > 2 ? PHOTOMETRIC_RGB : PHOTOMETRIC_MINISBLACK))
        return PT_REFUSE("a TIFF of 16 bits is read only as strips of grey or RGB pixels; convert it to PNG");
    PT_TRY(pt_image_create(height, width, channels, true, image));
    for (int64_t row = 0; row < height; row++)
        if (TIFFReadScanline(tiff, image->pixels + row * width * channels * 2, (uint32_t)row, 0) < 0)
            return PT_REFUSED;
    return PT_OK;
}

static pt_status read_pixels(TIFF *tiff, pt_image *image) {
    int height = (int)long_field(tiff, TIFFTAG_IMAGELENGTH),
        width = (int)long_field(tiff, TIFFTAG_IMAGEWIDTH);
    if (short_field(tiff, TIFFTAG_BITSPERSAMPLE) == 16)
        return read_deep(tiff, height, width, image);
    PT_TRY(pt_image_create(height, width, 4, false, image));
    if (!TIFFReadRGBAImageOriented(tiff, (uint32_t)width, (uint32_t)height, (uint32_t *)(void *)image->pixels,
                                   short_field(tiff, TIFFTAG_ORIENTATION), 1))
        return PT_REFUSED;
    uint16_t extras = 0, *kinds = NULL;
    TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &extras, &kinds);
    if (short_field(tiff, TIFFTAG_SAMPLESPERPIXEL) == 2 &&
        short_field(tiff, TIFFTAG_PLANARCONFIG) == PLANARCONFIG_CONTIG && extras == 1 &&
        kinds[0] == EXTRASAMPLE_UNASSALPHA)
        return PT_OK; /* libtiff leaves such grey as it is */
    for (unsigned char *pixel = image->pixels; pixel < image->pixels + (int64_t)height * width * 4;
         pixel += 4)
        for (int i = 0; i < 3 && pixel[3] > 0 && pixel[3] < UINT8_MAX;
             i++) /* it comes multiplied by its alpha */
            pixel[i] = (unsigned char)pt_min((pixel[i] * UINT8_MAX + pixel[3] / 2) / pixel[3], UINT8_MAX);
    return PT_OK;
}

/* Without an image, it only checks. */
static pt_status read_file(const pt_file *file, pt_image *image) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_handlers);
    pt_error_set("its TIFF data are damaged or cut off; replace or remove it");
    reader reader = {file};
    TIFF *tiff =
        TIFFClientOpen("TIFF", "rm", &reader, read_bytes, read_bytes, seek, leave_open, measure, NULL, NULL);
    if (!tiff)
        return PT_REFUSED;
    pt_status status = check_pages(tiff);
    if (status == PT_OK && image)
        status = read_pixels(tiff, image);
    TIFFClose(tiff);
    return status;
}

static pt_status check(const pt_file *file) {
    return read_file(file, NULL);
}

static pt_status decode(const pt_file *file, const pt_decoding *decoding, pt_image *image, pt_range *exif) {
    *exif = (pt_range){0, file->size}; /* which are laid out as the file is */
    return read_file(file, image);
}

const pt_image_format pt_tiff_format = {recognise, check, decode};
