#include "runtime/data/builder.h"

#include "runtime/data/builtin/synthetic.h"
#include "runtime/data/holdout.h"
#include "runtime/data/image/augment.h"
#include "runtime/data/labels.h"
#include "runtime/data/normalize.h"
#include "runtime/data/sources.h"
#include "runtime/data/table/table.h"
#include "runtime/data/text/windows.h"

#include "runtime/data/text/passages.h"
#include <math.h>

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

static pt_status inherit_schema(pt_dataset *dataset) {
    const pt_data_options *options = dataset->options;
    if (options->inherited)
        PT_TRY(pt_schema_read(&dataset->schema, options->inherited));
    static const char *const losses[] = {"cross_entropy", "mse", "bce"};
    if (options->inherited && options->is_trained && dataset->schema.label_kind != options->label_kind)
        return PT_REFUSE(
            "these weights were trained with train.loss = %s, not %s; use their run's config.ini",
            losses[dataset->schema.label_kind], losses[options->label_kind]);
    dataset->rescales_labels = options->has_new_head && dataset->schema.labels.means.count > 0;
    if (options->has_new_head)
        pt_schema_forget_labels(&dataset->schema);
    if (!options->inherited)
        dataset->schema.framing = options->framing;
    if (!options->inherited && options->is_trained && options->known_classes.count > 0)
        PT_TRY(pt_labels_take_known_classes(dataset));
    dataset->learns_classes =
        dataset->schema.classes.count == 0 && !(options->inherited && pt_data_are_settled(options));
    pt_schema *schema = &dataset->schema;
    schema->case_rule = pt_dataset_case_rule(dataset);
    if (options->inherited && options->background == PT_ON_BLACK && schema->background != PT_ON_BLACK)
        dataset->input_change = "data.background is black";
    if (options->background == PT_ON_BLACK)
        schema->background = PT_ON_BLACK;
    return PT_OK;
}

static pt_status load_public_data(pt_dataset *dataset, const pt_listener *listener) {
    const pt_data_options *options = dataset->options;
    pt_labelled_arrays arrays = {0};
    pt_status status = pt_catalog_load(options->source, listener, &arrays);
    dataset->train_set = (pt_sample_set){
        .path = "the data set", .labels_path = "the data set", arrays.train_inputs, arrays.train_labels};
    dataset->test_set = (pt_sample_set){
        .path = "the test set", .labels_path = "the test set", arrays.test_inputs, arrays.test_labels};
    if (!options->is_resumed) {
        pt_words_destroy(&dataset->schema.classes);
        dataset->schema.classes = arrays.class_names;
        dataset->schema.are_classes_numbered = arrays.class_names.count > 0;
    } else {
        pt_words_destroy(&arrays.class_names);
    }
    dataset->shape = pt_data_source_shape(options->source);
    return status;
}

static pt_sample_set supplied_set(const pt_supplier *supplier, int64_t count) {
    return (pt_sample_set){.kind = PT_SUPPLIED_ROWS,
                           .path = "the source",
                           .labels_path = "the source",
                           .inputs.shape = pt_shape_of_batch(count, supplier->shape)};
}

static pt_status load_training_data(pt_dataset *dataset, const pt_listener *listener) {
    const pt_data_options *options = dataset->options;
    if (options->supplier) {
        dataset->train_set = supplied_set(options->supplier, options->supplier->train_count);
        dataset->test_set = supplied_set(options->supplier, options->supplier->test_count);
        return PT_OK;
    }
    if (options->source == PT_OWN_FILES)
        return options->train || options->train_labels
                   ? pt_source_load(dataset, false)
                   : PT_REFUSE("the config names no data: set data.dataset, or data.train");
    if (options->train || options->train_labels || options->test || options->test_labels)
        return PT_REFUSE("data.dataset and files of your own (data.train, data.test) are both set; keep one");
    if (options->source != PT_SYNTHETIC)
        return load_public_data(dataset, listener);
    int64_t context = options->context > 0 ? options->context : options->text_context;
    if (options->shape.rank == 0 && !(options->has_tokens && context > 0))
        return PT_REFUSE("synthetic data need data.shape, the shape of one sample, such as 784 or 1,28,28");
    dataset->shape = options->shape.rank > 0 ? options->shape : PT_SHAPE(context);
    return PT_OK;
}

static pt_shape shape_of_rows(const pt_dataset *dataset, const pt_sample_set *set) {
    if (set->kind == PT_TABLE_ROWS)
        return PT_SHAPE(pt_table_width(&dataset->schema.columns));
    if (set->kind == PT_PHOTO_ROWS)
        return dataset->shape;
    return set->inputs.shape.rank > 1 ? pt_shape_of_sample(set->inputs.shape) : PT_SHAPE(1);
}

static pt_status settle_shape(pt_dataset *dataset) {
    const pt_data_options *options = dataset->options;
    if (options->source == PT_OWN_FILES)
        dataset->shape = shape_of_rows(dataset, &dataset->train_set);
    if (options->shape.rank > 0 && !is_a_view_of(options->shape, dataset->shape))
        return PT_REFUSE("data.shape %s doesn't fit the data, whose samples have shape %s%s",
                         pt_shape_text(options->shape).text, pt_shape_text(dataset->shape).text,
                         pt_shape_count(options->shape) == pt_shape_count(dataset->shape)
                             ? "; it only reshapes flat rows, and an image's is channels, height, width. For "
                               "another order, transpose them first"
                             : "");
    if (options->shape.rank > 0)
        dataset->shape = options->shape;
    return PT_OK;
}

/* Images may have another size, and sequences another length. */
static pt_status check_trained_shape(pt_dataset *dataset) {
    const pt_data_options *options = dataset->options;
    pt_shape trained = dataset->schema.shape, own = dataset->shape;
    if (!options->inherited || options->has_new_stem || options->has_new_head || dataset->has_tokens ||
        pt_shape_equal(own, trained))
        return PT_OK;
    if (is_a_view_of(own, trained) && options->shape.rank == 0)
        dataset->shape = trained;
    else if (own.rank != trained.rank ||
             (own.rank > 2 ? own.size[0] != trained.size[0] : pt_shape_last(own) != pt_shape_last(trained)))
        return PT_REFUSE("the weights were trained on samples of shape %s, and these have the shape %s",
                         pt_shape_text(trained).text, pt_shape_text(own).text);
    return PT_OK;
}

static pt_input_range range_of(const pt_sample_set *set) {
    if (set->kind == PT_PHOTO_ROWS || set->inputs.type == PT_U8)
        return PT_BYTES;
    for (int64_t i = 0; set->inputs.data && i < pt_min(pt_shape_count(set->inputs.shape), 64 * PT_KIB); i++)
        if (fabs(pt_array_at(&set->inputs, i)) > 16)
            return PT_LARGE_NUMBERS;
    return PT_SMALL_NUMBERS;
}

static pt_status check_range(const pt_dataset *dataset, const pt_sample_set *set) {
    pt_input_range own = range_of(set), trained = dataset->schema.range;
    if (dataset->has_tokens || own == trained || own == PT_SMALL_NUMBERS || trained == PT_SMALL_NUMBERS)
        return PT_OK;
    return PT_REFUSE("%s: %s images or bytes (uint8), which are divided by 255, and %s large numbers, which "
                     "aren't; save both in one type",
                     set->path, own == PT_BYTES ? "it holds" : "the training data were",
                     own == PT_BYTES ? "the training data were" : "it holds");
}

static pt_status check_inputs(pt_dataset *dataset) {
    const pt_data_options *options = dataset->options;
    PT_TRY(check_trained_shape(dataset));
    if (options->inherited && !options->has_new_stem)
        PT_TRY(check_range(dataset, &dataset->train_set));
    dataset->schema.range = range_of(&dataset->train_set);
    return PT_OK;
}

static pt_status load_test_data(pt_dataset *dataset) {
    const pt_data_options *options = dataset->options;
    const pt_sample_set *train = &dataset->train_set, *test = &dataset->test_set;
    PT_TRY(pt_source_load(dataset, true));
    dataset->test.count = test->inputs.shape.size[0];
    if ((train->kind == PT_RECORD_ROWS) != (test->kind == PT_RECORD_ROWS))
        return PT_REFUSE("only one of %s and %s has records; give both as JSONL", options->train,
                         options->test);
    if ((train->kind == PT_PASSAGE_ROWS) != (test->kind == PT_PASSAGE_ROWS))
        return PT_REFUSE("only one of %s and %s has texts to classify", options->train, options->test);
    if (test->kind == PT_RECORD_ROWS || test->kind == PT_PASSAGE_ROWS)
        return PT_OK;
    pt_shape found = shape_of_rows(dataset, test), own = shape_of_rows(dataset, train);
    if (!is_a_view_of(found, own.rank <= 1 ? dataset->shape : own))
        return PT_REFUSE("%s has samples of shape %s, but those of %s have shape %s", options->test,
                         pt_shape_text(found).text, options->train, pt_shape_text(own).text);
    return check_range(dataset, test);
}

static pt_status check_probabilities(const pt_dataset *dataset) {
    const pt_reals *shares = &dataset->options->probabilities;
    const pt_sample_set *set = &dataset->train_set;
    int sources = (int)pt_max(set->source_paths.count, 1);
    double total = 0;
    for (int i = 0; i < shares->count; i++)
        total += shares->items[i];
    if (shares->count == 0 || dataset->options->is_trained)
        return PT_OK;
    if (shares->count != sources)
        return PT_REFUSE("data.probabilities lists %d, but data.train has %s", shares->count,
                         pt_text_counted(sources, "source").text);
    if (sources > 1 && !set->sources)
        return PT_REFUSE("data.probabilities mixes texts, tokens, records or arrays, and these are tables");
    return total > 0 ? PT_OK : PT_REFUSE("data.probabilities are all 0");
}

pt_status pt_dataset_open(pt_dataset *dataset, const pt_data_options *options, uint64_t seed,
                          const pt_listener *listener) {
    *dataset = (pt_dataset){.options = options, .seed = seed, .has_tokens = options->has_tokens};
    PT_TRY(inherit_schema(dataset));
    PT_TRY(load_training_data(dataset, listener));
    if (dataset->learns_classes && options->known_classes.count > 0 && options->source == PT_OWN_FILES)
        PT_TRY(pt_labels_take_known_classes(dataset));
    dataset->learns_classes = false;
    PT_TRY(check_probabilities(dataset));
    PT_TRY(pt_holdout_divide(dataset));
    if (dataset->learns_columns)
        PT_TRY_AT(pt_table_learn(dataset), "%s", options->train);
    bool has_records = dataset->train_set.kind == PT_RECORD_ROWS;
    if (!has_records && dataset->train_set.kind != PT_PASSAGE_ROWS)
        PT_TRY(settle_shape(dataset));
    PT_TRY(check_inputs(dataset));
    if (options->source == PT_OWN_FILES && (options->test || options->test_labels))
        PT_TRY(load_test_data(dataset));
    if (dataset->train_set.kind == PT_PASSAGE_ROWS)
        PT_TRY(pt_passages_choose_shape(dataset));
    if (has_records) {
        PT_TRY(pt_windows_choose_context(dataset));
        PT_TRY(pt_windows_make(dataset));
    }
    if (!pt_data_are_settled(options) || options->is_branch)
        dataset->schema.text_tokens = dataset->train_set.tokens;
    if (!options->is_trained)
        PT_TRY_AT(pt_augmentation_choose(dataset), "data.augment");
    return PT_OK;
}

static pt_status check_records(const pt_dataset *dataset, int64_t vocabulary) {
    if (dataset->form.kind != PT_CLASS_LABELS ||
        pt_label_form_count(&dataset->form) != dataset->shape.size[0])
        return PT_REFUSE("records teach the next token, so the model must score that at each place, under "
                         "cross_entropy; its output has the shape %s",
                         pt_shape_text(dataset->form.output).text);
    for (int which = 0; which < 2 && !dataset->options->only_shapes; which++)
        PT_TRY(pt_windows_check(which == 0 ? &dataset->train_set : &dataset->test_set, vocabulary));
    return PT_OK;
}

pt_status pt_dataset_fit(pt_dataset *dataset, pt_label_form form, int64_t vocabulary) {
    const pt_data_options *options = dataset->options;
    dataset->form = form;
    int64_t outputs = pt_shape_last(form.output), classes = options->classes > 0 ? options->classes : outputs;
    if (form.kind == PT_CLASS_LABELS && classes > outputs)
        return PT_REFUSE("data.classes is %s, but the model's last layer has only %s",
                         pt_text_number(classes).text, pt_text_counted(outputs, "output").text);
    dataset->classes = classes;
    dataset->vocabulary = vocabulary;
    bool has_records = dataset->train_set.kind == PT_RECORD_ROWS;
    if (has_records)
        PT_TRY(check_records(dataset, pt_min(classes, vocabulary)));
    else if (options->source != PT_SYNTHETIC)
        PT_TRY(pt_labels_check(dataset));
    else if (!options->only_shapes)
        PT_TRY(pt_synthetic_generate(dataset, dataset->train.count + dataset->test.count,
                                     pt_min(classes, vocabulary)));
    if (options->supplier || has_records)
        dataset->ignores_labels = form.kind == PT_CLASS_LABELS; /* for all that is known */
    PT_TRY_ALLOCATION(dataset->label_room = calloc((size_t)pt_label_form_count(&form), sizeof(double)));
    PT_TRY_AT(pt_augmentation_fit_labels(dataset), "data.augment");
    PT_TRY(pt_normalization_choose(dataset));
    dataset->schema.shape = dataset->shape;
    dataset->schema.label_kind = form.kind;
    dataset->schema.has_pixel_classes = form.has_pixel_classes;
    return PT_OK;
}
