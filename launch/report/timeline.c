/* A typical step and the slowest one, on each worker. */
#include "launch/report/page.h"

#include <math.h>
#include <string.h>

enum { WIDTH = 1060, LEFT = 70, FOOT = 18, MOST_ROWS = 256, LABEL_WIDTH = 16, LABEL_HEIGHT = 16 };

static const char *const event_names[] = {"forward",       "loss", "backward", "update",
                                          "communication", "data", "idle",     NULL};

typedef struct {
    const json_t *workers;
    int rows;
    int64_t step;
    double start, seconds;
} timeline;

static double field(const json_t *event, size_t index) {
    return json_number_value(json_array_get(event, index));
}

/* A step's time counts from the end of the one before, so it may begin before its first span. */
static timeline read_timeline(const json_t *run, const char *key) {
    timeline found = {json_object_get(run, key),
                      .step = pt_json_count(run, pt_phrase_of("%s_step", key).text), INFINITY};
    found.rows = (int)pt_min((int64_t)json_array_size(found.workers), MOST_ROWS);
    double end = -INFINITY;
    for (int row = 0; row < found.rows; row++)
        for (size_t i = 0; i < json_array_size(json_array_get(found.workers, (size_t)row)); i++) {
            const json_t *event = json_array_get(json_array_get(found.workers, (size_t)row), i);
            found.start = fmin(found.start, field(event, 2));
            end = fmax(end, field(event, 2) + field(event, 3));
        }
    found.start = fmin(found.start, end - pt_json_number(run, pt_phrase_of("%s_seconds", key).text));
    found.seconds = end - found.start;
    return found;
}

static void draw_event(FILE *page, const json_t *event, int y, int height, double start, double scale) {
    const char *name = json_string_value(json_array_get(event, 0));
    int known = 0;
    while (name && event_names[known + 1] && strcmp(event_names[known], name) != 0)
        known++;
    double x = LEFT + (field(event, 2) - start) * scale, width = field(event, 3) * scale,
           micro_batch = field(event, 1);
    if (!(width >= 0.1) || !event_names[known + 1]) /* idle time is the ground */
        return;
    fprintf(page, "<rect class=%s x=%.1f y=%d width=%.1f height=%d><title>%s%s: %s</title></rect>\n",
            event_names[known], x, y, width, height, event_names[known],
            micro_batch > 0 ? pt_phrase_of(" of micro-batch %.0f", micro_batch).text : "",
            pt_text_milliseconds(field(event, 3)).text);
    if (micro_batch > 0 && width >= LABEL_WIDTH && height >= LABEL_HEIGHT)
        fprintf(page, "<text class=on x=%.1f y=%d text-anchor=middle>%.0f</text>\n", x + width / 2,
                y + height - 6, micro_batch);
}

/* The whole width stands for `span` seconds. */
static void draw_timeline(FILE *page, const char *title, const timeline *step, double span, int first_rank) {
    int row_height = pt_page_row_height(step->rows), height = row_height - (int)pt_max(row_height / 6, 1),
        bottom = step->rows * row_height;
    double scale = (WIDTH - LEFT) / span, end = LEFT + step->seconds * scale;
    fprintf(page,
            "<h3>%s%s, of %s</h3>\n<svg class='timeline%s' role=img aria-label='%s on each worker' "
            "viewBox='0 0 %d %d'>\n",
            title, step->step > 0 ? pt_phrase_of(": step %s", pt_text_number(step->step).text).text : "",
            pt_text_milliseconds(step->seconds).text, height >= LABEL_HEIGHT ? " wide" : "", title, WIDTH,
            bottom + FOOT);
    pt_page_row_labels(page, step->rows, first_rank);
    for (int row = 0; row < step->rows; row++) {
        const json_t *events = json_array_get(step->workers, (size_t)row);
        fprintf(page, "<g><rect class=idle x=%d y=%d width=%.1f height=%d />\n", LEFT, row * row_height,
                end - LEFT, height);
        for (size_t i = 0; i < json_array_size(events); i++)
            draw_event(page, json_array_get(events, i), row * row_height, height, step->start, scale);
        fputs("</g>\n", page);
    }
    fprintf(page, "<text x=%d y=%d>0</text><text x=%.1f y=%d text-anchor=end>%s</text></svg>\n", LEFT,
            bottom + FOOT - 4, end, bottom + FOOT - 4, pt_text_milliseconds(step->seconds).text);
}

void pt_page_timelines(FILE *page, const json_t *run) {
    const double most_on_one_scale = 5;
    timeline typical = read_timeline(run, "timeline"), slowest = read_timeline(run, "slowest_timeline");
    int first_rank = (int)pt_json_count(json_array_get(json_object_get(run, "workers"), 0), "rank");
    if (!(typical.seconds > 0))
        return;
    bool has_both = slowest.seconds > 0,
         shares_scale = has_both && slowest.seconds < most_on_one_scale * typical.seconds;
    double span = shares_scale ? fmax(typical.seconds, slowest.seconds) : typical.seconds;
    pt_page_legend(page, NULL, event_names);
    draw_timeline(page, "A typical step", &typical, span, first_rank);
    if (has_both)
        draw_timeline(page, "The slowest step", &slowest, shares_scale ? span : slowest.seconds, first_rank);
    if (json_array_size(typical.workers) > MOST_ROWS)
        fprintf(page, "<p>The first %d workers are shown.</p>\n", MOST_ROWS);
}
