/* What each column of a table is for, and where the columns that a model knows stand in another file. */
#pragma once

#include "runtime/data/dataset.h"

typedef enum { PT_INPUTS_AND_LABELS, PT_ONLY_INPUTS, PT_ONLY_LABELS } pt_table_part;

/* By the config's keys. A column of ids has the role that it has among the `known` ones, if it is there.
 * `*has_named_labels` tells whether data.categorical lists a label. */
pt_status pt_columns_assign(pt_columns *columns, const pt_sheet *sheet, const pt_data_options *options,
                            pt_table_part part, const pt_columns *known, bool *has_named_labels);
/* In their inputs, and maybe their labels, in any order. */
bool pt_columns_agree(const pt_columns *a, const pt_columns *b, bool with_labels);
/* Keeps the inputs of `known`, in their order, and takes all other columns from `own`, which has the same
 * inputs. */
void pt_columns_relabel(pt_columns *known, pt_columns *own);
/* Fills in each one's place in the sheet, or -1 for one that is neither there nor needed. */
pt_status pt_columns_find(const pt_columns *columns, const pt_sheet *sheet, pt_table_part part, int *places);
/* Whether a name, a glob or a number from 1 in the list means this column of the sheet. */
bool pt_column_is_listed(const pt_sheet *sheet, int place, const pt_words *list);
pt_phrase pt_column_title(const pt_sheet *sheet, int place); /* "column 'age'", "column 3" */
