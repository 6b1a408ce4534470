/* Text files in the encodings that editors and spreadsheets write. */
#pragma once

#include "runtime/io/file.h"

int pt_unicode_mark_bytes(const pt_file *file); /* of its byte-order mark, or 0 */
/* Replaces a file in UTF-16 or UTF-32 with the same in UTF-8, and leaves any other alone. */
pt_status pt_unicode_narrow(pt_file *file);
pt_status pt_unicode_from_windows(pt_file *file); /* likewise, from code page 1252 */

/* A file of settings as a string on the heap, in UTF-8 and without a byte-order mark. No-break spaces, which
 * come with text pasted from the web, become plain ones. */
pt_status pt_text_file_read(const char *path, char **text);

int64_t pt_unicode_valid_bytes(const char *text, int64_t size); /* before the first fault in its UTF-8 */
bool pt_unicode_is_utf8(const char *text);
