#include "runtime/io/formats/sheet.h"

#include "runtime/io/unicode.h"

#include <string.h>

enum { SAMPLE_ROWS = 64, LONGEST_NAME = 4096 };

/* What the first rows look like. */
typedef struct {
    pt_csv_place place;
    int64_t line;
    int count, filled, numerals;
    int used;                 /* the count without empty cells at the end */
    bool could_be_one_number; /* runs of digits, and nothing else */
    bool starts_empty, is_comment, has_expected_name;
} outline;

typedef struct sample {
    outline rows[SAMPLE_ROWS];
    int count;
    int width, agreeing; /* the commonest count of cells above 1, and the rows that have it */
} sample;

static pt_csv rows_of(const pt_file *file) {
    const char *text = (const char *)file->bytes;
    bool ends_as_dos_did = file->size > 0 && text[file->size - 1] == '\x1A';
    return (pt_csv){{text + pt_unicode_mark_bytes(file), 1}, text + file->size - ends_as_dos_did};
}

/* NumPy writes one before a header. */
static bool starts_with_lone_hash(const pt_csv *csv) {
    return csv->delimiter == ' ' && csv->count > 1 && pt_cell_is(csv->cells[0], "#");
}

static outline outline_of(const pt_csv *csv, pt_csv_place place, const pt_words *expected) {
    const pt_cell *cells = csv->cells + starts_with_lone_hash(csv);
    outline row = {place, csv->line, csv->count - starts_with_lone_hash(csv),
                   .starts_empty = cells[0].length == 0,
                   .is_comment = csv->cells[0].length > 0 && csv->cells[0].text[0] == '#'};
    for (int i = 0; i < row.count; i++) {
        bool is_numeral = pt_cell_is_numeral(cells[i]);
        row.filled += cells[i].length > 0;
        row.numerals += is_numeral;
        row.used = cells[i].length > 0 ? i + 1 : row.used;
        for (int j = 0; j < expected->count && !is_numeral && cells[i].length > 0; j++)
            row.has_expected_name |= pt_cell_is(cells[i], expected->items[j]);
    }
    const pt_cell *last = cells + row.count - 1;
    row.could_be_one_number =
        row.count > 1 && row.numerals == row.count && !csv->unquoted &&
        pt_cell_is_numeral((pt_cell){cells->text, last->text + last->length - cells->text}) &&
        (csv->delimiter == ' ' ||
         pt_numeral_read((pt_cell){cells->text, last->text + last->length - cells->text}, ',', &(double){0}));
    return row;
}

/* It ends at a row that can't be read, with that row's error. */
static pt_status take_sample(pt_csv *csv, const pt_words *expected, sample *sample) {
    pt_csv_place start = csv->place;
    pt_status status = PT_OK;
    *sample = (struct sample){.width = 1};
    for (pt_csv_place place = start; sample->count < SAMPLE_ROWS; place = csv->place) {
        status = pt_csv_read_row(csv);
        if (status != PT_OK || csv->count == 0)
            break;
        sample->rows[sample->count++] = outline_of(csv, place, expected);
    }
    csv->place = start;
    for (const outline *row = sample->rows; row < sample->rows + sample->count; row++) {
        int agreeing = 0;
        for (int i = 0; i < sample->count; i++)
            agreeing += row->count > 1 && sample->rows[i].count == row->count;
        if (agreeing > 0 && agreeing >= sample->agreeing) {
            sample->agreeing = agreeing;
            sample->width = row->count;
        }
    }
    return status;
}

/* Excel reads and writes a first line such as sep=; */
static bool take_declared_delimiter(pt_csv *csv) {
    const char *text = csv->place.next;
    if (csv->end - text < 6 || strncasecmp(text, "sep=", 4) != 0 || !strchr(",;\t|", text[4]) ||
        !strchr("\r\n", text[5]))
        return false;
    csv->delimiter = text[4];
    csv->place.next += 5;
    return true;
}

/* Spaces also stand in prose, in names and between thousands, so they count only between numbers. */
static bool is_parted_by_spaces(const sample *sample, const pt_sheet_hints *hints) {
    int evident = 0;
    for (const outline *row = sample->rows; row < sample->rows + sample->count; row++)
        evident += row->count == sample->width && row->numerals > hints->may_have_one_column &&
                   !(hints->may_have_one_column && row->could_be_one_number);
    return sample->width > 1 && evident > 0 && 2 * sample->agreeing >= sample->count;
}

/* The one under which most rows agree. Commas come late, since they also stand in numbers and in prose. */
static pt_status choose_delimiter(pt_csv *csv, const pt_sheet_hints *hints, sample *best) {
    char chosen = ',';
    int most = 0;
    if (take_declared_delimiter(csv))
        return take_sample(csv, &hints->names, best);
    for (const char *next = "\t;,| "; *next; next++) {
        csv->delimiter = *next;
        if (take_sample(csv, &(pt_words){0}, best) == PT_FAILED)
            return PT_FAILED;
        if (*next == ' ' ? 2 * most < best->agreeing && is_parted_by_spaces(best, hints)
                         : best->agreeing > most) {
            chosen = *next;
            most = best->agreeing;
        }
    }
    csv->delimiter = chosen;
    return take_sample(csv, &hints->names, best);
}

/* One column with decimal commas looks like two of whole numbers. */
static pt_status rule_out_one_column(pt_csv *csv, const pt_sheet_hints *hints, sample *sample) {
    if (!hints->may_have_one_column || hints->decimal == PT_DECIMAL_POINT || csv->delimiter != ',' ||
        sample->width != 2)
        return PT_OK;
    for (int i = 0; i < sample->count; i++)
        if (sample->rows[i].count > 1 && !sample->rows[i].could_be_one_number)
            return PT_OK;
    if (hints->decimal == PT_GUESS_MARK)
        return PT_REFUSE(
            "it has either two columns or one with decimal commas; set data.decimal to point or comma");
    csv->delimiter = ';';
    return take_sample(csv, &hints->names, sample);
}

static pt_status keep_names(pt_sheet *sheet, pt_csv_place place) {
    pt_csv *csv = &sheet->rows;
    csv->place = place;
    PT_TRY(pt_csv_read_row(csv));
    pt_words_destroy(&sheet->names);
    for (const pt_cell *cell = csv->cells + starts_with_lone_hash(csv); cell < csv->cells + csv->count;
         cell++) {
        int hash =
            cell == csv->cells && cell->length > 2 && strncmp(cell->text, "# ", 2) == 0 ? 2 : 0; /* NumPy's */
        bool is_unnamed = cell->length > 9 && strncmp(cell->text, "Unnamed: ", 9) == 0;          /* pandas' */
        PT_TRY(pt_words_add(&sheet->names, cell->text + hash,
                            is_unnamed ? 0 : (size_t)pt_min(cell->length - hash, LONGEST_NAME)));
    }
    return PT_OK;
}

/* How the row in `names` compares with those below it. */
typedef struct {
    int words_over_numbers, numbers_over_numbers;
    bool recurs, word_recurs, has_fractions_below;
} contrast;

static pt_status compare_with_rest(pt_sheet *sheet, contrast *contrast) {
    pt_csv *csv = &sheet->rows;
    const pt_words *names = &sheet->names;
    int *leaning; /* of each column: its numerals less its words */
    PT_NEW(leaning, names->count);
    for (int row = 0; row < SAMPLE_ROWS && pt_csv_read_row(csv) == PT_OK && csv->count > 0; row++)
        for (int i = 0; i < pt_min(names->count, csv->count); i++) {
            pt_cell cell = csv->cells[i];
            bool is_numeral = pt_cell_is_numeral(cell);
            leaning[i] += is_numeral ? 1 : pt_cell_is_missing(cell) ? 0 : -1;
            bool recurs = cell.length > 0 && pt_cell_is(cell, names->items[i]);
            contrast->recurs |= recurs;
            contrast->word_recurs |= recurs && !is_numeral;
            contrast->has_fractions_below |=
                is_numeral && pt_numeral_read(cell, '.', &(double){0}) != PT_WHOLE_NUMERAL;
        }
    for (int i = 0; i < names->count; i++) {
        pt_cell name = {names->items[i], (int64_t)strlen(names->items[i])};
        if (leaning[i] > 0 && !pt_cell_is_missing(name))
            ++*(pt_cell_is_numeral(name) ? &contrast->numbers_over_numbers : &contrast->words_over_numbers);
    }
    free(leaning);
    return PT_OK;
}

/* Whether its numerals count up, as years do, or the names that pandas gives to columns. */
static bool counts_up(const pt_words *names, double *first, int *count) {
    for (int i = 0; i < names->count; i++) {
        pt_cell name = {names->items[i], (int64_t)strlen(names->items[i])};
        double value;
        if (!pt_cell_is_numeral(name))
            continue;
        if (pt_numeral_read(name, '.', &value) != PT_WHOLE_NUMERAL ||
            (*count > 0 && value != *first + *count))
            return false;
        *first = (*count)++ == 0 ? value : *first;
    }
    return true;
}

static pt_status judge_header(pt_sheet *sheet, const pt_sheet_hints *hints, const outline *row,
                              bool *is_header) {
    contrast contrast = {0};
    PT_TRY(keep_names(sheet, row->place));
    PT_TRY(compare_with_rest(sheet, &contrast));
    double first = 0;
    int count = 0;
    bool is_counted = counts_up(&sheet->names, &first, &count), is_series = is_counted && count >= 2;
    bool is_from_pandas = is_series && first == 0 && count == row->filled;
    bool is_open = false;
    if (is_from_pandas) {
        *is_header = row->starts_empty || contrast.has_fractions_below;
        is_open = !*is_header && count >= 3;
    } else if (contrast.words_over_numbers > 0) {
        *is_header = true;
        is_open = contrast.numbers_over_numbers > 0 && !is_series;
    } else if (is_counted && count > 0 && count < row->filled && (first == 0 || first == 1) &&
               !contrast.word_recurs && !hints->is_read_as_in_format_1) {
        /* Numbered columns beside a named one, as in 0,1,2,target. */
        *is_header = first == 0 && is_series && contrast.has_fractions_below;
        is_open = !*is_header && count + contrast.has_fractions_below >= 2 + first;
    } else {
        *is_header = !contrast.recurs &&
                     (row->numerals == 0 || (is_series && first > 1000 && contrast.has_fractions_below));
        is_open = !*is_header && is_series && first > 1000 && !contrast.recurs; /* years, it seems */
    }
    return is_open ? PT_REFUSE("line %s could be a header or a row of data; set data.header to true or false",
                               pt_text_number(row->line).text)
                   : PT_OK;
}

static bool is_title(const outline *row, int width) {
    return width > 1 && ((row->is_comment && row->count != width) ||
                         (row->filled == 1 && row->numerals == 0 && !(row->starts_empty && width == 2)));
}

static bool is_full(const outline *row, int width) {
    return row->count == width && 2 * row->filled > width;
}

/* Finds the header, or else the first row of data. What stands above it is a title. */
static pt_status find_start(pt_sheet *sheet, const sample *sample, const pt_sheet_hints *hints,
                            const outline **start) {
    pt_header_choice choice = hints->header;
    const outline *first = sample->rows, *last = first + sample->count - 1, *full = first;
    int width = sample->width;
    while (first < last && is_title(first, width))
        first++;
    sheet->has_header = choice != PT_WITHOUT_HEADER;
    int rows_above = 0; /* below some, a class named "label" is no heading */
    for (*start = first; *start <= last && sheet->has_header && rows_above + ((*start)->numerals > 0) < 2;
         ++*start) {
        if ((*start)->has_expected_name && (*start)->count >= width - 1 && 2 * (*start)->filled >= width)
            return PT_OK;
        rows_above += (*start)->filled == width;
    }
    while (full < last && !is_full(full, width))
        full++;
    *start = first;
    if (!sheet->has_header)
        return PT_OK;
    bool is_header = false;
    if (full > first && full->numerals == 0)
        PT_TRY(judge_header(sheet, hints, full, &is_header));
    bool is_short_header = full > first && full[-1].count == width - 1 && full[-1].numerals == 0;
    if (is_header || is_short_header)
        *start = is_header ? full : full - 1;
    return is_header || is_short_header || choice == PT_WITH_HEADER
               ? PT_OK
               : judge_header(sheet, hints, first, &sheet->has_header);
}

/* Columns that are empty at the right end come from a delimiter after each row's last cell. */
static pt_status name_columns(pt_sheet *sheet, const sample *sample, const outline *start) {
    pt_words *names = &sheet->names;
    int used = 0;
    for (const outline *row = start + sheet->has_header; row < sample->rows + sample->count; row++)
        used = row->count == sample->width ? (int)pt_max(used, row->used) : used;
    if (!sheet->has_header) {
        pt_words_destroy(names);
        sheet->rows.place = start->place;
        while (names->count < pt_max(used, 1))
            PT_TRY(pt_words_append(names, pt_phrase_of("%d", names->count + 1).text));
        return PT_OK;
    }
    PT_TRY(keep_names(sheet, start->place));
    while (names->count > pt_max(used, 1) && !*names->items[names->count - 1])
        free(names->items[--names->count]);
    return PT_OK;
}

pt_status pt_sheet_open(pt_sheet *sheet, pt_file *file, const pt_sheet_hints *hints) {
    *sheet = (pt_sheet){*file};
    *file = (pt_file){0};
    sheet->rows = rows_of(&sheet->file);
    pt_sheet_hints settled = *hints;
    settled.header = PT_WITH_HEADER;
    hints = sheet->file.has_known_header ? &settled : hints;
    sample sample;
    PT_TRY(choose_delimiter(&sheet->rows, hints, &sample));
    PT_TRY(rule_out_one_column(&sheet->rows, hints, &sample));
    if (sample.count == 0)
        return PT_REFUSE("the file is empty");
    const outline *start;
    PT_TRY(find_start(sheet, &sample, hints, &start));
    sheet->last_title_line = start > sample.rows ? start[-1].line : 0;
    return name_columns(sheet, &sample, start);
}

pt_status pt_sheet_read_row(pt_sheet *sheet) {
    pt_csv *csv = &sheet->rows;
    PT_TRY(pt_csv_read_row(csv));
    int count = csv->count;
    while (count > sheet->names.count && csv->cells[count - 1].length == 0)
        count--;
    if (count == 0 || count == sheet->names.count || csv->is_blank)
        return PT_OK;
    return PT_REFUSE(
        "line %s has %s, but the table has %s%s%s", pt_text_number(csv->line).text,
        pt_text_counted(count, "cell").text, pt_text_counted(sheet->names.count, "column").text,
        count > sheet->names.count ? "; put a cell that holds the delimiter in quotes" : "",
        count == sheet->names.count + 1 && sheet->has_header
            ? ", or if the first is a row's name, as R writes it, begin the header with a delimiter"
            : "");
}

void pt_sheet_close(pt_sheet *sheet) {
    pt_csv_close(&sheet->rows);
    pt_words_destroy(&sheet->names);
    pt_file_close(&sheet->file);
}
