#include "runtime/data/format_1.h"

#include "runtime/io/unicode.h"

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
    int64_t valid = pt_unicode_valid_bytes(text, file->size);
    return valid < file->size && pt_unicode_is_ascii(text, valid) ? PT_WHOLE_WINDOWS_1252 : NULL;
}

pt_status pt_format_1_narrow(pt_array *cells) {
    pt_array narrow;
    void *values;
    PT_TRY(pt_array_create(PT_F32, cells->shape, &narrow, &values));
    pt_array_read(cells, (pt_range){0, pt_shape_count(cells->shape)}, values);
    pt_array_close(cells);
    *cells = narrow;
    return PT_OK;
}
