/* Each worker's time and memory as bars, and one step as a timeline. */
#include "launch/report/page.h"

#include "runtime/memory/ledger.h"

#include <math.h>
#include <string.h>

static void draw_part(FILE *page, const char *name, double share, const char *amount) {
    if (share > 0)
        fprintf(page, "<i class=%s style='width:%.2f%%' title='%s: %s'></i>", name, 100 * fmin(share, 1),
                name, amount);
}

double pt_page_largest_peak(const json_t *workers) {
    double largest = 1;
    for (size_t i = 0; i < json_array_size(workers); i++)
        largest = fmax(largest, pt_json_number(json_array_get(workers, i), "peak_allocated_bytes"));
    return largest;
}

void pt_page_load_legend(FILE *page) {
    pt_page_legend(page, "Time:", (const char *[]){"compute", "communication", "idle", NULL});
    const char *kinds[PT_MEMORY_KINDS + 1] = {0};
    memcpy(kinds, pt_memory_kind_names, sizeof pt_memory_kind_names);
    pt_page_legend(page, "Memory:", kinds);
}

static void draw_time(FILE *page, const json_t *worker) {
    static const char *const names[] = {"compute", "communication", "idle"};
    double seconds[3], total = 0;
    for (int i = 0; i < PT_LENGTH(seconds); i++)
        total += seconds[i] = pt_json_number(worker, pt_phrase_of("%s_seconds", names[i]).text);
    fputs("<td class=wide><div class=bar>", page);
    for (int i = 0; i < PT_LENGTH(seconds); i++)
        draw_part(page, names[i], seconds[i] / total, pt_phrase_of("%.3g s", seconds[i]).text);
    fputs("</div>", page);
    pt_page_cell(page, true, total > 0 ? pt_phrase_of("%.0f%%", 100 * seconds[0] / total).text : "-");
}

void pt_page_load(FILE *page, const json_t *workers, double largest_peak) {
    pt_page_table(page, (const char *[]){"worker", "device", ">samples", "time", ">computing", "peak memory",
                                         "", NULL});
    for (size_t i = 0; i < json_array_size(workers); i++) {
        const json_t *worker = json_array_get(workers, i);
        fputs("\n<tr>", page);
        pt_page_cell(page, false, pt_text_number(pt_json_count(worker, "rank")).text);
        pt_page_cell(
            page, false,
            pt_phrase_of("%s on %s", pt_json_text(worker, "device"), pt_json_text(worker, "host")).text);
        pt_page_cell(page, true, pt_text_number(pt_json_count(worker, "samples")).text);
        draw_time(page, worker);
        fputs("<td class=wide><div class=bar>", page);
        for (int kind = 0; kind < PT_MEMORY_KINDS; kind++) {
            int64_t bytes =
                pt_json_count(json_object_get(worker, "peak_bytes_by_kind"), pt_memory_kind_names[kind]);
            draw_part(page, pt_memory_kind_names[kind], (double)bytes / largest_peak,
                      pt_text_bytes(bytes).text);
        }
        fputs("</div>", page);
        pt_page_cell(page, true, pt_text_bytes(pt_json_count(worker, "peak_allocated_bytes")).text);
    }
    pt_page_end_table(page);
}

enum { WIDTH = 1060, LEFT = 70, ROW = 24, BAR = 20, FOOT = 18, MOST_ROWS = 64, LABEL_WIDTH = 16 };

static const char *const event_names[] = {"forward",       "loss", "backward", "update",
                                          "communication", "idle", NULL};

static double field(const json_t *event, size_t index) {
    return json_number_value(json_array_get(event, index));
}

static void draw_event(FILE *page, const json_t *event, int y, double start, double scale) {
    const char *name = json_string_value(json_array_get(event, 0));
    int known = 0;
    while (name && event_names[known + 1] && strcmp(event_names[known], name) != 0)
        known++;
    double x = LEFT + (field(event, 2) - start) * scale, width = field(event, 3) * scale,
           micro_batch = field(event, 1);
    if (!(width >= 0.1))
        return;
    fprintf(page, "<rect class=%s x=%.1f y=%d width=%.1f height=%d><title>%s%s: %s</title></rect>\n",
            event_names[known], x, y, width, BAR, event_names[known],
            micro_batch > 0 ? pt_phrase_of(" of micro-batch %.0f", micro_batch).text : "",
            pt_text_milliseconds(field(event, 3)).text);
    if (micro_batch > 0 && width >= LABEL_WIDTH)
        fprintf(page, "<text class=on x=%.1f y=%d text-anchor=middle>%.0f</text>\n", x + width / 2,
                y + BAR - 6, micro_batch);
}

void pt_page_timeline(FILE *page, const json_t *timeline) {
    int rows = (int)pt_min((int64_t)json_array_size(timeline), MOST_ROWS);
    double start = INFINITY, end = -INFINITY;
    for (int row = 0; row < rows; row++)
        for (size_t i = 0; i < json_array_size(json_array_get(timeline, (size_t)row)); i++) {
            const json_t *event = json_array_get(json_array_get(timeline, (size_t)row), i);
            start = fmin(start, field(event, 2));
            end = fmax(end, field(event, 2) + field(event, 3));
        }
    if (!(end > start))
        return;
    pt_page_legend(page, NULL, event_names);
    fprintf(page, "<svg class=timeline role=img aria-label='One step on each worker' viewBox='0 0 %d %d'>\n",
            WIDTH, rows * ROW + FOOT);
    for (int row = 0; row < rows; row++) {
        const json_t *events = json_array_get(timeline, (size_t)row);
        fprintf(page, "<text x=0 y=%d>worker %d</text>\n", row * ROW + BAR - 6, row);
        for (size_t i = 0; i < json_array_size(events); i++)
            draw_event(page, json_array_get(events, i), row * ROW, start, (WIDTH - LEFT) / (end - start));
    }
    fprintf(page, "<text x=%d y=%d>0</text><text x=%d y=%d text-anchor=end>%s</text></svg>\n", LEFT,
            rows * ROW + FOOT - 4, WIDTH, rows * ROW + FOOT - 4, pt_text_milliseconds(end - start).text);
    if (json_array_size(timeline) > MOST_ROWS)
        fprintf(page, "<p>The first %d workers are shown.</p>\n", MOST_ROWS);
}
