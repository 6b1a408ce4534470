/* Columns that tell a table's rows apart: they are no inputs, and they pair rows with separate labels. */
#pragma once

#include "runtime/data/dataset.h"

bool pt_id_is_name(const char *name);      /* "id", "customer_id", "PassengerId"; not "paid" */
pt_cell pt_id_without_point(pt_cell cell); /* pandas writes 1 as 1.0 in a column that has gaps */
/* The share of remaining rows with distinct whole numbers in this column; 0 if it has other cells. Of many
 * values, it takes a sample. */
pt_status pt_id_measure(const pt_sheet *sheet, int place, double *distinct);

/* The cells of some columns of one table. */
typedef struct {
    pt_words names;
    pt_records cells; /* in their notes */
    int *places;      /* in the sheet */
    pt_words wanted;  /* the other table's names */
} pt_row_ids;

/* Learns those from the first line of the labels' table. */
pt_status pt_row_ids_peek(pt_row_ids *ids, const pt_file *labels);
bool pt_row_ids_are_wanted(const pt_row_ids *ids, const char *name);

pt_status pt_row_ids_add_column(pt_row_ids *ids, const char *name, int place);
void pt_row_ids_destroy(pt_row_ids *ids);

/* Puts the set's labels, and their lines, into the order of its inputs, by the ids that both tables have.
 * It refuses tables that disagree in another column that is in both. */
pt_status pt_row_ids_join(const pt_row_ids *of_inputs, const pt_row_ids *of_labels, pt_sample_set *set);
