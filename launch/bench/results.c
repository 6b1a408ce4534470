#include "launch/bench/results.h"

#include "launch/bench/ranking.h"
#include "launch/planning/profile.h"
#include "launch/report/report.h"
#include "launch/report/versions.h"
#include "launch/run/run_recorder.h"

#include <time.h>

static void add_speedup(json_t *document, const pt_variant *variant, const pt_variant *baseline) {
    double speedup = pt_variant_rate(variant) / pt_variant_rate(baseline);
    json_object_set_new(document, "spread", pt_document_number(pt_variant_spread(variant)));
    json_object_set_new(document, "speedup", pt_document_number(speedup));
    json_object_set_new(document, "efficiency",
                        pt_document_number(speedup * baseline->worker_count / variant->worker_count));
}

static json_t *variant_document(const pt_variant *named, const pt_variant *baseline) {
    const pt_variant *variant = pt_variant_measured(named);
    json_t *document = json_pack("{s:s}", "name", named->name), *rates;
    if (!pt_variant_was_timed(variant)) {
        json_object_set_new(document, "skipped", json_string(variant->timing.skipped.text));
        return document;
    }
    if (named->same_as)
        json_object_set_new(document, "same_as", json_string(variant->name));
    json_object_update(document, variant->document);
    json_object_set_new(document, "round_samples_per_second", rates = json_array());
    for (int round = 0; round < variant->timing.rounds; round++)
        json_array_append_new(rates, pt_document_number(variant->timing.round_rates[round]));
    json_object_set_new(document, "predicted_step_ms",
                        pt_document_number(1e3 * variant->timing.predicted_seconds));
    add_speedup(document, variant, baseline);
    json_object_set_new(document, "time_imbalance", pt_document_number(pt_variant_time_imbalance(variant)));
    json_object_set_new(document, "memory_imbalance",
                        pt_document_number(pt_variant_memory_imbalance(variant)));
    json_object_set_new(document, "accumulates_to_fit", json_boolean(named->timing.accumulates_to_fit));
    json_object_set_new(document, "config", json_string(named->section));
    return document;
}

/* For each count of workers, its fastest layout. Speed-ups are over the fewest workers that ran. */
static json_t *scaling_rows(const pt_bench *bench, bool is_weak) {
    json_t *rows = json_array();
    const pt_variant *baseline = NULL;
    int size = bench->session.world->size;
    for (int workers = 1; workers <= size; workers = pt_next_worker_count(workers, size)) {
        int64_t batch_size = bench->session.job.train.batch_size * (is_weak ? workers : 1);
        pt_variants rivals = pt_variants_of(bench->variants, workers, batch_size);
        const pt_variant *winner = pt_variants_winner(rivals);
        json_t *row = json_pack("{s:i, s:I}", "workers", workers, "batch_size", (json_int_t)batch_size);
        json_array_append_new(rows, row);
        if (!winner) {
            json_object_set_new(
                row, "skipped",
                json_string(rivals.count > 0
                                ? rivals.items[rivals.items->role == PT_PRIMARY && rivals.count > 1]
                                      .timing.skipped.text
                                : "--layouts names none for so many workers"));
            continue;
        }
        baseline = baseline ? baseline : winner;
        json_object_set_new(row, "name", json_string(winner->name));
        json_object_set_new(row, "micro_batches", json_integer(winner->timing.micro_batches));
        for (const char *const *key =
                 (const char *[]){"samples_per_second", "step_ms", "step_ms_p95", "straggler", NULL};
             *key; key++)
            json_object_set(row, *key, json_object_get(winner->document, *key));
        add_speedup(row, winner, baseline);
        json_object_set_new(row, "config", json_string(winner->section));
    }
    return rows;
}

static json_t *scaling_document(const pt_bench *bench) {
    const pt_network *network = &bench->network;
    json_t *collectives = json_array(), *links = json_array();
    for (const pt_collective_speed *speed = network->collectives;
         speed < network->collectives + network->collective_count; speed++) {
        double bandwidth = (double)speed->bytes / speed->seconds;
        json_array_append_new(collectives,
                              json_pack("{s:i, s:s, s:I, s:f, s:o, s:o}", "workers", speed->workers, "name",
                                        speed->name, "bytes", (json_int_t)speed->bytes, "seconds",
                                        speed->seconds, "algorithm_bandwidth", pt_document_number(bandwidth),
                                        "bus_bandwidth", pt_document_number(bandwidth * speed->bus_factor)));
    }
    int size = bench->session.world->size;
    for (int first = 0; first < size; first++)
        for (int second = first + 1; second < size; second++) {
            pt_link link = network->links[first * size + second];
            json_array_append_new(links, json_pack("{s:[i, i], s:o, s:o}", "ranks", first, second, "latency",
                                                   pt_document_number(link.latency), "bandwidth",
                                                   pt_document_number(link.bandwidth)));
        }
    return json_pack("{s:o, s:o, s:s, s:o, s:o}", "strong", scaling_rows(bench, false), "weak",
                     scaling_rows(bench, true), "transport", bench->session.cluster.placement.transport->name,
                     "collectives", collectives, "links", links);
}

static json_t *machine_document(const pt_bench *bench) {
    return pt_profile_document(&bench->session.cluster.costs, bench->session.job.model.precision,
                               bench->workers);
}

static json_t *workers_document(const pt_bench *bench) {
    json_t *workers = json_array();
    for (int rank = 0; rank < bench->session.world->size; rank++) {
        const pt_worker_report *worker = &bench->workers[rank];
        json_array_append_new(workers,
                              json_pack("{s:i, s:s, s:s, s:s}", "rank", rank, "host", worker->host, "device",
                                        worker->device, "device_model", worker->device_model));
    }
    return workers;
}

json_t *pt_bench_document(const pt_bench *bench, const pt_words *verdict, const char *command) {
    const pt_variant *baseline = pt_variants_baseline(bench->main);
    json_t *layouts = json_array(), *tied = json_array();
    for (const pt_variant *variant = bench->main.items; variant < bench->main.items + bench->main.count;
         variant++) {
        json_array_append_new(layouts, variant_document(variant, baseline));
        if (pt_variant_is_among_fastest(variant, bench->main))
            json_array_append_new(tied, json_string(variant->name));
    }
    if (json_array_size(tied) == 1)
        json_array_clear(tied);
    char date[32];
    strftime(date, sizeof date, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    json_t *document =
        json_pack("{s:i, s:o?, s:s, s:o, s:i, s:b, s:s, s:o, s:s, s:o, s:o, s:o}", "format", 1, "command",
                  json_string(command), "date", date, "versions",
                  pt_document_versions(bench->session.cluster.placement.platform), "rounds", bench->rounds,
                  "workers_share_devices", bench->sharing.text[0] != '\0', "fastest",
                  pt_variants_winner(bench->main)->name, "tied", tied, "baseline", baseline->name, "verdict",
                  pt_document_words(verdict), "layouts", layouts, "machine", machine_document(bench));
    json_object_set_new(document, "workers", workers_document(bench));
    if (bench->options.scales)
        json_object_set_new(document, "scaling", scaling_document(bench));
    if (bench->cpu_flops > 0)
        json_object_set_new(document, "cpu_flops", json_real(bench->cpu_flops));
    return document;
}

pt_status pt_bench_save(pt_bench *bench, json_t *document, const pt_words *findings) {
    const pt_job *job = &bench->session.job;
    if (!bench->folder)
        PT_TRY(pt_run_folder_create_new(job->config->path, "bench-", &bench->folder));
    json_object_set_new(document, "folder", json_string(bench->folder));
    PT_TRY(pt_document_save(machine_document(bench), pt_path_in(bench->folder, PT_PROFILE_NAME).text));
    json_t *details = json_deep_copy(document);
    json_object_set_new(details, "name", pt_run_recorder_title(job->config, ": the layouts side by side"));
    json_object_set_new(details, "findings", pt_document_words(findings));
    json_object_set_new(details, "layers", pt_document_layers(&job->graph));
    for (int i = 0; i < bench->main.count; i++)
        json_object_update(json_array_get(json_object_get(details, "layouts"), (size_t)i),
                           bench->main.items[i].timelines);
    PT_TRY(pt_document_save(details, pt_path_in(bench->folder, PT_DETAILS_NAME).text));
    return pt_report_write(bench->folder, 0);
}
