/* From a table's rows to the model's inputs. */
#include "runtime/data/table/table.h"

#include <math.h>

/* Leaves each column's sums in its means, and the cells that they cover in `present`. */
static void add_up(const pt_dataset *dataset, int64_t *present) {
    const pt_columns *columns = &dataset->schema.columns;
    const pt_array *inputs = &dataset->train_set.inputs;
    for (int64_t place = 0; place < dataset->train.count; place++) {
        const double *cell =
            pt_element(PT_F64, inputs->data, pt_samples_row(&dataset->train, place) * inputs->shape.size[1]);
        for (int i = 0; i < columns->count; i++) {
            const pt_column *column = &columns->items[i];
            double value = pt_column_is_input(column) ? *cell++ : NAN;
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

static pt_status settle_column(const pt_dataset *dataset, pt_column *column, int64_t present, double *cells) {
    const pt_shape *shape = &dataset->train_set.inputs.shape;
    if (present == 0)
        return PT_REFUSE("column '%s' is empty in every row that trains; leave it out with data.ignore",
                         column->name);
    if (column->role == PT_CATEGORIES) {
        PT_TRY(
            pt_names_sort(&column->categories, column->means.items, cells, shape->size[0], shape->size[1]));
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

static pt_status learn(pt_dataset *dataset, int64_t *present) {
    const pt_columns *columns = &dataset->schema.columns;
    for (pt_column *column = columns->items; column < columns->items + columns->count; column++) {
        column->means.count =
            column->role == PT_CATEGORIES ? column->categories.count : column->role == PT_NUMBERS;
        PT_NEW(column->means.items, column->means.count);
    }
    add_up(dataset, present);
    double *cells = pt_element(PT_F64, dataset->train_set.inputs.data, 0);
    for (int i = 0; i < columns->count; i++)
        if (pt_column_is_input(&columns->items[i]))
            PT_TRY(settle_column(dataset, &columns->items[i], present[i], cells++));
    return PT_OK;
}

pt_status pt_table_learn(pt_dataset *dataset) {
    int64_t *present;
    PT_NEW(present, dataset->schema.columns.count);
    pt_status status = learn(dataset, present);
    free(present);
    dataset->learns_columns = false;
    return status;
}

int64_t pt_table_width(const pt_columns *columns) {
    int64_t width = 0;
    for (int i = 0; i < columns->count; i++)
        width += columns->items[i].means.count;
    return width;
}

void pt_table_expand(const pt_schema *schema, const pt_array *cells, int64_t row, const pt_scaling *scaling,
                     float *input) {
    const pt_columns *columns = &schema->columns;
    pt_scaler scaler = {scaling};
    int64_t next = row * cells->shape.size[1];
    for (const pt_column *column = columns->items; column < columns->items + columns->count; column++) {
        double value = !pt_column_is_input(column) ? 0
                       : cells->type == PT_F64
                           ? *(const double *)(const void *)(cells->data + next++ * (int64_t)sizeof(double))
                           : pt_array_at(cells, next++);
        for (int i = 0; i < column->means.count; i++)
            *input++ = pt_scaler_next(&scaler, isnan(value)                 ? column->means.items[i]
                                               : column->role == PT_NUMBERS ? value
                                                                            : value == i);
    }
}
