#include "runtime/io/unicode.h"

#include "runtime/io/bytes.h"
#include "runtime/io/spill.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#define LARGEST_SETTINGS (4 * PT_MIB)
#define NO_CONVERTER ((iconv_t)-1) /* NOLINT(performance-no-int-to-ptr) */

typedef struct {
    const char *bytes;
    int count;
    const char *encoding;
} mark;

static mark mark_of(const pt_file *file) {
    static const mark marks[] = {{"\xEF\xBB\xBF", 3, "UTF-8"},
                                 {"\xFF\xFE\0\0", 4, "UTF-32LE"},
                                 {"\0\0\xFE\xFF", 4, "UTF-32BE"},
                                 {"\xFF\xFE", 2, "UTF-16LE"},
                                 {"\xFE\xFF", 2, "UTF-16BE"}};
    for (int i = 0; i < PT_LENGTH(marks); i++)
        if (pt_bytes_match(file, 0, marks[i].bytes, marks[i].count))
            return marks[i];
    return (mark){0};
}

int pt_unicode_mark_bytes(const pt_file *file) {
    return mark_of(file).count;
}

pt_status pt_unicode_check_encoding(const char *name) {
    iconv_t converter = strchr(name, '/') ? NO_CONVERTER : iconv_open("UTF-8", name);
    if (converter == NO_CONVERTER)
        return PT_REFUSE("'%s' is not an encoding that 'iconv -l' lists, such as cp1252, cp932 or utf-16le",
                         name);
    iconv_close(converter);
    return PT_OK;
}

static int64_t count_line_feeds(const char *text, int64_t size) {
    int64_t count = 0;
    for (int64_t i = 0; i < size; i++)
        count += text[i] == '\n';
    return count;
}

typedef struct {
    pt_file file;
    const char *encoding;
} conversion;

static pt_status convert(iconv_t converter, const conversion *conversion, FILE *stream) {
    char *from = (char *)conversion->file.bytes + pt_unicode_mark_bytes(&conversion->file), piece[64 << 10];
    size_t left = (size_t)((const char *)conversion->file.bytes + conversion->file.size - from);
    for (int64_t line = 1, evicted = 0; left > 0 && !ferror(stream);) {
        char *to = piece;
        bool is_stuck =
            iconv(converter, &from, &left, &to, &(size_t){sizeof piece}) == (size_t)-1 && errno != E2BIG;
        fwrite(piece, 1, (size_t)(to - piece), stream);
        line += count_line_feeds(piece, to - piece);
        pt_file_pass(&conversion->file, from, &evicted);
        if (is_stuck && strcmp(conversion->encoding, PT_WHOLE_WINDOWS_1252) != 0)
            return PT_REFUSE("line %s isn't %s", pt_text_number(line).text, conversion->encoding);
        if (is_stuck) {
            fprintf(stream, "\xC2%c", *from++);
            left--;
        }
    }
    return PT_OK;
}

static pt_status write_converted(void *context, FILE *stream) {
    const conversion *conversion = context;
    iconv_t converter = iconv_open("UTF-8", conversion->encoding);
    if (converter == NO_CONVERTER)
        return PT_REFUSE("this system's iconv can't read %s", conversion->encoding);
    pt_status status = convert(converter, conversion, stream);
    iconv_close(converter);
    return status;
}

static pt_status convert_file(pt_file *file, const char *encoding) {
    return pt_spill_replace(file, encoding, write_converted, &(conversion){*file, encoding});
}

pt_text_survey pt_unicode_survey(const pt_file *file) {
    pt_text_survey survey = {.first_zero = -1, .is_ascii = true};
    int64_t evicted = 0;
    for (int64_t valid = 1; survey.valid < file->size && valid > 0; survey.valid += valid) {
        const char *piece = (const char *)file->bytes + survey.valid;
        valid = pt_unicode_valid_bytes(piece, pt_min(file->size - survey.valid, PT_MIB));
        const char *zero = survey.first_zero < 0 ? memchr(piece, '\0', (size_t)valid) : NULL;
        survey.first_zero = zero ? zero - (const char *)file->bytes : survey.first_zero;
        survey.is_ascii &= pt_unicode_is_ascii(piece, valid);
        pt_file_pass(file, piece, &evicted);
    }
    return survey;
}

static pt_status check_text(const pt_file *file, pt_text_survey survey) {
    bool has_zero = survey.first_zero >= 0;
    if (!has_zero && survey.valid == file->size)
        return PT_OK;
    int64_t line =
        1 + count_line_feeds((const char *)file->bytes, has_zero ? survey.first_zero : survey.valid);
    return PT_REFUSE("line %s isn't UTF-8%s", pt_text_number(line).text,
                     has_zero ? " text: it has zero bytes, as UTF-16 has" : "");
}

/* One encoding is named for all of a run's files, and some may have been saved as UTF-8 since. ISO 2022 looks
 * like ASCII, but for its escapes. */
pt_status pt_unicode_decode(pt_file *file, const char *encoding) {
    mark mark = mark_of(file);
    pt_text_survey survey = pt_unicode_survey(file);
    bool is_utf8 = mark.count == 3 ||
                   (mark.count == 0 &&
                    (!encoding || (check_text(file, survey) == PT_OK && !pt_file_has_byte(file, '\x1B'))));
    if (is_utf8)
        return check_text(file, survey);
    PT_TRY(convert_file(file, mark.count > 0 ? mark.encoding : encoding));
    return check_text(file, pt_unicode_survey(file));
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

/* Its reader checks the UTF-8, since a comment may hold anything. */
static pt_status read_text(const char *path, pt_file *file, char **text) {
    PT_TRY(pt_file_read_up_to(path, LARGEST_SETTINGS, file));
    if (mark_of(file).count > 0 && mark_of(file).count != 3)
        PT_TRY(convert_file(file, mark_of(file).encoding));
    if (memchr(file->bytes, '\0', (size_t)file->size))
        return PT_REFUSE(
            "this is not a text file, or it is UTF-16 without a byte-order mark; save it as UTF-8");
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

static int64_t count_ascii(const char *text, int64_t size) {
    int64_t count = 0;
    for (uint64_t word; size - count >= (int64_t)sizeof word; count += sizeof word) {
        memcpy(&word, text + count, sizeof word);
        if (word & 0x8080808080808080)
            break;
    }
    while (count < size && (unsigned char)text[count] < 0x80)
        count++;
    return count;
}

bool pt_unicode_is_ascii(const char *text, int64_t size) {
    return count_ascii(text, size) == size;
}

int64_t pt_unicode_valid_bytes(const char *text, int64_t size) {
    int64_t valid = 0;
    for (utf8proc_ssize_t length = 1; valid < size && length > 0; valid += pt_max(length, 0)) {
        valid += count_ascii(text + valid, size - valid);
        length =
            utf8proc_iterate((const utf8proc_uint8_t *)text + valid, size - valid, &(utf8proc_int32_t){0});
    }
    return valid;
}

bool pt_unicode_is_utf8(const char *text) {
    return !text[pt_unicode_valid_bytes(text, (int64_t)strlen(text))];
}

pt_status pt_unicode_normalize(const char *text, bool folds, char **key) {
    utf8proc_uint8_t *mapped;
    utf8proc_ssize_t length = utf8proc_map((const utf8proc_uint8_t *)text, 0, &mapped,
                                           UTF8PROC_NULLTERM | UTF8PROC_STABLE | UTF8PROC_COMPOSE |
                                               (folds ? UTF8PROC_CASEFOLD : 0));
    if (length < 0) /* what isn't UTF-8 has only one spelling */
        return length == UTF8PROC_ERROR_NOMEM ? PT_FAIL("out of host memory") : pt_text_set(key, "%s", text);
    free(*key);
    *key = (char *)mapped;
    replace_no_break_spaces(*key);
    return PT_OK;
}

bool pt_unicode_has_plain_case(const char *text) {
    utf8proc_int32_t point, first_letter = 0;
    bool has_lower = false, has_inner_upper = false, has_two_letters = false, follows_letter = false;
    for (utf8proc_ssize_t length;
         *text && (length = utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &point)) > 0;
         text += length) {
        bool is_upper = utf8proc_tolower(point) != point,
             is_letter = is_upper || utf8proc_toupper(point) != point;
        first_letter = is_letter && !first_letter ? utf8proc_tolower(point) : first_letter;
        has_two_letters |= is_letter && utf8proc_tolower(point) != first_letter;
        has_lower |= is_letter && !is_upper;
        has_inner_upper |= is_upper && follows_letter;
        follows_letter = is_letter;
    }
    return has_two_letters && !(has_lower && has_inner_upper);
}
