/* From a table's rows to the model's inputs. */
#include "runtime/data/table/table.h"

#include "runtime/data/storage/cells.h"
#include "runtime/data/storage/paging.h"

#include <math.h>

/* Leaves each column's sums in its means, and the cells that they cover in `present`. */
static void add_up(const pt_dataset *dataset, const uint8_t *trains, int64_t *present) {
    const pt_columns *columns = &dataset->schema.columns;
    const pt_array *inputs = &dataset->train_set.inputs;
    pt_scan scan = {&dataset->train_set, inputs};
    for (int64_t row = 0; row < inputs->shape.size[0]; row++) {
        int64_t cell = row * inputs->shape.size[1];
        for (int i = 0; i < columns->count && pt_row_is_marked(trains, row); i++) {
            const pt_column *column = &columns->items[i];
            double value = pt_column_is_input(column) ? pt_scan_at(&scan, cell++) : NAN;
            if (isnan(value))
                continue;
            present[i]++;
            if (column->role == PT_NUMBERS)
                column->means.items[0] += value;
            else
                column->means.items[(int)value]++;
        }
    }
}

static pt_status settle_column(const pt_dataset *dataset, pt_column *column, int64_t present,
                               pt_renumbering *sorted) {
    if (present == 0)
        return PT_REFUSE("column '%s' is empty in every row that trains; leave it out with data.ignore",
                         column->name);
    if (column->role == PT_CATEGORIES) {
        PT_TRY(pt_names_sort(&column->categories, column->means.items, sorted));
        if (column->categories.count < column->means.count && dataset->test.count > 0)
            pt_notify(dataset->options->once,
                      "column '%s': %d of its %d categories are in no row that trains, and count as none",
                      column->name, column->means.count - column->categories.count, column->means.count);
        column->means.count = column->categories.count;
    }
    for (int i = 0; i < column->means.count; i++)
        column->means.items[i] /= (double)present;
    return PT_OK;
}

static pt_status learn(pt_dataset *dataset, int64_t *present, pt_renumbering *sorted) {
    const pt_columns *columns = &dataset->schema.columns;
    for (pt_column *column = columns->items; column < columns->items + columns->count; column++) {
        column->means.count =
            column->role == PT_CATEGORIES ? column->categories.count : column->role == PT_NUMBERS;
        PT_NEW(column->means.items, column->means.count);
    }
    uint8_t *trains;
    PT_TRY(pt_samples_mark(&dataset->train, &trains));
    add_up(dataset, trains, present);
    free(trains);
    bool has_categories = false;
    for (int i = 0, input = 0; i < columns->count; i++) {
        has_categories |= columns->items[i].role == PT_CATEGORIES;
        if (pt_column_is_input(&columns->items[i]))
            PT_TRY(settle_column(dataset, &columns->items[i], present[i], &sorted[input++]));
    }
    return has_categories
               ? pt_cells_replace(&dataset->train_set.inputs, (pt_cell_recipe){.renumberings = sorted})
               : PT_OK;
}

pt_status pt_table_learn(pt_dataset *dataset) {
    size_t count = (size_t)dataset->schema.columns.count;
    int64_t *present = calloc(count, sizeof *present);
    pt_renumbering *sorted = calloc(count, sizeof *sorted);
    pt_status status = present && sorted ? learn(dataset, present, sorted) : PT_FAIL("out of host memory");
    for (size_t i = 0; i < count && sorted; i++)
        free(sorted[i].numbers);
    free(present);
    free(sorted);
    dataset->learns_columns = false;
    return status;
}

int64_t pt_table_width(const pt_columns *columns) {
    int64_t width = 0;
    for (int i = 0; i < columns->count; i++)
        width += columns->items[i].means.count;
    return width;
}

void pt_table_expand(const pt_schema *schema, const pt_array *row, const pt_scaling *scaling, float *input) {
    const pt_columns *columns = &schema->columns;
    pt_scaler scaler = {scaling};
    int64_t next = 0;
    for (const pt_column *column = columns->items; column < columns->items + columns->count; column++) {
        double value = !pt_column_is_input(column) ? 0
                       : row->type == PT_F64
                           ? *(const double *)(const void *)(row->data + next++ * (int64_t)sizeof(double))
                           : pt_array_at(row, next++);
        for (int i = 0; i < column->means.count; i++)
            *input++ = pt_scaler_next(&scaler, isnan(value)                 ? column->means.items[i]
                                               : column->role == PT_NUMBERS ? value
                                                                            : value == i);
    }
}
