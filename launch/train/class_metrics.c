#include "launch/train/class_metrics.h"

#include "runtime/data/sample.h"

#include <math.h>

enum { MOST_IN_MATRIX = 128, MOST_LISTED_LABELS = 128 };

/* The sums are a pair for each class or label, and then the confusion matrix by true class. */
enum { SAMPLES, CORRECT };
enum { SQUARED, ABSOLUTE };

static int count_entries(const pt_label_form *form) {
    return form->kind == PT_PROBABILITY_LABELS ? 2 : (int)form->output.size[0];
}

static bool has_matrix(const pt_label_form *form) {
    return form->kind != PT_REAL_LABELS && count_entries(form) <= MOST_IN_MATRIX;
}

/* In pieces, sums of errors are exact, and so the same whichever workers had which rows. Their digits follow
 * the sums. */
static bool has_digits(const pt_session *session) {
    return session->plan.layout.pieces > 0 && session->job.dataset.form.kind == PT_REAL_LABELS;
}

pt_status pt_class_metrics_begin(pt_session *session) {
    const pt_label_form *form = &session->job.dataset.form;
    pt_reals *sums = &session->class_metrics;
    free(sums->items);
    sums->count = count_entries(form) * (2 + (has_matrix(form) ? count_entries(form) : 0));
    PT_NEW(sums->items, sums->count * (has_digits(session) ? 1 + PT_DIGITS : 1));
    return PT_OK;
}

typedef struct {
    const pt_dataset *dataset;
    const pt_batch *batch;
    double *sums, *digits; /* the latter may be NULL */
    double scales[PT_DIGITS];
} tally;

/* Of a sum's digits: they go by the label's deviation, since they have a least place. */
static double unit_of(const pt_dataset *dataset, int64_t index) {
    const pt_scaling *scaling = &dataset->schema.labels;
    double deviation = pt_scaling_undo(scaling, index / 2, 1) - pt_scaling_undo(scaling, index / 2, 0);
    return deviation > 0 ? (index % 2 == SQUARED ? deviation * deviation : deviation) : 1;
}

static void add_error(const tally *tally, int64_t index, double error) {
    tally->sums[index] += error;
    double units = tally->digits ? error / unit_of(tally->dataset, index) : 0;
    for (int place = 0; tally->digits && place < PT_DIGITS; place++)
        tally->digits[index * PT_DIGITS + place] += pt_digit_of(units, place, tally->scales[place]);
}

static void add_class(const tally *tally, double label, const float *outputs) {
    const pt_label_form *form = &tally->dataset->form;
    if (label == PT_IGNORED_LABEL)
        return;
    bool is_binary = form->kind == PT_PROBABILITY_LABELS;
    int64_t count = count_entries(form), truth = is_binary ? label > 0.5 : (int64_t)label,
            guess = is_binary && outputs[0] > 0;
    for (int i = 1; i < count && !is_binary; i++)
        guess = outputs[i] > outputs[guess] ? i : guess;
    tally->sums[2 * truth + SAMPLES]++;
    tally->sums[2 * truth + CORRECT] += guess == truth;
    if (has_matrix(form))
        tally->sums[(2 + truth) * count + guess]++;
}

static pt_status add_rows(void *context, int owner, pt_range rows, const float *outputs) {
    const tally *tally = context;
    const pt_dataset *dataset = tally->dataset;
    const pt_sample_set *set = tally->batch->sampler->samples->set;
    int64_t width = dataset->form.output.size[0];
    for (int64_t index = 0; outputs && index < rows.count; index++, outputs += width) {
        pt_array labels = pt_sample_labels(dataset, set, pt_batch_row(tally->batch, rows.first + index));
        if (dataset->form.kind != PT_REAL_LABELS)
            add_class(tally, pt_array_at(&labels, 0), outputs);
        for (int64_t i = 0; i < width && dataset->form.kind == PT_REAL_LABELS; i++) {
            double error = pt_scaling_undo(&dataset->schema.labels, i, outputs[i]) - pt_array_at(&labels, i);
            add_error(tally, 2 * i + SQUARED, error * error);
            add_error(tally, 2 * i + ABSOLUTE, fabs(error));
        }
    }
    return PT_OK;
}

pt_status pt_class_metrics_add(pt_session *session, const pt_step_result *result) {
    const pt_reals *sums = &session->class_metrics;
    tally tally = {&session->job.dataset, &result->batch, sums->items,
                   has_digits(session) ? sums->items + sums->count : NULL};
    for (int place = 0; place < PT_DIGITS; place++)
        tally.scales[place] = pt_digit_scale(place);
    return pt_session_visit_outputs(session, result, add_rows, &tally);
}

pt_status pt_class_metrics_end(pt_session *session) {
    const pt_reals *sums = &session->class_metrics;
    PT_TRY(pt_world_all_reduce(session->world, sums->items,
                               sums->count * (has_digits(session) ? 1 + PT_DIGITS : 1)));
    for (int64_t i = 0; i < sums->count && has_digits(session); i++)
        sums->items[i] =
            unit_of(&session->job.dataset, i) * pt_digits_total(sums->items + sums->count + i * PT_DIGITS, 1);
    return PT_OK;
}

static void errors_of(const pt_session *session, pt_range labels, double *rmse, double *mae) {
    double squared = 0, absolute = 0, count = (double)(labels.count * session->job.test.samples->count);
    for (int64_t i = labels.first; i < labels.first + labels.count; i++) {
        squared += session->class_metrics.items[2 * i + SQUARED];
        absolute += session->class_metrics.items[2 * i + ABSOLUTE];
    }
    *rmse = sqrt(squared / count);
    *mae = absolute / count;
}

void pt_class_metrics_errors(const pt_session *session, double *rmse, double *mae) {
    errors_of(session, (pt_range){0, count_entries(&session->job.dataset.form)}, rmse, mae);
}

static json_t *describe_labels(const pt_session *session, int count) {
    json_t *labels = json_array();
    for (int i = 0, place = 0; i < count; i++) {
        const char *name = pt_schema_next_label(&session->job.dataset.schema, &place);
        double rmse, mae;
        errors_of(session, (pt_range){i, 1}, &rmse, &mae);
        json_array_append_new(labels,
                              json_pack("{s:s, s:o?, s:o?}", "name", name ? name : pt_phrase_of("%d", i).text,
                                        "rmse", json_real(rmse), "mae", json_real(mae)));
    }
    return labels;
}

static json_t *describe_classes(const pt_session *session, int count) {
    const pt_words *names = &session->job.dataset.schema.classes;
    json_t *classes = json_array();
    for (int64_t i = 0; i < count; i++) {
        const double *sums = session->class_metrics.items + 2 * i;
        json_array_append_new(classes,
                              json_pack("{s:s, s:I, s:o?}", "name",
                                        i < names->count ? names->items[i] : pt_phrase_of("%d", (int)i).text,
                                        "samples", (json_int_t)sums[SAMPLES], "accuracy",
                                        json_real(sums[CORRECT] / sums[SAMPLES])));
    }
    return classes;
}

static json_t *describe_matrix(const double *counts, int count) {
    json_t *matrix = json_array();
    for (int truth = 0; truth < count; truth++) {
        json_t *row = json_array();
        for (int guess = 0; guess < count; guess++)
            json_array_append_new(row, json_integer((json_int_t)*counts++));
        json_array_append_new(matrix, row);
    }
    return matrix;
}

void pt_class_metrics_describe(const pt_session *session, json_t *document) {
    const pt_label_form *form = &session->job.dataset.form;
    int count = count_entries(form);
    if (!session->class_metrics.items)
        return;
    if (form->kind != PT_REAL_LABELS)
        json_object_set_new(document, "classes", describe_classes(session, count));
    else if (count <= MOST_LISTED_LABELS)
        json_object_set_new(document, "labels", describe_labels(session, count));
    if (has_matrix(form))
        json_object_set_new(document, "confusion",
                            describe_matrix(session->class_metrics.items + 2 * (int64_t)count, count));
}
