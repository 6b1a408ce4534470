/* The page of a benchmark. */
#include "launch/report/page.h"

#include <math.h>
#include <string.h>

enum { MOST_UNFOLDED_WORKERS = 8, MOST_LINKED_WORKERS = 256 };

static void write_fact(FILE *page, const char *topic, const char *text) {
    if (!text || !*text)
        return;
    fputs("\n<tr>", page);
    pt_page_element(page, "th", topic);
    pt_page_cell(page, false, text);
}

static bool are_alike(const json_t *a, const json_t *b, const char *key) {
    return strcmp(pt_json_text(a, key), pt_json_text(b, key)) == 0;
}

/* A row for each run of like devices on one host. */
static void write_devices(FILE *page, const json_t *workers) {
    for (size_t first = 0, end = 0; first < json_array_size(workers); first = end) {
        const json_t *worker = json_array_get(workers, first);
        while (end < json_array_size(workers) && are_alike(worker, json_array_get(workers, end), "host") &&
               are_alike(worker, json_array_get(workers, end), "device_model"))
            end++;
        write_fact(page,
                   end - first > 1 ? pt_phrase_of("workers %zu to %zu", first, end - 1).text
                                   : pt_phrase_of("worker %zu", first).text,
                   pt_phrase_of("%.300s on %.100s", pt_json_text(worker, "device_model"),
                                pt_json_text(worker, "host"))
                       .text);
    }
}

static void write_setting(FILE *page, const json_t *bench, const json_t *workers) {
    fputs("<section id=setting><h2>What was run</h2><table>", page);
    write_fact(page, "command", pt_json_text(bench, "command"));
    write_fact(page, "date", pt_json_text(bench, "date"));
    write_fact(page, "rounds", pt_text_number(pt_json_count(bench, "rounds")).text);
    write_devices(page, workers);
    const char *topic;
    json_t *text;
    json_object_foreach (json_object_get(bench, "versions"), topic, text)
        write_fact(page, topic, json_string_value(text));
    fputs("</table></section>\n", page);
}

/* Keys that start with '%' are shares. */
static void write_figures(FILE *page, const json_t *row, const char *const *keys) {
    for (; *keys; keys++) {
        double value = pt_json_number(row, *keys + (**keys == '%'));
        pt_page_cell(page, true,
                     **keys == '%'  ? pt_page_percent(value).text
                     : value < 1000 ? pt_phrase_of("%.2f", value).text
                                    : pt_page_figure(value).text);
    }
}

/* Returns false, after saying why, for a row that has no figures of its own. */
static bool write_speed_bar(FILE *page, const json_t *row, const json_t *rows) {
    bool is_skipped = json_object_get(row, "skipped");
    if (is_skipped || json_object_get(row, "same_as")) {
        fprintf(page, "<td colspan=10 style='white-space:normal'>%s ",
                is_skipped ? "skipped:" : "the same as");
        pt_page_text(page, pt_json_text(row, is_skipped ? "skipped" : "same_as"));
        return false;
    }
    double fastest = 0;
    for (size_t i = 0; i < json_array_size(rows); i++)
        fastest = fmax(fastest, pt_json_number(json_array_get(rows, i), "samples_per_second"));
    fprintf(page, "<td class=wide><div class=bar><i class=compute style='width:%.1f%%'></i></div>",
            100 * pt_json_number(row, "samples_per_second") / fastest);
    write_figures(page, row,
                  (const char *[]){"samples_per_second", "%spread", "step_ms", "step_ms_p95", "speedup",
                                   "%efficiency", NULL});
    return true;
}

#define SPEED_HEADINGS "speed", ">samples/s", ">spread", ">median ms", ">p95", ">speed-up", ">efficiency"

static void write_comparison(FILE *page, const json_t *layouts) {
    pt_page_table(page, (const char *[]){"layout", SPEED_HEADINGS, ">predicted ms", ">imbalance: time",
                                         ">memory", NULL});
    for (size_t i = 0; i < json_array_size(layouts); i++) {
        const json_t *layout = json_array_get(layouts, i);
        fputs("\n<tr>", page);
        pt_page_cell(page, false, pt_json_text(layout, "name"));
        if (write_speed_bar(page, layout, layouts))
            write_figures(page, layout,
                          (const char *[]){"predicted_step_ms", "time_imbalance", "memory_imbalance", NULL});
    }
    pt_page_end_table(page);
    fputs("<p>Throughput is all samples over all the time. Spread is the best round's less the worst's, over "
          "that. An imbalance is the largest "
          "worker's compute time, or peak memory, over the mean.</p>\n",
          page);
}

static void write_scaling_rows(FILE *page, const char *title, const json_t *rows) {
    pt_page_element(page, "h3", title);
    pt_page_table(page, (const char *[]){">workers", ">batch", "layout", SPEED_HEADINGS, NULL});
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        fputs("\n<tr>", page);
        pt_page_cell(page, true, pt_text_number(pt_json_count(row, "workers")).text);
        pt_page_cell(page, true, pt_text_number(pt_json_count(row, "batch_size")).text);
        pt_page_cell(page, false, pt_json_text(row, "name"));
        write_speed_bar(page, row, rows);
    }
    pt_page_end_table(page);
}

static void write_collectives(FILE *page, const json_t *scaling) {
    const json_t *rows = json_object_get(scaling, "collectives");
    pt_page_element(page, "h3",
                    pt_phrase_of("Collectives over %s, as nccl-tests defines their bandwidths",
                                 pt_json_text(scaling, "transport"))
                        .text);
    pt_page_table(page, (const char *[]){">workers", "collective", ">size", ">ms", ">algbw, GB/s",
                                         ">busbw, GB/s", NULL});
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        fputs("\n<tr>", page);
        pt_page_cell(page, true, pt_text_number(pt_json_count(row, "workers")).text);
        pt_page_cell(page, false, pt_json_text(row, "name"));
        pt_page_cell(page, true, pt_text_bytes(pt_json_count(row, "bytes")).text);
        pt_page_cell(page, true, pt_page_figure(1e3 * pt_json_number(row, "seconds")).text);
        pt_page_cell(page, true, pt_page_figure(pt_json_number(row, "algorithm_bandwidth") / 1e9).text);
        pt_page_cell(page, true, pt_page_figure(pt_json_number(row, "bus_bandwidth") / 1e9).text);
    }
    pt_page_end_table(page);
}

double pt_page_link_figure(const json_t *links, int workers, int row, int column) {
    int64_t first = pt_min(row, column), second = pt_max(row, column);
    const json_t *link =
        json_array_get(links, (size_t)(first * workers - first * (first + 1) / 2 + second - first - 1));
    return row < column ? pt_json_number(link, "bandwidth") / 1e9 : 1e6 * pt_json_number(link, "latency");
}

static void write_links(FILE *page, const json_t *links, int workers) {
    double best = 0;
    for (size_t i = 0; i < json_array_size(links); i++)
        best = fmax(best, pt_json_number(json_array_get(links, i), "bandwidth") / 1e9);
    int shown = (int)pt_min(workers, MOST_LINKED_WORKERS);
    fputs("<h3>Links</h3><p>GB/s one way above the diagonal, the redder the slower; latency in microseconds "
          "below it.</p>\n"
          "<div class=scroll><table id=links><tr><th>worker",
          page);
    for (int column = 0; column < shown; column++)
        fprintf(page, "<th>%d", column);
    for (int row = 0; row < shown; row++) {
        fprintf(page, "\n<tr><th>%d", row);
        for (int column = 0; column < shown; column++) {
            double figure = row == column ? NAN : pt_page_link_figure(links, workers, row, column);
            fprintf(page, "<td%s>%s",
                    row < column ? pt_phrase_of(" style='background:rgba(190,30,45,%.2f)'",
                                                0.6 * fmax(1 - figure / best, 0))
                                       .text
                                 : "",
                    isfinite(figure) ? pt_text_rate(figure).text : "-");
        }
    }
    pt_page_end_table(page);
}

static void write_scaling(FILE *page, const json_t *scaling, int workers) {
    fputs("<section id=scaling><h2>Scaling</h2>\n", page);
    write_scaling_rows(page, "Strong: the fastest layout at the config's batch",
                       json_object_get(scaling, "strong"));
    write_scaling_rows(page, "Weak: the fastest layout at that batch for each worker",
                       json_object_get(scaling, "weak"));
    if (workers > 1) {
        write_collectives(page, scaling);
        write_links(page, json_object_get(scaling, "links"), workers);
    }
    fputs("</section>\n", page);
}

static void write_layout(FILE *page, const json_t *layout, double largest_peak, bool is_unfolded) {
    fprintf(page, "<section><details%s><summary>", is_unfolded ? " open" : "");
    pt_page_element(page, "h2", pt_json_text(layout, "name"));
    fputs("</summary>\n", page);
    pt_page_element(page, "pre", pt_json_text(layout, "config"));
    pt_page_straggler(page, layout);
    pt_page_load(page, layout, largest_peak);
    pt_page_gpus(page, json_object_get(layout, "workers"));
    pt_page_timelines(page, layout);
    fputs("</details></section>\n", page);
}

void pt_page_bench(FILE *page, const json_t *bench) {
    const json_t *layouts = json_object_get(bench, "layouts"), *workers = json_object_get(bench, "workers");
    bool is_small = json_array_size(workers) <= MOST_UNFOLDED_WORKERS;
    fputs("<section id=layouts><h2>Layouts</h2>\n", page);
    pt_page_sentences(page, json_object_get(bench, "verdict"));
    write_comparison(page, layouts);
    fputs("</section>\n", page);
    if (json_object_get(bench, "scaling"))
        write_scaling(page, json_object_get(bench, "scaling"), (int)json_array_size(workers));
    write_setting(page, bench, workers);
    fprintf(page, "<section id=machine><details%s><summary><h2>Devices and links</h2></summary>\n",
            is_small ? " open" : "");
    pt_page_sentences(page, json_object_get(bench, "findings"));
    fputs("</details></section>\n", page);
    double largest_peak = 1;
    for (size_t i = 0; i < json_array_size(layouts); i++)
        largest_peak =
            fmax(largest_peak, pt_page_largest_peak(json_object_get(json_array_get(layouts, i), "workers")));
    for (size_t i = 0; i < json_array_size(layouts); i++) {
        const json_t *layout = json_array_get(layouts, i);
        if (!json_object_get(layout, "skipped") && !json_object_get(layout, "same_as"))
            write_layout(page, layout, largest_peak,
                         is_small ||
                             strcmp(pt_json_text(layout, "name"), pt_json_text(bench, "fastest")) == 0);
    }
    pt_page_layers(page, json_object_get(bench, "layers"));
}
