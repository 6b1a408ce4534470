#include "launch/report/report.h"

#include "launch/report/page.h"
#include "runtime/io/atomic_file.h"
#include "runtime/io/formats/weights_source.h"

#include <math.h>
#include <string.h>

pt_phrase pt_page_layout(const json_t *run) {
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
                                           {"test_mean_iou", "mean IoU"},
                                           {"test_rmse", "test RMSE"},
                                           {"test_mae", "test MAE"},
                                           {"ema_test_loss", "test loss of the average"},
                                           {"step_ms", "ms a step"},
                                           {"step_ms_p95", "95th percentile"},
                                           {"samples_per_second", "samples/s"},
                                           {"parameters", "parameters"}};
    fputs("<div class=tiles>\n", page);
    for (size_t i = 0; i < sizeof tiles / sizeof tiles[0]; i++)
        if (isfinite(pt_json_number(run, tiles[i][0])))
            pt_page_tile(page, tiles[i][1], pt_page_figure(pt_json_number(run, tiles[i][0])).text);
    if (isfinite(pt_json_number(run, "goodput")))
        pt_page_tile(page, "of the time went into training",
                     pt_page_percent(pt_json_number(run, "goodput")).text);
    fputs("</div>\n", page);
}

static void write_restarts(FILE *page, const json_t *restarts) {
    if (json_array_size(restarts) == 0)
        return;
    fputs("<section id=restarts><h2>Restarts</h2>\n", page);
    pt_page_table(page,
                  (const char *[]){">after step", ">steps lost", ">workers", ">seconds", "cause", NULL});
    for (size_t i = 0; i < json_array_size(restarts); i++) {
        const json_t *restart = json_array_get(restarts, i);
        fputs("\n<tr>", page);
        pt_page_cell(page, true, pt_text_number(pt_json_count(restart, "step")).text);
        pt_page_cell(page, true, pt_text_number(pt_json_count(restart, "lost_steps")).text);
        pt_page_cell(page, true, pt_text_number(pt_json_count(restart, "workers")).text);
        pt_page_cell(page, true, pt_page_figure(pt_json_number(restart, "seconds")).text);
        pt_page_cell(page, false, pt_json_text(restart, "cause"));
    }
    pt_page_end_table(page);
    fputs("</section>\n", page);
}

static void write_sources(FILE *page, const json_t *sources) {
    if (json_array_size(sources) == 0)
        return;
    fputs("<section id=sources><h2>Sources</h2>\n", page);
    pt_page_table(page, (const char *[]){"source", ">samples", ">epochs", NULL});
    for (size_t i = 0; i < json_array_size(sources); i++) {
        const json_t *source = json_array_get(sources, i);
        fputs("\n<tr>", page);
        pt_page_cell(page, false, pt_json_text(source, "path"));
        pt_page_cell(page, true, pt_text_number(pt_json_count(source, "samples")).text);
        pt_page_cell(page, true, pt_page_figure(pt_json_number(source, "epochs")).text);
    }
    pt_page_end_table(page);
    fputs("</section>\n", page);
}

static pt_status write_sample(void *page, char *line) {
    json_t *sample = json_loads(line, 0, NULL);
    if (!sample)
        return PT_OK;
    fprintf(page, "<h3>After step %s</h3><p style='white-space:pre-wrap'>",
            pt_text_number(pt_json_count(sample, "step")).text);
    pt_page_element(page, "b", pt_json_text(sample, "prompt"));
    pt_page_text(page, pt_json_text(sample, "text"));
    fputs("</p>\n", page);
    json_decref(sample);
    return PT_OK;
}

static pt_status write_samples(FILE *page, const char *path) {
    if (!pt_file_exists(path))
        return PT_OK;
    fputs("<section id=samples><h2>Samples of text</h2>\n", page);
    PT_TRY(pt_page_read_lines(path, write_sample, page));
    fputs("</section>\n", page);
    return PT_OK;
}

static pt_status write_run(FILE *page, const json_t *run, const char *folder) {
    const json_t *workers = json_object_get(run, "workers");
    pt_page_element(page, "p",
                    pt_phrase_of("%s, after step %s of %s. %s; %s on %.200s.", pt_json_text(run, "state"),
                                 pt_text_number(pt_json_count(run, "steps")).text,
                                 pt_text_number(pt_json_count(run, "total_steps")).text,
                                 pt_page_layout(run).text, pt_json_text(run, "precision"),
                                 pt_json_text(json_array_get(workers, 0), "device_model"))
                        .text);
    if (json_object_get(run, "error"))
        pt_page_element(page, "p", pt_json_text(run, "error"));
    const json_t *parent = json_object_get(run, "parent");
    if (parent) {
        fprintf(page, "<p id=parent>Branched after step %s from ",
                pt_text_number(pt_json_count(parent, "step")).text);
        pt_page_element(page, "code", pt_json_text(parent, "checkpoint"));
        fputs(".</p>\n", page);
    }
    if (pt_json_count(run, "resumed_steps") > pt_json_count(parent, "step"))
        fprintf(page,
                "<p id=since>Step times, load and the straggler are of the steps since the resume after step "
                "%s.</p>\n",
                pt_text_number(pt_json_count(run, "resumed_steps")).text);
    write_tiles(page, run);
    pt_page_straggler(page, run);
    PT_TRY(pt_page_curves(page, pt_path_in(folder, "metrics.jsonl").text, json_object_get(run, "restarts")));
    write_restarts(page, json_object_get(run, "restarts"));
    write_sources(page, json_object_get(run, "sources"));
    PT_TRY(write_samples(page, pt_path_in(folder, PT_SAMPLES_NAME).text));
    pt_page_results(page, run);
    fputs("<section id=load><h2>Load and memory</h2>\n", page);
    pt_page_sentences(page, json_object_get(run, "reasons"));
    pt_page_load(page, run, pt_page_largest_peak(workers));
    pt_page_gpus(page, workers);
    fputs("</section>\n", page);
    PT_TRY(pt_page_load_maps(page, pt_path_in(folder, "metrics.jsonl").text));
    if (json_object_get(run, "timeline")) {
        fputs("<section id=timeline><h2>Steps on each worker</h2>\n", page);
        pt_page_timelines(page, run);
        fputs("</section>\n", page);
    }
    pt_page_layers(page, json_object_get(run, "layers"));
    int64_t newest = pt_json_count(run, "saved_step");
    pt_path weights = pt_path_in(folder, PT_ADAPTER_NAME);
    if (!pt_file_exists(weights.text))
        weights = pt_path_in(folder, PT_WEIGHTS_NAME);
    if (strcmp(pt_json_text(run, "state"), "Finished") != 0 || !pt_file_exists(weights.text))
        weights = pt_path_in(pt_checkpoint_path(folder, newest).text, PT_WEIGHTS_NAME);
    return pt_page_heat_maps(page, weights.text);
}

static pt_status write_page(const char *folder, const json_t *details, pt_atomic_file *atomic) {
    PT_TRY(pt_atomic_file_open(atomic, pt_path_in(folder, PT_REPORT_NAME).text));
    pt_page_begin(atomic->stream, pt_json_text(details, "name"));
    if (json_object_get(details, "layouts"))
        pt_page_bench(atomic->stream, details);
    else
        PT_TRY(write_run(atomic->stream, details, folder));
    fprintf(atomic->stream, "<p>Written by ptrain %s.</p>\n</html>\n", PTRAIN_VERSION);
    return pt_atomic_file_commit(atomic);
}

pt_status pt_report_read_details(const char *folder, json_t **details) {
    pt_path path = pt_path_in(folder, PT_DETAILS_NAME);
    if (!pt_file_exists(path.text))
        return PT_REFUSE("%s is not the folder of a run or a benchmark: %s", folder,
                         pt_is_folder(folder)     ? "it has no " PT_DETAILS_NAME
                         : pt_file_exists(folder) ? "it is a file"
                                                  : "there is no such folder");
    json_error_t error;
    *details = json_load_file(path.text, 0, &error);
    return json_is_array(json_object_get(*details, "layers"))
               ? PT_OK
               : PT_REFUSE("%s is damaged: %s", path.text, *details ? "it lists no layers" : error.text);
}

pt_status pt_report_write(const char *folder, int64_t saved_step) {
    json_t *details = NULL;
    pt_atomic_file atomic = {0};
    pt_status status = pt_report_read_details(folder, &details);
    json_object_set_new(details, "saved_step", json_integer(saved_step));
    if (status == PT_OK)
        status = write_page(folder, details, &atomic);
    pt_atomic_file_close(&atomic);
    json_decref(details);
    return status;
}
