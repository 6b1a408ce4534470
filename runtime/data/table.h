/* Samples from CSV and TSV files. A row is kept as one float for each input column: a number, or the index of
 * a category, or NaN for an empty cell. It becomes the model's input only when a batch needs it. */
#pragma once

#include "runtime/data/columns.h"

enum { PT_UNKNOWN_CATEGORY = -1, PT_MAX_CATEGORIES = 1 << 16 };

/* It takes the file over. The training file's columns and classes go into the schema, if that has none. */
pt_status pt_table_read(pt_dataset *dataset, pt_file *file, pt_table_part part, pt_sample_set *set);

/* Settles the new columns' categories and means, from the rows that train and no others. */
pt_status pt_table_learn(pt_dataset *dataset);
/* Sorts names that are numbered as they came, and those numbers, which lie `stride` apart, to suit. A name
 * with a count of 0 is dropped; `counts` may be NULL, or else is sorted along. */
pt_status pt_names_sort(pt_words *names, double *counts, float *numbers, int64_t rows, int64_t stride);

int64_t pt_table_width(const pt_columns *columns); /* of the model's input */
void pt_table_expand(const pt_columns *columns, const float *row, float *input);
