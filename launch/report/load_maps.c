/* Heat maps of the workers against time: their load, and their GPUs' sensors. */
#include "launch/report/page.h"
#include "runtime/base/math/statistics.h"

#include <math.h>
#include <string.h>

#define MOST_PARSED_BYTES (16 * PT_MIB)

enum {
    WIDTH = 1060,
    LEFT = 70,
    FOOT = 18,
    MOST_ROWS = 256,
    MOST_COLUMNS = 120,
    FEWEST_COLUMNS = 30,
    MOST_CELLS = 3840
};

enum { COMPUTE, HELD_UP, CLOCK, TEMPERATURE, POWER, UTILISATION, MAPS };

typedef struct {
    const char *id, *title, *key, *unit; /* the key is a GPU's */
    double low, high; /* of the colours, unless the values go beyond; NaN to go by them alone */
} map;

static const map maps[MAPS] = {
    {"compute", "Compute time, over the median worker's", NULL, "&times;", 1, 1.25},
    {"held-up", "Time paused, or waiting for data", NULL, "%", 0, 20},
    {"clock", "SM clock", "sm_clock_mhz", " MHz", NAN, NAN},
    {"temperature", "Temperature", "temperature_celsius", " &deg;C", NAN, NAN},
    {"power", "Power", "power_watts", " W", NAN, NAN},
    {"utilisation", "Utilisation", "utilisation", "%", 0, 100},
};

/* Some train lines in a row, added up. */
typedef struct {
    int64_t last_step, resumed_after;
    struct {
        double sums[MAPS], weights[MAPS];
    } cells[MOST_ROWS];
} column;

typedef struct {
    int64_t lines, seen, stride; /* train lines that have workers */
    int rows, column_count;
    column *columns;
} grid;

static pt_status count_line(void *context, char *line) {
    grid *grid = context;
    int workers = 0;
    for (const char *rest = line; (rest = strstr(rest, "{\"rank\":")); rest++)
        workers++;
    grid->lines += workers > 0;
    grid->rows = (int)pt_min(pt_max(grid->rows, workers), MOST_ROWS);
    return PT_OK;
}

/* Of a line. All workers count against it, so that a longer compute shows even where none is idle. */
static double longest_time(const json_t *workers) {
    double longest = 0;
    for (size_t i = 0; i < json_array_size(workers); i++) {
        const json_t *worker = json_array_get(workers, i);
        longest = fmax(longest, pt_json_number(worker, "compute_seconds") +
                                    pt_json_number(worker, "communication_seconds") +
                                    pt_json_number(worker, "idle_seconds"));
    }
    return longest;
}

static void add_worker(column *column, int row, const json_t *worker, double seconds) {
    double compute = pt_json_number(worker, "compute_seconds"),
           held_up = fmin(pt_json_number(worker, "batch_wait_seconds") +
                              fmax(pt_json_number(worker, "paused_seconds"), 0),
                          seconds);
    for (int kind = 0; kind < MAPS && seconds > 0; kind++) {
        double value = kind == COMPUTE   ? compute / seconds
                       : kind == HELD_UP ? 100 * held_up / seconds
                                         : pt_json_number(json_object_get(worker, "gpu"), maps[kind].key);
        if (isfinite(value * seconds)) {
            column->cells[row].sums[kind] += value * seconds;
            column->cells[row].weights[kind] += seconds;
        }
    }
}

static pt_status add_line(void *context, char *line) {
    grid *grid = context;
    if (!strstr(line, "{\"rank\":") ||
        grid->seen == grid->lines) /* a run under way may have written more by now */
        return PT_OK;
    column *column = &grid->columns[grid->seen * grid->column_count / grid->lines];
    if (grid->seen++ % grid->stride != 0 && column->last_step > 0 && !strstr(line, "\"resumed_after\""))
        return PT_OK;
    json_t *event = json_loads(line, 0, NULL), *workers = json_object_get(event, "workers");
    column->last_step = pt_max(column->last_step, pt_json_count(event, "step"));
    column->resumed_after = pt_max(column->resumed_after, pt_json_count(event, "resumed_after"));
    double seconds = longest_time(workers);
    for (int row = 0; row < pt_min(grid->rows, (int64_t)json_array_size(workers)); row++)
        add_worker(column, row, json_array_get(workers, (size_t)row), seconds);
    json_decref(event);
    return PT_OK;
}

/* NaN for a worker that wasn't there. Of two, the median is the faster. */
static void read_column(const column *column, int rows, int kind, double *values) {
    double sorted[MOST_ROWS];
    int count = 0;
    for (int row = 0; row < rows; row++) {
        values[row] = column->cells[row].sums[kind] / column->cells[row].weights[kind];
        if (values[row] > 0)
            sorted[count++] = values[row];
    }
    double median = pt_lower_median(sorted, count);
    for (int row = 0; row < rows && kind == COMPUTE && count > 0; row++)
        values[row] /= median;
}

/* From pale to red, as the value gets worse. */
static pt_phrase colour_of(double badness) {
    static const int pale[] = {226, 234, 246}, red[] = {190, 30, 45};
    pt_phrase colour = {"#"};
    for (int i = 0; i < PT_LENGTH(pale); i++)
        pt_phrase_append(&colour, "%02x",
                         (unsigned)lround(pale[i] + (red[i] - pale[i]) * fmin(fmax(badness, 0), 1)));
    return colour;
}

/* Returns false where there is nothing to show. A sensor's range is wide enough that its noise stays pale. */
static bool find_range(const grid *grid, int kind, double *good, double *bad) {
    const double least_span = 0.2, noticeable_percent = 2, most_ratio = 3;
    double values[MOST_ROWS], low = INFINITY, high = -INFINITY;
    for (int index = 0; index < grid->column_count; index++) {
        read_column(&grid->columns[index], grid->rows, kind, values);
        for (int row = 0; row < grid->rows; row++) {
            low = fmin(low, values[row]);
            high = fmax(high, values[row]);
        }
    }
    if (low > high || (kind == COMPUTE && grid->rows == 1) || (kind == HELD_UP && high < noticeable_percent))
        return false;
    low = isnan(maps[kind].low) ? low : maps[kind].low;
    high = fmax(kind == COMPUTE ? fmin(high, most_ratio) : high, maps[kind].high);
    bool is_more_better = kind == CLOCK || kind == POWER || kind == UTILISATION;
    *good = is_more_better ? high : low;
    *bad = is_more_better ? fmin(low, high * (1 - least_span)) : fmax(high, low * (1 + least_span));
    return true;
}

static pt_phrase round_figure(double value) {
    return pt_page_figure(value < 10 ? round(value * 100) / 100 : round(value));
}

static void draw_map(FILE *page, const grid *grid, int kind) {
    const map *map = &maps[kind];
    double good, bad, values[MOST_ROWS], width = (double)(WIDTH - LEFT) / grid->column_count;
    if (!find_range(grid, kind, &good, &bad))
        return;
    int height = pt_page_row_height(grid->rows), bottom = grid->rows * height;
    fprintf(page,
            "<h3>%s</h3><p class=legend><span><i style='--c:%s'></i>%s%s</span><span><i "
            "style='--c:%s'></i>%s%s</span></p>\n"
            "<svg class=heat id=%s role=img aria-label=\"%s, by worker and step\" viewBox='0 0 %d %d'>\n",
            map->title, colour_of(0).text, round_figure(good).text, map->unit, colour_of(1).text,
            round_figure(bad).text, map->unit, map->id, map->title, WIDTH, bottom + FOOT);
    pt_page_row_labels(page, grid->rows, 0);
    for (int index = 0; index < grid->column_count; index++) {
        const column *column = &grid->columns[index];
        read_column(column, grid->rows, kind, values);
        for (int row = 0; row < grid->rows; row++)
            if (isfinite(values[row]))
                fprintf(page,
                        "<rect x=%.1f y=%d width=%.1f height=%d style=--c:%s><title>worker %d, to step %lld: "
                        "%s%s</title></rect>\n",
                        LEFT + index * width, row * height, width + 0.1, height - (height > 3),
                        colour_of((values[row] - good) / (bad - good)).text, row,
                        (long long)column->last_step, round_figure(values[row]).text, map->unit);
        if (column->resumed_after > 0)
            pt_page_resume_mark(page, LEFT + index * width, 0, bottom + 4, (double)column->resumed_after);
        if ((grid->column_count - 1 - index) % (grid->column_count / 8 + 1) == 0)
            fprintf(page, "<text x=%.1f y=%d text-anchor=end>%s</text>\n", LEFT + (index + 1) * width,
                    bottom + FOOT - 4, pt_text_number(column->last_step).text);
    }
    fputs("</svg>\n", page);
}

static void draw_maps(FILE *page, const grid *grid) {
    bool has_any = false;
    for (int kind = 0; kind < MAPS; kind++)
        has_any |= find_range(grid, kind, &(double){0}, &(double){0});
    if (!has_any)
        return;
    fputs("<section id=history><h2>Workers, by step</h2>\n", page);
    if (grid->stride > 1)
        fprintf(page, "<p>These go by one train line in %lld.</p>\n", (long long)grid->stride);
    if (grid->rows == MOST_ROWS)
        fprintf(page, "<p>The first %d workers are shown.</p>\n", MOST_ROWS);
    for (int kind = 0; kind < MAPS; kind++)
        draw_map(page, grid, kind);
    fputs("</section>\n", page);
}

pt_status pt_page_load_maps(FILE *page, const char *metrics_path) {
    int64_t bytes = 0;
    pt_path_stamp(metrics_path, &bytes);
    grid grid = {.stride = 1 + bytes / MOST_PARSED_BYTES};
    PT_TRY(pt_page_read_lines(metrics_path, count_line, &grid));
    if (grid.lines == 0)
        return PT_OK;
    grid.column_count =
        (int)pt_min(grid.lines, pt_min(pt_max(MOST_CELLS / grid.rows, FEWEST_COLUMNS), MOST_COLUMNS));
    PT_NEW(grid.columns, grid.column_count);
    pt_status status = pt_page_read_lines(metrics_path, add_line, &grid);
    draw_maps(page, &grid);
    free(grid.columns);
    return status;
}
