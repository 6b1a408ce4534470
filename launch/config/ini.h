/* Reads INI text as people save it: UTF-8 or UTF-16, any line ending, `key = value` or `key: value`, comments
 * after ; or #, and values in quotes. */
#pragma once

#include "runtime/base/text.h"

struct json_t;

typedef struct {
    const char *section;
    const char *key; /* NULL on a section's own line */
    const char *value;
    int line;
} pt_ini_entry;

typedef pt_status pt_ini_handler(void *context, const pt_ini_entry *entry);

/* An error, the handler's too, is prefixed with "PATH:LINE". */
pt_status pt_ini_read(const char *path, pt_ini_handler *handle, void *context);
pt_status pt_ini_parse(const char *path, const char *text, pt_ini_handler *handle,
                       void *context); /* as read from there */

/* Refuses what isn't UTF-8, and control characters other than tabs. */
pt_status pt_ini_check_text(const char *text);
/* Whether pt_ini_read would change the value unless it stood in quotes. */
bool pt_ini_needs_quotes(const char *value);

/* Adds each of a file's keys to a JSON object, as "section.key". */
pt_status pt_ini_read_flat(const char *path, struct json_t *keys);
