#include "runtime/data/table/rows.h"

#include "runtime/data/format_1.h"
#include "runtime/data/labels.h"
#include "runtime/data/storage/record_index.h"
#include "runtime/io/spill.h"

#include <float.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

typedef pt_table_reader reader;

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

static pt_status read_category(const reader *reader, pt_table_categories *categories, pt_cell cell,
                               double *number) {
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
    for (int64_t evicted = 0; !reader->mark && pt_csv_read_row(&ahead) == PT_OK && ahead.count > 0;) {
        look_for_mark(reader, &ahead);
        pt_file_pass(&reader->sheet.file, ahead.place.next, &evicted);
    }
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
            cell.length > 0 && reader->classes.lexicon.grows
                ? ", or if that is a class, list the column in data.categorical"
                : "");
    if (reader->first_label_line == 0) {
        reader->first_label_line = reader->sheet.rows.line;
        reader->has_named_labels =
            reader->must_name_labels ||
            ((reader->classes.lexicon.grows || reader->dataset->schema.are_classes_numbered) &&
             !pt_cell_is_numeral(cell));
    }
    if (!reader->has_named_labels)
        PT_TRY(read_number(reader, cell, value));
    if (reader->has_named_labels ? !reader->must_name_labels && pt_cell_is_numeral(cell) : isnan(*value)) {
        if (!reader->has_named_labels && pt_cell_advice(cell))
            return PT_REFUSE("the label '%s' is not a number but %s", pt_cell_text(cell).text,
                             pt_cell_advice(cell));
        if (!reader->classes.lexicon.grows)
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
    PT_TRY(look_up(&reader->classes.lexicon, cell, value));
    return *value != PT_UNKNOWN_NAME ? PT_OK : pt_refuse_class(reader->dataset, pt_cell_text(cell).text);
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

typedef pt_status row_writer(reader *reader, void *context, FILE *stream);

/* It leaves the sheet where it was. */
static pt_status write_rows(reader *reader, row_writer *write, void *context, FILE *stream) {
    pt_sheet *sheet = &reader->sheet;
    const pt_csv *row = &sheet->rows;
    pt_csv_place start = row->place;
    int64_t rows = 0, totals = 0, last_line = 0, evicted = 0;
    bool starts_with_names = false;
    for (int i = 0; i < reader->columns->count; i++)
        starts_with_names |= reader->places[i] == 0 && reader->columns->items[i].role == PT_IGNORED;
    const char *end = end_of_content(row);
    pt_task_progress progress = {reader->options->listener, "reading the table"};
    sheet->rows.gives_blank_rows = reader->label_count == 0 && !pt_format_1_is_resumed(reader->dataset);
    while (!ferror_unlocked(stream)) {
        bool is_at_end = row->place.next >= end;
        PT_TRY(pt_sheet_read_row(sheet));
        if (row->count == 0)
            break;
        if (!is_a_sample(reader, is_at_end))
            continue;
        last_line = starts_with_names && is_of_totals(row) ? row->line : 0;
        totals += last_line > 0;
        PT_TRY(write(reader, context, stream));
        pt_file_pass(&sheet->file, row->place.next, &evicted);
        if (++rows % 1024 == 0)
            pt_task_progress_tell(&progress,
                                  (double)(row->place.next - start.next) / (double)sheet->file.size);
    }
    pt_task_progress_tell(&progress, 1);
    sheet->rows.place = start;
    if (rows == 0)
        return PT_REFUSE("it has a header and no rows");
    if (totals == 1 && last_line > 0 && rows > 1)
        return PT_REFUSE("line %s seems to hold totals, not a sample; remove it",
                         pt_text_number(last_line).text);
    return PT_OK;
}

/* Of all that decides which rows there are, and what they become. */
static uint64_t stamp_of(const reader *reader) {
    const pt_sheet *sheet = &reader->sheet;
    int64_t facts[] = {sheet->rows.place.next - (const char *)sheet->file.bytes,
                       sheet->rows.delimiter,
                       sheet->names.count,
                       reader->input_count,
                       reader->label_count,
                       reader->must_name_labels,
                       reader->mark,
                       reader->columns->has_decimal_commas,
                       reader->options->missing,
                       reader->dataset->schema.are_classes_numbered,
                       pt_format_1_is_resumed(reader->dataset)};
    uint64_t stamp = pt_lexicon_stamp(&reader->classes.lexicon, XXH3_64bits(facts, sizeof facts));
    for (int i = 0; i < reader->columns->count; i++) {
        int column[] = {reader->columns->items[i].role, reader->places[i]};
        stamp = pt_lexicon_stamp(&reader->categories[i].lexicon,
                                 XXH3_64bits_withSeed(column, sizeof column, stamp));
    }
    return stamp;
}

static int64_t count_cells(const reader *reader) {
    return reader->input_count + reader->label_count + 1;
}

static pt_status write_numbers(reader *reader, void *room, FILE *stream) {
    const pt_csv *row = &reader->sheet.rows;
    double *input = room, *label = input + reader->input_count;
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
    *label = (double)row->line;
    fwrite_unlocked(room, sizeof(double), (size_t)count_cells(reader), stream);
    return PT_OK;
}

/* What the reading has found goes into the file's notes. For each lexicon they have this, and then, each with
 * a zero byte, its first unknown name and all of its own. */
typedef struct {
    int64_t unknown_cells, first_unknown_line, name_count;
} lexicon_note;

static pt_table_categories *lexicon_at(reader *reader, int index) {
    return index < reader->columns->count ? &reader->categories[index] : &reader->classes;
}

static pt_status write_findings(void *context, FILE *notes) {
    reader *reader = context;
    fputc(reader->mark, notes);
    fputc(reader->has_named_labels, notes);
    for (int i = 0; i <= reader->columns->count; i++) {
        pt_table_categories *own = lexicon_at(reader, i);
        PT_TRY(pt_lexicon_settle(&own->lexicon));
        lexicon_note note = {own->unknown_cells, own->first_unknown_line,
                             own->lexicon.grows ? own->lexicon.names->count : 0};
        fwrite(&note, sizeof note, 1, notes);
        fprintf(notes, "%s%c", own->first_unknown ? own->first_unknown : "", 0);
        for (int name = 0; name < note.name_count; name++)
            fprintf(notes, "%s%c", own->lexicon.names->items[name], 0);
    }
    return PT_OK;
}

static pt_status take_findings(reader *reader, const char *notes) {
    reader->mark = *notes++;
    reader->has_named_labels = *notes++;
    for (int i = 0; i <= reader->columns->count; i++) {
        pt_table_categories *own = lexicon_at(reader, i);
        lexicon_note note;
        memcpy(&note, notes, sizeof note);
        own->unknown_cells = note.unknown_cells;
        own->first_unknown_line = note.first_unknown_line;
        notes += sizeof note;
        PT_TRY(pt_text_set(&own->first_unknown, "%s", notes));
        notes += strlen(notes) + 1;
        if (own->lexicon.grows)
            pt_words_destroy(own->lexicon.names);
        for (int name = 0; name < note.name_count; name++, notes += strlen(notes) + 1)
            PT_TRY(pt_words_append(own->lexicon.names, notes));
    }
    return PT_OK;
}

static pt_status write_cells(void *reader, FILE *stream) {
    double *room;
    PT_NEW(room, count_cells(reader));
    pt_status status = write_rows(reader, write_numbers, room, stream);
    free(room);
    PT_TRY(status);
    pt_file notes;
    status = pt_spill(0, write_findings, reader, &notes);
    if (status == PT_OK)
        pt_spill_write_notes(stream, notes.bytes, notes.size);
    pt_file_close(&notes);
    return status;
}

pt_status pt_table_read_cells(pt_table_reader *reader, pt_array *cells) {
    const pt_file *file = &reader->sheet.file;
    PT_TRY(pt_spill_if(file->size > PT_SMALL_FILE, pt_spill_key(file->stamp, "table", stamp_of(reader)),
                       write_cells, reader, &cells->storage));
    PT_TRY(take_findings(reader, pt_spill_take_notes(&cells->storage)));
    cells->data = cells->storage.bytes;
    cells->type = PT_F64;
    cells->shape =
        PT_SHAPE(cells->storage.size / (int64_t)sizeof(double) / count_cells(reader), count_cells(reader));
    return PT_OK;
}

typedef struct {
    reader *reader;
    const int *places;
    int count;
    pt_cell (*spell)(pt_cell cell);
    pt_cell *cells;
} text_columns;

static pt_status write_text_row(reader *reader, void *context, FILE *stream) {
    const text_columns *texts = context;
    const pt_csv *row = &reader->sheet.rows;
    int64_t bytes = 0;
    for (int i = 0; i < texts->count; i++) {
        pt_cell cell = pt_csv_cell(row, texts->places[i]);
        texts->cells[i] = texts->spell ? texts->spell(cell) : cell;
        bytes += cell.length + 1;
    }
    if (bytes > PT_GIB)
        return PT_REFUSE("line %s is longer than 1 GiB, which is the limit", pt_text_number(row->line).text);
    pt_record_write(stream, (pt_record){0}, NULL, texts->cells, texts->count);
    return PT_OK;
}

static pt_status write_texts(void *context, FILE *stream) {
    text_columns *texts = context;
    PT_NEW(texts->cells, texts->count);
    pt_status status = write_rows(texts->reader, write_text_row, texts, stream);
    free(texts->cells);
    return status;
}

pt_status pt_table_read_texts(pt_table_reader *reader, const int *places, int count,
                              pt_cell (*spell)(pt_cell cell), pt_records *texts) {
    const pt_file *file = &reader->sheet.file;
    if (count == 0)
        return PT_OK;
    uint64_t stamp = XXH3_64bits_withSeed(places, (size_t)count * sizeof *places, stamp_of(reader));
    PT_TRY(pt_spill_if(file->size > PT_SMALL_FILE, pt_spill_key(file->stamp, spell ? "ids" : "texts", stamp),
                       write_texts, &(text_columns){reader, places, count, spell}, &texts->storage));
    return pt_records_index(texts);
}
