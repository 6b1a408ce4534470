/* Text files' encodings, and the spellings of one name. */
#pragma once

#include "runtime/io/file.h"

int pt_unicode_mark_bytes(const pt_file *file);        /* of its byte-order mark, or 0 */
pt_status pt_unicode_check_encoding(const char *name); /* as iconv has them */

/* Windows-1252 as browsers read it, with its five unused bytes as control characters. */
#define PT_WHOLE_WINDOWS_1252 "windows-1252//"

/* Replaces a file with the same in UTF-8, by its byte-order mark or else by `encoding`, which may be NULL.
 * What is UTF-8 already stays, with any mark. It refuses the first line that isn't text in that encoding. */
pt_status pt_unicode_decode(pt_file *file, const char *encoding);

/* A file of settings as a string on the heap, in UTF-8 and without a byte-order mark. No-break spaces, which
 * come with text pasted from the web, become plain ones. */
pt_status pt_text_file_read(const char *path, char **text);

/* Of a file's start, as far as that is UTF-8. */
typedef struct {
    int64_t valid, first_zero; /* bytes; the latter is -1 without one */
    bool is_ascii;
} pt_text_survey;

pt_text_survey pt_unicode_survey(const pt_file *file);
int64_t pt_unicode_valid_bytes(const char *text, int64_t size); /* before the first fault in its UTF-8 */
bool pt_unicode_is_utf8(const char *text);
bool pt_unicode_is_ascii(const char *text, int64_t size);

/* Replaces `*key` with the text in NFC, and if it `folds`, in one letter case. */
pt_status pt_unicode_normalize(const char *text, bool folds, char **key);
/* Whether it is written as "yes", "Yes" or "YES" are, where the case says nothing. In "a", "Aa" or "aB" it
 * may. */
bool pt_unicode_has_plain_case(const char *text);
