#include "runtime/data/labels.h"

#include "runtime/data/shards.h"
#include "runtime/data/storage/cells.h"
#include "runtime/data/storage/paging.h"
#include "runtime/data/storage/record_index.h"
#include "runtime/data/table/joining.h"
#include "runtime/data/text/tokens.h"
#include "runtime/kernels/kernels.h"

#include <ctype.h>
#include <math.h>

enum { TILE = 4096 };

static pt_range start_of(const pt_array *array, bool is_large) {
    return (pt_range){0, !array->data ? 0 : is_large ? PT_MIB : pt_shape_count(array->shape)};
}

static pt_range row_of(const pt_array *array, bool is_large, int64_t row) {
    return (pt_range){row * pt_array_row_size(array), is_large ? pt_array_row_size(array) : 0};
}

static pt_status check_finite(const pt_sample_set *set, const pt_array *array, pt_range elements) {
    float values[TILE];
    double room[TILE];
    int64_t end = pt_type_is_real(array->type) ? elements.first + elements.count : 0;
    for (int64_t first = elements.first; first < end; first += TILE) {
        pt_array tile = pt_paging_fetch(set, array, (pt_range){first, pt_min(TILE, end - first)}, room);
        pt_array_read(&tile, (pt_range){0, tile.shape.size[0]}, values);
        int64_t found = pt_floats_find_unsound(values, tile.shape.size[0]), index = first + found;
        if (found < 0)
            continue;
        const char *path = pt_shards_locate(set, array, &index);
        return PT_REFUSE(
            "%s: row %s holds %g at element %s (both counted from 0), which is no finite 32-bit number", path,
            pt_text_number(index / pt_array_row_size(array)).text, pt_array_at(array, first + found),
            pt_text_number(index % pt_array_row_size(array)).text);
    }
    return PT_OK;
}

/* A table's empty cells are NaN. */
pt_status pt_set_check_finite(const pt_sample_set *set) {
    if (set->kind == PT_ARRAY_ROWS)
        PT_TRY(check_finite(set, &set->inputs, start_of(&set->inputs, set->has_large_inputs)));
    return pt_set_has_lines(set)
               ? PT_OK
               : check_finite(set, &set->labels, start_of(&set->labels, set->has_large_labels));
}

static pt_status check_tokens(const pt_sample_set *set, const pt_array *tokens, pt_range elements,
                              int64_t count, const char *limit) {
    double room[TILE];
    for (int64_t first = elements.first, end = first + elements.count; first < end; first += TILE) {
        pt_array tile = pt_paging_fetch(set, tokens, (pt_range){first, pt_min(TILE, end - first)}, room);
        int64_t found = pt_tokens_find_unsound(&tile, count), index = first + found;
        if (found < 0)
            continue;
        const char *path = pt_shards_locate(set, tokens, &index);
        return PT_AT(pt_refuse_token(index, pt_array_at(&tile, found), count, limit), "%s", path);
    }
    return PT_OK;
}

int64_t pt_labels_count_outputs(const pt_dataset *dataset) {
    const pt_sample_set *both[] = {&dataset->train_set, &dataset->test_set};
    if (dataset->options->classes > 0 || !both[0]->labels.data)
        return dataset->options->classes;
    if (dataset->options->label_kind != PT_CLASS_LABELS)
        return pt_array_row_size(&both[0]->labels);
    double largest = dataset->schema.classes.count - 1;
    for (int which = 0; which < 2 && both[which]->labels.data; which++) {
        pt_scan scan = {both[which], &both[which]->labels};
        for (int64_t i = 0, count = pt_shape_count(scan.array->shape); i < count; i++)
            largest = fmax(largest, pt_scan_at(&scan, i));
    }
    return (int64_t)fmin(largest + 1, INT32_MAX);
}

static bool starts_at_one(const pt_sample_set *set, int64_t classes) {
    pt_scan scan = {set, &set->labels};
    for (int64_t i = 0, count = pt_min(pt_shape_count(set->labels.shape), 16 * PT_MIB); i < count; i++)
        if (pt_scan_at(&scan, i) < 1 || pt_scan_at(&scan, i) > (double)classes)
            return false;
    return true;
}

static pt_status check_label(const pt_sample_set *set, double label, pt_label_kind kind, int64_t classes) {
    if (kind == PT_PROBABILITY_LABELS && (label < 0 || label > 1))
        return PT_REFUSE("the label %g is out of range: bce takes labels from 0 to 1", label);
    if (kind != PT_CLASS_LABELS || label == PT_IGNORED_LABEL)
        return PT_OK;
    if (label != floor(label))
        return PT_REFUSE("the label %g is not a class number; for a regression, set train.loss = mse", label);
    if (label < 0 || label >= (double)classes)
        return PT_REFUSE("the label %.0f is out of range for %s, numbered from 0%s", label,
                         pt_text_counted(classes, "class").text,
                         classes == 1                  ? " (for one yes-or-no output, set train.loss = bce)"
                         : starts_at_one(set, classes) ? ", and these labels seem to start at 1"
                                                       : "");
    return PT_OK;
}

static pt_status check_count(const pt_dataset *dataset, const pt_sample_set *set) {
    const pt_label_form *form = &dataset->form;
    int64_t wanted = pt_label_form_count(form), found = pt_array_row_size(&set->labels);
    if (found == wanted)
        return PT_OK;
    const char *hint =
        form->kind == PT_CLASS_LABELS && found == pt_shape_count(form->output)
            ? "; cross_entropy takes class numbers, not one-hot rows"
        : form->kind == PT_CLASS_LABELS && form->output.rank > 1 && !dataset->has_tokens && found == 1
            ? "; is a flatten layer missing?"
        : set->kind == PT_PASSAGE_ROWS && form->output.rank > 1 ? "; a pool layer makes one vector of a text"
                                                                : "";
    return PT_REFUSE("it has %s for each sample, but the model's output of shape %s needs %s%s",
                     pt_text_counted(found, "label").text, pt_shape_text(pt_label_form_shown(form)).text,
                     pt_text_number(wanted).text, hint);
}

/* Adds its place to the last error. */
static pt_status locate_label(const pt_sample_set *set, int64_t index) {
    int64_t width = pt_array_row_size(&set->labels), row = index / width;
    if (set->kind == PT_PHOTO_ROWS && set->label_files.count > 0)
        return PT_AT(PT_REFUSED, "the mask of %s", set->photos.items[row]);
    if (!pt_set_has_lines(set)) {
        const char *path = pt_shards_locate(set, &set->labels, &index);
        return PT_AT(PT_REFUSED, "%s: row %s (counted from 0)", path, pt_text_number(index / width).text);
    }
    const pt_record *passage = set->lines.data ? NULL : pt_set_pass_to(set, row);
    const char *path = passage ? pt_paging_find_shard(set, passage)->path : set->labels_path;
    int64_t line = passage ? passage->line : (int64_t)pt_array_at(&set->lines, row);
    double label = pt_array_at(&set->labels, index);
    return pt_tables_locate(
        set->label_files.count > 0 ? &set->label_tables : &set->tables,
        PT_REFUSE("%s: line %s: %s%s", path, pt_text_number(line).text, pt_error_message(),
                  label == floor(label)
                      ? "; to take the labels as names, list their column in data.categorical"
                      : ""));
}

static pt_status check_some_labels(const pt_dataset *dataset, const pt_sample_set *set, pt_range elements,
                                   bool *ignores) {
    if (set->kind == PT_TEXT_ROWS && dataset->form.kind == PT_CLASS_LABELS)
        return check_tokens(set, &set->labels, elements, dataset->classes, "the model's output");
    double room[TILE];
    int64_t end = dataset->form.kind != PT_REAL_LABELS ? elements.first + elements.count : 0;
    for (int64_t first = elements.first; first < end; first += TILE) {
        pt_array tile =
            pt_paging_fetch(set, &set->labels, (pt_range){first, pt_min(TILE, end - first)}, room);
        for (int64_t i = 0; i < tile.shape.size[0]; i++) {
            double label = pt_array_at(&tile, i);
            if (check_label(set, label, dataset->form.kind, dataset->classes) != PT_OK)
                return locate_label(set, first + i);
            *ignores |= label == PT_IGNORED_LABEL;
        }
    }
    return PT_OK;
}

pt_status pt_row_check(const pt_dataset *dataset, const pt_sample_set *set, int64_t row) {
    if (!set->has_large_inputs && !set->has_large_labels)
        return PT_OK;
    pt_range inputs = row_of(&set->inputs, set->has_large_inputs, row),
             labels = row_of(&set->labels, set->has_large_labels, row);
    PT_TRY(dataset->has_tokens
               ? check_tokens(set, &set->inputs, inputs, dataset->vocabulary, "the model's vocabulary")
               : check_finite(set, &set->inputs, inputs));
    PT_TRY(check_finite(set, &set->labels, labels));
    return check_some_labels(dataset, set, labels, &(bool){false});
}

static pt_status check_labels(pt_dataset *dataset, const pt_sample_set *set) {
    const pt_array *labels = &set->labels;
    pt_label_kind kind = dataset->form.kind;
    int64_t classes = dataset->classes, count = pt_shape_count(labels->shape);
    PT_TRY_AT(check_count(dataset, set), "%s", set->labels_path);
    const pt_words *names = &dataset->schema.classes;
    if (names->count > 0 && isdigit((unsigned char)*names->items[names->count - 1]) &&
        !pt_set_has_lines(set) && set->kind != PT_PHOTO_ROWS && !dataset->schema.are_classes_numbered)
        return PT_REFUSE("%s: the classes have names such as '%s', so its numbers could mean those or their "
                         "places; give the labels as a table",
                         set->labels_path, names->items[names->count - 1]);
    if (dataset->options->only_shapes || kind == PT_REAL_LABELS)
        return PT_OK;
    dataset->ignores_labels |= set->has_large_labels && set->kind != PT_TEXT_ROWS && kind == PT_CLASS_LABELS;
    PT_TRY(
        check_some_labels(dataset, set, start_of(labels, set->has_large_labels), &dataset->ignores_labels));
    if (set != &dataset->train_set || dataset->options->is_trained || kind != PT_CLASS_LABELS)
        return PT_OK;
    if (count >= 10 * classes && names->count == 0 && !dataset->has_tokens && starts_at_one(set, classes))
        pt_notify(dataset->options->once,
                  "no label of %s is 0: they seem to start at 1, and classes are numbered from 0",
                  set->labels_path);
    return PT_OK;
}

static pt_status check_names(const pt_dataset *dataset, int64_t outputs) {
    const pt_words *names = &dataset->schema.classes;
    pt_label_kind kind = dataset->form.kind;
    if (names->count == 0 || kind == PT_REAL_LABELS)
        return PT_OK;
    pt_phrase listed = pt_phrase_of("the labels name %s (", pt_text_counted(names->count, "class").text);
    for (int i = 0; i < pt_min(names->count, 6); i++)
        pt_phrase_append(&listed, "%s%.60s", i > 0 ? ", " : "", names->items[i]);
    pt_phrase_append(&listed, "%s)", names->count > 6 ? ", ..." : "");
    if (kind == PT_PROBABILITY_LABELS)
        return names->count == 2
                   ? PT_OK
                   : PT_REFUSE("%s, but bce tells two apart; set train.loss = cross_entropy", listed.text);
    if (names->count > outputs)
        return PT_REFUSE("%s, but the model has %s; give its last layer one for each%s", listed.text,
                         pt_text_counted(outputs, "output").text,
                         outputs == 1 && names->count == 2 ? ", or set train.loss = bce" : "");
    if (names->count < outputs && dataset->options->lacks_training_data && !dataset->options->inherited)
        return PT_REFUSE("%s, and the weights don't say which of their %s those are; set data.train too",
                         listed.text, pt_text_counted(outputs, "output").text);
    if (names->count < outputs && !dataset->options->is_trained)
        pt_notify(dataset->options->once, "%s, and the model has %s", listed.text,
                  pt_text_counted(outputs, "output").text);
    return PT_OK;
}

static pt_status check_passages(const pt_sample_set *set, int64_t vocabulary) {
    for (int64_t row = 0; row < set->records.count; row++) {
        const pt_record *passage = pt_set_pass_to(set, row);
        for (int32_t i = 0; i < passage->count; i++)
            if (passage->tokens[i] >= vocabulary)
                return PT_REFUSE("%s: line %s: it has the token %s, and the model has only %s",
                                 pt_paging_find_shard(set, passage)->path, pt_text_number(passage->line).text,
                                 pt_text_number(passage->tokens[i]).text, pt_text_number(vocabulary).text);
    }
    return PT_OK;
}

pt_status pt_labels_check(pt_dataset *dataset) {
    PT_TRY_AT(check_names(dataset, dataset->classes), "%s", dataset->train_set.labels_path);
    for (int is_test = 0; is_test < 2; is_test++) {
        const pt_sample_set *set = is_test ? &dataset->test_set : &dataset->train_set;
        PT_TRY_AT(pt_tokens_check_width(set, dataset->vocabulary), "%s", set->path);
        if (set->kind == PT_PASSAGE_ROWS)
            PT_TRY(check_passages(set, dataset->vocabulary));
        else if (dataset->has_tokens && !dataset->options->only_shapes)
            PT_TRY(check_tokens(set, &set->inputs, start_of(&set->inputs, set->has_large_inputs),
                                dataset->vocabulary, "the model's vocabulary"));
        if (set->labels.data)
            PT_TRY(check_labels(dataset, set));
    }
    return PT_OK;
}

/* Where each of the data's classes stands among the known ones. */
static pt_status find_among(const pt_dataset *dataset, int *places, bool *has_all) {
    const pt_words *own = &dataset->schema.classes;
    pt_words known = dataset->options->known_classes;
    pt_lexicon lexicon;
    pt_status status = pt_lexicon_open(&lexicon, &known, dataset->schema.case_rule, false);
    *has_all = true;
    for (int i = 0; i < own->count && status == PT_OK; i++)
        *has_all &= pt_lexicon_find(&lexicon, own->items[i], &places[i]) == PT_OK && places[i] >= 0;
    pt_lexicon_close(&lexicon);
    return status;
}

pt_status pt_labels_take_known_classes(pt_dataset *dataset) {
    const pt_words *known = &dataset->options->known_classes;
    pt_words *own = &dataset->schema.classes;
    pt_array *labels = &dataset->train_set.labels;
    bool is_named = own->count > 0,
         fits = !is_named && (!labels->data || pt_labels_count_outputs(dataset) == known->count);
    int *places;
    PT_NEW(places, own->count);
    pt_status status = is_named && (labels->type == PT_I32 || labels->type == PT_F64)
                           ? find_among(dataset, places, &fits)
                           : PT_OK;
    if (fits && is_named && labels->type == PT_F64 && status == PT_OK)
        status = pt_cells_renumber(labels, &(pt_renumbering){places, own->count});
    int32_t *of_photos =
        fits && is_named && labels->type == PT_I32 ? (void *)labels->data : NULL; /* on the heap */
    for (int64_t row = 0; of_photos && row < pt_shape_count(labels->shape); row++)
        of_photos[row] = places[of_photos[row]];
    free(places);
    if (!fits || status != PT_OK)
        return status;
    pt_words_destroy(own);
    dataset->schema.are_classes_numbered = true;
    for (int i = 0; i < known->count; i++)
        PT_TRY(pt_words_append(own, known->items[i]));
    return PT_OK;
}

pt_status pt_refuse_class(const pt_dataset *dataset, const char *name) {
    const pt_words *classes = &dataset->schema.classes;
    pt_spelling spelling = {.typed = name};
    for (int i = 0; i < classes->count; i++)
        pt_spelling_offer(&spelling, classes->items[i]);
    bool fine_tunes = !pt_data_are_settled(dataset->options) && !dataset->train.set;
    return PT_REFUSE("'%s' is not a class that %s%s", name,
                     fine_tunes ? "the weights of train.init know" : "the training data have",
                     pt_spelling_is_close(&spelling) ? pt_spelling_hint(&spelling).text
                     : fine_tunes ? "; for new classes, put the last layer in train.init_skip"
                                  : "");
}
