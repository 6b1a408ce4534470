/* docs/config.md against the tables of keys and of layers. A row's first cell names them in backquotes. */
#include "launch/config/schema.h"
#include "models/layer.h"
#include "tests/support/testing.h"

typedef struct {
    char section[32];
    const char *text;       /* the whole line */
    pt_words named, quoted; /* what stands in backquotes in the first cell, and in the second */
} row;

static pt_words lines;
static row rows[256];
static int row_count;

static void read_row(row *row, const char *line) {
    const char *border = strchr(line + 1, '|');
    row->text = line;
    for (const char *start; (start = strchr(line, '`')); line = strchr(start + 1, '`') + 1)
        assert_ok(
            pt_words_add(start < border ? &row->named : &row->quoted, start + 1, strcspn(start + 1, "` ")));
}

static int read_page(void **state) {
    char *page = read_text(pt_path_in(getenv("PTRAIN_CONFIGS"), "../docs/config.md").text), section[32] = "";
    assert_ok(pt_words_split(&lines, page, "\n"));
    free(page);
    for (int i = 0; i < lines.count; i++) {
        const char *line = lines.items[i];
        if (strncmp(line, "## ", 3) == 0 && sscanf(line, "## [%31[a-z]]", section) != 1)
            *section = '\0';
        bool is_header = i + 1 < lines.count && strncmp(lines.items[i + 1], "|-", 2) == 0;
        if (strncmp(line, "| ", 2) != 0 || is_header)
            continue;
        assert_true(row_count < PT_LENGTH(rows));
        memcpy(rows[row_count].section, section, sizeof section);
        read_row(&rows[row_count++], line);
    }
    return 0;
}

static int forget_page(void **state) {
    for (int i = 0; i < row_count; i++) {
        pt_words_destroy(&rows[i].named);
        pt_words_destroy(&rows[i].quoted);
    }
    pt_words_destroy(&lines);
    return 0;
}

static bool holds(const pt_words *words, const char *word) {
    for (int i = 0; i < words->count; i++)
        if (strcmp(words->items[i], word) == 0)
            return true;
    return false;
}

/* [model]'s rows are the presets, each with its keys. */
static bool is_about_presets(const char *section) {
    return strcmp(section, "model") == 0;
}

static const row *find_row(const char *section, const char *name) {
    for (const row *each = rows; each < rows + row_count; each++)
        if (strcmp(each->section, section) == 0 &&
            (holds(&each->named, name) || (is_about_presets(section) && holds(&each->quoted, name))))
            return each;
    stop_test("the page lacks '%s' in [%s]", name, section);
}

static void all_that_the_page_names_exists(void **state) {
    for (const row *each = rows; each < rows + row_count; each++)
        for (int i = 0; i < each->named.count && *each->section; i++) {
            const char *name = each->named.items[i];
            assert_ok(
                strcmp(each->section, "layers") == 0 ? pt_layer_type_find(name, &(const pt_layer_type *){0})
                : is_about_presets(each->section)    ? pt_parse_choice(name, pt_preset_names, &(int){0})
                                                  : pt_key_find(each->section, name, &(const pt_key *){0}));
        }
}

/* The default stands first among choices, or else in brackets. */
static void check_default(const pt_key *key, const row *row) {
    /* These have defaults that depend on another key, and so aren't in the table. */
    bool depends = key->offset == offsetof(pt_config, layout.chunks) ||
                   key->offset == offsetof(pt_config, model.preset.dropout);
    if (!key->fallback) {
        if (!depends && strstr(row->text, pt_phrase_of("`%s` (", key->name).text))
            stop_test("%s.%s has no default, but the page gives one", key->section, key->name);
    } else if (key->choices || key->takes_auto) {
        assert_true(row->quoted.count > 0);
        assert_string_equal(row->quoted.items[0], key->fallback);
    } else {
        assert_contains(row->text, pt_phrase_of("`%s` (%s)", key->name, key->fallback).text);
    }
}

static void check_choices(const pt_key *key, const row *row) {
    for (const char *const *choice = key->choices; *choice; choice++)
        assert_contains(row->text, pt_phrase_of("`%s`", *choice).text);
    for (int i = 0; i < row->quoted.count; i++)
        if (!key->alias || strcmp(row->quoted.items[i], key->alias) != 0)
            assert_ok(pt_parse_choice(row->quoted.items[i], key->choices, &(int){0}));
}

static void every_key_is_there_with_its_choices_and_default(void **state) {
    for (const pt_key *key = pt_keys; key < pt_keys + pt_key_count; key++) {
        if (key->choices == pt_preset_names) {
            for (const char *const *preset = pt_preset_names; *preset; preset++)
                find_row(key->section, *preset);
            continue;
        }
        const row *row = find_row(key->section, key->name);
        check_default(key, row);
        if (key->choices)
            check_choices(key, row);
    }
}

static void every_layer_is_there_with_its_options(void **state) {
    for (int i = 0; i < pt_layer_type_count(); i++) {
        const pt_layer_type *type = pt_layer_type_at(i);
        const row *row = find_row("layers", type->name);
        for (const pt_layer_option *option = type->options;
             option < type->options + PT_MAX_LAYER_OPTIONS && option->name; option++)
            if (option->fallback)
                assert_contains(row->text, *option->fallback && strcmp(option->fallback, PT_UNSET) != 0
                                               ? pt_phrase_of("`%s=%s`", option->name, option->fallback).text
                                               : pt_phrase_of("`%s=", option->name).text);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_that_the_page_names_exists),
        cmocka_unit_test(every_key_is_there_with_its_choices_and_default),
        cmocka_unit_test(every_layer_is_there_with_its_options),
    };
    return cmocka_run_group_tests(tests, read_page, forget_page);
}
