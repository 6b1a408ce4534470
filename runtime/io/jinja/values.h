/* A template's values are JSON's, with Python's meanings. A function that fails sets the error and returns
 * NULL, and one that is given NULL returns it. */
#pragma once

#include "runtime/io/jinja/strings.h"

/* Owns every value that a rendering makes, until its end, and counts its work. */
typedef struct {
    json_t *values, *namespaces;
    int64_t work; /* roughly in bytes touched or taken */
    const struct tm *now;
} pt_jinja_heap;

enum { PT_JINJA_VALUE_WORK = 64 }; /* of making one */

extern json_t *const pt_jinja_undefined; /* a null that isn't json_null() */

#define PT_JINJA_FAIL(...) (pt_error_set(__VA_ARGS__), (json_t *)NULL)

pt_status pt_jinja_heap_open(pt_jinja_heap *heap, const struct tm *now);
void pt_jinja_heap_close(pt_jinja_heap *heap);
bool pt_jinja_spend(pt_jinja_heap *heap, int64_t work);    /* false, with the error, once that is too much */
json_t *pt_jinja_keep(pt_jinja_heap *heap, json_t *value); /* takes over a new one */
json_t *pt_jinja_string(pt_jinja_heap *heap, pt_jinja_slice text);
json_t *pt_jinja_append(pt_jinja_heap *heap, json_t *list, json_t *item); /* gives the list */

/* A string in the making. */
typedef struct {
    char *bytes;
    int64_t size, capacity;
} pt_jinja_buffer;

bool pt_jinja_write(pt_jinja_heap *heap, pt_jinja_buffer *buffer, pt_jinja_slice text);
/* Frees the buffer, and gives its string unless writing it has failed. */
json_t *pt_jinja_finish(pt_jinja_heap *heap, pt_jinja_buffer *buffer, bool is_whole);

const char *pt_jinja_type_name(const json_t *value);
bool pt_jinja_is_true(const json_t *value);
/* What a loop goes through: a list's items, a dict's keys, a string's characters. */
json_t *pt_jinja_items(pt_jinja_heap *heap, json_t *value);
json_t *pt_jinja_look_up(pt_jinja_heap *heap, json_t *object, json_t *key);
