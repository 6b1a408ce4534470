#include "runtime/data/holdout.h"

#include "runtime/data/content.h"
#include "runtime/data/format_1.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_SYNTHETIC_SAMPLES = 4096 };

#define USE_TEST_DATA "; give rows that they never saw as data.test, in place of data.validation"

/* The earlier copies of a row count as the ones that trained. */
static pt_status mark_seen(const pt_dataset *dataset, const pt_samples *all, int32_t *asked, bool *is_seen) {
    for (int64_t place = 0; place < all->count; place++) {
        uint64_t hash;
        PT_TRY(pt_content_hash_row(dataset, pt_samples_row(all, place), &hash));
        is_seen[place] = pt_row_record_take(&dataset->schema.trained_rows, hash, asked);
    }
    return PT_OK;
}

/* Moves the last rows that weren't seen to the end. */
static pt_status redraw(pt_dataset *dataset, pt_samples *all, bool *is_seen, int64_t *held_out) {
    int64_t wanted = *held_out, first = all->count;
    for (*held_out = 0; first > 0 && *held_out < wanted;)
        *held_out += !is_seen[--first];
    if (first == all->count - wanted && *held_out == wanted)
        return PT_OK;
    if (dataset->schema.trained_rows.bound > 0)
        return PT_REFUSE(
            "these weights were trained on some of the rows that data.validation would hold out; set it and "
            "data.samples as they were, on the same file, or"
            " give rows that they never saw as data.test");
    if (*held_out == 0)
        return PT_REFUSE("these weights were trained on every row%s" USE_TEST_DATA,
                         all->set->sources ? "" : pt_phrase_of(" of %s", all->set->path).text);
    if (*held_out < wanted && !dataset->options->is_resumed)
        pt_notify(dataset->options->once, "%s held out, not %s: these weights were trained on all the others",
                  pt_text_counted(*held_out, "row").text, pt_text_number(wanted).text);
    if (!dataset->redrawn_rows)
        PT_NEW(dataset->redrawn_rows, dataset->train.count);
    int64_t *rows = dataset->redrawn_rows + all->first_row;
    for (int64_t place = 0, trains = 0, tests = all->count - *held_out; place < all->count; place++)
        rows[place >= first && !is_seen[place] ? tests++ : trains++] = pt_samples_row(all, place);
    all->rows = rows;
    return PT_OK;
}

/* Most often the rows that the seed holds out are new, and the others needn't be read. */
static pt_status find_any_seen(const pt_dataset *dataset, const pt_samples *all, int64_t held_out,
                               int32_t *asked, bool *has_any) {
    for (int64_t place = all->count - held_out; place < all->count && !*has_any; place++) {
        uint64_t hash;
        PT_TRY(pt_content_hash_row(dataset, pt_samples_row(all, place), &hash));
        *has_any = pt_row_record_take(&dataset->schema.trained_rows, hash, asked);
    }
    memset(asked, 0, (size_t)dataset->schema.trained_rows.count * sizeof *asked);
    return PT_OK;
}

static pt_status avoid_seen_rows(pt_dataset *dataset, pt_samples *all, int64_t *held_out) {
    int32_t *asked = calloc((size_t)dataset->schema.trained_rows.count + 1, sizeof *asked);
    bool *is_seen = calloc((size_t)all->count, sizeof *is_seen), has_any = false;
    pt_status status = asked && is_seen ? find_any_seen(dataset, all, *held_out, asked, &has_any)
                                        : PT_FAIL("out of host memory");
    if (status == PT_OK && has_any)
        status = mark_seen(dataset, all, asked, is_seen);
    if (status == PT_OK && has_any)
        status = redraw(dataset, all, is_seen, held_out);
    free(asked);
    free(is_seen);
    return status;
}

/* Where the rows can't be known again, only the share can be compared. That says nothing of other data, which
 * a fine-tuning may have. */
static pt_status compare_shares(const pt_dataset *dataset, bool is_same_data) {
    double then = dataset->schema.validation;
    if (dataset->options->validation <= then)
        return PT_OK;
    if (is_same_data)
        return PT_REFUSE(
            "these weights were trained with data.validation = %g, so they have seen some of these test "
            "samples; set it to at most that, or give rows that they never saw as data.test",
            then);
    pt_notify(
        dataset->options->once,
        "these weights don't record which rows they were trained on, so these data are taken to be others");
    return PT_OK;
}

/* Where a few rows stand again and again, one that is equal to a trained row needn't be that row. */
static bool tells_rows_apart(const pt_row_record *record) {
    return record->exists && 4 * pt_row_record_count_distinct(record) >= record->count;
}

/* Text put before the tail that is held out shifts its windows. A few of them recur in any text, so it takes
 * an unbroken run of them, at one shift, to show that the tail has trained. */
static pt_status check_shifted_windows(const pt_dataset *dataset, const pt_samples *all, int64_t held_out) {
    enum { RUN = 12, MOST_TOKENS_HASHED = 1 << 27 };
    const pt_row_record *record = &dataset->schema.trained_rows;
    int64_t context = pt_array_row_size(&all->set->inputs), first = all->count - held_out,
            count = pt_min(held_out - 1, pt_max(MOST_TOKENS_HASHED / context / context, RUN));
    int64_t needed = record->bound > 0 ? 3 : pt_max(pt_min(count, RUN), 3);
    for (int64_t shift = 1; shift < context; shift++)
        for (int64_t place = first, run = 0; place < first + count; place++) {
            uint64_t hash = pt_content_hash_window(all->set, pt_samples_row(all, place), shift);
            if (record->bound > 0 && hash >= record->bound)
                continue;
            run = pt_row_record_has(record, hash) ? run + 1 : 0;
            if (run == needed)
                return PT_REFUSE("these weights were trained on the end of the text, which data.validation "
                                 "would hold out" USE_TEST_DATA);
        }
    return PT_OK;
}

static pt_status respect_weights(pt_dataset *dataset, pt_samples *all, int64_t *held_out) {
    const pt_data_options *options = dataset->options;
    const pt_schema *schema = &dataset->schema;
    const pt_sample_set *set = &dataset->train_set;
    if (!options->inherited || options->only_shapes ||
        (options->is_resumed && !options->is_branch && !schema->trained_rows.has_redrawn))
        return PT_OK;
    bool is_cut_anew = set->kind == PT_TEXT_ROWS && set->tokens == schema->text_tokens &&
                       pt_array_row_size(&set->inputs) != pt_shape_count(schema->shape);
    if (tells_rows_apart(&schema->trained_rows) && set->inputs.data && !is_cut_anew) {
        if (set->kind == PT_TEXT_ROWS && set->tokens != schema->text_tokens)
            PT_TRY(check_shifted_windows(dataset, all, *held_out));
        return avoid_seen_rows(dataset, all, held_out);
    }
    pt_sameness table = pt_format_1_compare_table(dataset);
    if (table == PT_OTHER_ROWS && options->is_trained)
        return PT_REFUSE("these weights don't record which rows they were trained on, and %s isn't as it was "
                         "then" USE_TEST_DATA,
                         set->path);
    return compare_shares(dataset, options->is_trained || is_cut_anew || table == PT_SAME_ROWS);
}

static pt_permutation order_of(const pt_dataset *dataset, int64_t rows) {
    return pt_permutation_of(pt_random_for((uint64_t)dataset->schema.seed, "validation", "", 0), rows);
}

/* A text's windows are parts of one whole, so its tail is held out. */
static pt_status hold_out(pt_dataset *dataset, pt_samples *train, pt_samples *test) {
    const pt_data_options *options = dataset->options;
    int64_t rows = train->count, held_out = pt_max(llround(options->validation * (double)rows), 1);
    if (held_out >= rows)
        return PT_REFUSE("data.validation = %g leaves none of %s to train on", options->validation,
                         pt_text_counted(rows, "sample").text);
    if (train->order.count == 0 && train->set->kind != PT_TEXT_ROWS)
        train->order = order_of(dataset, rows);
    PT_TRY(respect_weights(dataset, train, &held_out));
    train->count = rows - held_out;
    *test = *train;
    test->first = rows - held_out;
    test->count = held_out;
    return PT_OK;
}

/* Each holds out its own share, so that a branch with another mixture still tests on what never trained. */
static pt_status divide_sources(pt_dataset *dataset) {
    const pt_sample_set *set = &dataset->train_set;
    pt_samples *trains = dataset->source_samples[0], *tests = dataset->source_samples[1];
    pt_samples train = {set, .sources = trains, set->source_count},
               test = {set, .sources = tests, set->source_count};
    if (dataset->options->samples > 0)
        return PT_REFUSE("data.samples takes the first rows of one source, and data.train lists %d",
                         set->source_count);
    for (int i = 0; i < set->source_count; i++) {
        trains[i] = (pt_samples){set, set->sources[i].rows.count, .first_row = set->sources[i].rows.first};
        if (dataset->options->validation > 0)
            PT_TRY_AT(hold_out(dataset, &trains[i], &tests[i]), "%s", set->sources[i].path);
        train.count += trains[i].count;
        test.count += tests[i].count;
    }
    dataset->train = train;
    dataset->test = test.count > 0 ? test : dataset->test;
    return PT_OK;
}

pt_status pt_holdout_divide(pt_dataset *dataset) {
    const pt_data_options *options = dataset->options;
    const pt_sample_set *set = &dataset->train_set;
    pt_schema *schema = &dataset->schema;
    int64_t present = options->source == PT_SYNTHETIC ? DEFAULT_SYNTHETIC_SAMPLES : set->inputs.shape.size[0];
    if (options->source != PT_SYNTHETIC && options->samples > present)
        return PT_REFUSE("data.samples is %s, but the training data have only %s",
                         pt_text_number(options->samples).text, pt_text_number(present).text);
    int64_t rows = options->samples > 0 ? options->samples : present;
    dataset->train = (pt_samples){set, rows};
    dataset->test = (pt_samples){&dataset->test_set, dataset->test_set.inputs.shape.size[0]};
    if (schema->validation == 0) /* else the seed that held rows out for the weights draws the same again */
        schema->seed = (int64_t)dataset->seed;
    if (set->kind == PT_PHOTO_ROWS && rows < present) /* they come sorted by class */
        dataset->train.order = order_of(dataset, present);
    if (options->validation > 0 && (dataset->test.count > 0 || options->test))
        return PT_REFUSE("data.validation holds training samples out for want of test data, and these data "
                         "have some; remove it");
    if (set->sources)
        PT_TRY(divide_sources(dataset));
    else if (options->validation > 0)
        PT_TRY(hold_out(dataset, &dataset->train, &dataset->test));
    if (!pt_data_are_settled(options) || options->is_branch) {
        schema->validation = options->validation;
        schema->trained_rows.has_redrawn = dataset->redrawn_rows != NULL;
    }
    return PT_OK;
}
