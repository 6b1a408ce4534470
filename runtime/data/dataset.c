#include "runtime/data/dataset.h"

#include "runtime/base/linux.h"

#include <xxhash.h>

int64_t pt_label_form_count(const pt_label_form *form) {
    int64_t outputs = pt_shape_count(form->output);
    return form->kind == PT_CLASS_LABELS ? outputs / pt_shape_last(form->output) : outputs;
}

bool pt_label_form_is_mask(const pt_label_form *form) {
    return form->has_pixel_classes ||
           (form->kind == PT_PROBABILITY_LABELS && form->output.rank == 3 && form->output.size[0] == 1);
}

int64_t pt_label_form_classes(const pt_label_form *form) {
    return form->kind == PT_PROBABILITY_LABELS ? 2 : pt_shape_last(form->output);
}

int64_t pt_label_form_guess(const pt_label_form *form, const float *outputs, int64_t label) {
    if (form->kind == PT_PROBABILITY_LABELS)
        return outputs[label] > 0;
    int64_t classes = pt_shape_last(form->output), guess = 0;
    for (int64_t i = 1; i < classes; i++)
        guess = outputs[label * classes + i] > outputs[label * classes + guess] ? i : guess;
    return guess;
}

pt_shape pt_label_form_shown(const pt_label_form *form) {
    const int64_t *size = form->output.size;
    return form->has_pixel_classes ? PT_SHAPE(size[2], size[0], size[1]) : form->output;
}

int64_t pt_samples_row(const pt_samples *samples, int64_t place) {
    if (samples->sources) {
        for (samples = samples->sources; place >= samples->count; samples++)
            place -= samples->count;
    }
    place += samples->first;
    return samples->rows ? samples->rows[place]
                         : samples->first_row +
                               (samples->order.count > 0 ? pt_permutation_at(&samples->order, place) : place);
}

pt_status pt_samples_mark(const pt_samples *samples, uint8_t **marks) {
    PT_NEW(*marks, pt_max(samples->set->inputs.shape.size[0], samples->count) / 8 + 1);
    for (int64_t place = 0; place < samples->count; place++) {
        int64_t row = pt_samples_row(samples, place);
        (*marks)[row / 8] |= 1 << row % 8;
    }
    return PT_OK;
}

uint64_t pt_samples_stamp(const pt_samples *samples, uint64_t seed) {
    int64_t facts[] = {samples->count, samples->first, samples->first_row, samples->order.count};
    seed = XXH3_64bits_withSeed(facts, sizeof facts, seed);
    return samples->rows
               ? XXH3_64bits_withSeed(samples->rows + samples->first,
                                      (size_t)samples->count * sizeof(int64_t), seed)
               : XXH3_64bits_withSeed(samples->order.round_keys, sizeof samples->order.round_keys, seed);
}

int64_t pt_set_count_record_bytes(const pt_sample_set *set) {
    int64_t bytes = set->records.storage.size;
    for (int i = 0; i < set->shard_count; i++)
        bytes += set->shards[i].records.storage.size;
    return bytes;
}

bool pt_set_has_lines(const pt_sample_set *set) {
    return set->lines.data || (set->kind == PT_PASSAGE_ROWS && set->labels.data);
}

bool pt_dataset_is_packed(const pt_dataset *dataset) {
    return dataset->train_set.kind == PT_RECORD_ROWS && dataset->options->packs;
}

bool pt_dataset_is_padded(const pt_dataset *dataset) {
    const pt_data_options *options = dataset->options;
    return dataset->train_set.kind == PT_PASSAGE_ROWS ||
           (options->needs_texts && options->padding_token >= 0 && options->source == PT_OWN_FILES &&
            dataset->train_set.kind == PT_ARRAY_ROWS);
}

pt_case_rule pt_dataset_case_rule(const pt_dataset *dataset) {
    return dataset->options->case_rule != PT_FOLD_PLAIN_CASE ? dataset->options->case_rule
                                                             : dataset->schema.case_rule;
}

static int64_t resident_bytes(const pt_file *file) {
    return file->mapped ? pt_linux_resident_bytes_at(file->bytes) : file->size;
}

static int64_t resident_bytes_of_set(const pt_sample_set *set) {
    int64_t bytes = resident_bytes(&set->inputs.storage) + resident_bytes(&set->labels.storage) +
                    resident_bytes(&set->records.storage) + resident_bytes(&set->records.index) +
                    resident_bytes(&set->lines.storage) + resident_bytes(&set->windows.pieces) +
                    resident_bytes(&set->windows.firsts);
    for (int i = 0; i < set->shard_count; i++)
        bytes += resident_bytes_of_set(&set->shards[i]);
    return bytes;
}

int64_t pt_dataset_resident_bytes(const pt_dataset *dataset) {
    return resident_bytes_of_set(&dataset->train_set) + resident_bytes_of_set(&dataset->test_set) +
           resident_bytes_of_set(&dataset->window_sets[0]) + resident_bytes_of_set(&dataset->window_sets[1]);
}

void pt_records_close(pt_records *records) {
    pt_file_close(&records->storage);
    pt_file_close(&records->index);
    *records = (pt_records){0};
}

static void close_set(pt_sample_set *set) {
    pt_array_close(&set->inputs);
    pt_array_close(&set->labels);
    pt_array_close(&set->lines);
    pt_records_close(&set->records);
    pt_file_close(&set->windows.pieces);
    pt_file_close(&set->windows.firsts);
    pt_words_destroy(&set->headings);
    pt_words_destroy(&set->tags);
    pt_words_destroy(&set->photos);
    for (int i = 0; i < set->shard_count; i++)
        close_set(&set->shards[i]);
    free(set->shards);
    free(set->mapped_files);
    free(set->sources);
    free(set->tables.items);
    free(set->label_tables.items);
    pt_words_destroy(&set->source_paths);
    pt_words_destroy(&set->files);
    pt_words_destroy(&set->label_files);
    *set = (pt_sample_set){0};
}

void pt_dataset_close(pt_dataset *dataset) {
    close_set(&dataset->train_set);
    close_set(&dataset->test_set);
    close_set(&dataset->window_sets[0]);
    close_set(&dataset->window_sets[1]);
    pt_schema_destroy(&dataset->schema);
    free(dataset->redrawn_rows);
    free(dataset->label_room);
    dataset->redrawn_rows = dataset->label_room = NULL;
}
