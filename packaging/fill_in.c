/* Writes the man page or the bash completion from its template and the program's own tables, so that neither
 * can fall behind. A line that is @NAME@, bare or as a comment, is replaced.
 * usage: fill_in TEMPLATE OUTPUT */
#include "launch/cli/command_line.h"
#include "launch/config/schema.h"
#include "models/layer.h"

#include <errno.h>
#include <string.h>

/* The words that a key takes, as far as they can be listed. */
static pt_phrase choices_of(const pt_key *key, const char *separator) {
    static const char *const booleans[] = {"true", "false", NULL};
    const char *const *choices = key->kind == PT_KEY_BOOLEAN ? booleans : key->choices;
    pt_phrase list = {0};
    for (; choices && *choices; choices++)
        pt_phrase_append(&list, "%s%s", *list.text ? separator : "", *choices);
    if (key->alias)
        pt_phrase_append(&list, "%s%s", *list.text ? separator : "", key->alias);
    if (key->takes_auto)
        pt_phrase_append(&list, "%sauto", *list.text ? separator : "");
    return list;
}

/* roff would set a plain hyphen as a character that can't be typed. */
static pt_phrase roff(const char *text) {
    pt_phrase escaped = {0};
    for (; *text; text++)
        pt_phrase_append(&escaped, "%s%c", *text == '-' ? "\\" : "", *text);
    return escaped;
}

static void man_title(FILE *output) {
    fprintf(output, ".TH PTRAIN 1 \"\" \"ptrain %s\"\n", PTRAIN_VERSION);
}

static void man_usages(FILE *output, const usage *usages) {
    for (const usage *entry = usages; entry->name; entry++)
        if (entry->meaning)
            fprintf(output, ".TP\n\\fB%s\\fR %s\n%s\n", roff(entry->name).text, roff(entry->arguments).text,
                    roff(entry->meaning).text);
}

static void man_commands(FILE *output) {
    man_usages(output, command_usages);
}

static void man_options(FILE *output) {
    man_usages(output, option_usages);
}

static void man_key(FILE *output, const pt_key *key) {
    static const char *const placeholders[] = {
        [PT_KEY_INTEGER] = "N",      [PT_KEY_REAL] = "X",         [PT_KEY_TEXT] = "TEXT",
        [PT_KEY_PATH] = "PATH",      [PT_KEY_WORDS] = "WORD,...", [PT_KEY_REALS] = "X,...",
        [PT_KEY_INTEGERS] = "N,...", [PT_KEY_SIZES] = "SIZE,...", [PT_KEY_PAIR] = "X,X",
        [PT_KEY_SHAPE] = "N,...",    [PT_KEY_SIZE] = "SIZE"};
    const char *placeholder = placeholders[key->kind];
    pt_phrase choices = roff(choices_of(key, "|").text);
    fprintf(output, "\\fB%s\\fR = ", key->name);
    if (placeholder)
        fprintf(output, "\\fI%s\\fR%s", placeholder, *choices.text ? "|" : "");
    fputs(choices.text, output);
    if (key->fallback)
        fprintf(output, "  (%s)", roff(key->fallback).text);
    fputc('\n', output);
}

static void man_layer(FILE *output, const pt_layer_type *type) {
    fprintf(output, "\\fINAME\\fR = \\fB%s\\fR", type->name);
    for (const pt_layer_option *option = type->options;
         option < type->options + PT_MAX_LAYER_OPTIONS && option->name; option++) {
        if (option->fallback)
            fprintf(output, " [%s=%s]", option->name,
                    *option->fallback && strcmp(option->fallback, PT_UNSET) != 0 ? roff(option->fallback).text
                                                                                 : "...");
        else
            fprintf(output, " \\fI%s\\fR", option->name);
    }
    fputc('\n', output);
}

static void man_keys(FILE *output) {
    for (const char *const *section = pt_section_names; *section; section++) {
        fprintf(output, ".SS [%s]\n.nf\n", *section);
        for (int i = 0; i < pt_layer_type_count() && strcmp(*section, "layers") == 0; i++)
            man_layer(output, pt_layer_type_at(i));
        for (const pt_key *key = pt_keys; key < pt_keys + pt_key_count; key++)
            if (strcmp(key->section, *section) == 0)
                man_key(output, key);
        fputs(".fi\n", output);
    }
}

static void bash_usages(FILE *output, const usage *usages) {
    for (const usage *entry = usages; entry->name; entry++)
        fprintf(output, "        [%s]='%s'\n", entry->name, entry->arguments);
}

static void bash_commands(FILE *output) {
    bash_usages(output, command_usages);
}

static void bash_options(FILE *output) {
    bash_usages(output, option_usages);
}

static void bash_keys(FILE *output) {
    for (const pt_key *key = pt_keys; key < pt_keys + pt_key_count; key++)
        fprintf(output, "        [%s.%s]='%s'\n", key->section, key->name,
                key->kind == PT_KEY_PATH || key->kind == PT_KEY_TEXT ? "FILE" : choices_of(key, " ").text);
}

static const struct {
    const char *line;
    void (*write)(FILE *output);
} blanks[] = {
    {"@MAN_TITLE@\n", man_title}, {"@MAN_COMMANDS@\n", man_commands},   {"@MAN_OPTIONS@\n", man_options},
    {"@MAN_KEYS@\n", man_keys},   {"@BASH_COMMANDS@\n", bash_commands}, {"@BASH_OPTIONS@\n", bash_options},
    {"@BASH_KEYS@\n", bash_keys},
};

static void write_line(FILE *output, const char *line) {
    for (int i = 0; i < PT_LENGTH(blanks); i++)
        if (strcmp(line + strspn(line, " #"), blanks[i].line) == 0) {
            blanks[i].write(output);
            return;
        }
    fputs(line, output);
}

static pt_status fill_in(FILE *template, const char *path) {
    FILE *output = fopen(path, "we");
    if (!output)
        return PT_FAIL("can't write %s: %s", path, strerror(errno));
    for (char line[256]; fgets(line, sizeof line, template);)
        write_line(output, line);
    return fclose(output) == 0 ? PT_OK : PT_FAIL("can't write %s: %s", path, strerror(errno));
}

int main(int count, char **arguments) {
    FILE *template = count == 3 ? fopen(arguments[1], "re") : NULL;
    pt_status status =
        template ? fill_in(template, arguments[2]) : PT_REFUSE("usage: fill_in TEMPLATE OUTPUT");
    if (template)
        fclose(template);
    if (status != PT_OK)
        fprintf(stderr, "%s\n", pt_error_message());
    return (int)status;
}
