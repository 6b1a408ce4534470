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

enum { TRAIN_LOSS, TEST_LOSS, ACCURACY, RMSE, MAE, THROUGHPUT, LEARNING_RATE, RESUMES, SERIES };

typedef struct {
    double step, value;
} point;

typedef struct {
    const char *event, *key;
    point *points;
    int count;
} series;

typedef struct {
    double low, high, tick;
} axis;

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
    fprintf(page, "<g class=%s><polyline points='", strcmp(series->event, "train") == 0 ? "train" : "test");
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

static void draw_chart(FILE *page, const char *title, const series *all, int kind, int count) {
    const series *first = &all[kind], *resumes = &all[RESUMES];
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
    for (const point *resume = resumes->points; resume < resumes->points + resumes->count; resume++)
        pt_page_resume_mark(page, x_of(steps, resume->value), TOP, HEIGHT - BOTTOM, resume->value);
    for (int i = 0; i < count; i++)
        draw_series(page, &first[i], steps, values);
    fputs("</svg></figure>\n", page);
}

pt_status pt_page_curves(FILE *page, const char *metrics_path) {
    series all[SERIES] = {{"train", "loss"}, {"eval", "loss"},          {"eval", "accuracy"},
                          {"eval", "rmse"},  {"eval", "mae"},           {"train", "samples_per_second"},
                          {"train", "lr"},   {"train", "resumed_after"}};
    pt_status status = pt_page_read_lines(metrics_path, take_line, all);
    for (int i = 0; i < RESUMES; i++)
        thin_out(&all[i], i == THROUGHPUT);
    fputs("<section id=curves><h2>Learning, by step</h2>\n", page);
    if (all[TRAIN_LOSS].count + all[TEST_LOSS].count == 0)
        fputs("<p>Nothing has been logged yet.</p>\n", page);
    else
        pt_page_legend(page, NULL, (const char *[]){"train", all[TEST_LOSS].count > 0 ? "test" : NULL, NULL});
    if (all[RESUMES].count > 0)
        fputs("<p>A dashed line marks where the run was resumed.</p>\n", page);
    fputs("<div class=charts>\n", page);
    draw_chart(page, "Loss", all, TRAIN_LOSS, 2);
    draw_chart(page, "Accuracy", all, ACCURACY, 1);
    draw_chart(page, "RMSE", all, RMSE, 1);
    draw_chart(page, "MAE", all, MAE, 1);
    draw_chart(page, "Throughput, in samples a second", all, THROUGHPUT, 1);
    draw_chart(page, "Learning rate", all, LEARNING_RATE, 1);
    fputs("</div></section>\n", page);
    for (int i = 0; i < SERIES; i++)
        free(all[i].points);
    return status;
}
