/* Rows of doubles, as tables and named labels are kept. The workers of a host share them, so they are never
 * changed in place: a change makes another file in the cache. */
#pragma once

#include "runtime/data/dataset.h"

/* What to make of some cells. A zero or NULL leaves them as they are. */
typedef struct {
    pt_range columns;                   /* that are kept */
    const pt_renumbering *renumberings; /* one for each of those */
    const int64_t *rows;                /* that are kept, in this order */
    int64_t row_count;
    bool narrows; /* to floats */
} pt_cell_recipe;

pt_status pt_cells_derive(const pt_array *cells, pt_cell_recipe recipe, pt_array *result);
pt_status pt_cells_replace(pt_array *cells, pt_cell_recipe recipe);
pt_status pt_cells_renumber(pt_array *cells, const pt_renumbering *renumbering); /* in every column */
