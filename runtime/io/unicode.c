#include "runtime/io/unicode.h"

#include "runtime/io/spill.h"

#include <string.h>

#define LARGEST_SETTINGS (4 * PT_MIB)

typedef struct {
    int unit_bytes, mark_bytes;
    bool big_endian;
} encoding;

static bool starts_with(const pt_file *file, const char *bytes, int count) {
    return file->size >= count && memcmp(file->bytes, bytes, (size_t)count) == 0;
}

static encoding encoding_of(const pt_file *file) {
    if (starts_with(file, "\xEF\xBB\xBF", 3))
        return (encoding){1, 3, false};
    if (starts_with(file, "\xFF\xFE\0\0", 4) || starts_with(file, "\0\0\xFE\xFF", 4))
        return (encoding){4, 4, file->bytes[0] == 0};
    if (starts_with(file, "\xFF\xFE", 2) || starts_with(file, "\xFE\xFF", 2))
        return (encoding){2, 2, file->bytes[0] == 0xFE};
    if (file->size >= 2 && (file->bytes[0] == 0) != (file->bytes[1] == 0)) /* UTF-16 without a mark */
        return (encoding){2, 0, file->bytes[0] == 0};
    return (encoding){1, 0, false};
}

static uint32_t unit_at(const pt_file *file, encoding encoding, int64_t offset) {
    uint32_t unit = 0;
    for (int i = 0; i < encoding.unit_bytes; i++)
        unit = unit << 8 | file->bytes[offset + (encoding.big_endian ? i : encoding.unit_bytes - 1 - i)];
    return unit;
}

static void write_utf8(FILE *stream, uint32_t point) {
    int tail = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    putc_unlocked((int)(tail == 0 ? point : 0xFF80U >> tail | point >> (6 * tail)), stream);
    while (tail-- > 0)
        putc_unlocked((int)(0x80 | (point >> (6 * tail) & 0x3F)), stream);
}

static pt_status write_narrowed(void *context, FILE *stream) {
    const pt_file *file = context;
    encoding encoding = encoding_of(file);
    int step = encoding.unit_bytes;
    for (int64_t offset = encoding.mark_bytes; offset < file->size; offset += step) {
        uint32_t point = offset + step <= file->size ? unit_at(file, encoding, offset) : 0;
        if (step == 2 && point >> 10 == 0xD800 >> 10 && offset + 4 <= file->size) { /* a surrogate pair */
            offset += step;
            point = 0x10000 + ((point & 0x3FF) << 10 | (unit_at(file, encoding, offset) & 0x3FF));
        }
        if (point == 0 || point > 0x10FFFF || point >> 11 == 0xD800 >> 11)
            return PT_REFUSE("this is not a text file");
        write_utf8(stream, point);
    }
    return PT_OK;
}

/* It differs from Unicode's first 256 points only from 0x80 to 0x9F. */
static pt_status write_from_windows(void *context, FILE *stream) {
    static const uint16_t points[] = {0x20AC, 0x81,   0x201A, 0x192,  0x201E, 0x2026, 0x2020, 0x2021,
                                      0x2C6,  0x2030, 0x160,  0x2039, 0x152,  0x8D,   0x17D,  0x8F,
                                      0x90,   0x2018, 0x2019, 0x201C, 0x201D, 0x2022, 0x2013, 0x2014,
                                      0x2DC,  0x2122, 0x161,  0x203A, 0x153,  0x9D,   0x17E,  0x178};
    const pt_file *file = context;
    for (const unsigned char *next = file->bytes; next < file->bytes + file->size; next++)
        write_utf8(stream, *next >> 5 == 0x80 >> 5 ? points[*next - 0x80] : *next);
    return PT_OK;
}

int pt_unicode_mark_bytes(const pt_file *file) {
    return encoding_of(file).mark_bytes;
}

pt_status pt_unicode_narrow(pt_file *file) {
    return encoding_of(file).unit_bytes == 1 ? PT_OK : pt_spill_replace(file, "narrow", write_narrowed);
}

pt_status pt_unicode_from_windows(pt_file *file) {
    return pt_spill_replace(file, "from 1252", write_from_windows);
}

static void replace_no_break_spaces(char *text) {
    char *to = text;
    for (const char *from = text; *from; to++) {
        bool is_space = strncmp(from, "\xC2\xA0", 2) == 0;
        *to = (char)(is_space ? ' ' : *from);
        from += 1 + is_space;
    }
    *to = '\0';
}

static pt_status read_text(const char *path, pt_file *file, char **text) {
    PT_TRY(pt_file_read_up_to(path, LARGEST_SETTINGS, file));
    PT_TRY(pt_unicode_narrow(file));
    if (memchr(file->bytes, '\0', (size_t)file->size))
        return PT_REFUSE("this is not a text file");
    int start = pt_unicode_mark_bytes(file);
    PT_TRY(pt_text_set(text, "%.*s", (int)file->size - start, (const char *)file->bytes + start));
    replace_no_break_spaces(*text);
    return PT_OK;
}

pt_status pt_text_file_read(const char *path, char **text) {
    pt_file file = {0};
    pt_status status = read_text(path, &file, text);
    pt_file_close(&file);
    return status;
}

/* Of the character that starts here, or 0 if it is faulty. */
static int character_bytes(const unsigned char *text, int64_t size) {
    static const uint32_t smallest[] = {0, 0x80, 0x800, 0x10000};
    uint32_t lead = text[0];
    int tail = (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0);
    uint32_t point = tail == 0 ? lead : lead & 0x7FU >> tail;
    for (int i = 1; i <= tail; i++) {
        if (i >= size || text[i] >> 6 != 2)
            return 0;
        point = point << 6 | (text[i] & 0x3FU);
    }
    bool is_faulty = (tail == 0 && lead >= 0x80) || point < smallest[tail] || point > 0x10FFFF ||
                     point >> 11 == 0xD800 >> 11;
    return is_faulty ? 0 : 1 + tail;
}

int64_t pt_unicode_valid_bytes(const char *text, int64_t size) {
    const uint64_t high_bits = 0x8080808080808080;
    int64_t valid = 0;
    for (int length = 1; valid < size && length > 0; valid += length) {
        uint64_t word = high_bits;
        if (size - valid >= (int64_t)sizeof word)
            memcpy(&word, text + valid, sizeof word);
        length = word & high_bits ? character_bytes((const unsigned char *)text + valid, size - valid)
                                  : (int)sizeof word;
    }
    return valid;
}

bool pt_unicode_is_utf8(const char *text) {
    return !text[pt_unicode_valid_bytes(text, (int64_t)strlen(text))];
}
