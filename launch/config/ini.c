#include "launch/config/ini.h"

#include "runtime/io/unicode.h"

#include <ctype.h>
#include <jansson.h>
#include <string.h>

pt_status pt_ini_check_text(const char *text) {
    for (const char *next = text; *next; next++)
        if (iscntrl((unsigned char)*next) && *next != '\t')
            return PT_REFUSE("it holds a control character (code %d)", *next);
    return pt_unicode_is_utf8(text) ? PT_OK
                                    : PT_REFUSE("it holds bytes that aren't UTF-8; save the file as UTF-8");
}

/* A # within a word is text, as in a file named run#2; a ; never is. */
static const char *find_comment(const char *text) {
    const char *next = text;
    while (*next && *next != ';' && (*next != '#' || (next > text && !isblank((unsigned char)next[-1]))))
        next++;
    return next;
}

static char *cut_comment(char *text) {
    text[find_comment(text) - text] = '\0';
    return pt_text_trim(text);
}

bool pt_ini_needs_quotes(const char *value) {
    size_t length = strlen(value);
    return length > 0 &&
           (*find_comment(value) || strchr("\"' \t", value[0]) || isblank((unsigned char)value[length - 1]));
}

/* Within quotes, a doubled quote stands for one. */
static pt_status parse_value(char *text, const char **value) {
    text = pt_text_trim(text);
    char quote = text[0];
    if (quote != '"' && quote != '\'') {
        *value = cut_comment(text);
        return PT_OK;
    }
    char *from = text + 1, *to = text;
    for (; *from && (*from != quote || from[1] == quote); from++) {
        from += *from == quote;
        *to++ = *from;
    }
    if (!*from)
        return PT_REFUSE("the quote is never closed");
    if (*cut_comment(from + 1))
        return PT_REFUSE(
            "something follows the closing quote; put one pair of quotes round the whole value, or none");
    *to = '\0';
    *value = text;
    return PT_OK;
}

static pt_status parse_section(char *line, pt_ini_entry *entry) {
    char *close = strchr(line, ']');
    if (!close || *cut_comment(close + 1))
        return PT_REFUSE("a section's line holds only its name in brackets, as in [train]");
    *close = '\0';
    *entry = (pt_ini_entry){.section = pt_text_trim(line + 1), .line = entry->line};
    return PT_OK;
}

static pt_status parse_setting(char *line, pt_ini_entry *entry) {
    char *separator = line + strcspn(line, "=:");
    if (separator == line || !*separator || separator > find_comment(line))
        return PT_REFUSE("expected 'key = value' or '[section]'");
    *separator = '\0';
    entry->key = pt_text_trim(line);
    if (!entry->section)
        return PT_REFUSE("'%s' stands before any [section]", entry->key);
    return parse_value(separator + 1, &entry->value);
}

static pt_status parse_line(char *line, pt_ini_entry *entry, pt_ini_handler *handle, void *context) {
    line = pt_text_trim(line);
    if (find_comment(line) == line)
        return PT_OK;
    PT_TRY(line[0] == '[' ? parse_section(line, entry) : parse_setting(line, entry));
    PT_TRY(pt_ini_check_text(entry->key ? entry->key : entry->section));
    if (entry->key)
        PT_TRY(pt_ini_check_text(entry->value));
    return handle(context, entry);
}

static pt_status parse_lines(char *text, const char *path, pt_ini_handler *handle, void *context) {
    pt_ini_entry entry = {0};
    while (*text) {
        char *line = text, *end = text + strcspn(text, "\r\n");
        text = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
        *end = '\0';
        entry.line++;
        PT_TRY_AT(parse_line(line, &entry, handle, context), "%s:%d", path, entry.line);
    }
    return PT_OK;
}

pt_status pt_ini_parse(const char *path, const char *text, pt_ini_handler *handle, void *context) {
    char *copy = NULL;
    PT_TRY(pt_text_set(&copy, "%s", text));
    pt_status status = parse_lines(copy, path, handle, context);
    free(copy);
    return status;
}

pt_status pt_ini_read(const char *path, pt_ini_handler *handle, void *context) {
    char *text = NULL;
    pt_status status = PT_AT(pt_text_file_read(path, &text), "%s", path);
    if (status == PT_OK)
        status = parse_lines(text, path, handle, context);
    free(text);
    return status;
}

static pt_status add_key(void *keys, const pt_ini_entry *entry) {
    if (entry->key)
        json_object_set_new(keys, pt_phrase_of("%s.%s", entry->section, entry->key).text,
                            json_string(entry->value));
    return PT_OK;
}

pt_status pt_ini_read_flat(const char *path, json_t *keys) {
    return pt_ini_read(path, add_key, keys);
}
