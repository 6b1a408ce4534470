#include "runtime/data/table/columns.h"

#include "runtime/data/table/ids.h"
#include "runtime/io/unicode.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

pt_phrase pt_column_title(const pt_sheet *sheet, int place) {
    const char *name = sheet->names.items[place];
    return sheet->has_header && *name
               ? pt_phrase_of("column '%s'", pt_cell_text((pt_cell){name, (int64_t)strlen(name)}).text)
               : pt_phrase_of("column %d", place + 1);
}

/* From the strictest to the loosest. A word means the columns that it matches in the first way that finds
 * any. */
typedef enum { EXACTLY, IN_ANY_CASE, AS_GLOB, BY_NUMBER, WAYS } way;

/* In one letter case, and with its accents composed. */
static pt_phrase folded(const char *name) {
    pt_phrase phrase = pt_phrase_of("%s", name);
    char *key = NULL;
    if (!pt_unicode_is_ascii(name, (int64_t)strlen(name)) && pt_unicode_normalize(name, true, &key) == PT_OK)
        phrase = pt_phrase_of("%s", key);
    free(key);
    for (char *next = phrase.text; *next; next++)
        *next = (char)tolower((unsigned char)*next);
    return phrase;
}

static bool are_alike(const char *a, const char *b) {
    return pt_unicode_is_ascii(a, (int64_t)strlen(a)) ? strcasecmp(a, b) == 0
                                                      : strcmp(folded(a).text, folded(b).text) == 0;
}

static bool matches(const pt_sheet *sheet, int place, const char *word, way way) {
    const char *name = sheet->names.items[place];
    char *end = NULL;
    return way == EXACTLY       ? strcmp(word, name) == 0
           : way == IN_ANY_CASE ? are_alike(word, name)
           : way == AS_GLOB     ? *name && fnmatch(word, name, 0) == 0
                                : strtol(word, &end, 10) == place + 1 && !*end;
}

static way way_of(const pt_sheet *sheet, const char *word) {
    for (way way = 0; way < WAYS; way++)
        for (int place = 0; place < sheet->names.count; place++)
            if (matches(sheet, place, word, way))
                return way;
    return WAYS;
}

bool pt_column_is_listed(const pt_sheet *sheet, int place, const pt_words *list) {
    for (int i = 0; i < list->count; i++)
        for (way way = 0; way < WAYS; way++)
            if (matches(sheet, place, list->items[i], way) && way == way_of(sheet, list->items[i]))
                return true;
    return false;
}

static pt_status refuse_absent(const pt_sheet *sheet, const char *name, const char *asker) {
    pt_spelling spelling = {.typed = name};
    for (int i = 0; i < pt_min(sheet->names.count, 4096); i++)
        pt_spelling_offer(&spelling, sheet->names.items[i]);
    if (!sheet->has_header)
        return PT_REFUSE(
            "it has no column '%s', which %s: it has no header, so its columns are numbered from 1 to %d",
            name, asker, sheet->names.count);
    return PT_REFUSE("it has no column '%s', which %s%s", name, asker, pt_spelling_hint(&spelling).text);
}

/* Gives a role to the columns that a word means. Only a label may have a second, that of being named. */
static pt_status give_role(pt_columns *columns, const pt_sheet *sheet, const char *word, pt_column_role role,
                           bool *has_named_labels) {
    static const char *const keys[] = {
        [PT_CATEGORIES] = "categorical", [PT_LABELS] = "label", [PT_IGNORED] = "ignore"};
    way way = way_of(sheet, word);
    if (way == WAYS)
        return refuse_absent(sheet, word, pt_phrase_of("data.%s names", keys[role]).text);
    for (int place = 0; place < columns->count; place++) {
        pt_column_role *had = &columns->items[place].role;
        if (!matches(sheet, place, word, way) || *had == role)
            continue;
        if (*had == PT_NUMBERS)
            *had = role;
        else if (*had == PT_LABELS && role == PT_CATEGORIES)
            *has_named_labels |= way != AS_GLOB;
        else if (way != AS_GLOB)
            return PT_REFUSE("%s is in both data.%s and data.%s", pt_column_title(sheet, place).text,
                             keys[*had], keys[role]);
    }
    return PT_OK;
}

static pt_status choose_default_label(pt_columns *columns, bool is_optional) {
    pt_column *chosen = NULL;
    for (pt_column *column = columns->items; column < columns->items + columns->count; column++)
        if (column->role == PT_NUMBERS && *column->name &&
            (!chosen || strcasecmp(chosen->name, "label") != 0))
            chosen = column;
    if (chosen && (!is_optional || strcasecmp(chosen->name, "label") == 0))
        chosen->role = PT_LABELS;
    return chosen || is_optional ? PT_OK : PT_REFUSE("no column is left for the label");
}

static pt_status check_kept(const pt_columns *columns, const pt_sheet *sheet, const pt_data_options *options,
                            pt_table_part part) {
    for (int i = 0; i < options->keep.count && part != PT_ONLY_LABELS && !options->lacks_labels; i++)
        if (way_of(sheet, options->keep.items[i]) == WAYS)
            return refuse_absent(sheet, options->keep.items[i], "data.keep names");
    for (int place = 0; place < columns->count && options->keep.count > 0; place++)
        if (columns->items[place].role == PT_IGNORED && part != PT_ONLY_LABELS &&
            pt_column_is_listed(sheet, place, &options->keep))
            return PT_REFUSE("%s is in both data.ignore and data.keep", pt_column_title(sheet, place).text);
    return PT_OK;
}

static const pt_column *find_known(const pt_columns *known, const char *name) {
    for (const pt_column *column = known->items; column < known->items + known->count; column++)
        if (strcmp(column->name, name) == 0)
            return column;
    return NULL;
}

/* A model would learn the order of the rows from them. */
static pt_status leave_out_ids(pt_columns *columns, const pt_sheet *sheet, const pt_data_options *options,
                               pt_table_part part, const pt_columns *known) {
    for (int place = 0; place < columns->count; place++) {
        pt_column *column = &columns->items[place];
        if (column->role != PT_NUMBERS || !pt_id_is_name(column->name) ||
            pt_column_is_listed(sheet, place, &options->categorical) ||
            (part != PT_ONLY_LABELS && pt_column_is_listed(sheet, place, &options->keep)))
            continue;
        const pt_column *earlier = find_known(known, column->name);
        double distinct = earlier && earlier->role == PT_IGNORED;
        if (!earlier)
            PT_TRY(pt_id_measure(sheet, place, &distinct));
        bool is_id = distinct == 1;
        if (!is_id && distinct > 0.9 && part != PT_ONLY_LABELS)
            return PT_REFUSE("%s seems to number the rows, though some of its values stand twice; list it in "
                             "data.ignore, or to make it an input, in data.keep",
                             pt_column_title(sheet, place).text);
        column->role = is_id ? PT_IGNORED : column->role;
        if (is_id && !earlier && part != PT_ONLY_LABELS)
            pt_notify(options->once,
                      "%s only numbers the rows, and is left out; data.keep would make it an input",
                      pt_column_title(sheet, place).text);
    }
    return PT_OK;
}

static pt_status give_roles(pt_columns *columns, const pt_sheet *sheet, const pt_data_options *options,
                            pt_table_part part, const pt_columns *known, bool *has_named_labels) {
    for (int i = 0; i < options->label.count && part != PT_ONLY_INPUTS; i++)
        if (!options->lacks_labels || way_of(sheet, options->label.items[i]) < WAYS)
            PT_TRY(give_role(columns, sheet, options->label.items[i], PT_LABELS, has_named_labels));
    bool is_lenient = part == PT_ONLY_LABELS || options->lacks_labels;
    for (int i = 0; i < options->ignore.count; i++)
        if (!is_lenient || way_of(sheet, options->ignore.items[i]) < BY_NUMBER)
            PT_TRY(give_role(columns, sheet, options->ignore.items[i], PT_IGNORED, has_named_labels));
    PT_TRY(check_kept(columns, sheet, options, part));
    PT_TRY(leave_out_ids(columns, sheet, options, part, known));
    if (options->label.count == 0 && part != PT_ONLY_INPUTS)
        PT_TRY(choose_default_label(columns, options->lacks_labels));
    for (int i = 0; i < options->categorical.count; i++) { /* of two tables, either may have it */
        const char *word = options->categorical.items[i];
        if (part == PT_INPUTS_AND_LABELS || way_of(sheet, word) < WAYS)
            PT_TRY(give_role(columns, sheet, word, PT_CATEGORIES, has_named_labels));
    }
    return PT_OK;
}

pt_status pt_columns_assign(pt_columns *columns, const pt_sheet *sheet, const pt_data_options *options,
                            pt_table_part part, const pt_columns *known, bool *has_named_labels) {
    if (sheet->names.count < 1)
        return PT_REFUSE("it has no columns");
    columns->are_named = sheet->has_header;
    PT_NEW(columns->items, sheet->names.count);
    for (int place = 0; place < sheet->names.count; place++)
        PT_TRY(pt_text_set(&columns->items[columns->count++].name, "%s", sheet->names.items[place]));
    PT_TRY(give_roles(columns, sheet, options, part, known, has_named_labels));
    int inputs = 0;
    for (int place = 0; place < columns->count; place++) {
        pt_column *column = &columns->items[place];
        bool is_idle = part == PT_ONLY_LABELS ? pt_column_is_input(column)
                                              : column->role == PT_NUMBERS && !*column->name;
        if (is_idle && place > 0 && !*column->name)
            pt_notify(options->once, "%s has no name, and is left out", pt_column_title(sheet, place).text);
        column->role = is_idle ? PT_IGNORED : column->role;
        inputs += pt_column_is_input(column);
    }
    if (inputs > 0 || part == PT_ONLY_LABELS)
        return PT_OK;
    return PT_REFUSE(
        "no column is left for the inputs%s",
        columns->count == 1
            ? ": a table has commas, semicolons or tabs between its cells, or spaces between numbers, and "
              "a text is for a model that starts with an embedding"
            : "");
}

/* From names to places. A name that stands twice leads to -1. */
static json_t *index_of(const pt_words *names, bool folds_case) {
    json_t *index = json_object();
    for (int place = 0; place < names->count; place++) {
        pt_phrase loose = folded(names->items[place]);
        const char *key = folds_case ? loose.text : names->items[place];
        json_object_set_new_nocheck(index, key, json_integer(json_object_get(index, key) ? -1 : place));
    }
    return index;
}

static bool is_needed(const pt_column *column, pt_table_part part) {
    return column->role == PT_LABELS ? part != PT_ONLY_INPUTS
                                     : pt_column_is_input(column) && part != PT_ONLY_LABELS;
}

static pt_status find_by_name(const pt_columns *columns, const pt_sheet *sheet, pt_table_part part,
                              json_t *const indexes[2], int *places) {
    for (int i = 0; i < columns->count; i++) {
        const pt_column *column = &columns->items[i];

        json_t *found = json_object_get(indexes[0], column->name);
        found = found ? found : json_object_get(indexes[1], folded(column->name).text);
        places[i] = found ? (int)json_integer_value(found) : -1;
        if (places[i] < 0 && is_needed(column, part))
            return found ? PT_REFUSE("it has two columns named '%s'; rename one", column->name)
                         : refuse_absent(sheet, column->name, "the training data have");
    }
    return PT_OK;
}

/* The labels, or the ignored columns too, may have been left out. */
static pt_status find_by_place(const pt_columns *columns, int width, pt_table_part part, int *places) {
    int needed = 0, ignored = 0;
    for (int i = 0; i < columns->count; i++) {
        needed += is_needed(&columns->items[i], part);
        ignored += columns->items[i].role == PT_IGNORED;
    }
    if (width != columns->count && width != needed + ignored && width != needed)
        return PT_REFUSE("it has %s, and the training data have %d, of which the model needs %d; without a "
                         "header in both, columns go by their order",
                         pt_text_counted(width, "column").text, columns->count, needed);
    for (int i = 0, place = 0; i < columns->count; i++) {
        bool is_there = width == columns->count || is_needed(&columns->items[i], part) ||
                        (width > needed && columns->items[i].role == PT_IGNORED);
        places[i] = is_there ? place++ : -1;
    }
    return PT_OK;
}

pt_status pt_columns_find(const pt_columns *columns, const pt_sheet *sheet, pt_table_part part, int *places) {
    if (!columns->are_named || !sheet->has_header)
        return find_by_place(columns, sheet->names.count, part, places);
    json_t *indexes[] = {index_of(&sheet->names, false), index_of(&sheet->names, true)};
    pt_status status = find_by_name(columns, sheet, part, indexes, places);
    json_decref(indexes[0]);
    json_decref(indexes[1]);
    return status;
}

static int count_inputs(const pt_columns *columns) {
    int count = 0;
    for (int i = 0; i < columns->count; i++)
        count += pt_column_is_input(&columns->items[i]);
    return count;
}

static json_t *roles_of(const pt_columns *columns, bool with_labels) {
    json_t *roles = json_object();
    for (const pt_column *column = columns->items; column < columns->items + columns->count; column++)
        if (pt_column_is_input(column) || (with_labels && column->role == PT_LABELS))
            json_object_set_new_nocheck(roles, folded(column->name).text, json_integer(column->role));
    return roles;
}

bool pt_columns_agree(const pt_columns *a, const pt_columns *b, bool with_labels) {
    json_t *first = roles_of(a, with_labels), *second = roles_of(b, with_labels);
    bool agree = json_equal(first, second) && count_inputs(a) == count_inputs(b);
    json_decref(first);
    json_decref(second);
    return agree;
}

void pt_columns_relabel(pt_columns *known, pt_columns *own) {
    pt_column *input = known->items;
    for (pt_column *column = own->items; column < own->items + own->count; column++) {
        if (!pt_column_is_input(column))
            continue;
        while (!pt_column_is_input(input))
            input++;
        pt_column fresh = *column;
        *column = *input;
        *input++ = fresh;
    }
    pt_columns old = *known;
    *known = *own;
    *own = old;
}
