/* A JSON object's fields, with a value for those that are absent or of another type. */
#pragma once

#include "runtime/base/status.h"
#include <jansson.h>
#include <stdint.h>

static inline const char *pt_json_text_or(const json_t *object, const char *key, const char *otherwise) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : otherwise;
}

static inline const char *pt_json_text(const json_t *object, const char *key) {
    return pt_json_text_or(object, key, "");
}

/* NULL for a null too, as a table that was saved as JSON has for what a row lacks. */
static inline json_t *pt_json_field(const json_t *object, const char *key) {
    return json_is_null(json_object_get(object, key)) ? NULL : json_object_get(object, key);
}

/* These leave the value as it is where the key is absent. */
pt_status pt_json_read_number(const json_t *object, const char *key, double lowest, double *number);
pt_status pt_json_read_count(const json_t *object, const char *key, int64_t lowest, int64_t *count);
