#include "runtime/io/jinja/values.h"

#include "runtime/io/jinja/jinja.h"

#include <string.h>

#define MOST_WORK (512 * PT_MIB)

static json_t undefined = {JSON_NULL, (size_t)-1}; /* with the count of Jansson's own constants */
json_t *const pt_jinja_undefined = &undefined;

pt_status pt_jinja_heap_open(pt_jinja_heap *heap, const struct tm *now) {
    *heap = (pt_jinja_heap){json_array(), json_array(), 0, now};
    PT_TRY_ALLOCATION(heap->values && heap->namespaces);
    return PT_OK;
}

/* Namespaces may form circles. The newest values go first, so that freeing a deep one doesn't recurse. */
void pt_jinja_heap_close(pt_jinja_heap *heap) {
    for (size_t i = 0; i < json_array_size(heap->namespaces); i++)
        json_object_clear(json_array_get(heap->namespaces, i));
    json_decref(heap->namespaces);
    for (size_t count = json_array_size(heap->values); count > 0; count--)
        json_array_remove(heap->values, count - 1);
    json_decref(heap->values);
}

bool pt_jinja_spend(pt_jinja_heap *heap, int64_t work) {
    heap->work += work;
    if (heap->work > MOST_WORK)
        pt_error_set("it takes too many steps or too much memory");
    return heap->work <= MOST_WORK;
}

json_t *pt_jinja_keep(pt_jinja_heap *heap, json_t *value) {
    if (json_array_append_new(heap->values, value) != 0)
        return PT_JINJA_FAIL("a value is too large");
    int64_t weight = json_is_object(value) ? 8 : json_is_array(value) ? 2 : 1;
    return pt_jinja_spend(heap, weight * PT_JINJA_VALUE_WORK + (int64_t)json_string_length(value)) ? value
                                                                                                   : NULL;
}

json_t *pt_jinja_string(pt_jinja_heap *heap, pt_jinja_slice text) {
    return pt_jinja_keep(heap, json_stringn_nocheck(text.size > 0 ? text.bytes : "", (size_t)text.size));
}

json_t *pt_jinja_append(pt_jinja_heap *heap, json_t *list, json_t *item) {
    if (!list || !item || !pt_jinja_spend(heap, PT_JINJA_VALUE_WORK / 2))
        return NULL;
    return json_array_append(list, item) == 0 ? list : PT_JINJA_FAIL("out of host memory");
}

bool pt_jinja_write(pt_jinja_heap *heap, pt_jinja_buffer *buffer, pt_jinja_slice text) {
    int64_t size = buffer->size + text.size;
    if (size > PT_JINJA_MOST_OUTPUT)
        return PT_JINJA_FAIL("it writes more than %d MiB", (int)(PT_JINJA_MOST_OUTPUT / PT_MIB));
    if (size >= buffer->capacity) {
        char *grown = realloc(buffer->bytes, (size_t)(2 * size + PT_JINJA_VALUE_WORK));
        if (!grown)
            return PT_JINJA_FAIL("out of host memory");
        *buffer = (pt_jinja_buffer){grown, buffer->size, 2 * size + PT_JINJA_VALUE_WORK};
    }
    memcpy(buffer->bytes + buffer->size, text.bytes, (size_t)text.size);
    buffer->size = size;
    return pt_jinja_spend(heap, text.size + 4);
}

json_t *pt_jinja_finish(pt_jinja_heap *heap, pt_jinja_buffer *buffer, bool is_whole) {
    json_t *string = is_whole ? pt_jinja_string(heap, (pt_jinja_slice){buffer->bytes, buffer->size}) : NULL;
    free(buffer->bytes);
    return string;
}

const char *pt_jinja_type_name(const json_t *value) {
    static const char *const names[] = {
        [JSON_OBJECT] = "a dict",      [JSON_ARRAY] = "a list", [JSON_STRING] = "a string",
        [JSON_INTEGER] = "an integer", [JSON_REAL] = "a float", [JSON_TRUE] = "True",
        [JSON_FALSE] = "False",        [JSON_NULL] = "None"};
    return value == &undefined ? "an undefined value" : names[json_typeof(value)];
}

bool pt_jinja_is_true(const json_t *value) {
    return json_is_true(value) || json_number_value(value) != 0 ||
           json_string_length(value) + json_array_size(value) + json_object_size(value) > 0;
}

json_t *pt_jinja_items(pt_jinja_heap *heap, json_t *value) {
    if (!value || json_is_array(value))
        return value;
    if (!json_is_object(value) && !json_is_string(value) && value != &undefined)
        return PT_JINJA_FAIL("%s has no items", pt_jinja_type_name(value));
    json_t *items = pt_jinja_keep(heap, json_array());
    for (void *entry = json_object_iter(value); entry && items; entry = json_object_iter_next(value, entry))
        items = pt_jinja_append(
            heap, items,
            pt_jinja_string(heap, (pt_jinja_slice){json_object_iter_key(entry),
                                                   (int64_t)json_object_iter_key_len(entry)}));
    pt_jinja_slice text = pt_jinja_slice_of(value);
    for (const char *next = text.bytes; next < text.bytes + text.size && items;
         next += pt_jinja_character_size(next))
        items = pt_jinja_append(heap, items,
                                pt_jinja_string(heap, (pt_jinja_slice){next, pt_jinja_character_size(next)}));
    return items;
}

json_t *pt_jinja_look_up(pt_jinja_heap *heap, json_t *object, json_t *key) {
    if (!object || !key || !pt_jinja_spend(heap, (int64_t)json_string_length(key)))
        return NULL;
    if (object == &undefined)
        return PT_JINJA_FAIL("an undefined value has no '%.40s'",
                             json_is_string(key) ? json_string_value(key) : "items");
    if (json_is_object(object) && (json_is_array(key) || json_is_object(key)))
        return PT_JINJA_FAIL("%s is no key", pt_jinja_type_name(key));
    json_t *found = NULL;
    if (json_is_string(key)) {
        found = json_object_getn(object, json_string_value(key), json_string_length(key));
    } else if ((json_is_integer(key) || json_is_boolean(key)) &&
               (json_is_array(object) || json_is_string(object))) {
        json_t *items = pt_jinja_items(heap, object);
        json_int_t index = json_integer_value(key) + json_is_true(key);
        if (!items)
            return NULL;
        found = json_array_get(items, (size_t)index + (index < 0 ? json_array_size(items) : 0));
    }
    return found ? found : &undefined;
}
