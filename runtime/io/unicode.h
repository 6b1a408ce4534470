/* Text files in the encodings that editors write. */
#pragma once

#include "runtime/io/file.h"

/* The file as a string on the heap, without a byte-order mark. UTF-16 and UTF-32 become UTF-8, and no-break
 * spaces, which come with text pasted from the web, become plain ones. */
pt_status pt_unicode_decode(const pt_file *file, char **text);
pt_status pt_text_file_read(const char *path, char **text); /* and decodes it */
bool pt_unicode_is_utf8(const char *text);
