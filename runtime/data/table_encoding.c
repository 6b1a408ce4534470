/* From a table's rows to the model's inputs. */
#include "runtime/data/table.h"

#include <math.h>
#include <string.h>

typedef struct {
    char *name;
    int number;
    double count;
} entry;

static int compare_entries(const void *a, const void *b) {
    const entry *left = a, *right = b;
    return (left->count == 0) != (right->count == 0) ? (left->count == 0) - (right->count == 0)
                                                     : strcmp(left->name, right->name);
}

static void renumber(pt_words *names, double *counts, entry *entries, int *new_numbers) {
    int total = names->count;
    for (int i = 0; i < total; i++)
        entries[i] = (entry){names->items[i], i, counts ? counts[i] : 1};
    qsort(entries, (size_t)total, sizeof *entries, compare_entries);
    names->count = 0;
    for (const entry *next = entries; next < entries + total; next++) {
        new_numbers[next->number] = next->count > 0 ? names->count : PT_UNKNOWN_CATEGORY;
        if (counts)
            counts[next - entries] = next->count;
        if (next->count > 0)
            names->items[names->count++] = next->name;
        else
            free(next->name);
    }
}

pt_status pt_names_sort(pt_words *names, double *counts, float *numbers, int64_t rows, int64_t stride) {
    entry *entries = calloc((size_t)names->count + 1, sizeof *entries);
    int *new_numbers = calloc((size_t)names->count + 1, sizeof *new_numbers);
    bool has_room = entries && new_numbers;
    if (has_room)
        renumber(names, counts, entries, new_numbers);
    for (int64_t i = 0; i < rows * stride && has_room; i += stride)
        if (!isnan(numbers[i]))
            numbers[i] = (float)new_numbers[(int)numbers[i]];
    free(entries);
    free(new_numbers);
    return has_room ? PT_OK : PT_FAIL("out of host memory");
}

/* Leaves each column's sums in its means, and the cells that they cover in `present`. */
static void add_up(const pt_dataset *dataset, int64_t *present, double *largest) {
    const pt_columns *columns = &dataset->schema.columns;
    const pt_array *inputs = &dataset->train_set.inputs;
    for (int64_t place = 0; place < dataset->train.count; place++) {
        const float *cell =
            (const float *)inputs->data + pt_samples_row(&dataset->train, place) * inputs->shape.size[1];
        for (int i = 0; i < columns->count; i++) {
            const pt_column *column = &columns->items[i];
            float value = pt_column_is_input(column) ? *cell++ : NAN;
            if (isnan(value))
                continue;
            present[i]++;
            if (column->role == PT_NUMBERS) {
                column->means.items[0] += value;
                *largest = fabsf(value) > *largest ? fabsf(value) : *largest;
            } else {
                column->means.items[(int)value]++;
            }
        }
    }
}

static pt_status settle_column(const pt_dataset *dataset, pt_column *column, int64_t present, float *cells) {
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
    enum { LARGE = 200 };
    const pt_columns *columns = &dataset->schema.columns;
    for (pt_column *column = columns->items; column < columns->items + columns->count; column++) {
        column->means.count =
            column->role == PT_CATEGORIES ? column->categories.count : column->role == PT_NUMBERS;
        PT_NEW(column->means.items, column->means.count);
    }
    double largest = 0;
    add_up(dataset, present, &largest);
    float *cells = (float *)dataset->train_set.inputs.data;
    for (int i = 0; i < columns->count; i++)
        if (pt_column_is_input(&columns->items[i]))
            PT_TRY(settle_column(dataset, &columns->items[i], present[i], cells++));
    const pt_data_options *options = dataset->options;
    if (largest > LARGE && options->normalize.count == 0 && !options->has_tokens)
        pt_notify(
            options->once,
            "the inputs reach %g, and are taken as they are; data.normalize = standard would scale them",
            largest);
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

void pt_table_expand(const pt_columns *columns, const float *row, float *input) {
    for (const pt_column *column = columns->items; column < columns->items + columns->count; column++) {
        float value = pt_column_is_input(column) ? *row++ : 0;
        for (int i = 0; i < column->means.count; i++)
            *input++ = isnan(value)                 ? (float)column->means.items[i]
                       : column->role == PT_NUMBERS ? value
                                                    : (float)(value == (float)i);
    }
}
