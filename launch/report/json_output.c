#include "launch/report/json_output.h"

#include "launch/planning/attention_path.h"
#include "launch/planning/data_sheets.h"
#include "models/model_summary.h"
#include "models/state_dict.h"
#include "runtime/memory/memory_report.h"

#include "launch/planning/snapshot_policy.h"
#include <math.h>

json_t *pt_document_number(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *pt_document_words(const pt_words *words) {
    json_t *texts = json_array();
    for (int i = 0; i < words->count; i++)
        json_array_append_new(texts, json_string(words->items[i]));
    return texts;
}

static json_t *gpu_document(const pt_gpu_tally *gpu, int64_t steps) {
    json_t *document = json_object(), *reasons = json_array();
    for (pt_sensor sensor = 0; sensor < PT_SENSOR_COUNT; sensor++) {
        double mean = pt_gpu_tally_mean(gpu, sensor);
        json_object_set_new(document, pt_sensor_names[sensor],
                            isnan(mean) ? json_null() : json_integer(llround(mean)));
    }
    for (int reason = 0; reason < PT_THROTTLE_REASONS; reason++)
        if (gpu->throttle_reasons >> reason & 1)
            json_array_append_new(reasons, json_string(pt_throttle_reason_names[reason]));
    json_object_set_new(document, "throttle_reasons", reasons);
    json_object_set_new(document, "throttled",
                        pt_document_number((double)gpu->throttled_count / (double)steps));
    return document;
}

double pt_idle_seconds(const pt_time_breakdown *times, double seconds) {
    return fmax(seconds - times->compute_seconds - times->communication_seconds, 0);
}

static void add_time_fields(json_t *worker, const pt_time_breakdown *times, double seconds) {
    json_object_set_new(worker, "compute_seconds", pt_document_number(times->compute_seconds));
    json_object_set_new(worker, "communication_seconds", pt_document_number(times->communication_seconds));
    json_object_set_new(worker, "idle_seconds",
                        pt_document_number(isnan(seconds) ? NAN : pt_idle_seconds(times, seconds)));
}

static void add_measured_fields(json_t *worker, const pt_time_breakdown *times) {
    json_object_set_new(worker, "batch_wait_seconds", pt_document_number(times->batch_wait_seconds));
    json_object_set_new(worker, "paused_seconds", pt_document_number(times->paused_seconds));
    bool has_gpu = false;
    for (pt_sensor sensor = 0; sensor < PT_SENSOR_COUNT; sensor++)
        has_gpu |= times->gpu.counts[sensor] > 0;
    if (has_gpu)
        json_object_set_new(worker, "gpu", gpu_document(&times->gpu, times->steps));
}

/* The workers come last, so that a reader of long runs can stop before them. */
json_t *pt_document_train_line(const pt_train_metrics *metrics) {
    json_t *line =
               json_pack("{s:s, s:I, s:I, s:o, s:o, s:o, s:o}", "event", "train", "step",
                         (json_int_t)metrics->step, "epoch", (json_int_t)metrics->epoch, "loss",
                         pt_document_number(metrics->loss), "lr", pt_document_number(metrics->learning_rate),
                         "grad_norm", pt_document_number(metrics->gradient_norm), "samples_per_second",
                         pt_document_number(metrics->samples_per_second)),
           *workers = json_array();
    if (metrics->resumed_after > 0)
        json_object_set_new(line, "resumed_after", json_integer(metrics->resumed_after));
    for (int rank = 0; rank < metrics->load->search.worker_count; rank++) {
        json_t *worker = json_pack("{s:i}", "rank", rank);
        add_time_fields(worker, &metrics->load->workers[rank], metrics->load->interval_seconds);
        add_measured_fields(worker, &metrics->load->workers[rank]);
        json_array_append_new(workers, worker);
    }
    json_object_set_new(line, "workers", workers);
    return line;
}

static void add_test_fields(json_t *object, const char *prefix, const pt_test_metrics *test,
                            pt_loss_kind loss) {
    json_object_set_new(object, pt_phrase_of("%sloss", prefix).text, pt_document_number(test->loss));
    if (loss == PT_MSE) {
        json_object_set_new(object, pt_phrase_of("%srmse", prefix).text, pt_document_number(test->rmse));
        json_object_set_new(object, pt_phrase_of("%smae", prefix).text, pt_document_number(test->mae));
    } else {
        json_object_set_new(object, pt_phrase_of("%saccuracy", prefix).text,
                            pt_document_number(test->accuracy));
    }
    if (test->has_iou)
        json_object_set_new(object, pt_phrase_of("%smean_iou", prefix).text,
                            pt_document_number(test->mean_iou));
    json_object_set_new(object, pt_phrase_of("%ssamples", prefix).text, json_integer(test->samples));
}

static void add_average_fields(json_t *object, const char *prefix, const pt_test_metrics *test,
                               pt_loss_kind loss) {
    if (!test->has_average)
        return;
    add_test_fields(
        object, prefix,
        &(pt_test_metrics){.loss = test->ema_loss, test->ema_accuracy, test->ema_rmse, test->ema_mae}, loss);
    json_object_del(object, pt_phrase_of("%ssamples", prefix).text);
}

json_t *pt_document_test_line(const pt_test_metrics *metrics, pt_loss_kind loss) {
    json_t *line = json_pack("{s:s, s:I, s:I}", "event", "eval", "step", (json_int_t)metrics->step, "epoch",
                             (json_int_t)metrics->epoch);
    add_test_fields(line, "", metrics, loss);
    add_average_fields(line, "ema_", metrics, loss);
    return line;
}

json_t *pt_document_test(const pt_test_metrics *metrics, pt_loss_kind loss) {
    json_t *document = json_object();
    add_test_fields(document, "test_", metrics, loss);
    return document;
}

static json_t *tensors_document(const pt_graph *graph, pt_range nodes) {
    json_t *tensors = json_array();
    for (const pt_node *node = &graph->nodes[nodes.first]; node < &graph->nodes[nodes.first + nodes.count];
         node++)
        for (const pt_parameter *parameter = node->parameters;
             parameter < node->parameters + node->parameter_count; parameter++)
            json_array_append_new(tensors, json_pack("{s:s, s:o, s:b}", "name", parameter->name, "shape",
                                                     pt_shape_document(pt_parameter_file_shape(parameter)),
                                                     "trainable", !parameter->frozen));
    return tensors;
}

json_t *pt_document_layers(const pt_graph *graph) {
    json_t *layers = json_array();
    PT_FOR_EACH_LAYER (layer, graph)
        json_array_append_new(
            layers,
            json_pack("{s:s, s:s, s:o, s:I, s:I, s:f, s:I, s:I, s:o}", "name", layer.name, "type", layer.kind,
                      "shape", pt_shape_document(layer.output), "parameters", (json_int_t)layer.parameters,
                      "trainable_parameters", (json_int_t)layer.trainable, "flops", layer.flops,
                      "weight_bytes", (json_int_t)layer.weight_bytes, "output_bytes",
                      (json_int_t)layer.output_bytes, "tensors", tensors_document(graph, layer.nodes)));
    return layers;
}

static int64_t batch_rows(const pt_plan *plan) {
    return pt_min(plan->layout.batch_size, plan->job->dataset.train.count);
}

double pt_samples_per_second(const pt_plan *plan, const pt_outcome *outcome) {
    return outcome->samples > 0 ? (double)outcome->samples / outcome->seconds
                                : (double)batch_rows(plan) / outcome->step_seconds;
}

double pt_tokens_per_second(const pt_plan *plan, const pt_outcome *outcome) {
    const pt_dataset *dataset = &plan->job->dataset;
    return dataset->has_tokens ? pt_samples_per_second(plan, outcome) * (double)pt_shape_count(dataset->shape)
                               : NAN;
}

double pt_model_flops_utilisation(const pt_plan *plan, const pt_outcome *outcome) {
    double peak = 0;
    for (int rank = 0; rank < plan->cluster->size; rank++) {
        const pt_worker_report *worker = &plan->cluster->workers[rank];
        const pt_data_sheet *sheet = pt_data_sheet_of(worker->device_model);
        peak += sheet ? 1e12 * sheet->teraflops[plan->job->config->model.precision] /
                            (double)pt_max(worker->sharers, 1)
                      : NAN;
    }
    return pt_samples_per_second(plan, outcome) * pt_graph_training_flops(&plan->job->graph) / peak;
}

static json_t *meter_row_document(const pt_meter *meter, const pt_meter_row *row, int steps) {
    json_t *document = json_pack(
        "{s:I, s:I, s:I, s:I}", "flops", (json_int_t)fmin(row->work.flops / steps, 0x1p62), "bytes",
        (json_int_t)fmin(row->work.bytes / steps, 0x1p62), "launches", (json_int_t)row->work.launches / steps,
        "unaligned_products", (json_int_t)row->work.slow_products / steps);
    if (meter->roofline.bytes > 0)
        json_object_set_new(document, "roofline_ms", pt_document_number(1e3 * row->least_seconds / steps));
    if (meter->is_timed)
        json_object_set_new(document, "ms", pt_document_number(1e3 * row->seconds / steps));
    return document;
}

json_t *pt_document_meter(const pt_meter *meter, int steps) {
    pt_meter_row total = pt_meter_total(meter);
    json_t *document = meter_row_document(meter, &total, steps), *kernels = json_object();
    for (const pt_meter_row *row = meter->rows; row < meter->rows + meter->row_count; row++)
        json_object_set_new(kernels, row->work.name, meter_row_document(meter, row, steps));
    json_object_set_new(document, "kernels", kernels);
    return document;
}

static json_t *layout_document(const pt_plan *plan) {
    const pt_layout *layout = &plan->layout;
    json_t *split = json_array(), *shares = json_array();
    for (int part = 1; part < pt_layout_part_count(layout); part++)
        json_array_append_new(split, json_string(layout->graph->nodes[layout->cuts[part]].name));
    for (int replica = 0; replica < layout->mesh.replicas; replica++)
        json_array_append_new(shares,
                              json_integer(pt_layout_replica_rows(layout, batch_rows(plan), replica)));
    json_t *document = json_pack("{s:s, s:i, s:i, s:i, s:s, s:i}", "mode", pt_mode_names[layout->mode],
                                 "replicas", layout->mesh.replicas, "stages", layout->mesh.stages,
                                 "micro_batches", layout->micro_batches, "schedule",
                                 pt_schedule_names[layout->schedule], "chunks", layout->chunks);
    json_object_set_new(document, "tensor", json_integer(layout->mesh.slices));
    json_object_set_new(document, "pieces", layout->pieces > 0 ? json_integer(layout->pieces) : json_null());
    json_object_set_new(document, "slices", json_integer(layout->slices));
    json_object_set_new(document, "split", split);
    json_object_set_new(document, "shares", shares);
    json_object_set_new(document, "loss", json_string(pt_loss_place_names[layout->loss]));
    json_object_set_new(document, "shard", json_string(pt_sharding_names[layout->sharding]));
    json_object_set_new(document, "offload", json_string(pt_offload_names[layout->offloads]));
    json_object_set_new(document, "reduce", json_string(pt_reduce_names[layout->reduce]));
    json_object_set_new(document, "recompute", json_boolean(layout->recompute));
    json_object_set_new(document, "transport", json_string(plan->cluster->placement.transport->name));
    json_object_set_new(document, "attention", json_pack("s?", pt_attention_path_name(&plan->job->graph)));
    return document;
}

static json_t *worker_document(const pt_plan *plan, const pt_outcome *outcome, int rank) {
    const pt_worker_report *worker = &plan->cluster->workers[rank];
    pt_portion portion = pt_layout_portion_of(&plan->layout, rank);
    json_t *layers = json_array();
    const pt_graph *graph = plan->layout.graph;
    for (int node = 0; node < graph->node_count; node++)
        if (pt_portion_holds(&portion, node) && !graph->nodes[node].continues)
            json_array_append_new(layers, json_string(graph->nodes[node].name));
    json_t *document = json_pack("{s:i, s:s, s:s, s:s, s:i, s:o}", "rank", rank, "host", worker->host,
                                 "device", worker->device, "device_model", worker->device_model, "threads",
                                 worker->threads, "layers", layers);
    json_object_set_new(document, "stage", json_integer(pt_mesh_stage(plan->layout.mesh, rank)));
    json_object_set_new(document, "replica", json_integer(pt_mesh_replica(plan->layout.mesh, rank)));
    json_object_set_new(document, "slice", json_integer(pt_mesh_slice(plan->layout.mesh, rank)));
    json_object_set_new(document, "samples", json_integer(worker->times.samples));
    add_time_fields(document, &worker->times, outcome->seconds);
    if (!plan->job->is_dry_run)
        add_measured_fields(document, &worker->times);
    json_object_set_new(document, "peak_allocated_bytes", json_integer(worker->memory.peak_allocated));
    json_object_set_new(document, "peak_reserved_bytes", json_integer(worker->memory.peak_reserved));
    json_object_set_new(document, "peak_bytes_by_kind",
                        pt_memory_kinds_document(worker->memory.peak_by_kind));
    if (plan->layout.offloads)
        json_object_set_new(document, "offloaded_bytes", json_integer(worker->memory.offloaded));
    json_object_set_new(document, "snapshot_bytes", json_integer(pt_plan_snapshot_bytes(plan, rank)));
    json_object_set_new(document, "room_bytes",
                        worker->budget.bytes < INT64_MAX ? json_integer(worker->budget.bytes) : json_null());
    if (!plan->job->is_dry_run)
        json_object_set_new(document, "peak_resident_bytes", json_integer(worker->peak_resident_bytes));
    return document;
}

pt_phrase pt_straggler_sentence(const pt_straggler *straggler, const pt_worker_report *workers,
                                double seconds) {
    const pt_worker_report *worker = &workers[straggler->rank];
    return pt_phrase_of(
        "The others waited for worker %d, %s on %.64s, which cost %s s, or %.0f%% of the time: %.380s.",
        straggler->rank, worker->device, worker->host, pt_text_rate(straggler->seconds).text,
        fmin(100 * straggler->seconds / seconds, 100), straggler->reason.text);
}

static json_t *straggler_document(const pt_plan *plan, const pt_outcome *outcome) {
    const pt_straggler *straggler = &outcome->straggler;
    const pt_worker_report *workers = plan->cluster->workers, *worker = &workers[straggler->rank];
    if (straggler->cause == PT_NO_STRAGGLER)
        return json_null();
    return json_pack("{s:i, s:s, s:s, s:s, s:f, s:s}", "rank", straggler->rank, "host", worker->host,
                     "device", worker->device, "cause", pt_straggler_cause_names[straggler->cause], "seconds",
                     straggler->seconds, "explanation",
                     pt_straggler_sentence(straggler, workers, outcome->seconds).text);
}

static json_t *sources_document(const pt_job *job, int64_t steps) {
    const pt_samples *all = job->train.samples;
    pt_data_position position = pt_sampler_position(&job->train, steps);
    json_t *sources = json_array();
    for (int i = 0; i < all->source_count; i++) {
        int own = job->train.probabilities ? i : 0;
        json_array_append_new(
            sources,
            json_pack("{s:o?, s:I, s:f}", "path", json_string(job->dataset.train_set.sources[i].path),
                      "samples", (json_int_t)all->sources[i].count, "epochs",
                      (double)position.sources[own].draws / (double)position.sources[own].samples));
    }
    return sources;
}

static json_t *run_document(const pt_plan *plan, const pt_outcome *outcome, bool has_results) {
    json_t *summary = json_pack("{s:i, s:I}", "format", 1, "steps", (json_int_t)outcome->steps);
    json_object_set_new(summary, "step_ms", pt_document_number(1e3 * outcome->step_seconds));
    if (!plan->job->is_dry_run)
        json_object_set_new(summary, "step_ms_p95", pt_document_number(1e3 * outcome->step_seconds_p95));
    json_object_set_new(summary, "samples_per_second",
                        pt_document_number(pt_samples_per_second(plan, outcome)));
    if (plan->job->dataset.has_tokens)
        json_object_set_new(summary, "tokens_per_second",
                            pt_document_number(pt_tokens_per_second(plan, outcome)));
    if (isfinite(pt_model_flops_utilisation(plan, outcome)))
        json_object_set_new(summary, "mfu", json_real(pt_model_flops_utilisation(plan, outcome)));
    json_object_set_new(summary, "train_seconds", pt_document_number(outcome->seconds));
    if (has_results) {
        json_object_set_new(summary, "start_seconds", pt_document_number(outcome->start_seconds));
        json_object_set_new(summary, "resumed_steps", json_integer(outcome->resumed_steps));
        json_object_set_new(summary, "train_loss", pt_document_number(outcome->train_loss));
        add_test_fields(summary, "test_", &outcome->test, plan->job->config->loss.kind);
        add_average_fields(summary, "ema_test_", &outcome->test, plan->job->config->loss.kind);
        if (pt_job_writes_text(plan->job))
            json_object_set_new(summary, "test_perplexity", pt_document_number(exp(outcome->test.loss)));
    }
    if (has_results && outcome->best.step > 0) {
        json_object_set_new(summary, "best_step", json_integer(outcome->best.step));
        add_test_fields(summary, "best_test_", &outcome->best, plan->job->config->loss.kind);
        json_object_del(summary, "best_test_samples");
        json_object_set_new(
            summary, "stopped_early",
            json_boolean(outcome->steps < plan->job->total_steps && pt_outcome_is_final(outcome, plan->job)));
    }
    json_object_set_new(summary, "precision",
                        json_string(pt_precision_names[plan->job->config->model.precision]));
    if (has_results && plan->job->graph.type == PT_F16) {
        json_object_set_new(summary, "loss_scale", pt_document_number(outcome->update.loss_scale));
        json_object_set_new(summary, "skipped_steps", json_integer(outcome->update.skipped_steps));
    }
    if (plan->job->train.samples->sources)
        json_object_set_new(summary, "sources", sources_document(plan->job, outcome->steps));
    pt_range all = {0, plan->job->graph.node_count};
    json_object_set_new(summary, "parameters",
                        json_integer(pt_graph_count_parameters(&plan->job->graph, all, false)));
    json_object_set_new(summary, "trainable_parameters",
                        json_integer(pt_graph_count_parameters(&plan->job->graph, all, true)));
    json_object_set_new(summary, "layout", layout_document(plan));
    if (plan->reasons.count > 0)
        json_object_set_new(summary, "reasons", pt_document_words(&plan->reasons));
    if (plan->balancer.rows)
        json_object_set_new(summary, "share_changes", json_integer(plan->balancer.changes));
    if (!plan->job->is_dry_run)
        json_object_set_new(summary, "straggler", straggler_document(plan, outcome));
    json_t *workers = json_array();
    for (int rank = 0; rank < plan->cluster->size; rank++)
        json_array_append_new(workers, worker_document(plan, outcome, rank));
    json_object_set_new(summary, "workers", workers);
    return summary;
}

json_t *pt_document_summary(const pt_plan *plan, const pt_outcome *outcome) {
    return run_document(plan, outcome, true);
}

json_t *pt_document_stop(int64_t steps) {
    return json_pack("{s:i, s:I, s:b}", "format", 1, "steps", (json_int_t)steps, "stopped", true);
}

json_t *pt_document_work(const pt_plan *plan, const pt_outcome *outcome) {
    return run_document(plan, outcome, false);
}

json_t *pt_document_dry_run(const pt_dry_run *run) {
    json_t *document = pt_document_work(
        &run->plan, &(pt_outcome){.steps = run->job.total_steps,
                                  .seconds = run->step_seconds * (double)run->job.total_steps,
                                  .step_seconds = run->step_seconds});
    json_object_set_new(document, "predicted", json_true());
    json_object_set_new(document, "memory",
                        json_string(run->is_estimate      ? "estimate"
                                    : run->is_upper_bound ? "upper bound"
                                                          : "exact"));
    json_object_set_new(document, "fits", run->knows_budgets ? json_boolean(!run->oom_advice) : json_null());
    json_object_set_new(document, "largest_batch_size",
                        run->knows_budgets && run->job.config->layout.micro_batch_size == 0
                            ? json_integer(run->largest_batch)
                            : json_null());
    json_object_set_new(
        document, "snapshot_seconds",
        json_real(pt_plan_snapshot_period(&run->plan, pt_snapshot_policy_of(run->job.config, true))));
    if (run->oom_advice)
        json_object_set_new(document, "shortage", json_string(run->oom_advice));
    if (run->enough_workers > 0)
        json_object_set_new(document, "enough_workers", json_integer(run->enough_workers));
    if (run->is_for_profile)
        json_object_set_new(document, "machine",
                            json_string(run->is_from_data_sheet ? "data sheets" : "profile"));
    for (int rank = 0; rank < run->cluster.size; rank++)
        json_object_set_new(json_array_get(json_object_get(document, "workers"), (size_t)rank), "work",
                            pt_document_meter(&run->work[rank], 1));
    json_object_set_new(document, "layers", pt_document_layers(&run->job.graph));
    return document;
}

pt_status pt_document_write(json_t *document, FILE *stream, bool on_one_line) {
    char *text = json_dumps(document, JSON_REAL_PRECISION(9) | (on_one_line ? JSON_COMPACT : JSON_INDENT(2)));
    json_decref(document);
    PT_TRY_ALLOCATION(text);
    fprintf(stream, "%s\n", text);
    free(text);
    return PT_OK;
}

pt_status pt_document_save(json_t *document, const char *path) {
    pt_atomic_file atomic = {0};
    pt_status status = pt_atomic_file_open(&atomic, path);
    if (status == PT_OK)
        status = pt_document_write(json_incref(document), atomic.stream, false);
    if (status == PT_OK)
        status = pt_atomic_file_commit(&atomic);
    pt_atomic_file_close(&atomic);
    json_decref(document);
    return status;
}
