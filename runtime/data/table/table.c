/* From a table's cells to its rows. */
#include "runtime/data/table/table.h"

#include "runtime/data/format_1.h"
#include "runtime/data/labels.h"
#include "runtime/io/unicode.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* A column's categories, and the cells that are none of them. */
typedef struct {
    pt_lexicon lexicon;
    int64_t unknown_cells, first_unknown_line;
    char *first_unknown;
} categories;

typedef struct {
    pt_dataset *dataset;
    const pt_data_options *options;
    pt_table_part part;
    pt_sample_set *set;
    pt_sheet sheet;
    pt_columns *columns;
    int *places;            /* of each column in the sheet */
    categories *categories; /* likewise */
    pt_lexicon classes;
    pt_row_ids ids, *paired; /* its own, and those that pass from the inputs to the labels */
    int *tag_places;
    bool has_named_labels, must_name_labels;
    int64_t first_label_line; /* whose label decided between names and numbers */
    char mark;                /* of decimals; 0 until a cell shows it */
    int64_t mark_line;
    int input_count, label_count;
    int64_t rows, capacity;
    double *inputs, *labels;
} reader;

static pt_status look_up(pt_lexicon *lexicon, pt_cell cell, double *number) {
    enum { LONGEST = 1024 };
    if (cell.length > LONGEST)
        return PT_REFUSE(
            "'%s' is too long for a name, which has up to %d bytes; data.ignore leaves a column out",
            pt_cell_text(cell).text, LONGEST);
    char name[LONGEST + 1];
    memcpy(name, cell.text, (size_t)cell.length);
    name[cell.length] = '\0';
    size_t digits = strspn(name, "-0123456789"); /* pandas writes 1 as 1.0 in a column that has gaps */
    if (digits > 0 && strcmp(name + digits, ".0") == 0)
        name[digits] = '\0';
    int found;
    PT_TRY(pt_lexicon_find(lexicon, name, &found));
    *number = found;
    return PT_OK;
}

static pt_status read_category(const reader *reader, categories *categories, pt_cell cell, double *number) {
    PT_TRY(look_up(&categories->lexicon, cell, number));
    if (*number != PT_UNKNOWN_NAME || categories->unknown_cells++ > 0)
        return PT_OK;
    categories->first_unknown_line = reader->sheet.rows.line;
    return pt_text_set(&categories->first_unknown, "%s", pt_cell_text(cell).text);
}

/* The mark under which alone the cell is a number, or 0. */
static char mark_shown_by(pt_cell cell) {
    double value;
    bool takes_point = pt_numeral_read(cell, '.', &value), takes_comma = pt_numeral_read(cell, ',', &value);
    return (char)(takes_point == takes_comma ? 0 : takes_point ? '.' : ',');
}

static void look_for_mark(reader *reader, const pt_csv *row) {
    for (int i = 0; i < reader->columns->count && !reader->mark; i++) {
        pt_column_role role = reader->columns->items[i].role;
        if ((role == PT_NUMBERS || (role == PT_LABELS && !reader->has_named_labels)) &&
            reader->places[i] >= 0 && reader->places[i] < row->count)
            reader->mark = mark_shown_by(row->cells[reader->places[i]]);
    }
    reader->mark_line = row->line;
}

/* 1,234 may be more than a thousand or less than two, so the rest of the file is asked. */
static pt_status settle_mark(reader *reader, pt_cell cell) {
    const pt_csv *rows = &reader->sheet.rows;
    look_for_mark(reader, rows);
    pt_csv ahead = {rows->place, rows->end, rows->delimiter};
    while (!reader->mark && pt_csv_read_row(&ahead) == PT_OK && ahead.count > 0)
        look_for_mark(reader, &ahead);
    pt_csv_close(&ahead);
    if (reader->mark)
        return PT_OK;
    reader->mark = '.';
    reader->mark_line = rows->line;
    bool expects_commas =
        rows->delimiter == ';' || (rows->delimiter != ',' && reader->columns->has_decimal_commas);
    if (!expects_commas && !memchr(cell.text, ',', (size_t)cell.length))
        return PT_OK;
    return PT_REFUSE("'%s' has either decimals or thousands, and no other cell tells which; set data.decimal "
                     "to point or comma",
                     pt_cell_text(cell).text);
}

/* A cell that is no number at all gives NaN. */
static pt_status read_number(reader *reader, pt_cell cell, double *number) {
    double value = NAN;
    pt_numeral_kind kind = pt_numeral_read(cell, (char)(reader->mark ? reader->mark : '.'), &value);
    if (!reader->mark && kind != PT_WHOLE_NUMERAL && pt_cell_is_numeral(cell)) {
        PT_TRY(settle_mark(reader, cell));
        kind = pt_numeral_read(cell, reader->mark, &value);
    }
    if (kind == PT_NO_NUMERAL && pt_cell_is_numeral(cell))
        return PT_REFUSE("'%s' has a decimal %s, but %s a decimal %s", pt_cell_text(cell).text,
                         reader->mark == '.' ? "comma" : "point",
                         reader->mark_line > 0
                             ? pt_phrase_of("line %s has", pt_text_number(reader->mark_line).text).text
                             : "data.decimal asks for",
                         reader->mark == '.' ? "point" : "comma");
    if (fabs(value) > FLT_MAX)
        return PT_REFUSE("%s is too large for a 32-bit number", pt_cell_text(cell).text);
    if (kind == PT_NO_NUMERAL)
        pt_cell_read_boolean(cell, &value);
    *number = value;
    return PT_OK;
}

static pt_status read_input(reader *reader, int index, pt_cell cell, double *value) {
    bool is_number = reader->columns->items[index].role == PT_NUMBERS;
    *value = NAN;
    if (is_number)
        PT_TRY(read_number(reader, cell, value));
    else if (cell.length > 0)
        PT_TRY(read_category(reader, &reader->categories[index], cell, value));
    if (!isnan(*value))
        return PT_OK;
    if (!pt_cell_is_missing(cell) && pt_cell_advice(cell))
        return PT_REFUSE("'%s' is not a number but %s", pt_cell_text(cell).text, pt_cell_advice(cell));
    if (!pt_cell_is_missing(cell))
        return PT_REFUSE("'%s' is not a number%s", pt_cell_text(cell).text,
                         reader->dataset->learns_columns ? "; list the column in data.categorical to encode "
                                                           "its values, or in data.ignore to leave it out"
                                                         : ", and the training data have numbers there");
    if (reader->options->missing == PT_FILL_WITH_MEAN)
        return PT_OK;
    return PT_REFUSE("%s; data.missing = mean would fill it in",
                     cell.length == 0
                         ? "the cell is empty"
                         : pt_phrase_of("'%s' stands for a missing value", pt_cell_text(cell).text).text);
}

static pt_status read_label(reader *reader, pt_cell cell, double *value) {
    if (reader->must_name_labels ? cell.length == 0 : pt_cell_is_missing(cell))
        return PT_REFUSE(
            "the label is %s; fill it in or remove the row%s",
            cell.length == 0
                ? "empty"
                : pt_phrase_of("'%s', which stands for a missing value", pt_cell_text(cell).text).text,
            cell.length > 0 && reader->classes.grows
                ? ", or if that is a class, list the column in data.categorical"
                : "");
    if (reader->first_label_line == 0) {
        reader->first_label_line = reader->sheet.rows.line;
        reader->has_named_labels = reader->must_name_labels ||
                                   ((reader->classes.grows || reader->dataset->schema.are_classes_numbered) &&
                                    !pt_cell_is_numeral(cell));
    }
    if (!reader->has_named_labels)
        PT_TRY(read_number(reader, cell, value));
    if (reader->has_named_labels ? !reader->must_name_labels && pt_cell_is_numeral(cell) : isnan(*value)) {
        if (!reader->has_named_labels && pt_cell_advice(cell))
            return PT_REFUSE("the label '%s' is not a number but %s", pt_cell_text(cell).text,
                             pt_cell_advice(cell));
        if (!reader->classes.grows)
            return PT_REFUSE("the label '%s' is not a number%s", pt_cell_text(cell).text,
                             reader->options->label_kind == PT_REAL_LABELS
                                 ? ", which mse needs"
                                 : ", and those of the training data are");
        return PT_REFUSE("the label '%s' is %sa number, unlike that of line %s; to take all as names, list "
                         "the column in data.categorical",
                         pt_cell_text(cell).text, reader->has_named_labels ? "" : "not ",
                         pt_text_number(reader->first_label_line).text);
    }
    if (!reader->has_named_labels)
        return PT_OK;
    PT_TRY(look_up(&reader->classes, cell, value));
    return *value != PT_UNKNOWN_NAME ? PT_OK : pt_refuse_class(reader->dataset, pt_cell_text(cell).text);
}

static pt_status resize(void *array, int64_t bytes) {
    void *resized = realloc(*(void **)array, (size_t)pt_max(bytes, 1));
    if (!resized)
        return PT_REFUSE(
            "out of host memory for %s of its cells; an array in a .npy file needn't fit in memory",
            pt_text_bytes(bytes).text);
    *(void **)array = resized;
    return PT_OK;
}

static pt_status make_room(reader *reader, int64_t rows) {
    reader->capacity = rows;
    PT_TRY(resize(&reader->inputs, rows * reader->input_count * (int64_t)sizeof(double)));
    PT_TRY(resize(&reader->labels, rows * reader->label_count * (int64_t)sizeof(double)));
    return reader->label_count > 0 ? resize(&reader->set->lines, rows * (int64_t)sizeof(int64_t)) : PT_OK;
}

static pt_status read_row(reader *reader) {
    const pt_csv *row = &reader->sheet.rows;
    if (reader->rows == reader->capacity)
        PT_TRY(make_room(reader, 2 * reader->rows + 1));
    double *input = reader->inputs + reader->rows * reader->input_count,
           *label = reader->labels + reader->rows * reader->label_count;
    for (int i = 0; i < reader->columns->count; i++) {
        const pt_column *column = &reader->columns->items[i];
        int place = reader->places[i];
        bool is_label = column->role == PT_LABELS;
        if (is_label ? reader->label_count > 0 : column->role != PT_IGNORED && reader->input_count > 0)
            PT_TRY_AT(is_label ? read_label(reader, pt_csv_cell(row, place), label++)
                               : read_input(reader, i, pt_csv_cell(row, place), input++),
                      "line %s, %s", pt_text_number(row->line).text,
                      pt_column_title(&reader->sheet, place).text);
    }
    for (int i = 0; reader->tag_places && i < reader->set->headings.count; i++) {
        pt_cell tag = pt_csv_cell(row, reader->tag_places[i]);
        PT_TRY(pt_words_add(&reader->set->tags, tag.text, (size_t)tag.length));
    }
    PT_TRY(pt_row_ids_add_row(&reader->ids, row));
    if (reader->label_count > 0)
        reader->set->lines[reader->rows] = row->line;
    reader->rows++;
    return PT_OK;
}

static bool is_of_totals(const pt_csv *row) {
    static const char *const words[] = {"total", "totals", "total:", "grand total", "sum"};
    for (size_t i = 0; i < sizeof words / sizeof(char *); i++)
        if (pt_cell_is(row->cells[0], words[i]))
            return true;
    return false;
}

/* Where the last cell that isn't empty ends. */
static const char *end_of_content(const pt_csv *rows) {
    const char *end = rows->end;
    while (end > rows->place.next && (strchr(" \t\r\n\"", end[-1]) || end[-1] == rows->delimiter))
        end--;
    return end;
}

/* Without its label beside it, an empty row holds a sample's place. Spreadsheets leave such rows at the end,
 * though, and an empty line is a row only in a table of one column. */
static bool is_a_sample(const reader *reader, bool is_at_end) {
    const pt_csv *row = &reader->sheet.rows;
    return !row->is_blank || (row->is_bare ? reader->sheet.names.count == 1 && !is_at_end
                                           : !is_at_end || reader->options->missing == PT_FILL_WITH_MEAN);
}

static pt_status read_rows(reader *reader) {
    const pt_csv *row = &reader->sheet.rows;
    int64_t totals = 0, last_line = 0;
    bool starts_with_names = false;
    for (int i = 0; i < reader->columns->count; i++)
        starts_with_names |= reader->places[i] == 0 && reader->columns->items[i].role == PT_IGNORED;
    const char *end = end_of_content(row);
    reader->sheet.rows.gives_blank_rows =
        reader->label_count == 0 && !pt_format_1_is_resumed(reader->dataset);
    for (;;) {
        bool is_at_end = row->place.next >= end;
        PT_TRY(pt_sheet_read_row(&reader->sheet));
        if (row->count == 0)
            break;
        if (!is_a_sample(reader, is_at_end))
            continue;
        last_line = starts_with_names && is_of_totals(row) ? row->line : 0;
        totals += last_line > 0;
        PT_TRY(read_row(reader));
    }
    if (reader->rows == 0)
        return PT_REFUSE("it has a header and no rows");
    if (totals == 1 && last_line > 0 && reader->rows > 1)
        return PT_REFUSE("line %s seems to hold totals, not a sample; remove it",
                         pt_text_number(last_line).text);
    return make_room(reader, reader->rows);
}

static pt_status decode(const reader *reader, pt_file *file) {
    const char *encoding = reader->options->encoding;
    pt_status status =
        pt_unicode_decode(file, encoding ? encoding : pt_format_1_encoding(reader->dataset, file));
    return status != PT_REFUSED ? status
                                : PT_REFUSE("%s; save the file as UTF-8, or set data.encoding to what it is "
                                            "in, such as cp1252, cp1251, cp932 or utf-16le",
                                            pt_error_message());
}

static pt_status open_sheet(reader *reader, pt_file *file) {
    enum { MOST_NAMES = 16 };
    const pt_data_options *options = reader->options;
    const pt_words *lists[] = {&options->label, &options->ignore, &options->keep, &options->categorical};
    char *names[MOST_NAMES] = {"label"};
    pt_sheet_hints hints = {options->header, options->decimal, {names, options->label.count == 0}};
    const pt_columns *known = reader->columns;
    for (int i = 0; i < known->count && hints.names.count < MOST_NAMES / 2; i++)
        names[hints.names.count++] = known->items[i].name;
    for (size_t list = 0; list < sizeof lists / sizeof(pt_words *); list++)
        for (int i = 0; i < lists[list]->count && hints.names.count < MOST_NAMES; i++)
            names[hints.names.count++] = lists[list]->items[i];
    int inputs = 0;
    for (const pt_column *column = known->items; column < known->items + known->count; column++) {
        inputs += pt_column_is_input(column);
        if (known->are_named && hints.header == PT_GUESS_HEADER && pt_column_is_input(column) &&
            pt_cell_is_numeral((pt_cell){column->name, (int64_t)strlen(column->name)}))
            hints.header = PT_WITH_HEADER; /* which nothing else would tell from data */
    }
    hints.may_have_one_column = reader->part == PT_ONLY_LABELS ||
                                (inputs <= 1 && (reader->part == PT_ONLY_INPUTS || options->lacks_labels));
    hints.is_read_as_in_format_1 = pt_format_1_is_resumed(reader->dataset);
    pt_sheet *sheet = &reader->sheet;
    PT_TRY(decode(reader, file));
    PT_TRY(pt_sheet_open(sheet, file, &hints));
    const char *path = reader->part == PT_ONLY_LABELS ? reader->set->labels_path : reader->set->path;
    if (sheet->last_title_line > 0)
        pt_notify(options->once, "%s: what stands above line %s is taken for a title", path,
                  pt_text_number(sheet->last_title_line + 1).text);
    if (reader->columns->are_named && !sheet->has_header)
        pt_notify(options->once,
                  "%s has no header, so its columns are taken to be in the order of the training data", path);
    return PT_OK;
}

/* A first layer that is drawn anew knows nothing of the old inputs. */
static void forget_inputs(pt_dataset *dataset) {
    pt_schema *schema = &dataset->schema;
    dataset->input_change = "these are other columns";
    pt_scaling_destroy(&schema->inputs);
    pt_row_record_destroy(&schema->trained_rows);
    pt_row_record_settle(&schema->trained_rows);
    schema->case_rule = dataset->options->case_rule;
}

static bool has_categories(const pt_columns *columns) {
    for (int i = 0; i < columns->count; i++)
        if (columns->items[i].role == PT_CATEGORIES)
            return true;
    return false;
}

/* The training file's columns go by the config, unless the weights know the same ones already. */
static pt_status choose_columns(reader *reader, pt_columns *own) {
    const pt_data_options *options = reader->options;
    pt_dataset *dataset = reader->dataset;
    bool is_known = reader->columns->count > 0, has_inputs = reader->part != PT_ONLY_LABELS;
    if (is_known && (pt_data_are_settled(options) || reader->set == &dataset->test_set))
        return PT_OK;
    PT_TRY(pt_columns_assign(own, &reader->sheet, options, reader->part, reader->columns,
                             &reader->must_name_labels));
    bool relearns = has_inputs && options->has_new_stem && has_categories(own);
    if (is_known && !relearns && pt_columns_agree(own, reader->columns, true))
        return PT_OK;
    if (is_known && !options->has_new_stem && !options->has_new_head)
        return PT_REFUSE(
            "the weights of train.init were trained on other input or label columns; set data.label, "
            "data.ignore and data.categorical as they were then, or leave layers out with train.init_skip");
    if (is_known && has_inputs && !relearns && pt_columns_agree(own, reader->columns, false)) {
        pt_columns_relabel(reader->columns, own);
        return PT_OK;
    }
    if (is_known && has_inputs)
        forget_inputs(dataset);
    bool is_training_data = reader->set == &dataset->train_set && !options->lacks_training_data;
    if (has_inputs && !is_training_data &&
        (options->categorical.count > reader->must_name_labels || options->missing == PT_FILL_WITH_MEAN ||
         reader->set == &dataset->test_set))
        return PT_REFUSE("the %s no table's columns, so its categories and means are unknown",
                         options->is_trained ? "weights record" : "training data have");
    pt_columns_destroy(reader->columns);
    *reader->columns = *own;
    *own = (pt_columns){0};
    dataset->learns_columns |= has_inputs;
    dataset->schema.is_format_1 &= !has_inputs;
    return PT_OK;
}

/* A prediction carries the ignored columns, in the order of its own input. */
static pt_status sort_out_unused(reader *reader, const pt_column **users) {
    const pt_sheet *sheet = &reader->sheet;
    for (int i = 0; i < reader->columns->count; i++)
        if (reader->places[i] >= 0)
            users[reader->places[i]] = &reader->columns->items[i];
    if (reader->options->lacks_labels)
        PT_NEW(reader->tag_places, sheet->names.count);
    pt_phrase unknown = {""};
    for (int place = 0; place < sheet->names.count; place++) {
        const pt_column *user = users[place];
        const char *name = user && !sheet->has_header ? user->name : sheet->names.items[place];
        bool is_tag = user ? user->role == PT_IGNORED
                           : !*name || pt_id_is_name(name) ||
                                 pt_column_is_listed(sheet, place, &reader->options->ignore);
        if (!user && !is_tag)
            pt_phrase_append(&unknown, "%s%s", unknown.text[0] ? ", " : "",
                             pt_column_title(sheet, place).text);
        if (is_tag && reader->tag_places) {
            reader->tag_places[reader->set->headings.count] = place;
            PT_TRY(pt_words_append(&reader->set->headings, name));
        }
    }
    if (unknown.text[0])
        pt_notify(reader->options->once, "%s: left out, as the training data have no such: %s",
                  reader->set->path, unknown.text);
    return PT_OK;
}

/* Those that may also be in the table that this one is paired with. */
static pt_status choose_ids(reader *reader) {
    const pt_sheet *sheet = &reader->sheet;
    if (reader->part == PT_INPUTS_AND_LABELS || !sheet->has_header || pt_format_1_is_resumed(reader->dataset))
        return PT_OK;
    for (int i = 0; i < reader->columns->count; i++) {
        const pt_column *column = &reader->columns->items[i];
        if (reader->places[i] >= 0 && column->role != PT_LABELS &&
            (column->role == PT_IGNORED || pt_id_is_name(column->name) ||
             pt_row_ids_are_wanted(reader->paired, column->name)))
            PT_TRY(pt_row_ids_add_column(&reader->ids, column->name, reader->places[i]));
    }
    return PT_OK;
}

static pt_status bind_columns(reader *reader) {
    pt_dataset *dataset = reader->dataset;
    pt_columns *columns = reader->columns;
    pt_table_part needed = reader->options->lacks_labels ? PT_ONLY_INPUTS : reader->part;
    PT_NEW(reader->places, columns->count);
    PT_NEW(reader->categories, columns->count);
    PT_TRY(pt_columns_find(columns, &reader->sheet, needed, reader->places));
    for (int i = 0; i < columns->count; i++) {
        reader->input_count += pt_column_is_input(&columns->items[i]) && needed != PT_ONLY_LABELS;
        reader->label_count += columns->items[i].role == PT_LABELS && needed != PT_ONLY_INPUTS;
        if (columns->items[i].role == PT_CATEGORIES)
            PT_TRY(pt_lexicon_open(&reader->categories[i].lexicon, &columns->items[i].categories,
                                   dataset->schema.case_rule, dataset->learns_columns));
    }
    if (reader->label_count == 0 && needed != PT_ONLY_INPUTS)
        return PT_REFUSE("the training labels had a file of their own, and so must these");
    bool has_classes = reader->options->label_kind != PT_REAL_LABELS;
    reader->must_name_labels =
        has_classes && (reader->must_name_labels ||
                        (dataset->schema.classes.count > 0 && !dataset->schema.are_classes_numbered));
    PT_TRY(choose_ids(reader));
    PT_TRY(pt_lexicon_open(&reader->classes, &dataset->schema.classes, dataset->schema.case_rule,
                           has_classes && dataset->learns_classes));
    const pt_column **users;
    PT_NEW(users, reader->sheet.names.count);
    pt_status status = sort_out_unused(reader, users);
    free(users);
    return status;
}

static void warn_of_names(const reader *reader) {
    const pt_listener *once = reader->options->once;
    for (int i = 0; i < reader->columns->count && !reader->options->is_resumed; i++) {
        const categories *column = &reader->categories[i];
        if (column->unknown_cells > 0)
            pt_notify(once, "%s: line %s, %s: training never saw the category '%s', so it counts as none%s",
                      reader->set->path, pt_text_number(column->first_unknown_line).text,
                      pt_column_title(&reader->sheet, reader->places[i]).text, column->first_unknown,
                      column->unknown_cells > 1 ? pt_phrase_of("; the column has %s such cells",
                                                               pt_text_number(column->unknown_cells).text)
                                                      .text
                                                : "");
    }
}

static void hand_over(double **cells, int64_t rows, int64_t width, pt_array *array) {
    if (width == 0)
        return;
    const unsigned char *bytes = (const unsigned char *)*cells;
    *array =
        (pt_array){bytes, PT_F64, PT_SHAPE(rows, width), {bytes, rows * width * (int64_t)sizeof(double)}};
    *cells = NULL;
}

static pt_status settle_names(reader *reader) {
    for (int i = 0; i < reader->columns->count; i++)
        PT_TRY(pt_lexicon_settle(&reader->categories[i].lexicon));
    if (!reader->has_named_labels || !reader->classes.grows)
        return PT_OK;
    PT_TRY(pt_lexicon_settle(&reader->classes));
    return pt_names_sort(reader->classes.names, NULL, reader->labels, reader->rows * reader->label_count, 1);
}

static pt_status read_table(reader *reader, pt_file *file, pt_columns *own) {
    pt_dataset *dataset = reader->dataset;
    pt_sample_set *set = reader->set;
    PT_TRY(open_sheet(reader, file));
    PT_TRY(choose_columns(reader, own));
    PT_TRY(bind_columns(reader));
    PT_TRY(read_rows(reader));
    PT_TRY(settle_names(reader));
    warn_of_names(reader);
    if (set == &dataset->train_set && !pt_data_are_settled(reader->options))
        reader->columns->has_decimal_commas = reader->mark == ',';
    if (reader->input_count > 0)
        set->kind = PT_TABLE_ROWS;
    hand_over(&reader->inputs, reader->rows, reader->input_count, &set->inputs);
    hand_over(&reader->labels, reader->rows, reader->label_count, &set->labels);
    if (reader->part == PT_ONLY_LABELS) {
        PT_TRY(pt_row_ids_join(reader->paired, &reader->ids, set));
    } else {
        pt_row_ids_destroy(reader->paired);
        *reader->paired = reader->ids;
        reader->ids = (pt_row_ids){0};
    }
    if (dataset->schema.is_format_1 && reader->input_count > 0)
        PT_TRY(pt_format_1_narrow(&set->inputs));
    return dataset->schema.is_format_1 && reader->label_count > 0 ? pt_format_1_narrow(&set->labels) : PT_OK;
}

pt_status pt_table_read(pt_dataset *dataset, pt_file *file, pt_table_part part, pt_row_ids *ids,
                        pt_sample_set *set) {
    const pt_data_options *options = dataset->options;
    reader reader = {dataset,
                     options,
                     part,
                     set,
                     .paired = ids,
                     .columns =
                         part == PT_ONLY_LABELS ? &dataset->schema.label_columns : &dataset->schema.columns,
                     .mark = (char)(options->decimal == PT_GUESS_MARK      ? 0
                                    : options->decimal == PT_DECIMAL_POINT ? '.'
                                                                           : ',')};
    pt_columns own = {0};
    pt_status status = read_table(&reader, file, &own);
    pt_columns_destroy(&own);
    for (int i = 0; reader.categories && i < reader.columns->count; i++) {
        pt_lexicon_close(&reader.categories[i].lexicon);
        free(reader.categories[i].first_unknown);
    }
    pt_lexicon_close(&reader.classes);
    pt_row_ids_destroy(&reader.ids);
    free(reader.categories);
    free(reader.places);
    free(reader.tag_places);
    free(reader.inputs);
    free(reader.labels);
    pt_sheet_close(&reader.sheet);
    return status;
}
