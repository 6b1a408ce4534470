#include "runtime/data/table/ids.h"

#include "runtime/data/storage/cells.h"
#include "runtime/data/storage/record_index.h"
#include "runtime/io/unicode.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

bool pt_id_is_name(const char *name) {
    if (strcasecmp(name, "index") == 0 || strcmp(name, "Unnamed: 0") == 0) /* pandas' own */
        return true;
    size_t length = strlen(name);
    if (length < 2 || strcasecmp(name + length - 2, "id") != 0)
        return false;
    unsigned char before = length > 2 ? (unsigned char)name[length - 3] : ' ';
    return (before < 0x80 && !isalpha(before)) ||
           (name[length - 2] == 'I' && (!isupper(before) || name[length - 1] == 'd'));
}

pt_cell pt_id_without_point(pt_cell cell) {
    bool has_one = cell.length > 2 && memcmp(cell.text + cell.length - 2, ".0", 2) == 0;
    return has_one && pt_cell_is_numeral(cell) ? (pt_cell){cell.text, cell.length - 2} : cell;
}

static bool is_whole(pt_cell cell) {
    double value;
    return (pt_numeral_read(cell, '.', &value) && value == floor(value)) ||
           (pt_numeral_read(cell, ',', &value) && value == floor(value));
}

/* By their text, since long ids have more digits than a double. Reading the table will name a broken row. */
static pt_status hash_column(const pt_file *file, pt_csv *rows, int place, pt_row_record *hashes,
                             bool *are_whole) {
    for (int64_t evicted = 0; *are_whole && pt_csv_read_row(rows) == PT_OK && rows->count > 0;) {
        pt_file_pass(file, rows->place.next, &evicted);
        if (place >= rows->count || pt_cell_is_missing(rows->cells[place]))
            continue;
        pt_cell cell = pt_id_without_point(rows->cells[place]);
        *are_whole = is_whole(cell);
        PT_TRY(pt_row_record_add(hashes, XXH3_64bits(cell.text, (size_t)cell.length)));
    }
    return PT_OK;
}

pt_status pt_id_measure(const pt_sheet *sheet, int place, double *distinct) {
    pt_csv rows = {sheet->rows.place, sheet->rows.end, sheet->rows.delimiter};
    pt_row_record hashes = {0};
    bool are_whole = true;
    pt_status status = hash_column(&sheet->file, &rows, place, &hashes, &are_whole);
    pt_row_record_settle(&hashes);
    *distinct = are_whole && hashes.count > 0
                    ? (double)pt_row_record_count_distinct(&hashes) / (double)hashes.count
                    : 0;
    pt_row_record_destroy(&hashes);
    pt_csv_close(&rows);
    return status;
}

pt_status pt_row_ids_peek(pt_row_ids *ids, const pt_file *labels) {
    pt_phrase line = {""};
    for (int64_t i = pt_unicode_mark_bytes(labels);
         i < pt_min(labels->size, PT_KIB) && labels->bytes[i] != '\n'; i++)
        pt_phrase_append(&line, "%c", labels->bytes[i]); /* which drops the zeros of UTF-16 */
    return pt_words_split(&ids->wanted, line.text, ",;|\t\r\"");
}

bool pt_row_ids_are_wanted(const pt_row_ids *ids, const char *name) {
    for (int i = 0; i < ids->wanted.count; i++)
        if (strcasecmp(ids->wanted.items[i], name) == 0)
            return true;
    return false;
}

pt_status pt_row_ids_add_column(pt_row_ids *ids, const char *name, int place) {
    PT_GROW(ids->places, ids->names.count);
    ids->places[ids->names.count] = place;
    return pt_words_append(&ids->names, name);
}

void pt_row_ids_destroy(pt_row_ids *ids) {
    pt_words_destroy(&ids->names);
    pt_records_close(&ids->cells);
    pt_words_destroy(&ids->wanted);
    free(ids->places);
    *ids = (pt_row_ids){0};
}

enum { OF_INPUTS, OF_LABELS, MOST_SHARED = 16 };

typedef struct {
    const pt_row_ids *tables[2];
    pt_sample_set *set;
    int columns[MOST_SHARED][2], column_count; /* that both have: first the ids, then the others */
    json_t *label_rows;                        /* by their key; -1 for a key that stands twice */
    int64_t *sources;                          /* for each input, the row of its labels */
    char *key;
} join;

static void list_shared(join *join, bool wants_ids) {
    const pt_words *ours = &join->tables[OF_INPUTS]->names, *theirs = &join->tables[OF_LABELS]->names;
    join->column_count = 0;
    for (int i = 0; i < ours->count; i++)
        for (int j = 0; j < theirs->count && join->column_count < MOST_SHARED; j++)
            if (strcasecmp(ours->items[i], theirs->items[j]) == 0 &&
                pt_id_is_name(ours->items[i]) == wants_ids) {
                memcpy(join->columns[join->column_count++], (int[]){i, j}, sizeof join->columns[0]);
                break;
            }
}

static int64_t count_rows(const join *join, int table) {
    return join->tables[table]->cells.count;
}

static const char *cell_of(const join *join, int table, int64_t row, int column) {
    return pt_record_note(pt_records_pass_to(&join->tables[table]->cells, row), join->columns[column][table]);
}

static pt_status make_key(join *join, int table, int64_t row) {
    for (int i = 0; i < join->column_count; i++)
        PT_TRY(pt_text_set(&join->key, "%s%s%s", i > 0 ? join->key : "", i > 0 ? ", " : "",
                           cell_of(join, table, row, i)));
    return PT_OK;
}

static bool are_equal(const char *a, const char *b) {
    double first, second;
    return strcmp(a, b) == 0 ||
           (pt_numeral_read((pt_cell){a, (int64_t)strlen(a)}, '.', &first) == PT_MARKED_NUMERAL &&
            pt_numeral_read((pt_cell){b, (int64_t)strlen(b)}, '.', &second) && first == second);
}

static int64_t source_of(const join *join, int64_t row) {
    return join->sources ? join->sources[row] : row;
}

/* Of the inputs' rows; or -1. */
static int64_t first_difference(const join *join, int *column) {
    int64_t rows = join->column_count == 0 ? 0
                                           : pt_min(count_rows(join, OF_INPUTS),
                                                    join->sources ? INT64_MAX : count_rows(join, OF_LABELS));
    for (int64_t row = 0; row < rows; row++)
        for (*column = 0; *column < join->column_count; ++*column)
            if (!are_equal(cell_of(join, OF_INPUTS, row, *column),
                           cell_of(join, OF_LABELS, source_of(join, row), *column)))
                return row;
    return -1;
}

/* Ids under two names, such as customer_id and id, are known by having the same values. */
static void list_twins(join *join) {
    uint64_t sums[2] = {0};
    int *pair = join->columns[join->column_count];
    for (int table = 0; table < 2 && join->column_count < MOST_SHARED; table++) {
        const pt_words *names = &join->tables[table]->names;
        for (pair[table] = 0; pair[table] < names->count && !pt_id_is_name(names->items[pair[table]]);)
            pair[table]++;
        for (int64_t row = 0; pair[table] < names->count && row < count_rows(join, table); row++) {
            const char *cell = cell_of(join, table, row, join->column_count);
            sums[table] += XXH3_64bits(cell, strlen(cell));
        }
    }
    join->column_count += sums[0] != 0 && sums[0] == sums[1];
}

static pt_status index_labels(join *join) {
    for (int64_t row = 0; row < count_rows(join, OF_LABELS); row++) {
        PT_TRY(make_key(join, OF_LABELS, row));
        if (json_object_set_new_nocheck(
                join->label_rows, join->key,
                json_integer(json_object_get(join->label_rows, join->key) ? -1 : row)) != 0)
            return PT_FAIL("out of host memory");
    }
    return PT_OK;
}

static pt_status find_sources(join *join) {
    const char *name = join->tables[OF_LABELS]->names.items[join->columns[0][OF_LABELS]];
    PT_TRY(index_labels(join));
    PT_NEW(join->sources, count_rows(join, OF_INPUTS));
    for (int64_t row = 0; row < count_rows(join, OF_INPUTS); row++) {
        PT_TRY(make_key(join, OF_INPUTS, row));
        const json_t *found = json_object_get(join->label_rows, join->key);
        join->sources[row] = found ? json_integer_value(found) : -1;
        if (join->sources[row] < 0)
            return PT_REFUSE("it has %s for the %s '%.60s', which sample %s of %s has",
                             found ? "several rows" : "no row", name, join->key, pt_text_number(row + 1).text,
                             join->set->path);
    }
    return PT_OK;
}

static pt_status rearrange(const join *join) {
    pt_cell_recipe recipe = {.rows = join->sources, count_rows(join, OF_INPUTS)};
    PT_TRY(pt_cells_replace(&join->set->labels, recipe));
    return pt_cells_replace(&join->set->lines, recipe);
}

static pt_status pair_rows(join *join) {
    int column = 0;
    list_shared(join, true);
    bool has_ids = join->column_count > 0;
    if (has_ids &&
        (first_difference(join, &column) >= 0 || count_rows(join, OF_INPUTS) != count_rows(join, OF_LABELS)))
        PT_TRY(find_sources(join));
    list_shared(join, false);
    if (!has_ids)
        list_twins(join);
    int64_t row = first_difference(join, &column);
    if (row < 0)
        return join->sources ? rearrange(join) : PT_OK;
    const char *name = join->tables[OF_LABELS]->names.items[join->columns[column][OF_LABELS]];
    return PT_REFUSE(
        "line %s has '%.60s' in %s, where that row of %s has '%.60s'. Rows are paired %s: to join them on "
        "this "
        "column, give it a name that ends in id, the same in both files, and else remove it from one",
        pt_text_number((int64_t)pt_array_at(&join->set->lines, source_of(join, row))).text,
        cell_of(join, OF_LABELS, source_of(join, row), column),
        *name ? pt_phrase_of("column '%.60s'", name).text : "its unnamed column", join->set->path,
        cell_of(join, OF_INPUTS, row, column), has_ids ? "by their ids" : "in their order");
}

pt_status pt_row_ids_join(const pt_row_ids *of_inputs, const pt_row_ids *of_labels, pt_sample_set *set) {
    join join = {{of_inputs, of_labels}, set, .label_rows = json_object()};
    pt_status status = pair_rows(&join);
    free(join.sources);
    json_decref(join.label_rows);
    free(join.key);
    return status;
}
