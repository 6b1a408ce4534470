/* Cameras store pixels as the sensor gave them, and say in EXIF data which way is up. */
#include "runtime/io/bytes.h"
#include "runtime/io/images/image_formats.h"

enum { HEADER_BYTES = 8, ENTRY_BYTES = 12, ORIENTATION_TAG = 0x0112, SHORT_TYPE = 3, LONG_TYPE = 4 };
enum { UPRIGHT = 1, LAST_ORIENTATION = 8, TILE = 64 };

/* Whether the stored rows and columns are read backwards, and whether they change places. */
static const struct {
    bool bottom_first, right_first, transposed;
} turns[LAST_ORIENTATION + 1] = {
    [2] = {false, true, false}, [3] = {true, true, false}, [4] = {true, false, false},
    [5] = {false, false, true}, [6] = {true, false, true}, [7] = {true, true, true},
    [8] = {false, true, true},
};

static int orientation_in(const unsigned char *entry, bool big_endian) {
    int64_t type = pt_bytes_number(entry + 2, 2, big_endian);
    int64_t value = pt_bytes_number(entry + 8, type == LONG_TYPE ? 4 : 2, big_endian);
    bool is_valid =
        (type == SHORT_TYPE || type == LONG_TYPE) && value >= UPRIGHT && value <= LAST_ORIENTATION;
    return is_valid ? (int)value : UPRIGHT;
}

/* The data are laid out as a TIFF file is. Damage to them does the pixels no harm, so it isn't refused. */
static int orientation_of(const unsigned char *exif, int64_t size) {
    if (size < HEADER_BYTES || (memcmp(exif, "II*\0", 4) != 0 && memcmp(exif, "MM\0*", 4) != 0))
        return UPRIGHT;
    bool big_endian = exif[0] == 'M';
    int64_t table = pt_bytes_number(exif + 4, 4, big_endian);
    if (table + 2 > size)
        return UPRIGHT;
    int64_t count = pt_min(pt_bytes_number(exif + table, 2, big_endian), (size - table - 2) / ENTRY_BYTES);
    for (const unsigned char *entry = exif + table + 2; count-- > 0; entry += ENTRY_BYTES)
        if (pt_bytes_number(entry, 2, big_endian) == ORIENTATION_TAG)
            return orientation_in(entry, big_endian);
    return UPRIGHT;
}

/* `down` and `across` lead from a stored pixel to those that go below and beside it. Going by narrow bands
 * keeps a column's stored rows in the cache. */
PT_INLINE void gather(const unsigned char *corner, int64_t down, int64_t across, int bytes, pt_image to) {
    for (int64_t left = 0; left < to.width; left += TILE)
        for (int64_t y = 0; y < to.height; y++)
            for (int64_t x = left; x < pt_min(left + TILE, to.width); x++)
                memcpy(to.pixels + (y * to.width + x) * bytes, corner + y * down + x * across, (size_t)bytes);
}

pt_status pt_image_turn_upright(pt_image *image, const unsigned char *exif, int64_t exif_bytes) {
    int orientation = orientation_of(exif, exif_bytes);
    if (orientation == UPRIGHT)
        return PT_OK;
    const unsigned char *corner = image->pixels;
    int bytes = image->channels << image->is_deep;
    int64_t column = bytes, row = image->width * column;
    if (turns[orientation].bottom_first) {
        corner += (image->height - 1) * row;
        row = -row;
    }
    if (turns[orientation].right_first) {
        corner += (image->width - 1) * column;
        column = -column;
    }
    bool transposed = turns[orientation].transposed;
    int64_t down = transposed ? column : row, across = transposed ? row : column;
    pt_image upright;
    PT_TRY(pt_image_create(transposed ? image->width : image->height,
                           transposed ? image->height : image->width, image->channels, image->is_deep,
                           &upright));
    if (bytes == 1) /* a constant makes each copy a move */
        gather(corner, down, across, 1, upright);
    else if (bytes == 3)
        gather(corner, down, across, 3, upright);
    else
        gather(corner, down, across, bytes, upright);
    pt_image_destroy(image);
    *image = upright;
    return PT_OK;
}
