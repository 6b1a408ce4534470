#include "runtime/data/normalize.h"

#include "runtime/data/sample.h"
#include "runtime/data/storage/paging.h"

#include <float.h>
#include <math.h>
#include <string.h>

typedef enum { NONE, STANDARD, IMAGENET, LISTED } rule;

/* Statistics come from evenly spread rows where there are more than these. */
enum { MOST_PHOTOS = 1024, MOST_PAGED_ROWS = 1 << 20, MOST_ELEMENTS = 1 << 28, MOST_CHECKED = 1 << 22 };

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
    double *deviations;
    double (
        *sums)[3]; /* for each channel: its first value, and the sums of the differences and their squares */
} moments;

static pt_status add_row(const moments *moments, int64_t row, bool is_first) {
    const pt_dataset *dataset = moments->dataset;
    if (moments->is_of_labels)
        pt_sample_read_labels(dataset, &dataset->train_set, row, NULL, moments->sample);
    else
        PT_TRY(pt_sample_read_input(dataset, &dataset->train_set, row, NULL, moments->sample));
    for (int64_t channel = 0; channel < moments->channels && is_first; channel++)
        moments->sums[channel][0] = moments->sample[channel * moments->run];
    for (int64_t first = 0, channel = 0; first < moments->size; first += moments->run) {
        double *sums = moments->sums[channel];
        for (int64_t i = first; i < first + moments->run; i++) {
            double difference = moments->sample[i] - sums[0];
            sums[1] += difference;
            sums[2] += difference * difference;
        }
        channel = channel + 1 < moments->channels ? channel + 1 : 0;
    }
    return PT_OK;
}

/* The rows are read with `scaling`, whose deviations are 1, and what is found is added to its means. */
static pt_status add_rows(const moments *moments, pt_scaling *scaling, double *deviations) {
    const pt_samples *train = &moments->dataset->train;
    bool decodes = train->set->kind == PT_PHOTO_ROWS && !moments->is_of_labels;
    int64_t rows = pt_min(train->count, decodes ? MOST_PHOTOS : pt_divide_up(MOST_ELEMENTS, moments->size));
    rows = train->set->is_paged ? pt_min(rows, MOST_PAGED_ROWS) : rows;
    memset(moments->sums, 0, (size_t)moments->channels * sizeof *moments->sums);
    for (int64_t i = 0; i < rows; i++)
        PT_TRY(add_row(moments, pt_samples_row(train, pt_range_piece(train->count, rows, i).first), i == 0));
    double count = (double)rows * (double)moments->size / (double)moments->channels;
    for (int64_t channel = 0; channel < moments->channels; channel++) {
        const double *sums = moments->sums[channel];
        double offset = sums[1] / count;
        scaling->means.items[channel] += sums[0] + offset;
        deviations[channel] = sqrt(fmax(sums[2] / count - offset * offset, 0));
    }
    return PT_OK;
}

/* Values that lie close together far from 0, as times do, are told apart only once they are centred. */
static bool needs_second_look(const moments *moments, const pt_scaling *scaling) {
    const pt_sample_set *set = &moments->dataset->train_set;
    bool is_far = false;
    for (int64_t channel = 0; channel < moments->channels; channel++)
        is_far |= fabs(scaling->means.items[channel]) > 8 * moments->deviations[channel];
    return is_far && (moments->is_of_labels || set->kind != PT_PHOTO_ROWS) &&
           pt_sample_is_wide(moments->dataset, moments->is_of_labels ? &set->labels : &set->inputs);
}

static pt_status take_moments(moments *moments, pt_scaling *scaling) {
    if (moments->channels > PT_MAX_COLUMNS)
        return PT_REFUSE("data.normalize = standard takes up to %s, and these data have %s; set it to none",
                         pt_text_counted(PT_MAX_COLUMNS, "column").text,
                         pt_text_number(moments->channels).text);
    PT_NEW(moments->sample, moments->size);
    PT_NEW(moments->sums, moments->channels);
    PT_NEW(moments->deviations, moments->channels);
    scaling->run = moments->run;
    for (int64_t channel = 0; channel < moments->channels; channel++)
        PT_TRY(add_pair(scaling, 0, 1));
    PT_TRY(add_rows(moments, scaling, moments->deviations));
    if (needs_second_look(moments, scaling))
        PT_TRY(add_rows(moments, scaling, moments->deviations));
    for (int64_t channel = 0; channel < moments->channels; channel++)
        scaling->deviations.items[channel] =
            moments->deviations[channel] > 0 ? moments->deviations[channel] : 1;
    return PT_OK;
}

static pt_status measure(moments moments, pt_scaling *scaling) {
    if (moments.dataset->options->lacks_training_data)
        return PT_REFUSE("data.normalize = standard needs the statistics of the training data, and these "
                         "weights record none; give them as MEAN/STD");
    pt_status status = take_moments(&moments, scaling);
    free(moments.sample);
    free(moments.sums);
    free(moments.deviations);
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
        dataset->form.is_bounded || dataset->options->only_shapes ||
        (dataset->options->inherited && !dataset->options->has_new_head))
        return PT_OK;
    dataset->schema.hides_label_scaling = dataset->options->normalize.count == 0;
    return measure((moments){dataset, true, labels, channels, labels / channels}, &dataset->schema.labels);
}

static pt_status standardize(pt_dataset *dataset) {
    pt_schema *schema = &dataset->schema;
    moments inputs = {dataset, false, pt_shape_count(dataset->shape)};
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
    if (dataset->options->inherited && !is_as_trained && !dataset->input_change)
        dataset->input_change = "data.normalize scales them otherwise";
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

static pt_status find_default(const pt_dataset *dataset, rule *rule, pt_scaling *listed) {
    const pt_data_options *options = dataset->options;
    const pt_words *expected = &options->photo_scaling;
    *rule = dataset->train_set.kind == PT_TABLE_ROWS && (!options->has_init || dataset->input_change)
                ? STANDARD
                : NONE;
    if (*rule == STANDARD || expected->count == 0 || dataset->shape.rank != 3)
        return PT_OK;
    int channels = strchr(expected->items[0], '/') ? expected->count : 3;
    return channels == dataset->shape.size[0] ? parse(expected, rule, listed) : PT_OK;
}

static pt_status choose(pt_dataset *dataset, pt_scaling *listed) {
    const pt_data_options *options = dataset->options;
    const pt_schema *schema = &dataset->schema;
    fit_inherited(dataset);
    if (options->is_resumed)
        return PT_OK;
    rule rule;
    if (options->normalize.count > 0)
        PT_TRY(parse(&options->normalize, &rule, listed));
    else if (options->inherited && !(dataset->input_change && dataset->train_set.kind == PT_TABLE_ROWS))
        return dataset->rescales_labels ? standardize_labels(dataset) : PT_OK;
    else
        PT_TRY(find_default(dataset, &rule, listed));
    if (rule != STANDARD)
        return adopt_listed(dataset, rule, listed);
    if (options->inherited && schema->inputs.means.count == 0 && !dataset->has_tokens &&
        !dataset->input_change)
        dataset->input_change = "data.normalize is standard, and they weren't scaled";
    if (options->inherited && options->is_trained)
        return PT_OK;
    return standardize(dataset);
}

typedef struct {
    double lowest, highest, error; /* the largest that rounding to a float makes */
} column_span;

static void measure_spans(pt_scan *scan, int64_t rows, int64_t width, column_span *spans) {
    for (column_span *span = spans; span < spans + width; span++)
        *span = (column_span){INFINITY, -INFINITY};
    for (int64_t row = 0, index = 0; row < rows; row++)
        for (column_span *span = spans; span < spans + width; span++) {
            double value = pt_scan_at(scan, index++);
            *span = (column_span){fmin(span->lowest, value), fmax(span->highest, value),
                                  fmax(span->error, fabs(value - (float)value))};
        }
}

/* Refuses a column of doubles that isn't centred, and whose values a float can hardly tell apart. */
static pt_status check_digits(const pt_sample_set *set, const pt_columns *columns, bool are_labels) {
    const pt_array *cells = are_labels ? &set->labels : &set->inputs;
    int64_t width = cells->shape.size[1];
    if (cells->type != PT_F64 || cells->shape.rank != 2 || width > MOST_CHECKED)
        return PT_OK;
    column_span *spans;
    PT_NEW(spans, width);
    measure_spans(&(pt_scan){set, cells}, pt_min(cells->shape.size[0], MOST_CHECKED / width), width, spans);
    const pt_column *column = columns->items;
    pt_status status = PT_OK;
    for (int64_t place = 0; place < width && status == PT_OK; place++) {
        column_span span = spans[place];
        while (column && (are_labels ? column->role != PT_LABELS : !pt_column_is_input(column)))
            column++;
        if (span.highest > span.lowest && span.error > (span.highest - span.lowest) / 1000 &&
            span.error > 1e-4)
            status =
                PT_REFUSE("%s: column '%s' lies between %.15g and %.15g, which 32 bits can't tell well "
                          "apart; set data.normalize = standard, or count it from a nearer start",
                          are_labels ? set->labels_path : set->path,
                          column ? column->name : pt_text_number(place + 1).text, span.lowest, span.highest);
        column = column ? column + 1 : NULL;
    }
    free(spans);
    return status;
}

static pt_status check_unscaled(const pt_dataset *dataset) {
    const pt_sample_set *set = &dataset->train_set;
    const pt_schema *schema = &dataset->schema;
    const pt_columns none = {0},
                     *of_labels = schema->label_columns.count > 0 ? &schema->label_columns : &schema->columns;
    if (pt_data_are_settled(dataset->options) || dataset->options->only_shapes || schema->is_format_1)
        return PT_OK;
    if (schema->inputs.means.count == 0)
        PT_TRY(check_digits(set, set->kind == PT_TABLE_ROWS ? &schema->columns : &none, false));
    return schema->labels.means.count > 0
               ? PT_OK
               : check_digits(set, pt_set_has_lines(set) ? of_labels : &none, true);
}

pt_status pt_normalization_choose(pt_dataset *dataset) {
    pt_scaling listed = {0};
    pt_status status = choose(dataset, &listed);
    pt_scaling_destroy(&listed);
    return status == PT_OK ? check_unscaled(dataset) : status;
}
