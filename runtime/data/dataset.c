#include "runtime/data/dataset.h"

#include "runtime/data/synthetic.h"
#include "runtime/data/tokens.h"
#include "runtime/kernels.h"
#include "runtime/system_memory.h"

#include <math.h>

enum { DEFAULT_SYNTHETIC_SAMPLES = 4096 };

int64_t pt_label_form_count(const pt_label_form *form) {
    int64_t outputs = pt_shape_count(form->output);
    return form->kind == PT_CLASS_LABELS ? outputs / pt_shape_last(form->output) : outputs;
}

static int64_t row_size(const pt_array *array) {
    return pt_shape_count(pt_shape_of_sample(array->shape));
}

static pt_status check_finite(const pt_array *array) {
    enum { TILE = 4096 };
    float values[TILE];
    int64_t count = pt_type_is_real(array->type) ? pt_shape_count(array->shape) : 0;
    for (int64_t first = 0; first < count; first += TILE) {
        int64_t length = pt_min(TILE, count - first);
        pt_array_read(array, (pt_range){first, length}, values);
        for (int64_t i = 0; i < length; i++)
            if (!isfinite(values[i]))
                return PT_REFUSE(
                    "row %s holds %g at element %s (both counted from 0), which is no finite 32-bit number",
                    pt_text_number((first + i) / row_size(array)).text, pt_array_at(array, first + i),
                    pt_text_number((first + i) % row_size(array)).text);
    }
    return PT_OK;
}

static pt_status load_rows(const pt_data_options *options, const char *path, pt_array *array) {
    PT_TRY(pt_array_load(path, array));
    if (array->shape.rank == 0 || pt_shape_count(array->shape) == 0)
        return PT_REFUSE("%s: it holds no samples: its shape is %s", path, pt_shape_text(array->shape).text);
    if (!options->only_shapes)
        PT_TRY_AT(check_finite(array), "%s", path);
    return PT_OK;
}

static pt_status load_pair(pt_dataset *dataset, const char *key, const char *inputs_path,
                           const char *labels_path, pt_array *inputs, pt_array *labels) {
    const pt_data_options *options = dataset->options;
    if (inputs_path && !labels_path && options->has_tokens) {
        PT_TRY_AT(pt_file_read(inputs_path, &inputs->storage), "%s", inputs_path);
        dataset->is_text = pt_tokens_are_in(inputs_path, &inputs->storage);
        if (dataset->is_text)
            return pt_tokens_cut(inputs_path, options->context, inputs,
                                 options->lacks_labels ? NULL : labels);
    }
    if (inputs_path)
        PT_TRY(load_rows(options, inputs_path, inputs));
    if (options->lacks_labels)
        return PT_OK;
    if (!inputs_path || !labels_path)
        return PT_REFUSE("data.%s and data.%s_labels go together: set data.%s%s too", key, key, key,
                         inputs_path ? "_labels" : "");
    PT_TRY(load_rows(options, labels_path, labels));
    if (inputs->shape.size[0] != labels->shape.size[0])
        return PT_REFUSE("%s has %s, but %s has labels for %s", inputs_path,
                         pt_text_counted(inputs->shape.size[0], "sample").text, labels_path,
                         pt_text_number(labels->shape.size[0]).text);
    return PT_OK;
}

static pt_shape without_ones(pt_shape shape) {
    pt_shape squeezed = {0};
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.size[axis] != 1)
            squeezed.size[squeezed.rank++] = shape.size[axis];
    return squeezed;
}

/* Equal sizes aren't enough unless one side is flat: (28, 28, 3) is not (3, 28, 28). */
static bool is_a_view_of(pt_shape a, pt_shape b) {
    a = without_ones(a);
    b = without_ones(b);
    return a.rank <= 1 || b.rank <= 1 ? pt_shape_count(a) == pt_shape_count(b) : pt_shape_equal(a, b);
}

static pt_status load_own_files(pt_dataset *dataset) {
    const pt_data_options *options = dataset->options;
    if (!options->train && !options->train_labels)
        return PT_REFUSE("the config names no data: set data.dataset, or data.train and data.train_labels");
    PT_TRY(load_pair(dataset, options->key ? options->key : "train", options->train, options->train_labels,
                     &dataset->train_inputs, &dataset->train_labels));
    dataset->shape =
        dataset->train_inputs.shape.rank > 1 ? pt_shape_of_sample(dataset->train_inputs.shape) : PT_SHAPE(1);
    if (!options->test && !options->test_labels)
        return PT_OK;

    PT_TRY(load_pair(dataset, "test", options->test, options->test_labels, &dataset->test_inputs,
                     &dataset->test_labels));
    pt_shape test_shape = pt_shape_of_sample(dataset->test_inputs.shape);
    if (!is_a_view_of(test_shape,
                      options->shape.rank > 0 && dataset->shape.rank <= 1 ? options->shape : dataset->shape))
        return PT_REFUSE("%s has samples of shape %s, but those of %s have shape %s", options->test,
                         pt_shape_text(test_shape).text, options->train, pt_shape_text(dataset->shape).text);
    return PT_OK;
}

static pt_status load_public(pt_dataset *dataset, const pt_listener *listener) {
    pt_labelled_arrays arrays = {0};
    pt_status status = pt_catalog_load(dataset->options->source, listener, &arrays);
    dataset->shape = pt_data_source_shape(dataset->options->source);
    dataset->train_inputs = arrays.train_inputs;
    dataset->train_labels = arrays.train_labels;
    dataset->test_inputs = arrays.test_inputs;
    dataset->test_labels = arrays.test_labels;
    pt_words_destroy(&arrays.class_names);
    return status;
}

static pt_status load_source(pt_dataset *dataset, const pt_listener *listener) {
    const pt_data_options *options = dataset->options;
    if (options->source == PT_OWN_FILES)
        return load_own_files(dataset);
    if (options->train || options->train_labels || options->test || options->test_labels)
        return PT_REFUSE("data.dataset and files of your own (data.train, data.test) are both set; keep one");
    if (options->source != PT_SYNTHETIC)
        return load_public(dataset, listener);
    if (options->shape.rank == 0 && !(options->has_tokens && options->context > 0))
        return PT_REFUSE("synthetic data need data.shape, the shape of one sample, such as 784 or 1,28,28");
    dataset->shape = options->shape.rank > 0 ? options->shape : PT_SHAPE(options->context);
    return PT_OK;
}

/* Chooses the rows that train and those that test. */
static pt_status divide_rows(pt_dataset *dataset) {
    const pt_data_options *options = dataset->options;
    int64_t present =
        options->source == PT_SYNTHETIC ? DEFAULT_SYNTHETIC_SAMPLES : dataset->train_inputs.shape.size[0];
    if (options->source != PT_SYNTHETIC && options->samples > present)
        return PT_REFUSE("data.samples is %s, but the training data have only %s",
                         pt_text_number(options->samples).text, pt_text_number(present).text);
    int64_t rows = options->samples > 0 ? options->samples : present;
    dataset->train =
        (pt_samples){.inputs = &dataset->train_inputs, .labels = &dataset->train_labels, .count = rows};
    dataset->test = (pt_samples){.inputs = &dataset->test_inputs,
                                 .labels = &dataset->test_labels,
                                 .count = dataset->test_inputs.shape.size[0]};
    if (options->validation == 0)
        return PT_OK;

    if (dataset->test.count > 0)
        return PT_REFUSE("data.validation holds training samples out for want of test data, and these data "
                         "have some; remove it");
    int64_t held_out = pt_max(llround(options->validation * (double)rows), 1);
    if (held_out >= rows)
        return PT_REFUSE("data.validation = %g leaves none of %s to train on", options->validation,
                         pt_text_counted(rows, "sample").text);
    if (!dataset->is_text) /* whose tail is held out, as its windows are parts of one whole */
        dataset->train.order = pt_permutation_of(pt_random_for(dataset->seed, "validation", "", 0), rows);
    dataset->train.count = rows - held_out;
    dataset->test = dataset->train;
    dataset->test.first = rows - held_out;
    dataset->test.count = held_out;
    return PT_OK;
}

pt_status pt_dataset_open(pt_dataset *dataset, const pt_data_options *options, uint64_t seed,
                          const pt_listener *listener) {
    *dataset = (pt_dataset){.options = options, .seed = seed, .has_tokens = options->has_tokens};
    PT_TRY(load_source(dataset, listener));
    if (options->shape.rank > 0) {
        if (!is_a_view_of(options->shape, dataset->shape))
            return PT_REFUSE("data.shape %s doesn't fit the data, whose samples have shape %s%s",
                             pt_shape_text(options->shape).text, pt_shape_text(dataset->shape).text,
                             pt_shape_count(options->shape) == pt_shape_count(dataset->shape)
                                 ? "; it only reshapes flat rows, so transpose them first"
                                 : "");
        dataset->shape = options->shape;
    }
    return divide_rows(dataset);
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

static pt_status check_labels(pt_dataset *dataset, const pt_array *labels, const char *path,
                              int64_t classes) {
    const pt_label_form *form = &dataset->form;
    const char *name = path ? path : "the data set";
    int64_t wanted = pt_label_form_count(form);
    if (row_size(labels) != wanted) {
        const char *hint = form->kind == PT_CLASS_LABELS && row_size(labels) == pt_shape_count(form->output)
                               ? "; cross_entropy takes class numbers, not one-hot rows"
                           : form->kind == PT_CLASS_LABELS && form->output.rank > 1 && !dataset->has_tokens
                               ? "; is a flatten layer missing?"
                               : "";
        return PT_REFUSE("%s: it has %s for each sample, but the model's output of shape %s needs %s%s", name,
                         pt_text_counted(row_size(labels), "label").text, pt_shape_text(form->output).text,
                         pt_text_number(wanted).text, hint);
    }
    if (dataset->options->only_shapes)
        return PT_OK;
    if (!labels->storage.bytes && form->kind == PT_CLASS_LABELS) { /* a text's next tokens */
        PT_TRY_AT(pt_tokens_check(labels, classes, "the model's output"), "%s, from its second token on",
                  name);
        return PT_OK;
    }
    int64_t count = pt_shape_count(labels->shape), ignored = 0;
    for (int64_t i = 0; i < count && form->kind != PT_REAL_LABELS; i++) {
        PT_TRY_AT(check_label(labels, i, form->kind, classes), "%s: row %s (counted from 0)", name,
                  pt_text_number(i / wanted).text);
        ignored += pt_array_at(labels, i) == PT_IGNORED_LABEL;
    }
    dataset->ignores_labels |= ignored > 0;
    dataset->ignores_all |= ignored == count && labels == &dataset->train_labels;
    return PT_OK;
}

int64_t pt_dataset_count_classes(const pt_dataset *dataset, bool are_class_numbers) {
    const pt_array *both[] = {&dataset->train_labels, &dataset->test_labels};
    if (dataset->options->classes > 0 || !both[0]->data)
        return dataset->options->classes;
    double largest = -1;
    for (int which = 0; which < 2 && both[which]->data; which++)
        for (int64_t i = 0, count = pt_shape_count(both[which]->shape); i < count; i++)
            largest = fmax(largest, pt_array_at(both[which], i));
    return are_class_numbers ? (int64_t)fmin(largest + 1, INT32_MAX) : row_size(both[0]);
}

static pt_status check_pair(pt_dataset *dataset, const pt_array *inputs, const char *inputs_path,
                            const pt_array *labels, const char *labels_path, int64_t classes,
                            int64_t vocabulary) {
    if (inputs->data && dataset->has_tokens && !dataset->options->only_shapes)
        PT_TRY_AT(pt_tokens_check(inputs, vocabulary, "the model's vocabulary"), "%s",
                  inputs_path ? inputs_path : "the data set");
    return labels->data ? check_labels(dataset, labels, labels_path ? labels_path : inputs_path, classes)
                        : PT_OK;
}

pt_status pt_dataset_fit(pt_dataset *dataset, pt_label_form form, int64_t vocabulary) {
    const pt_data_options *options = dataset->options;
    dataset->form = form;
    int64_t outputs = pt_shape_last(form.output), classes = options->classes > 0 ? options->classes : outputs;
    if (form.kind == PT_CLASS_LABELS && classes > outputs)
        return PT_REFUSE("data.classes is %s, but the model's last layer has only %s",
                         pt_text_number(classes).text, pt_text_counted(outputs, "output").text);
    if (options->source == PT_SYNTHETIC)
        return options->only_shapes
                   ? PT_OK
                   : pt_synthetic_generate(dataset, dataset->train.count + dataset->test.count,
                                           pt_min(classes, vocabulary));
    PT_TRY(check_pair(dataset, &dataset->train_inputs, options->train, &dataset->train_labels,
                      options->train_labels, classes, vocabulary));
    return check_pair(dataset, &dataset->test_inputs, options->test, &dataset->test_labels,
                      options->test_labels, classes, vocabulary);
}

int64_t pt_dataset_resident_bytes(const pt_dataset *dataset) {
    const pt_array *arrays[] = {&dataset->train_inputs, &dataset->train_labels, &dataset->test_inputs,
                                &dataset->test_labels};
    int64_t bytes = 0;
    for (size_t i = 0; i < sizeof arrays / sizeof(pt_array *); i++) {
        const pt_file *file = &arrays[i]->storage;
        bytes += file->mapped ? pt_system_resident_bytes_at(file->bytes) : file->size;
    }
    return bytes;
}

void pt_dataset_close(pt_dataset *dataset) {
    pt_array_close(&dataset->train_inputs);
    pt_array_close(&dataset->train_labels);
    pt_array_close(&dataset->test_inputs);
    pt_array_close(&dataset->test_labels);
}
