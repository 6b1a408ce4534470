#include "runtime/data/labels.h"

#include "runtime/data/text/tokens.h"
#include "runtime/kernels/kernels.h"

#include <ctype.h>
#include <math.h>

int64_t pt_labels_count_outputs(const pt_dataset *dataset) {
    const pt_array *both[] = {&dataset->train_set.labels, &dataset->test_set.labels};
    if (dataset->options->classes > 0 || !both[0]->data)
        return dataset->options->classes;
    if (dataset->options->label_kind != PT_CLASS_LABELS)
        return pt_array_row_size(both[0]);
    double largest = dataset->schema.classes.count - 1;
    for (int which = 0; which < 2 && both[which]->data; which++)
        for (int64_t i = 0, count = pt_shape_count(both[which]->shape); i < count; i++)
            largest = fmax(largest, pt_array_at(both[which], i));
    return (int64_t)fmin(largest + 1, INT32_MAX);
}

static bool starts_at_one(const pt_array *labels, int64_t classes) {
    for (int64_t i = 0; i < pt_shape_count(labels->shape); i++)
        if (pt_array_at(labels, i) < 1 || pt_array_at(labels, i) > (double)classes)
            return false;
    return true;
}

static pt_status check_label(const pt_array *labels, int64_t index, pt_label_kind kind, int64_t classes) {
    double label = pt_array_at(labels, index);
    if (kind == PT_PROBABILITY_LABELS && (label < 0 || label > 1))
        return PT_REFUSE("the label %g is out of range: bce takes labels from 0 to 1", label);
    if (kind != PT_CLASS_LABELS || label == PT_IGNORED_LABEL)
        return PT_OK;
    if (label != floor(label))
        return PT_REFUSE("the label %g is not a class number; for a regression, set train.loss = mse", label);
    if (label < 0 || label >= (double)classes)
        return PT_REFUSE("the label %.0f is out of range: there are %s, numbered from 0%s", label,
                         pt_text_counted(classes, "class").text,
                         classes == 1 ? " (for one yes-or-no output, set train.loss = bce)"
                         : starts_at_one(labels, classes) ? ", and these labels seem to start at 1"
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
            : "";
    return PT_REFUSE("it has %s for each sample, but the model's output of shape %s needs %s%s",
                     pt_text_counted(found, "label").text, pt_shape_text(pt_label_form_shown(form)).text,
                     pt_text_number(wanted).text, hint);
}

static pt_status check_label_at(const pt_dataset *dataset, const pt_sample_set *set, int64_t index,
                                int64_t classes) {
    if (check_label(&set->labels, index, dataset->form.kind, classes) == PT_OK)
        return PT_OK;
    int64_t row = index / pt_array_row_size(&set->labels);
    if (!set->lines) {
        pt_error_prefix("row %s (counted from 0)", pt_text_number(row).text);
        return PT_REFUSED;
    }
    return PT_REFUSE("line %s: %s%s", pt_text_number(set->lines[row]).text, pt_error_message(),
                     pt_array_at(&set->labels, index) == floor(pt_array_at(&set->labels, index))
                         ? "; to take the labels as names, list their column in data.categorical"
                         : "");
}

static pt_status check_labels(pt_dataset *dataset, const pt_sample_set *set, int64_t classes) {
    const pt_array *labels = &set->labels;
    pt_label_kind kind = dataset->form.kind;
    PT_TRY(check_count(dataset, set));
    const pt_words *names = &dataset->schema.classes;
    if (names->count > 0 && isdigit((unsigned char)*names->items[names->count - 1]) && !set->lines &&
        set->kind != PT_PHOTO_ROWS)
        return PT_REFUSE("the classes have names such as '%s', so its numbers could mean those or their "
                         "places; give the labels as a table",
                         names->items[names->count - 1]);
    if (dataset->options->only_shapes || kind == PT_REAL_LABELS)
        return PT_OK;
    if (set->kind == PT_TEXT_ROWS && kind == PT_CLASS_LABELS) {
        PT_TRY_AT(pt_tokens_check(labels, classes, "the model's output"), "from its second token on");
        return PT_OK;
    }
    int64_t count = pt_shape_count(labels->shape), ignored = 0;
    for (int64_t i = 0; i < count; i++) {
        PT_TRY(check_label_at(dataset, set, i, classes));
        ignored += pt_array_at(labels, i) == PT_IGNORED_LABEL;
    }
    dataset->ignores_labels |= ignored > 0;
    if (set != &dataset->train_set || dataset->options->is_trained || kind != PT_CLASS_LABELS)
        return PT_OK;
    if (count >= 10 * classes && names->count == 0 && !dataset->has_tokens && starts_at_one(labels, classes))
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

pt_status pt_labels_check(pt_dataset *dataset, int64_t classes, int64_t vocabulary) {
    PT_TRY_AT(check_names(dataset, classes), "%s", dataset->train_set.labels_path);
    for (int is_test = 0; is_test < 2; is_test++) {
        const pt_sample_set *set = is_test ? &dataset->test_set : &dataset->train_set;
        PT_TRY_AT(pt_tokens_check_width(set, vocabulary), "%s", set->path);
        if (set->inputs.data && dataset->has_tokens && !dataset->options->only_shapes)
            PT_TRY_AT(pt_tokens_check(&set->inputs, vocabulary, "the model's vocabulary"), "%s", set->path);
        if (set->labels.data)
            PT_TRY_AT(check_labels(dataset, set, classes), "%s", set->labels_path);
    }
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
