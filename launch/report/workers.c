/* Each worker's time and memory as bars, and its GPU's sensors. */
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

static void draw_legends(FILE *page) {
    pt_page_legend(page, "Time:", (const char *[]){"compute", "communication", "data", "idle", NULL});
    const char *kinds[PT_MEMORY_KINDS + 1] = {0};
    memcpy(kinds, pt_memory_kind_names, sizeof pt_memory_kind_names);
    pt_page_legend(page, "Memory:", kinds);
}

/* Waiting for data is a part of idle time. */
static void draw_time(FILE *page, const json_t *worker) {
    static const char *const names[] = {"compute", "communication", "data", "idle"};
    double idle = pt_json_number(worker, "idle_seconds"),
           data = fmin(fmax(pt_json_number(worker, "batch_wait_seconds"), 0), idle);
    double seconds[] = {pt_json_number(worker, "compute_seconds"),
                        pt_json_number(worker, "communication_seconds"), data, idle - data},
           total = seconds[0] + seconds[1] + idle;
    fputs("<td class=wide><div class=bar>", page);
    for (int i = 0; i < PT_LENGTH(seconds); i++)
        draw_part(page, names[i], seconds[i] / total,
                  pt_phrase_of("%s s, %.0f%%", pt_text_rate(seconds[i]).text, 100 * seconds[i] / total).text);
    fputs("</div>", page);
    pt_page_cell(page, true, pt_page_percent(seconds[0] / total).text);
}

void pt_page_straggler(FILE *page, const json_t *run) {
    const json_t *workers = json_object_get(run, "workers"), *straggler = json_object_get(run, "straggler");
    if (json_is_object(straggler)) {
        fputs("<p class=finding>", page);
        pt_page_text(page, pt_json_text(straggler, "explanation"));
        fputs("</p>\n", page);
    } else if (straggler && json_array_size(workers) > 1) {
        fputs("<p>No worker was found to hold the others up.</p>\n", page);
    }
}

void pt_page_load(FILE *page, const json_t *run, double largest_peak) {
    const json_t *workers = json_object_get(run, "workers"), *straggler = json_object_get(run, "straggler");
    draw_legends(page);
    pt_page_table(page, (const char *[]){"worker", "device", ">samples", "time", ">computing", "peak memory",
                                         "", NULL});
    for (size_t i = 0; i < json_array_size(workers); i++) {
        const json_t *worker = json_array_get(workers, i);
        fputs(pt_json_number(straggler, "rank") == pt_json_number(worker, "rank") ? "\n<tr class=straggler>"
                                                                                  : "\n<tr>",
              page);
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

void pt_page_gpus(FILE *page, const json_t *workers) {
    static const char *const figures[] = {"sm_clock_mhz", "memory_clock_mhz", "power_watts",
                                          "temperature_celsius"};
    if (!json_object_get(json_array_get(workers, 0), "gpu"))
        return;
    fputs(
        "<h3>GPUs</h3><p>Means over the steps, as NVML reports them. Memory is that of every process.</p>\n",
        page);
    pt_page_table(page, (const char *[]){"worker", ">utilisation", ">memory", ">SM MHz", ">memory MHz", ">W",
                                         ">&deg;C", ">throttled", "why", NULL});
    for (size_t i = 0; i < json_array_size(workers); i++) {
        const json_t *worker = json_array_get(workers, i), *gpu = json_object_get(worker, "gpu"),
                     *reasons = json_object_get(gpu, "throttle_reasons");
        fputs("\n<tr>", page);
        pt_page_cell(page, false, pt_text_number(pt_json_count(worker, "rank")).text);
        pt_page_cell(page, true, pt_page_percent(pt_json_number(gpu, "utilisation") / 100).text);
        pt_page_cell(page, true,
                     pt_json_count(gpu, "memory_used_bytes") > 0
                         ? pt_text_bytes(pt_json_count(gpu, "memory_used_bytes")).text
                         : "-");
        for (int figure = 0; figure < PT_LENGTH(figures); figure++)
            pt_page_cell(page, true, pt_page_figure(pt_json_number(gpu, figures[figure])).text);
        pt_page_cell(page, true, pt_page_percent(pt_json_number(gpu, "throttled")).text);
        pt_phrase why = {""};
        for (size_t reason = 0; reason < json_array_size(reasons); reason++)
            if (json_is_string(json_array_get(reasons, reason)))
                pt_phrase_append(&why, "%s%s", reason > 0 ? ", " : "",
                                 json_string_value(json_array_get(reasons, reason)));
        pt_page_cell(page, false, why.text);
    }
    pt_page_end_table(page);
}
