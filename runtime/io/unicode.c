#include "runtime/io/unicode.h"

#include <string.h>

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

static char *append_utf8(char *to, uint32_t point) {
    int tail = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    *to++ = (char)(tail == 0 ? point : 0xFF80U >> tail | point >> (6 * tail));
    while (tail-- > 0)
        *to++ = (char)(0x80 | (point >> (6 * tail) & 0x3F));
    return to;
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

pt_status pt_unicode_decode(const pt_file *file, char **text) {
    encoding encoding = encoding_of(file);
    int step = encoding.unit_bytes;
    PT_NEW(*text, 2 * file->size + 1);
    char *to = *text;
    for (int64_t offset = encoding.mark_bytes; offset < file->size; offset += step) {
        uint32_t point = offset + step <= file->size ? unit_at(file, encoding, offset) : 0;
        if (point == 0 || point > 0x10FFFF)
            return PT_REFUSE("this is not a text file");
        if (step == 2 && point >> 10 == 0xD800 >> 10 && offset + 4 <= file->size) { /* a surrogate pair */
            offset += step;
            point = 0x10000 + ((point & 0x3FF) << 10 | (unit_at(file, encoding, offset) & 0x3FF));
        }
        if (step == 1)
            *to++ = (char)point;
        else
            to = append_utf8(to, point);
    }
    replace_no_break_spaces(*text);
    return PT_OK;
}

bool pt_unicode_is_utf8(const char *text) {
    static const uint32_t smallest[] = {0, 0x80, 0x800, 0x10000};
    for (const unsigned char *next = (const unsigned char *)text; *next;) {
        uint32_t lead = *next++;
        int tail = (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0);
        uint32_t point = tail == 0 ? lead : lead & 0x7FU >> tail;
        for (int i = 0; i < tail; i++, next++) {
            if (*next >> 6 != 2)
                return false;
            point = point << 6 | (*next & 0x3FU);
        }
        if ((tail == 0 && lead >= 0x80) || point < smallest[tail] || point > 0x10FFFF ||
            point >> 11 == 0xD800 >> 11)
            return false;
    }
    return true;
}

pt_status pt_text_file_read(const char *path, char **text) {
    pt_file file = {0};
    pt_status status = pt_file_read(path, &file);
    if (status == PT_OK)
        status = pt_unicode_decode(&file, text);
    pt_file_close(&file);
    return status;
}
