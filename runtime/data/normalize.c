#include "runtime/data/normalize.h"

#include "runtime/data/sample.h"

#include <float.h>
#include <math.h>
#include <string.h>

typedef enum { NONE, STANDARD, IMAGENET, LISTED } rule;

/* Statistics come from evenly spread rows where there are more than these. */
enum { MOST_PHOTOS = 1024, MOST_ELEMENTS = 1 << 28 };

static pt_status add_pair(pt_scaling *scaling, double mean, double deviation) {
    PT_GROW(scaling->means.items, scaling->means.count);
    PT_GROW(scaling->deviations.items, scaling->deviations.count);
    scaling->means.items[scaling->means.count++] = mean;
    scaling->deviations.items[scaling->deviations.count++] = deviation;
    return PT_OK;
}

static pt_status parse_pair(const char *word, pt_scaling *scaling) {
    const char *slash = strchr(word, '/');
    if (!slash)
        return PT_REFUSE(
            "'%s' is not MEAN/STD; write a pair for each channel, as in 0.49/0.25, 0.48/0.24, 0.45/0.26",
            word);
    double mean, deviation;
    pt_phrase first = pt_phrase_of("%.*s", (int)(slash - word), word);
    PT_TRY(pt_parse_real(pt_text_trim(first.text), (pt_bounds){-FLT_MAX, FLT_MAX}, &mean));
    PT_TRY(pt_parse_real(slash + 1, (pt_bounds){FLT_MIN, FLT_MAX}, &deviation));
    return add_pair(scaling, mean, deviation);
}

static pt_status parse(const pt_words *words, rule *rule, pt_scaling *listed) {
    static const char *const choices[] = {"none", "standard", "imagenet", "MEAN/STD", NULL};
    int index = LISTED;
    if (words->count == 1 && !strchr(words->items[0], '/'))
        PT_TRY(pt_parse_choice(words->items[0], choices, &index));
    *rule = index;
    for (int i = 0; i < words->count && index == LISTED; i++)
        PT_TRY(parse_pair(words->items[i], listed));
    return PT_OK;
}

pt_status pt_normalization_check(const pt_words *words) {
    pt_scaling listed = {0};
    pt_status status = parse(words, &(rule){NONE}, &listed);
    pt_scaling_destroy(&listed);
    return status;
}

/* What is scaled alike: an image's channel, or else a column. */
static int64_t count_channels(const pt_dataset *dataset, int64_t *run) {
    pt_shape shape = dataset->shape;
    bool is_grey = shape.rank == 2 && dataset->train_set.inputs.type == PT_U8;
    int64_t channels = shape.rank > 2 ? shape.size[0] : is_grey ? 1 : pt_shape_last(shape);
    *run = shape.rank > 2 || is_grey ? pt_shape_count(shape) / channels : 1;
    return channels;
}

typedef struct {
    const pt_dataset *dataset;
    bool is_of_labels;
    int64_t size, channels, run; /* of a sample */
    float *sample;
    double (
        *sums)[3]; /* for each channel: its first value, and the sums of the differences and their squares */
} census;

static pt_status add_row(const census *census, int64_t row, bool is_first) {
    const pt_dataset *dataset = census->dataset;
    if (census->is_of_labels)
        pt_sample_read_labels(dataset, &dataset->train_set, row, census->sample);
    else
        PT_TRY(pt_sample_read_input(dataset, &dataset->train_set, row, NULL, census->sample));
    for (int64_t channel = 0; channel < census->channels && is_first; channel++)
        census->sums[channel][0] = census->sample[channel * census->run];
    for (int64_t first = 0, channel = 0; first < census->size; first += census->run) {
        double *sums = census->sums[channel];
        for (int64_t i = first; i < first + census->run; i++) {
            double difference = census->sample[i] - sums[0];
            sums[1] += difference;
            sums[2] += difference * difference;
        }
        channel = channel + 1 < census->channels ? channel + 1 : 0;
    }
    return PT_OK;
}

static pt_status take_census(census *census, pt_scaling *scaling) {
    const pt_samples *train = &census->dataset->train;
    if (census->channels > PT_MAX_COLUMNS)
        return PT_REFUSE("data.normalize = standard takes up to %s, and these data have %s",
                         pt_text_counted(PT_MAX_COLUMNS, "column").text,
                         pt_text_number(census->channels).text);
    PT_NEW(census->sample, census->size);
    PT_NEW(census->sums, census->channels);
    bool decodes = train->set->kind == PT_PHOTO_ROWS && !census->is_of_labels;
    int64_t rows = pt_min(train->count, decodes ? MOST_PHOTOS : pt_divide_up(MOST_ELEMENTS, census->size));
    for (int64_t i = 0; i < rows; i++)
        PT_TRY(add_row(census, pt_samples_row(train, pt_range_piece(train->count, rows, i).first), i == 0));
    double count = (double)rows * (double)census->size / (double)census->channels;
    for (int64_t channel = 0; channel < census->channels; channel++) {
        const double *sums = census->sums[channel];
        double offset = sums[1] / count, variance = sums[2] / count - offset * offset;
        PT_TRY(add_pair(scaling, sums[0] + offset, variance > 0 ? sqrt(variance) : 1));
    }
    scaling->run = census->run;
    return PT_OK;
}

static pt_status measure(census census, pt_scaling *scaling) {
    if (census.dataset->options->lacks_training_data)
        return PT_REFUSE("data.normalize = standard needs the statistics of the training data, and these "
                         "weights record none; give them as MEAN/STD");
    pt_status status = take_census(&census, scaling);
    free(census.sample);
    free(census.sums);
    return status;
}

/* A rare category would otherwise become a huge input. */
static void leave_categories_alone(const pt_columns *columns, pt_scaling *scaling) {
    for (int i = 0, input = 0; i < columns->count; i++)
        for (int j = 0; j < columns->items[i].means.count; j++, input++)
            if (columns->items[i].role == PT_CATEGORIES) {
                scaling->means.items[input] = 0;
                scaling->deviations.items[input] = 1;
            }
}

static pt_status standardize_labels(pt_dataset *dataset) {
    int64_t labels = pt_label_form_count(&dataset->form),
            channels = dataset->form.output.rank > 1 ? 1 : labels;
    if (dataset->schema.labels.means.count > 0 || dataset->form.kind != PT_REAL_LABELS ||
        dataset->options->only_shapes)
        return PT_OK;
    return measure((census){dataset, true, labels, channels, labels / channels}, &dataset->schema.labels);
}

static pt_status standardize(pt_dataset *dataset) {
    pt_schema *schema = &dataset->schema;
    census inputs = {dataset, false, pt_shape_count(dataset->shape)};
    inputs.channels = count_channels(dataset, &inputs.run);
    if (schema->inputs.means.count == 0 && !dataset->has_tokens && !dataset->options->only_shapes) {
        PT_TRY(measure(inputs, &schema->inputs));
        if (dataset->train_set.kind == PT_TABLE_ROWS && dataset->shape.rank == 1)
            leave_categories_alone(&schema->columns, &schema->inputs);
    }
    return standardize_labels(dataset);
}

static pt_status adopt_listed(pt_dataset *dataset, rule rule, pt_scaling *listed) {
    static const double imagenet[][2] = {{0.485, 0.229}, {0.456, 0.224}, {0.406, 0.225}};
    for (int i = 0; i < 3 && rule == IMAGENET; i++)
        PT_TRY(add_pair(listed, imagenet[i][0], imagenet[i][1]));
    int64_t channels = count_channels(dataset, &listed->run);
    if (listed->means.count > 0 && dataset->has_tokens)
        return PT_REFUSE("tokens can't be scaled; remove data.normalize");
    if (listed->means.count > 1 && listed->means.count != channels)
        return PT_REFUSE("data.normalize is for %d channels, but samples of shape %s have %s",
                         listed->means.count, pt_shape_text(dataset->shape).text,
                         pt_text_number(channels).text);
    pt_scaling *own = &dataset->schema.inputs;
    size_t bytes = (size_t)listed->means.count * sizeof(double);
    bool is_as_trained =
        own->means.count == listed->means.count &&
        (bytes == 0 || (memcmp(own->means.items, listed->means.items, bytes) == 0 &&
                        memcmp(own->deviations.items, listed->deviations.items, bytes) == 0));
    if (dataset->options->inherited && !is_as_trained)
        pt_notify(dataset->options->once,
                  "data.normalize scales the inputs otherwise than they were when the weights were trained");
    pt_scaling_destroy(own);
    *own = *listed;
    *listed = (pt_scaling){0};
    return PT_OK;
}

/* Inherited statistics hold for images of another size too, and for nothing else that differs. */
static void fit_inherited(pt_dataset *dataset) {
    pt_schema *schema = &dataset->schema;
    int64_t run, channels = count_channels(dataset, &run);
    if (schema->inputs.means.count == 1 || schema->inputs.means.count == channels)
        schema->inputs.run = run;
    else if (pt_shape_count(schema->shape) != pt_shape_count(dataset->shape))
        pt_scaling_destroy(&schema->inputs);
    if (dataset->form.kind != PT_REAL_LABELS)
        pt_scaling_destroy(&schema->labels);
}

static pt_status choose(pt_dataset *dataset, pt_scaling *listed) {
    const pt_data_options *options = dataset->options;
    fit_inherited(dataset);
    rule rule = options->expects_imagenet && dataset->shape.rank == 3 && dataset->shape.size[0] == 3
                    ? IMAGENET
                    : NONE;
    if (options->normalize.count > 0)
        PT_TRY(parse(&options->normalize, &rule, listed));
    else if (options->inherited)
        return dataset->rescales_labels ? standardize_labels(dataset) : PT_OK;
    if (rule != STANDARD)
        return adopt_listed(dataset, rule, listed);
    if (options->inherited && !options->changes_model &&
        dataset->schema.inputs.means.count + dataset->schema.labels.means.count == 0)
        return PT_REFUSE("data.normalize is standard, but these weights were trained on data that weren't "
                         "scaled; remove it");
    return standardize(dataset);
}

pt_status pt_normalization_choose(pt_dataset *dataset) {
    pt_scaling listed = {0};
    pt_status status = choose(dataset, &listed);
    pt_scaling_destroy(&listed);
    return status;
}
