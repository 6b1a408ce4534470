#include "launch/train/class_metrics.h"

#include "runtime/data/sample.h"

#include <math.h>

enum { MOST_IN_MATRIX = 128, MOST_LISTED_LABELS = 128 };

/* The sums are a few for each class or label, and then the confusion matrix by true class. */
enum { SAMPLES, CORRECT, GUESSES, SUMS };
enum { SQUARED, ABSOLUTE };

static int count_entries(const pt_label_form *form) {
    return (int)pt_label_form_classes(form);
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
    sums->count = count_entries(form) * (SUMS + (has_matrix(form) ? count_entries(form) : 0));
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
    double deviation = pt_scaling_undo(scaling, index / SUMS, 1) - pt_scaling_undo(scaling, index / SUMS, 0);
    return deviation > 0 ? (index % SUMS == SQUARED ? deviation * deviation : deviation) : 1;
}

static void add_error(const tally *tally, int64_t index, double error) {
    tally->sums[index] += error;
    double units = tally->digits ? error / unit_of(tally->dataset, index) : 0;
    for (int place = 0; tally->digits && place < PT_DIGITS; place++)
        tally->digits[index * PT_DIGITS + place] += pt_digit_of(units, place, tally->scales[place]);
}

static void add_class(const tally *tally, double label, int64_t guess) {
    const pt_label_form *form = &tally->dataset->form;
    if (label == PT_IGNORED_LABEL)
        return;
    int64_t truth = form->kind == PT_PROBABILITY_LABELS ? label > 0.5 : (int64_t)label;
    tally->sums[SUMS * truth + SAMPLES]++;
    tally->sums[SUMS * truth + CORRECT] += guess == truth;
    tally->sums[SUMS * guess + GUESSES]++;
    if (has_matrix(form))
        tally->sums[(SUMS + truth) * count_entries(form) + guess]++;
}

static pt_status add_rows(void *context, int owner, pt_range rows, const float *outputs) {
    const tally *tally = context;
    const pt_dataset *dataset = tally->dataset;
    const pt_sample_set *set = tally->batch->sampler->samples->set;
    int64_t width = pt_shape_count(dataset->form.output);
    for (int64_t index = 0; outputs && index < rows.count; index++, outputs += width) {
        pt_array labels = pt_sample_labels(dataset, set, pt_batch_row(tally->batch, rows.first + index));
        for (int64_t i = 0; i < labels.shape.size[0] && dataset->form.kind != PT_REAL_LABELS; i++)
            add_class(tally, pt_array_at(&labels, i), pt_label_form_guess(&dataset->form, outputs, i));
        for (int64_t i = 0; i < width && dataset->form.kind == PT_REAL_LABELS; i++) {
            double error = pt_scaling_undo(&dataset->schema.labels, i, outputs[i]) - pt_array_at(&labels, i);
            add_error(tally, SUMS * i + SQUARED, error * error);
            add_error(tally, SUMS * i + ABSOLUTE, fabs(error));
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
        squared += session->class_metrics.items[SUMS * i + SQUARED];
        absolute += session->class_metrics.items[SUMS * i + ABSOLUTE];
    }
    *rmse = sqrt(squared / count);
    *mae = absolute / count;
}

void pt_class_metrics_errors(const pt_session *session, double *rmse, double *mae) {
    errors_of(session, (pt_range){0, count_entries(&session->job.dataset.form)}, rmse, mae);
}

/* NaN for a class that neither the labels nor the guesses have. */
static double iou_of(const double *sums) {
    return sums[CORRECT] / (sums[SAMPLES] + sums[GUESSES] - sums[CORRECT]);
}

double pt_class_metrics_mean_iou(const pt_session *session) {
    double total = 0, classes = 0;
    for (int64_t i = 0; i < count_entries(&session->job.dataset.form); i++) {
        double iou = iou_of(session->class_metrics.items + SUMS * i);
        total += isnan(iou) ? 0 : iou;
        classes += !isnan(iou);
    }
    return total / classes;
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
        const double *sums = session->class_metrics.items + SUMS * i;
        json_array_append_new(
            classes,
            json_pack("{s:s, s:I, s:o?, s:o*}", "name",
                      i < names->count ? names->items[i] : pt_phrase_of("%d", (int)i).text, "samples",
                      (json_int_t)sums[SAMPLES], "accuracy", json_real(sums[CORRECT] / sums[SAMPLES]), "iou",
                      pt_label_form_is_mask(&session->job.dataset.form) ? json_real(iou_of(sums)) : NULL));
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
                            describe_matrix(session->class_metrics.items + SUMS * (int64_t)count, count));
}
