/* Samples from CSV and TSV files. A row is kept as one double for each input column: a number, or the index
 * of a category, or NaN for an empty cell. It becomes the model's input only when a batch needs it. */
#pragma once

#include "runtime/data/table/columns.h"
#include "runtime/data/table/ids.h"

/* It takes the file over. The training file's columns and classes go into the schema, if that has none. A
 * table of inputs alone leaves its `ids` for that of the labels. */
pt_status pt_table_read(pt_dataset *dataset, pt_file *file, pt_table_part part, pt_row_ids *ids,
                        pt_sample_set *set);

/* Settles the new columns' categories and means, from the rows that train and no others. */
pt_status pt_table_learn(pt_dataset *dataset);

int64_t pt_table_width(const pt_columns *columns); /* of the model's input */
void pt_table_expand(const pt_schema *schema, const pt_array *row, const pt_scaling *scaling, float *input);
