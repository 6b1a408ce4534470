#include "launch/documents.h"

#include <math.h>

/* JSON has no NaN. */
static json_t *number(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *pt_document_train_line(const pt_train_metrics *metrics) {
    return json_pack("{s:s, s:I, s:I, s:o, s:o, s:o}", "event", "train", "step", (json_int_t)metrics->step,
                     "epoch", (json_int_t)metrics->epoch, "loss", number(metrics->loss), "lr",
                     number(metrics->learning_rate), "samples_per_second",
                     number(metrics->samples_per_second));
}

static void add_test_fields(json_t *object, const char *prefix, const pt_test_metrics *test,
                            pt_loss_kind loss) {
    json_object_set_new(object, pt_phrase_of("%sloss", prefix).text, number(test->loss));
    if (loss == PT_MSE) {
        json_object_set_new(object, pt_phrase_of("%srmse", prefix).text, number(test->rmse));
        json_object_set_new(object, pt_phrase_of("%smae", prefix).text, number(test->mae));
    } else {
        json_object_set_new(object, pt_phrase_of("%saccuracy", prefix).text, number(test->accuracy));
    }
    json_object_set_new(object, pt_phrase_of("%ssamples", prefix).text, json_integer(test->samples));
}

json_t *pt_document_test_line(const pt_test_metrics *metrics, pt_loss_kind loss) {
    json_t *line = json_pack("{s:s, s:I, s:I}", "event", "eval", "step", (json_int_t)metrics->step, "epoch",
                             (json_int_t)metrics->epoch);
    add_test_fields(line, "", metrics, loss);
    return line;
}

static int64_t batch_rows(const pt_session *session) {
    return pt_min(session->layout.batch_size, session->dataset.train.count);
}

double pt_samples_per_second(const pt_session *session, const pt_outcome *outcome) {
    return (double)batch_rows(session) / outcome->step_seconds;
}

double pt_idle_seconds(const pt_effort *effort, const pt_outcome *outcome) {
    return fmax(outcome->seconds - effort->compute_seconds - effort->communication_seconds, 0);
}

static json_t *layout_document(const pt_session *session) {
    const pt_layout *layout = &session->layout;
    json_t *split = json_array(), *shares = json_array();
    for (int stage = 1; stage < layout->grid.stages; stage++)
        json_array_append_new(split, json_string(session->graph.nodes[layout->cuts[stage]].name));
    for (int replica = 0; replica < layout->grid.replicas; replica++)
        json_array_append_new(shares,
                              json_integer(pt_layout_replica_rows(layout, batch_rows(session), replica)));
    return json_pack("{s:s, s:i, s:i, s:i, s:s, s:o, s:o, s:s}", "mode", pt_mode_names[layout->mode],
                     "replicas", layout->grid.replicas, "stages", layout->grid.stages, "micro_batches",
                     layout->micro_batches, "schedule", pt_schedule_names[layout->schedule], "split", split,
                     "shares", shares, "transport", session->communicator.transport->name);
}

static json_t *worker_document(const pt_session *session, const pt_outcome *outcome, int rank) {
    const pt_worker_report *worker = &session->workers[rank];
    pt_range nodes = pt_layout_nodes(&session->layout, pt_grid_stage(session->layout.grid, rank));
    json_t *layers = json_array();
    for (int64_t node = nodes.first; node < nodes.first + nodes.count; node++)
        json_array_append_new(layers, json_string(session->graph.nodes[node].name));
    json_t *document = json_pack("{s:i, s:s, s:s, s:s, s:i, s:o}", "rank", rank, "host", worker->host,
                                 "device", worker->device, "device_model", worker->device_model, "threads",
                                 worker->threads, "layers", layers);
    json_object_set_new(document, "samples", json_integer(worker->effort.samples));
    json_object_set_new(document, "compute_seconds", number(worker->effort.compute_seconds));
    json_object_set_new(document, "communication_seconds", number(worker->effort.communication_seconds));
    json_object_set_new(document, "idle_seconds", number(pt_idle_seconds(&worker->effort, outcome)));
    json_object_set_new(document, "peak_allocated_bytes", json_integer(worker->memory.peak_allocated));
    json_object_set_new(document, "peak_reserved_bytes", json_integer(worker->memory.peak_reserved));
    json_object_set_new(document, "peak_resident_bytes", json_integer(worker->peak_resident_bytes));
    return document;
}

json_t *pt_document_summary(const pt_session *session, const pt_outcome *outcome) {
    json_t *summary = json_pack("{s:i, s:I}", "format", 1, "steps", (json_int_t)outcome->steps);
    json_object_set_new(summary, "step_ms", number(1e3 * outcome->step_seconds));
    json_object_set_new(summary, "samples_per_second", number(pt_samples_per_second(session, outcome)));
    json_object_set_new(summary, "train_seconds", number(outcome->seconds));
    json_object_set_new(summary, "train_loss", number(outcome->train_loss));
    add_test_fields(summary, "test_", &outcome->test, session->config->loss.kind);
    pt_range all = {0, session->graph.node_count};
    json_object_set_new(summary, "parameters",
                        json_integer(pt_graph_count_parameters(&session->graph, all, false)));
    json_object_set_new(summary, "trainable_parameters",
                        json_integer(pt_graph_count_parameters(&session->graph, all, true)));
    json_object_set_new(summary, "layout", layout_document(session));
    json_t *workers = json_array();
    for (int rank = 0; rank < session->world->size; rank++)
        json_array_append_new(workers, worker_document(session, outcome, rank));
    json_object_set_new(summary, "workers", workers);
    return summary;
}

pt_status pt_document_write(json_t *document, FILE *stream, bool on_one_line) {
    char *text = json_dumps(document, JSON_REAL_PRECISION(9) | (on_one_line ? JSON_COMPACT : JSON_INDENT(2)));
    json_decref(document);
    if (!text)
        return PT_FAIL("out of host memory");
    fprintf(stream, "%s\n", text);
    free(text);
    return PT_OK;
}
