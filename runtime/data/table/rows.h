/* From a table's text to rows of numbers. One worker of a host reads it into the cache, and all map that. */
#pragma once

#include "runtime/data/table/columns.h"
#include "runtime/data/table/ids.h"

/* A column's categories, and the cells that are none of them. */
typedef struct {
    pt_lexicon lexicon;
    int64_t unknown_cells, first_unknown_line;
    char *first_unknown;
} pt_table_categories;

typedef struct {
    pt_dataset *dataset;
    const pt_data_options *options;
    pt_table_part part;
    pt_sample_set *set;
    pt_sheet sheet;
    pt_columns *columns;
    int *places;                     /* of each column in the sheet */
    pt_table_categories *categories; /* likewise */
    pt_table_categories classes;
    pt_row_ids ids, *paired; /* its own, and those that pass from the inputs to the labels */
    int *tag_places;
    bool has_named_labels, must_name_labels;
    int64_t first_label_line; /* whose label decided between names and numbers */
    char mark;                /* of decimals; 0 until a cell shows it */
    int64_t mark_line;
    int input_count, label_count;
} pt_table_reader;

/* Each row gets its inputs, its labels and its line. New names are numbered as they come, and the lexicons
 * can't be asked afterwards. */
pt_status pt_table_read_cells(pt_table_reader *reader, pt_array *cells);
/* Some columns of the same rows, as the notes of records. `spell` may be NULL. */
pt_status pt_table_read_texts(pt_table_reader *reader, const int *places, int count,
                              pt_cell (*spell)(pt_cell cell), pt_records *texts);
