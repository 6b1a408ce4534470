#include "runtime/io/jinja/printer.h"

#include "runtime/base/text.h"
#include "runtime/io/jinja/parser.h"

#include <math.h>
#include <string.h>
#include <utf8proc.h>

typedef struct {
    pt_jinja_heap *heap;
    const pt_jinja_json_style *style;
    bool is_repr; /* rather than JSON */
    pt_jinja_buffer buffer;
} printer;

static bool put(printer *printer, const char *text) {
    return pt_jinja_write(printer->heap, &printer->buffer, (pt_jinja_slice){text, (int64_t)strlen(text)});
}

/* With the fewest digits that read back the same. */
static pt_phrase real_text(double value) {
    pt_phrase text;
    int digits = 0;
    while (text = pt_phrase_of("%.*e", digits, value), strtod(text.text, NULL) != value)
        digits++;
    int exponent = (int)strtol(strchr(text.text, 'e') + 1, NULL, 10);
    return exponent < -4 || exponent >= 16 ? text
                                           : pt_phrase_of("%.*f", (int)pt_max(digits - exponent, 1), value);
}

static bool is_printable(int32_t point) {
    utf8proc_category_t category = utf8proc_category(point);
    return point == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

/* Writes nothing for a character that stands as it is. */
static void escape(const printer *printer, int32_t point, char quote, char text[16]) {
    const char *meanings = printer->is_repr ? "\n\r\t" : "\n\r\t\b\f", *letters = "nrtbf";
    const char *known = point > 0 && point < ' ' ? strchr(meanings, point) : NULL;
    bool is_hidden = printer->is_repr ? !is_printable(point)
                                      : point < ' ' || (point > '~' && printer->style->ensures_ascii);
    text[0] = '\0';
    if (known || point == quote || point == '\\')
        snprintf(text, 16, "\\%c", known ? letters[known - meanings] : point);
    else if (is_hidden && printer->is_repr)
        snprintf(text, 16, point < 0x100 ? "\\x%02x" : point < 0x10000 ? "\\u%04x" : "\\U%08x", point);
    else if (is_hidden && point < 0x10000)
        snprintf(text, 16, "\\u%04x", point);
    else if (is_hidden)
        snprintf(text, 16, "\\u%04x\\u%04x", (uint16_t)(0xD7C0 + (point >> 10)),
                 (uint16_t)(0xDC00 + (point & 0x3FF)));
}

static bool print_string(printer *printer, pt_jinja_slice text) {
    bool is_single = printer->is_repr && (!memchr(text.bytes, '\'', (size_t)text.size) ||
                                          memchr(text.bytes, '"', (size_t)text.size));
    const char *quote = is_single ? "'" : "\"";
    bool is_whole = put(printer, quote);
    for (int64_t done = 0, size; done < text.size && is_whole; done += size) {
        int32_t point;
        char escaped[16];
        size = utf8proc_iterate((const utf8proc_uint8_t *)text.bytes + done, text.size - done, &point);
        escape(printer, point, *quote, escaped);
        is_whole = escaped[0] ? put(printer, escaped)
                              : pt_jinja_write(printer->heap, &printer->buffer,
                                               (pt_jinja_slice){text.bytes + done, size});
    }
    return is_whole && put(printer, quote);
}

static bool begin_line(printer *printer, int depth) {
    const json_t *indent = printer->style->indent;
    bool is_whole = !indent || put(printer, "\n");
    for (int i = 0; i < depth && indent && is_whole; i++)
        is_whole = pt_jinja_write(printer->heap, &printer->buffer, pt_jinja_slice_of(indent));
    return is_whole;
}

static bool print(printer *printer, json_t *value, int depth);

static bool print_container(printer *printer, json_t *container, int depth) {
    pt_jinja_heap *heap = printer->heap;
    bool is_dict = json_is_object(container);
    json_t *items = is_dict && printer->style->sorts_keys ? pt_jinja_sorted_keys(heap, container, false)
                                                          : pt_jinja_items(heap, container);
    bool is_whole = items && put(printer, is_dict ? "{" : "[");
    for (size_t i = 0; i < json_array_size(items) && is_whole; i++) {
        json_t *item = json_array_get(items, i);
        is_whole = (i == 0 || pt_jinja_write(heap, &printer->buffer, printer->style->comma)) &&
                   begin_line(printer, depth + 1) && print(printer, item, depth + 1);
        if (is_dict && is_whole)
            is_whole = pt_jinja_write(heap, &printer->buffer, printer->style->colon) &&
                       print(printer, pt_jinja_look_up(heap, container, item), depth + 1);
    }
    return is_whole && (json_array_size(items) == 0 || begin_line(printer, depth)) &&
           put(printer, is_dict ? "}" : "]");
}

static bool print(printer *printer, json_t *value, int depth) {
    enum { REAL_WORK = 4096 };
    if (!value)
        return false;
    if (depth > PT_JINJA_DEEPEST || value == pt_jinja_undefined)
        return PT_JINJA_FAIL("it prints %s", depth > PT_JINJA_DEEPEST ? "a value that is nested too deeply"
                                                                      : "an undefined value");
    switch (json_typeof(value)) {
    case JSON_OBJECT:
    case JSON_ARRAY:
        return print_container(printer, value, depth);
    case JSON_STRING:
        return print_string(printer, pt_jinja_slice_of(value));
    case JSON_INTEGER:
        return put(printer, pt_phrase_of("%lld", json_integer_value(value)).text);
    case JSON_REAL:
        return pt_jinja_spend(printer->heap, REAL_WORK) &&
               put(printer, real_text(json_real_value(value)).text);
    default:
        return put(printer, printer->is_repr      ? pt_jinja_type_name(value)
                            : json_is_null(value) ? "null"
                            : json_is_true(value) ? "true"
                                                  : "false");
    }
}

json_t *pt_jinja_dump(pt_jinja_heap *heap, json_t *value, const pt_jinja_json_style *style) {
    printer printer = {heap, style};
    return pt_jinja_finish(heap, &printer.buffer, print(&printer, value, 0));
}

json_t *pt_jinja_str(pt_jinja_heap *heap, json_t *value) {
    if (json_is_string(value))
        return value;
    printer printer = {heap, &(pt_jinja_json_style){.comma = {", ", 2}, .colon = {": ", 2}}, true};
    return pt_jinja_finish(heap, &printer.buffer, value == pt_jinja_undefined || print(&printer, value, 0));
}

json_t *pt_jinja_join(pt_jinja_heap *heap, json_t *list, pt_jinja_slice separator) {
    pt_jinja_buffer buffer = {0};
    bool is_whole = list != NULL;
    for (size_t i = 0; i < json_array_size(list) && is_whole; i++) {
        json_t *text = pt_jinja_str(heap, json_array_get(list, i));
        is_whole = text && (i == 0 || pt_jinja_write(heap, &buffer, separator)) &&
                   pt_jinja_write(heap, &buffer, pt_jinja_slice_of(text));
    }
    return pt_jinja_finish(heap, &buffer, is_whole);
}

/* By insertion, which is stable, as Python's sort is. */
json_t *pt_jinja_sorted_keys(pt_jinja_heap *heap, json_t *dict, bool ignores_case) {
    json_t *keys = pt_jinja_items(heap, dict), *sorted = keys ? pt_jinja_keep(heap, json_array()) : NULL;
    for (size_t i = 0; i < json_array_size(keys) && sorted; i++) {
        json_t *key = json_array_get(keys, i);
        size_t place = i;
        while (place > 0 &&
               (ignores_case ? strcasecmp : strcmp)(json_string_value(json_array_get(sorted, place - 1)),
                                                    json_string_value(key)) > 0)
            place--;
        json_array_insert(sorted, place, key);
        sorted =
            pt_jinja_spend(heap, (int64_t)((i - place) * (16 + json_string_length(key)))) ? sorted : NULL;
    }
    return sorted;
}
