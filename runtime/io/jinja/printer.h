/* Values as Python prints them. */
#pragma once

#include "runtime/io/jinja/values.h"

json_t *pt_jinja_str(pt_jinja_heap *heap, json_t *value);
json_t *pt_jinja_join(pt_jinja_heap *heap, json_t *list, pt_jinja_slice separator);

/* As json.dumps takes them. */
typedef struct {
    bool ensures_ascii, sorts_keys;
    const json_t *indent; /* a string, or NULL for one line */
    pt_jinja_slice comma, colon;
} pt_jinja_json_style;

json_t *pt_jinja_dump(pt_jinja_heap *heap, json_t *value, const pt_jinja_json_style *style);
json_t *pt_jinja_sorted_keys(pt_jinja_heap *heap, json_t *dict, bool ignores_case);
