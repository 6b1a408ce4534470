/* A benchmark as JSON, and the folder that it leaves. */
#include "launch/bench/bench.h"

#include "launch/planning/profile.h"
#include "launch/report/report.h"
#include "launch/run/run_recorder.h"

static json_t *variant_document(const pt_bench *bench, const pt_variant *variant) {
    json_t *document = json_pack("{s:s}", "name", variant->name);
    if (!pt_variant_ran(variant)) {
        json_object_set_new(document, "skipped", json_string(variant->timing.skipped.text));
        return document;
    }
    double speedup = pt_variant_speedup(variant, &bench->variants);
    json_object_update(document, variant->document);
    json_object_set_new(document, "predicted_step_ms",
                        pt_document_number(1e3 * variant->timing.predicted_seconds));
    json_object_set_new(document, "speedup", pt_document_number(speedup));
    json_object_set_new(document, "efficiency", pt_document_number(speedup / variant->worker_count));
    json_object_set_new(document, "time_imbalance", pt_document_number(pt_variant_time_imbalance(variant)));
    json_object_set_new(document, "memory_imbalance",
                        pt_document_number(pt_variant_memory_imbalance(variant)));
    json_object_set_new(document, "config", json_string(variant->section));
    return document;
}

json_t *pt_bench_document(const pt_bench *bench, const pt_words *verdict) {
    json_t *layouts = json_array();
    for (int i = 0; i < bench->variants.count; i++)
        json_array_append_new(layouts, variant_document(bench, &bench->variants.items[i]));
    json_t *document = json_pack("{s:i, s:i, s:b, s:s, s:o, s:o, s:o}", "format", 1, "rounds", bench->rounds,
                                 "workers_share_devices", bench->sharing.text[0] != '\0', "fastest",
                                 pt_bench_winner(bench)->name, "verdict", pt_document_words(verdict),
                                 "layouts", layouts, "machine",
                                 pt_profile_document(&bench->session.cluster.costs,
                                                     bench->session.job.model.precision, bench->workers));
    if (bench->cpu_flops > 0)
        json_object_set_new(document, "cpu_flops", json_real(bench->cpu_flops));
    if (bench->folder)
        json_object_set_new(document, "folder", json_string(bench->folder));
    return document;
}

/* Only an earlier benchmark's files are replaced. */
static bool is_taken(const char *folder) {
    int found = pt_file_exists(pt_path_in(folder, PT_REPORT_NAME).text) +
                pt_file_exists(pt_path_in(folder, PT_DETAILS_NAME).text) +
                pt_file_exists(pt_path_in(folder, PT_PROFILE_NAME).text);
    return pt_file_exists(pt_path_in(folder, "metrics.jsonl").text) || (found > 0 && found < 3);
}

pt_status pt_bench_find_folder(pt_bench *bench) {
    const char *wanted = bench->session.job.config->output.dir;
    if (!wanted)
        return PT_OK;
    PT_TRY(pt_run_folder_expand(wanted, &bench->folder));
    if (is_taken(bench->folder))
        PT_TRY(pt_text_set(&bench->folder, "%s/bench", bench->folder));
    return PT_AT(pt_folder_create(bench->folder), "output.dir");
}

pt_status pt_bench_save(pt_bench *bench, const pt_words *verdict, const pt_words *findings) {
    if (!bench->folder)
        PT_TRY(pt_run_folder_create_new(bench->session.job.config->path, "bench-", &bench->folder));
    PT_TRY(pt_document_save(pt_profile_document(&bench->session.cluster.costs,
                                                bench->session.job.model.precision, bench->workers),
                            pt_path_in(bench->folder, PT_PROFILE_NAME).text));
    json_t *details = pt_bench_document(bench, verdict);
    json_object_set_new(details, "name",
                        pt_run_recorder_title(bench->session.job.config, ": the layouts side by side"));
    json_object_set_new(details, "findings", pt_document_words(findings));
    json_object_set_new(details, "layers", pt_document_layers(&bench->session.job.graph));
    for (int i = 0; i < bench->variants.count; i++)
        json_object_set(json_array_get(json_object_get(details, "layouts"), (size_t)i), "timeline",
                        bench->variants.items[i].timeline);
    PT_TRY(pt_document_save(details, pt_path_in(bench->folder, PT_DETAILS_NAME).text));
    return pt_report_write(bench->folder, 0);
}
