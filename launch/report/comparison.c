#include "launch/report/comparison.h"

#include "launch/config/ini.h"
#include "launch/report/page.h"
#include "launch/report/report.h"
#include "runtime/io/atomic_file.h"

#include <math.h>

typedef struct {
    const pt_words *folders;
    json_t *details[PT_MOST_COMPARED], *keys[PT_MOST_COMPARED];
    pt_atomic_file page;
} comparison;

/* Hues a golden angle apart stay distinct, however many there are. */
static void write_colours(FILE *page, int count) {
    fputs("<style>#keys td{white-space:normal;overflow-wrap:anywhere}", page);
    for (int run = 0; run < count; run++)
        fprintf(page, ".run%d{--c:hsl(%d,65%%,%d%%)}", run, (215 + 137 * run) % 360, run % 16 < 8 ? 48 : 66);
    fputs("</style>\n", page);
}

static void write_name(FILE *page, const comparison *comparison, int run) {
    fprintf(page, "<span><i class=run%d></i>", run);
    pt_page_text(page, comparison->folders->items[run]);
    fputs("</span>", page);
}

/* A column for each run. */
static void begin_table(FILE *page, const comparison *comparison) {
    fputs("<div class=scroll><table><tr class=legend><th>", page);
    for (int run = 0; run < comparison->folders->count; run++) {
        fputs("<th>", page);
        write_name(page, comparison, run);
    }
}

static void write_figure(FILE *page, const comparison *comparison, const char *key, const char *label) {
    bool has_any = false;
    for (int run = 0; run < comparison->folders->count; run++)
        has_any |= isfinite(pt_json_number(comparison->details[run], key));
    if (has_any)
        fprintf(page, "\n<tr><th>%s", label);
    for (int run = 0; run < comparison->folders->count && has_any; run++)
        pt_page_cell(page, false, pt_page_figure(pt_json_number(comparison->details[run], key)).text);
}

static void write_figures(FILE *page, const comparison *comparison) {
    static const char *const figures[][2] = {{"steps", "steps"},
                                             {"train_loss", "train loss"},
                                             {"test_loss", "test loss"},
                                             {"test_accuracy", "test accuracy"},
                                             {"test_mean_iou", "mean IoU"},
                                             {"test_rmse", "test RMSE"},
                                             {"test_mae", "test MAE"},
                                             {"best_test_loss", "lowest test loss"},
                                             {"best_step", "its step"},
                                             {"train_seconds", "seconds"},
                                             {"step_ms", "ms a step"},
                                             {"samples_per_second", "samples/s"},
                                             {"parameters", "parameters"}};
    fputs("<section id=figures><h2>Figures</h2>\n", page);
    begin_table(page, comparison);
    fputs("\n<tr><th>state", page);
    for (int run = 0; run < comparison->folders->count; run++)
        pt_page_cell(page, false, pt_json_text(comparison->details[run], "state"));
    for (int i = 0; i < PT_LENGTH(figures); i++)
        write_figure(page, comparison, figures[i][0], figures[i][1]);
    fputs("\n<tr><th>layout", page);
    for (int run = 0; run < comparison->folders->count; run++)
        pt_page_cell(page, false, pt_page_layout(comparison->details[run]).text);
    pt_page_end_table(page);
    fputs("</section>\n", page);
}

/* The keys on which the runs don't all agree, as an object's. */
static json_t *find_differences(const comparison *comparison) {
    json_t *different = json_object(), *value;
    const char *key;
    for (int run = 0; run < comparison->folders->count; run++)
        json_object_foreach (comparison->keys[run], key, value)
            for (int other = 0; other < comparison->folders->count; other++)
                if (!json_equal(value, json_object_get(comparison->keys[other], key)))
                    json_object_set(different, key, value);
    return different;
}

static void write_keys(FILE *page, const comparison *comparison) {
    json_t *different = find_differences(comparison), *value;
    const char *key;
    fputs("<section id=keys><h2>Keys that differ</h2>\n", page);
    if (json_object_size(different) == 0)
        fputs("<p>The configs are the same.</p>\n", page);
    else
        begin_table(page, comparison);
    json_object_foreach (different, key, value) {
        fputs("\n<tr>", page);
        pt_page_element(page, "th", key);
        for (int run = 0; run < comparison->folders->count; run++) {
            const char *text = json_string_value(json_object_get(comparison->keys[run], key));
            pt_page_cell(page, false, text ? text : "-");
        }
    }
    if (json_object_size(different) > 0)
        pt_page_end_table(page);
    fputs("</section>\n", page);
    json_decref(different);
}

static pt_status read_run(comparison *comparison, int run) {
    const char *folder = comparison->folders->items[run];
    PT_TRY(pt_report_read_details(folder, &comparison->details[run]));
    if (json_object_get(comparison->details[run], "layouts"))
        return PT_REFUSE("%s holds a benchmark, and only runs are compared", folder);
    comparison->keys[run] = json_object();
    return pt_ini_read_flat(pt_path_in(folder, "config.ini").text, comparison->keys[run]);
}

static pt_status compare(comparison *comparison, const char *path) {
    int count = comparison->folders->count;
    for (int run = 0; run < count; run++)
        PT_TRY(read_run(comparison, run));
    PT_TRY(pt_atomic_file_open(&comparison->page, pt_path_behind_links(path).text));
    FILE *page = comparison->page.stream;
    pt_page_begin(page, pt_text_counted(count, "run").text);
    write_colours(page, count);
    write_figures(page, comparison);
    write_keys(page, comparison);
    fputs("<section id=curves><h2>Learning, by step</h2>\n<p class=legend>", page);
    for (int run = 0; run < count; run++)
        write_name(page, comparison, run);
    fputs("</p>\n", page);
    PT_TRY(pt_page_compared_curves(page, comparison->folders));
    fprintf(page, "</section>\n<p>Written by ptrain %s.</p>\n</html>\n", PTRAIN_VERSION);
    return pt_atomic_file_commit(&comparison->page);
}

pt_status pt_comparison_write(const pt_words *folders, const char *path) {
    if (folders->count > PT_MOST_COMPARED)
        return PT_REFUSE("a page compares at most %d runs, not %d", PT_MOST_COMPARED, folders->count);
    if (!pt_path_has_suffix(path, ".html"))
        return PT_REFUSE("--output %s: end the page's name in .html", path);
    comparison comparison = {folders};
    pt_status status = compare(&comparison, path);
    pt_atomic_file_close(&comparison.page);
    for (int run = 0; run < folders->count; run++) {
        json_decref(comparison.details[run]);
        json_decref(comparison.keys[run]);
    }
    return status;
}
