#include "runtime/data/dataset.h"

#include "runtime/base/linux.h"

int64_t pt_label_form_count(const pt_label_form *form) {
    int64_t outputs = pt_shape_count(form->output);
    return form->kind == PT_CLASS_LABELS ? outputs / pt_shape_last(form->output) : outputs;
}

pt_shape pt_label_form_shown(const pt_label_form *form) {
    const int64_t *size = form->output.size;
    return form->has_pixel_classes ? PT_SHAPE(size[2], size[0], size[1]) : form->output;
}

int64_t pt_samples_row(const pt_samples *samples, int64_t place) {
    place += samples->first;
    return samples->rows              ? samples->rows[place]
           : samples->order.count > 0 ? pt_permutation_at(&samples->order, place)
                                      : place;
}

bool pt_dataset_is_packed(const pt_dataset *dataset) {
    return dataset->train_set.kind == PT_RECORD_ROWS && dataset->options->packs;
}

pt_case_rule pt_dataset_case_rule(const pt_dataset *dataset) {
    return dataset->options->case_rule != PT_FOLD_PLAIN_CASE ? dataset->options->case_rule
                                                             : dataset->schema.case_rule;
}

static int64_t resident_bytes(const pt_file *file) {
    return file->mapped ? pt_linux_resident_bytes_at(file->bytes) : file->size;
}

static int64_t resident_bytes_of_set(const pt_sample_set *set) {
    return resident_bytes(&set->inputs.storage) + resident_bytes(&set->labels.storage) +
           resident_bytes(&set->records.storage);
}

int64_t pt_dataset_resident_bytes(const pt_dataset *dataset) {
    return resident_bytes_of_set(&dataset->train_set) + resident_bytes_of_set(&dataset->test_set);
}

static void close_set(pt_sample_set *set) {
    pt_array_close(&set->inputs);
    pt_array_close(&set->labels);
    free(set->lines);
    pt_file_close(&set->records.storage);
    free(set->records.items);
    free(set->windows.pieces);
    free(set->windows.firsts);
    pt_words_destroy(&set->headings);
    pt_words_destroy(&set->tags);
    pt_words_destroy(&set->photos);
    *set = (pt_sample_set){0};
}

void pt_dataset_close(pt_dataset *dataset) {
    close_set(&dataset->train_set);
    close_set(&dataset->test_set);
    close_set(&dataset->window_sets[0]);
    close_set(&dataset->window_sets[1]);
    pt_schema_destroy(&dataset->schema);
    free(dataset->redrawn_rows);
    free(dataset->supplied_labels);
    dataset->redrawn_rows = dataset->supplied_labels = NULL;
}
