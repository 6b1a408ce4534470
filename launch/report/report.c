#include "launch/report/report.h"

#include "launch/report/page.h"
#include "runtime/io/atomic_file.h"

#include <math.h>
#include <string.h>

static pt_phrase describe_layout(const json_t *run) {
    const json_t *layout = json_object_get(run, "layout");
    pt_phrase text = pt_phrase_of("%s of %s", pt_text_counted(pt_json_count(layout, "stages"), "stage").text,
                                  pt_text_counted(pt_json_count(layout, "replicas"), "replica").text);
    if (pt_json_count(layout, "micro_batches") > 1)
        pt_phrase_append(&text, ", %s",
                         pt_text_counted(pt_json_count(layout, "micro_batches"), "micro-batch").text);
    if (pt_json_count(layout, "stages") > 1)
        pt_phrase_append(&text, " under %s", pt_json_text(layout, "schedule"));
    if (strcmp(pt_json_text(layout, "shard"), "none") != 0)
        pt_phrase_append(&text, ", shard = %s", pt_json_text(layout, "shard"));
    if (json_is_true(json_object_get(layout, "recompute")))
        pt_phrase_append(&text, ", recomputing");
    return text;
}

static void write_tiles(FILE *page, const json_t *run) {
    static const char *const tiles[][2] = {{"train_loss", "train loss"},
                                           {"test_loss", "test loss"},
                                           {"test_accuracy", "test accuracy"},
                                           {"test_rmse", "test RMSE"},
                                           {"test_mae", "test MAE"},
                                           {"step_ms", "ms a step"},
                                           {"samples_per_second", "samples a second"},
                                           {"parameters", "parameters"}};
    fputs("<div class=tiles>\n", page);
    for (size_t i = 0; i < sizeof tiles / sizeof tiles[0]; i++)
        if (isfinite(pt_json_number(run, tiles[i][0])))
            pt_page_tile(page, tiles[i][1], pt_page_figure(pt_json_number(run, tiles[i][0])).text);
    fputs("</div>\n", page);
}

static pt_status write_run(FILE *page, const json_t *run, const char *folder) {
    const json_t *workers = json_object_get(run, "workers"), *timeline = json_object_get(run, "timeline");
    pt_page_element(page, "p",
                    pt_phrase_of("%s, after step %s of %s. %s; %s on %.200s.", pt_json_text(run, "state"),
                                 pt_text_number(pt_json_count(run, "steps")).text,
                                 pt_text_number(pt_json_count(run, "total_steps")).text,
                                 describe_layout(run).text, pt_json_text(run, "precision"),
                                 pt_json_text(json_array_get(workers, 0), "device_model"))
                        .text);
    if (json_object_get(run, "error"))
        pt_page_element(page, "p", pt_json_text(run, "error"));
    write_tiles(page, run);
    PT_TRY(pt_page_curves(page, pt_path_in(folder, "metrics.jsonl").text));
    pt_page_results(page, run);
    fputs("<section id=load><h2>Load and memory</h2>\n", page);
    pt_page_sentences(page, json_object_get(run, "reasons"));
    pt_page_load_legend(page);
    pt_page_load(page, workers, pt_page_largest_peak(workers));
    fputs("</section>\n", page);
    if (timeline) {
        fprintf(page, "<section id=timeline><h2>Step %s on each worker</h2>\n",
                pt_text_number(pt_json_count(run, "timeline_step")).text);
        pt_page_timeline(page, timeline);
        fputs("</section>\n", page);
    }
    pt_page_layers(page, json_object_get(run, "layers"));
    int64_t newest = pt_json_count(run, "saved_step");
    bool is_finished = strcmp(pt_json_text(run, "state"), "Finished") == 0 &&
                       pt_file_exists(pt_path_in(folder, "model.safetensors").text);
    return pt_page_heat_maps(
        page,
        pt_path_in(is_finished ? folder : pt_checkpoint_path(folder, newest).text, "model.safetensors").text);
}

static void write_comparison(FILE *page, const json_t *layouts) {
    static const char *const keys[] = {"step_ms", "predicted_step_ms", "samples_per_second",
                                       "speedup", "time_imbalance",    "memory_imbalance"};
    double fastest = 0;
    for (size_t i = 0; i < json_array_size(layouts); i++)
        fastest = fmax(fastest, pt_json_number(json_array_get(layouts, i), "samples_per_second"));
    pt_page_table(page, (const char *[]){"layout", "speed", ">ms a step", ">predicted", ">samples/s",
                                         ">speed-up", ">time imbalance", ">memory imbalance", NULL});
    for (size_t i = 0; i < json_array_size(layouts); i++) {
        const json_t *layout = json_array_get(layouts, i);
        fputs("\n<tr>", page);
        pt_page_cell(page, false, pt_json_text(layout, "name"));
        if (json_object_get(layout, "skipped")) {
            fputs("<td colspan=7 style='white-space:normal'>skipped: ", page);
            pt_page_text(page, pt_json_text(layout, "skipped"));
            continue;
        }
        fprintf(page, "<td class=wide><div class=bar><i class=compute style='width:%.1f%%'></i></div>",
                100 * pt_json_number(layout, "samples_per_second") / fastest);
        for (size_t key = 0; key < sizeof keys / sizeof(char *); key++) {
            double value = pt_json_number(layout, keys[key]);
            pt_page_cell(page, true,
                         value < 1000 ? pt_phrase_of("%.2f", value).text : pt_page_figure(value).text);
        }
    }
    pt_page_end_table(page);
}

static void write_bench(FILE *page, const json_t *bench) {
    const json_t *layouts = json_object_get(bench, "layouts");
    fputs("<section id=layouts><h2>Layouts</h2>\n", page);
    pt_page_sentences(page, json_object_get(bench, "verdict"));
    write_comparison(page, layouts);
    fputs("</section>\n<section id=machine><h2>Devices and links</h2>\n", page);
    pt_page_sentences(page, json_object_get(bench, "findings"));
    fputs("</section>\n", page);
    double largest_peak = 1;
    for (size_t i = 0; i < json_array_size(layouts); i++)
        largest_peak =
            fmax(largest_peak, pt_page_largest_peak(json_object_get(json_array_get(layouts, i), "workers")));
    for (size_t i = 0; i < json_array_size(layouts); i++) {
        const json_t *layout = json_array_get(layouts, i);
        if (json_object_get(layout, "skipped"))
            continue;
        fputs("<section>", page);
        pt_page_element(page, "h2", pt_json_text(layout, "name"));
        pt_page_element(page, "pre", pt_json_text(layout, "config"));
        pt_page_load_legend(page);
        pt_page_load(page, json_object_get(layout, "workers"), largest_peak);
        fputs("<h3>One step</h3>\n", page);
        pt_page_timeline(page, json_object_get(layout, "timeline"));
        fputs("</section>\n", page);
    }
    pt_page_layers(page, json_object_get(bench, "layers"));
}

static pt_status write_page(const char *folder, const json_t *details, pt_atomic_file *atomic) {
    PT_TRY(pt_atomic_file_open(atomic, pt_path_in(folder, PT_REPORT_NAME).text));
    pt_page_begin(atomic->stream, pt_json_text(details, "name"));
    if (json_object_get(details, "layouts"))
        write_bench(atomic->stream, details);
    else
        PT_TRY(write_run(atomic->stream, details, folder));
    fprintf(atomic->stream, "<p>Written by ptrain %s.</p>\n</html>\n", PTRAIN_VERSION);
    return pt_atomic_file_commit(atomic);
}

pt_status pt_report_write(const char *folder, int64_t saved_step) {
    pt_path path = pt_path_in(folder, PT_DETAILS_NAME);
    if (!pt_file_exists(path.text))
        return PT_REFUSE("%s is not the folder of a run or a benchmark: %s", folder,
                         pt_is_folder(folder)     ? "it has no " PT_DETAILS_NAME
                         : pt_file_exists(folder) ? "it is a file"
                                                  : "there is no such folder");
    json_error_t error;
    json_t *details = json_load_file(path.text, 0, &error);
    json_object_set_new(details, "saved_step", json_integer(saved_step));
    pt_atomic_file atomic = {0};
    pt_status status =
        json_is_array(json_object_get(details, "layers"))
            ? write_page(folder, details, &atomic)
            : PT_REFUSE("%s is damaged: %s", path.text, details ? "it lists no layers" : error.text);
    pt_atomic_file_close(&atomic);
    json_decref(details);
    return status;
}
