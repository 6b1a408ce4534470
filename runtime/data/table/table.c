/* Matches a table's columns with the schema's, and makes a set of its rows. */
#include "runtime/data/table/table.h"

#include "runtime/data/format_1.h"
#include "runtime/data/storage/cells.h"
#include "runtime/data/table/rows.h"
#include "runtime/io/unicode.h"

#include <string.h>

typedef pt_table_reader reader;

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
    PT_TRY(pt_lexicon_open(&reader->classes.lexicon, &dataset->schema.classes, dataset->schema.case_rule,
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
        const pt_table_categories *column = &reader->categories[i];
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

static pt_status take_labels(reader *reader, const pt_array *cells, pt_renumbering *sorted) {
    pt_sample_set *set = reader->set;
    pt_range labels = {reader->input_count, reader->label_count}, line = {labels.first + labels.count, 1};
    PT_TRY(pt_cells_derive(cells, (pt_cell_recipe){labels}, &set->labels));
    PT_TRY(pt_cells_derive(cells, (pt_cell_recipe){line}, &set->lines));
    if (!reader->has_named_labels || !reader->classes.lexicon.grows)
        return PT_OK;
    PT_TRY(pt_names_sort(reader->classes.lexicon.names, NULL, sorted));
    return pt_cells_renumber(&set->labels, sorted);
}

static pt_status read_rows(reader *reader, pt_array *cells) {
    pt_sample_set *set = reader->set;
    pt_row_ids *ids = &reader->ids;
    PT_TRY(pt_table_read_cells(reader, cells));
    PT_TRY(pt_table_read_texts(reader, ids->places, ids->names.count, pt_id_without_point, &ids->cells));
    PT_TRY(pt_table_read_texts(reader, reader->tag_places, reader->tag_places ? set->headings.count : 0, NULL,
                               &set->records));
    warn_of_names(reader);
    pt_sheet_close(&reader->sheet); /* which may be in the cache too */
    if (reader->input_count > 0) {
        set->kind = PT_TABLE_ROWS;
        PT_TRY(pt_cells_derive(
            cells, (pt_cell_recipe){{0, reader->input_count}, .narrows = reader->dataset->schema.is_format_1},
            &set->inputs));
    }
    pt_renumbering sorted = {0};
    pt_status status = reader->label_count > 0 ? take_labels(reader, cells, &sorted) : PT_OK;
    free(sorted.numbers);
    return status;
}

static pt_status read_table(reader *reader, pt_file *file, pt_columns *own) {
    pt_dataset *dataset = reader->dataset;
    pt_sample_set *set = reader->set;
    PT_TRY(open_sheet(reader, file));
    PT_TRY(choose_columns(reader, own));
    PT_TRY(bind_columns(reader));
    pt_array cells = {0};
    pt_status status = read_rows(reader, &cells);
    pt_array_close(&cells);
    PT_TRY(status);
    if (set == &dataset->train_set && !pt_data_are_settled(reader->options))
        reader->columns->has_decimal_commas = reader->mark == ',';
    if (reader->part == PT_ONLY_LABELS) {
        PT_TRY(pt_row_ids_join(reader->paired, &reader->ids, set));
    } else {
        pt_row_ids_destroy(reader->paired);
        *reader->paired = reader->ids;
        reader->ids = (pt_row_ids){0};
    }
    return dataset->schema.is_format_1 && reader->label_count > 0
               ? pt_cells_replace(&set->labels, (pt_cell_recipe){.narrows = true})
               : PT_OK;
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
    pt_lexicon_close(&reader.classes.lexicon);
    free(reader.classes.first_unknown);
    pt_row_ids_destroy(&reader.ids);
    free(reader.categories);
    free(reader.places);
    free(reader.tag_places);
    pt_sheet_close(&reader.sheet);
    return status;
}
