#include "runtime/data/format_1.h"

#include "runtime/data/storage/paging.h"
#include "runtime/io/unicode.h"

#include <math.h>

bool pt_format_1_is_resumed(const pt_dataset *dataset) {
    return dataset->schema.is_format_1 && dataset->options->is_resumed;
}

const char *pt_format_1_encoding(const pt_dataset *dataset, const pt_file *file) {
    if (!dataset->schema.is_format_1 || !pt_data_are_settled(dataset->options) ||
        pt_unicode_mark_bytes(file) > 0)
        return NULL;
    const char *text = (const char *)file->bytes;
    if (file->size >= 2 && !text[0] != !text[1])
        return text[0] ? "UTF-16LE" : "UTF-16BE";
    pt_text_survey survey = pt_unicode_survey(file);
    return survey.valid < file->size && survey.is_ascii ? PT_WHOLE_WINDOWS_1252 : NULL;
}

pt_sameness pt_format_1_compare_table(const pt_dataset *dataset) {
    const pt_schema *schema = &dataset->schema;
    const pt_samples *all = &dataset->train;
    const pt_column *column = schema->columns.items, *end = column + schema->columns.count;
    int64_t place = 0, present = 0;
    for (; column < end && column->role != PT_NUMBERS; column++)
        place += pt_column_is_input(column);
    if (!schema->is_format_1 || all->set->kind != PT_TABLE_ROWS || column == end || column->means.count == 0)
        return PT_UNKNOWN_ROWS;
    int64_t held_out =
        schema->validation > 0 ? pt_max(llround(schema->validation * (double)all->count), 1) : 0;
    double sum = 0, mean = column->means.items[0];
    for (int64_t i = 0; i < all->count - held_out; i++) {
        const pt_array *inputs = &all->set->inputs;
        pt_range element = {pt_samples_row(all, i) * inputs->shape.size[1] + place, 1};
        double room;
        pt_array cell = pt_paging_fetch(all->set, inputs, element, &room);
        double value = pt_array_at(&cell, 0);
        sum += isnan(value) ? 0 : value;
        present += !isnan(value);
    }
    return fabs(sum / (double)present - mean) <= 1e-9 * fabs(mean) ? PT_SAME_ROWS : PT_OTHER_ROWS;
}
