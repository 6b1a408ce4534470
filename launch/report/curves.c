/* The metrics over the steps, as SVG. */
#include "launch/report/page.h"

#include <math.h>
#include <string.h>

enum {
    WIDTH = 520,
    HEIGHT = 250,
    LEFT = 56,
    RIGHT = 22,
    TOP = 10,
    BOTTOM = 26,
    MOST_POINTS = 500,
    MOST_DOTS = 60
};

enum { TRAIN_LOSS, TEST_LOSS, ACCURACY, MEAN_IOU, RMSE, MAE, THROUGHPUT, LEARNING_RATE, RESUMES, SERIES };

typedef struct {
    double step, value;
} point;

typedef struct {
    const char *event, *key;
    point *points;
    int count;
    const char *class; /* which gives it its colour */
} series;

typedef struct {
    double low, high, tick;
} axis;

static const struct {
    const char *event, *key, *title;
} kinds[SERIES] = {{"train", "loss", "Train loss"},
                   {"eval", "loss", "Test loss"},
                   {"eval", "accuracy", "Accuracy"},
                   {"eval", "mean_iou", "Mean IoU"},
                   {"eval", "rmse", "RMSE"},
                   {"eval", "mae", "MAE"},
                   {"train", "samples_per_second", "Throughput, in samples a second"},
                   {"train", "lr", "Learning rate"},
                   {"train", "resumed_after"}};

static pt_status take_line(void *context, char *line) {
    series *all = context;
    char *workers = strstr(line, ",\"workers\":"); /* most of a line, and its end */
    if (workers)
        memcpy(workers, "}", sizeof "}");
    json_t *event = json_loads(line, 0, NULL); /* the last line of a run under way may be torn */
    point found[SERIES];
    for (int i = 0; i < SERIES; i++)
        found[i] =
            (point){pt_json_number(event, "step"), strcmp(pt_json_text(event, "event"), all[i].event) == 0
                                                       ? pt_json_number(event, all[i].key)
                                                       : NAN};
    json_decref(event);
    for (int i = 0; i < SERIES; i++)
        if (fabs(found[i].step) < 1e18 && fabs(found[i].value) < 1e100) {
            PT_GROW(all[i].points, all[i].count);
            all[i].points[all[i].count++] = found[i];
        }
    return PT_OK;
}

/* Many points become the means of their runs; for rates, work over time. */
static void thin_out(series *series, bool are_rates) {
    if (series->count <= MOST_POINTS)
        return;
    for (int index = 0; index < MOST_POINTS; index++) {
        pt_range run = pt_range_piece(series->count, MOST_POINTS, index);
        double sum = 0;
        for (int64_t i = run.first; i < run.first + run.count; i++)
            sum += are_rates ? 1 / series->points[i].value : series->points[i].value;
        series->points[index] = (point){series->points[run.first + run.count - 1].step,
                                        are_rates ? (double)run.count / sum : sum / (double)run.count};
    }
    series->count = MOST_POINTS;
}

/* Widened to round ticks, of 1, 2 or 5 times a power of ten. */
static axis axis_over(double low, double high, double least_tick) {
    double span = fmax(high - low, fmax(fabs(high) * 1e-2, 1e-9)), power = pow(10, floor(log10(span / 5))),
           rough = span / 5 / power;
    double tick = fmax(power * (rough > 5 ? 10 : rough > 2 ? 5 : 2), least_tick);
    axis axis = {floor(low / tick) * tick, ceil(high / tick) * tick, tick};
    axis.high = fmax(axis.high, axis.low + tick);
    return axis;
}

static double x_of(axis steps, double step) {
    return LEFT + (WIDTH - LEFT - RIGHT) * (step - steps.low) / (steps.high - steps.low);
}

static double y_of(axis values, double value) {
    return HEIGHT - BOTTOM - (HEIGHT - TOP - BOTTOM) * (value - values.low) / (values.high - values.low);
}

static void draw_axes(FILE *page, axis steps, axis values) {
    for (int i = 0; values.low + (i - 0.5) * values.tick < values.high; i++) {
        double value = (round(values.low / values.tick) + i) * values.tick, y = y_of(values, value);
        fprintf(page, "<line x1=%d x2=%d y1=%.1f y2=%.1f /><text x=%d y=%.1f text-anchor=end>%s</text>\n",
                LEFT, WIDTH - RIGHT, y, y, LEFT - 6, y + 4, pt_page_figure(value).text);
    }
    for (int i = 0; i * steps.tick <= steps.high; i++)
        fprintf(page, "<text x=%.1f y=%d text-anchor=middle>%s</text>\n", x_of(steps, i * steps.tick),
                HEIGHT - 8, pt_page_figure(i * steps.tick).text);
}

static void draw_series(FILE *page, const series *series, axis steps, axis values) {
    fprintf(page, "<g class=%s><polyline points='", series->class);
    for (const point *next = series->points; next < series->points + series->count; next++)
        fprintf(page, "%.1f,%.1f ", x_of(steps, next->step), y_of(values, next->value));
    fputs("'/>\n", page);
    for (const point *next = series->points;
         next < series->points + series->count && series->count <= MOST_DOTS; next++)
        fprintf(page, "<circle cx=%.1f cy=%.1f r=%s><title>step %.0f: %.6g</title></circle>\n",
                x_of(steps, next->step), y_of(values, next->value), series->event[0] == 't' ? "2" : "3",
                next->step, next->value);
    fputs("</g>\n", page);
}

/* `first` is followed by the others on the chart, and is of that kind. */
static void draw_chart(FILE *page, const char *title, int kind, const series *first, int count,
                       const series *resumes) {
    double low = kind >= THROUGHPUT ? 0 : INFINITY, high = -INFINITY, last_step = 1;
    for (const series *next = first; next < first + count; next++)
        for (int i = 0; i < next->count; i++) {
            low = fmin(low, next->points[i].value);
            high = fmax(high, next->points[i].value);
            last_step = fmax(last_step, next->points[i].step);
        }
    if (low > high)
        return;
    axis steps = axis_over(0, last_step, 1), values = axis_over(low, high, 0);
    steps.high = last_step;
    fprintf(page,
            "<figure><figcaption><b>%s</b></figcaption><svg role=img aria-label='%s' viewBox='0 0 %d %d'>\n",
            title, title, WIDTH, HEIGHT);
    draw_axes(page, steps, values);
    for (int i = 0; resumes && i < resumes->count; i++)
        pt_page_resume_mark(page, x_of(steps, resumes->points[i].value), TOP, HEIGHT - BOTTOM,
                            resumes->points[i].value);
    for (int i = 0; i < count; i++)
        draw_series(page, &first[i], steps, values);
    fputs("</svg></figure>\n", page);
}

/* A line of the metrics tells of a resume, but a later restart may have cut that line away. */
static pt_status add_restarts(series *resumes, const json_t *restarts) {
    for (size_t i = 0; i < json_array_size(restarts); i++) {
        double step = (double)pt_json_count(json_array_get(restarts, i), "step");
        int known = 0;
        while (known < resumes->count && resumes->points[known].value != step)
            known++;
        if (known < resumes->count)
            continue;
        PT_GROW(resumes->points, resumes->count);
        resumes->points[resumes->count++] = (point){step, step};
    }
    return PT_OK;
}

static pt_status read_series(const char *metrics_path, series all[SERIES]) {
    for (int i = 0; i < SERIES; i++)
        all[i] = (series){kinds[i].event, kinds[i].key,
                          .class = strcmp(kinds[i].event, "train") == 0 ? "train" : "test"};
    PT_TRY(pt_page_read_lines(metrics_path, take_line, all));
    for (int i = 0; i < RESUMES; i++)
        thin_out(&all[i], i == THROUGHPUT);
    return PT_OK;
}

pt_status pt_page_curves(FILE *page, const char *metrics_path, const json_t *restarts) {
    series all[SERIES];
    pt_status status = read_series(metrics_path, all);
    if (status == PT_OK)
        status = add_restarts(&all[RESUMES], restarts);
    fputs("<section id=curves><h2>Learning, by step</h2>\n", page);
    if (all[TRAIN_LOSS].count + all[TEST_LOSS].count == 0)
        fputs("<p>Nothing has been logged yet.</p>\n", page);
    else
        pt_page_legend(page, NULL, (const char *[]){"train", all[TEST_LOSS].count > 0 ? "test" : NULL, NULL});
    if (all[RESUMES].count > 0)
        fputs("<p>A dashed line marks where the run was resumed or restarted.</p>\n", page);
    fputs("<div class=charts>\n", page);
    draw_chart(page, "Loss", TRAIN_LOSS, all, 2, &all[RESUMES]);
    for (int kind = ACCURACY; kind < RESUMES; kind++)
        draw_chart(page, kinds[kind].title, kind, &all[kind], 1, &all[RESUMES]);
    fputs("</div></section>\n", page);
    for (int i = 0; i < SERIES; i++)
        free(all[i].points);
    return status;
}

pt_status pt_page_compared_curves(FILE *page, const pt_words *folders) {
    series by_kind[SERIES][PT_MOST_COMPARED] = {0}, all[SERIES];
    pt_phrase classes[PT_MOST_COMPARED];
    pt_status status = PT_OK;
    for (int run = 0; run < folders->count && status == PT_OK; run++) {
        status = read_series(pt_path_in(folders->items[run], "metrics.jsonl").text, all);
        classes[run] = pt_phrase_of("run%d", run);
        for (int kind = 0; kind < SERIES; kind++) {
            by_kind[kind][run] = all[kind];
            by_kind[kind][run].class = classes[run].text;
        }
    }
    fputs("<div class=charts>\n", page);
    for (int kind = 0; kind < RESUMES && status == PT_OK; kind++)
        draw_chart(page, kinds[kind].title, kind, by_kind[kind], folders->count, NULL);
    fputs("</div>\n", page);
    for (int kind = 0; kind < SERIES; kind++)
        for (int run = 0; run < folders->count; run++)
            free(by_kind[kind][run].points);
    return status;
}
