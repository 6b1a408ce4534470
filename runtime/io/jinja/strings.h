/* Python's view of a string in UTF-8. */
#pragma once

#include "runtime/io/jinja/jinja.h"

typedef struct {
    const char *bytes;
    int64_t size;
} pt_jinja_slice;

pt_jinja_slice pt_jinja_slice_of(const json_t *string);
int pt_jinja_character_size(const char *text);
int pt_jinja_space_at(const char *text); /* the size of the white space character there, or 0 */
/* Of those `characters`, or if that is NULL, of white space. */
pt_jinja_slice pt_jinja_strip(pt_jinja_slice text, const json_t *characters, bool left, bool right);
const char *pt_jinja_find(pt_jinja_slice text, pt_jinja_slice part); /* or NULL */
