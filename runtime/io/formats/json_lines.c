#include "runtime/io/formats/json_lines.h"

#include "runtime/io/unicode.h"

#include <string.h>

#define LONGEST_LINE (256 * PT_MIB)

pt_json_lines pt_json_lines_of(const pt_file *file) {
    const char *bytes = (const char *)file->bytes;
    return (pt_json_lines){bytes + pt_unicode_mark_bytes(file), bytes + file->size};
}

bool pt_json_lines_next(pt_json_lines *lines) {
    while (lines->next < lines->end) {
        const char *stop = memchr(lines->next, '\n', (size_t)(lines->end - lines->next));
        stop = stop ? stop : lines->end;
        if (stop - lines->next >= 3 &&
            memcmp(lines->next, "\xEF\xBB\xBF", 3) == 0) /* where files were joined */
            lines->next += 3;
        for (lines->text = lines->next; lines->text < stop && *lines->text && strchr(" \t\r", *lines->text);)
            lines->text++;
        lines->size = stop - lines->text;
        lines->next = stop + (stop < lines->end);
        lines->number++;
        if (lines->size > 0)
            return true;
    }
    return false;
}

/* An id too large for an integer does no harm as a real, unless it is in a tool call. */
static json_t *parse_line(const pt_json_lines *lines, json_error_t *error) {
    const size_t flags = JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES | JSON_DECODE_ANY,
                 size = (size_t)lines->size;
    json_t *value = json_loadb(lines->text, size, flags, error);
    return value || json_error_code(error) != json_error_numeric_overflow ||
                   memmem(lines->text, size, "\"tool", 5)
               ? value
               : json_loadb(lines->text, size, flags | JSON_DECODE_INT_AS_REAL, error);
}

/* The line's first two characters but spaces, in any width of Unicode. */
static void peek(const pt_json_lines *lines, char start[3]) {
    for (int64_t i = 0, count = 0; i < lines->size && count < 2; i++)
        if (!strchr(" \t\r", lines->text[i]))
            start[count++] = lines->text[i];
}

bool pt_json_lines_recognise(const char *path, const pt_file *file) {
    enum { MOST_LINES = 9 };
    static const char *const suffixes[] = {".jsonl", ".ndjson", ".json", ".jsonlines"}, *const wrappers[] = {
                                                                                            "", ".gz",
                                                                                            ".txt"};
    for (int i = 0; i < PT_LENGTH(suffixes); i++)
        for (int j = 0; j < PT_LENGTH(wrappers); j++)
            if (pt_path_has_suffix(path, pt_phrase_of("%s%s", suffixes[i], wrappers[j]).text))
                return true;
    int objects = 0, count = 0;
    pt_file head = {file->bytes, pt_min(file->size, 4 * PT_MIB)};
    for (pt_json_lines lines = pt_json_lines_of(&head); count < MOST_LINES && pt_json_lines_next(&lines);) {
        char start[3] = "";
        peek(&lines, start);
        count += start[0] != '\0';
        objects += pt_word_is_among(start, "{\" {'");
    }
    return 2 * objects > count;
}

static const char *advise_on(const pt_json_lines *lines, const json_error_t *error) {
    char start[3] = "";
    peek(lines, start);
    const char *line_end = memchr(lines->text, '\r', (size_t)lines->size);
    if (strcmp(start, "{'") == 0)
        return ". This is how Python prints a dict; write it with json.dumps";
    if (json_error_code(error) == json_error_end_of_input_expected)
        return line_end && line_end + 1 < lines->text + lines->size
                   ? ". Its lines end in carriage returns alone; save it with line feeds"
                   : ". A line holds one record, and nothing after it, not even a comma";
    if (lines->number > 1 || json_error_code(error) != json_error_premature_end_of_input)
        return "";
    return *start == '[' ? ". JSONL has one whole record on each line: jq -c '.[]' makes that of a list"
                         : ". JSONL has one whole record on each line: jq -c . makes that of indented ones";
}

pt_status pt_json_lines_parse(const pt_json_lines *lines, json_t **object) {
    *object = NULL;
    if (lines->size > LONGEST_LINE || lines->number > INT32_MAX)
        return PT_REFUSE("a line has at most %s, and a file at most 2^31 lines",
                         pt_text_bytes(LONGEST_LINE).text);
    json_error_t error;
    *object = parse_line(lines, &error);
    if (!*object)
        return PT_REFUSE("it isn't JSON: %s%s", error.text, advise_on(lines, &error));
    return json_is_object(*object)
               ? PT_OK
               : PT_REFUSE("a line of JSONL is one object, in { }%s",
                           json_is_array(*object) ? "; jq -c '.[]' makes such lines of a list" : "");
}

pt_phrase pt_json_list_fields(json_t *object) {
    pt_phrase fields = {""};
    for (void *entry = json_object_iter(object); entry && strlen(fields.text) < 200;
         entry = json_object_iter_next(object, entry))
        pt_phrase_append(&fields, "%s%.40s%s", fields.text[0] ? ", " : "", json_object_iter_key(entry),
                         json_is_null(json_object_iter_value(entry)) ? " (null)" : "");
    return fields;
}
