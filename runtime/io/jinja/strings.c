#include "runtime/io/jinja/strings.h"

#include <string.h>
#include <utf8proc.h>

pt_jinja_slice pt_jinja_slice_of(const json_t *string) {
    return (pt_jinja_slice){json_is_string(string) ? json_string_value(string) : "",
                            (int64_t)json_string_length(string)};
}

int pt_jinja_character_size(const char *text) {
    return utf8proc_utf8class[(unsigned char)*text];
}

int pt_jinja_space_at(const char *text) {
    int32_t point;
    int size = (int)utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &point);
    const utf8proc_property_t *property = utf8proc_get_property(point);
    int kind = property->bidi_class;
    return property->category == UTF8PROC_CATEGORY_ZS || kind == UTF8PROC_BIDI_CLASS_WS ||
                   kind == UTF8PROC_BIDI_CLASS_B || kind == UTF8PROC_BIDI_CLASS_S
               ? size
               : 0;
}

const char *pt_jinja_find(pt_jinja_slice text, pt_jinja_slice part) {
    return memmem(text.bytes, (size_t)text.size, part.bytes, (size_t)part.size);
}

static bool is_among(const char *character, const json_t *characters) {
    return characters ? pt_jinja_find(pt_jinja_slice_of(characters),
                                      (pt_jinja_slice){character, pt_jinja_character_size(character)}) != NULL
                      : pt_jinja_space_at(character) > 0;
}

pt_jinja_slice pt_jinja_strip(pt_jinja_slice text, const json_t *characters, bool left, bool right) {
    const char *start = text.bytes, *end = start + text.size;
    while (left && start < end && is_among(start, characters))
        start += pt_jinja_character_size(start);
    for (const char *last = end; right && last > start;)
        if (pt_jinja_character_size(--last) > 0) {
            if (!is_among(last, characters))
                break;
            end = last;
        }
    return (pt_jinja_slice){start, end - start};
}
