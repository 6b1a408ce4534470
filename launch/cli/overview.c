#include "launch/cli/overview.h"

#include "launch/config/schema.h"
#include "launch/report/json_output.h"
#include "launch/run/saving/checkpoints.h"
#include "launch/train/class_metrics.h"
#include "models/tensor_parallel/slicer.h"

#include <libgen.h>
#include <math.h>
#include <string.h>

static pt_phrase base_name(const char *path) {
    pt_phrase name = pt_phrase_of("%s", path + pt_max((int64_t)strlen(path) - 200, 0));
    return pt_phrase_of("%s", basename(name.text));
}

static pt_phrase labels_text(const pt_schema *schema) {
    pt_phrase text = {""};
    const char *name;
    for (int i = 0, place = 0; i < 4 && (name = pt_schema_next_label(schema, &place)); i++) {
        pt_phrase_append(&text, "%s%s", i == 0 ? "; to learn: " : ", ",
                         i < 3 ? pt_cell_text((pt_cell){name, (int64_t)strlen(name)}).text : "...");
    }
    if (schema->classes.count > 0)
        pt_phrase_append(&text, "%s%s", text.text[0] ? ", in " : "; ",
                         pt_text_counted(schema->classes.count, "class").text);
    return text;
}

static pt_phrase data_text(const pt_plan *plan) {
    const pt_data_options *options = &plan->job->config->data;
    const pt_dataset *dataset = &plan->job->dataset;
    return pt_phrase_of(
        "%s: %s%s of shape %s, %s to test%s",
        options->source != PT_OWN_FILES      ? pt_dataset_names[options->source]
        : dataset->train_set.files.count > 1 ? pt_text_counted(dataset->train_set.files.count, "file").text
        : options->train                     ? base_name(options->train).text
                                             : "none named, so assumed",
        dataset->train_records.count > 0
            ? pt_phrase_of("%s in ", pt_text_counted(dataset->train_records.count, "record").text).text
            : "",
        pt_text_counted(dataset->train.count, "sample").text, pt_shape_text(dataset->shape).text,
        dataset->test.count > 0 ? pt_text_number(dataset->test.count).text : "none",
        labels_text(&dataset->schema).text);
}

pt_phrase overview_describe_model(const pt_graph *graph) {
    pt_range all = {0, graph->node_count};
    int64_t parameters = pt_graph_count_parameters(graph, all, false),
            trainable = pt_graph_count_parameters(graph, all, true);
    return pt_phrase_of("%s, %s, %s trainable", pt_text_counted(graph->layer_count, "layer").text,
                        pt_text_counted(parameters, "parameter").text,
                        trainable == parameters ? "all" : pt_text_number(trainable).text);
}

/* The defaults that depend on the model or the data. */
static pt_phrase defaults_text(const pt_plan *plan) {
    const pt_config *config = plan->job->config;
    pt_phrase text = {""};
    for (const pt_key *key = pt_keys; key < pt_keys + pt_key_count; key++)
        if (config->settings[key - pt_keys].is_chosen)
            pt_phrase_append(&text, "%s%s.%s = %s", text.text[0] ? ", " : "", key->section, key->name,
                             config->settings[key - pt_keys].text);
    const pt_dataset *dataset = &plan->job->dataset;
    pt_row_kind kind = dataset->train_set.kind;
    if (config->data.context == 0 && (kind == PT_RECORD_ROWS || (kind == PT_TEXT_ROWS && text.text[0])))
        pt_phrase_append(&text, "%sdata.context = %s", text.text[0] ? ", " : "",
                         pt_phrase_of("%lld", (long long)dataset->shape.size[0]).text);
    return text;
}

static pt_phrase layout_text(const pt_plan *plan) {
    const pt_layout *layout = &plan->layout;
    pt_mesh mesh = layout->mesh;
    pt_phrase phrase =
        plan->cluster->size == 1             ? pt_phrase_of("one worker")
        : plan->cluster->size == mesh.slices ? pt_phrase_of("tensor parallel, %d slices", mesh.slices)
        : mesh.stages == 1                   ? pt_phrase_of("data parallel, %d replicas", mesh.replicas)
        : mesh.replicas == 1                 ? pt_phrase_of("model parallel, %d stages", mesh.stages)
                             : pt_phrase_of("hybrid, %d stages of %d replicas", mesh.stages, mesh.replicas);
    if (mesh.slices > 1 && mesh.slices < plan->cluster->size)
        pt_phrase_append(&phrase, ", each tensor parallel in %d slices", mesh.slices);
    if (mesh.stages > 1 || layout->micro_batches > 1)
        pt_phrase_append(&phrase, ", %s", pt_text_counted(layout->micro_batches, "micro-batch").text);
    if (mesh.stages > 1)
        pt_phrase_append(&phrase, " under %s", pt_schedule_names[layout->schedule]);
    if (layout->chunks > 1)
        pt_phrase_append(&phrase, " with %d chunks a stage", layout->chunks);
    if (layout->pieces > 0)
        pt_phrase_append(&phrase, ", a batch in %s", pt_text_counted(layout->pieces, "piece").text);
    if (layout->slices > mesh.slices)
        pt_phrase_append(&phrase, ", %d slices on a worker", pt_layout_own_slices(layout));
    if (pt_layout_has_primary(layout))
        pt_phrase_append(&phrase, ", the loss on the primary");
    if (layout->sharding != PT_SHARD_NONE)
        pt_phrase_append(&phrase, ", optimizer state%s sharded",
                         layout->sharding == PT_SHARD_WEIGHTS     ? ", gradients and weights"
                         : layout->sharding == PT_SHARD_GRADIENTS ? " and gradients"
                                                                  : "");
    if (layout->offloads)
        pt_phrase_append(&phrase, ", the optimizer on the host");
    if (layout->reduce != PT_REDUCE_FP32)
        pt_phrase_append(&phrase, ", gradients reduced in %s", pt_reduce_names[layout->reduce]);
    if (plan->job->graph.fuses_attention)
        pt_phrase_append(&phrase, ", fused attention");
    if (layout->recompute)
        pt_phrase_append(&phrase, ", recomputing");
    if (plan->cluster->size > 1)
        pt_phrase_append(&phrase, ", over %s", plan->cluster->placement.transport->name);
    return phrase;
}

static pt_phrase chunk_text(const pt_graph *graph, pt_range nodes) {
    enum { MOST_LISTED = 4 };
    const pt_node *first = &graph->nodes[nodes.first];
    pt_phrase phrase = {""};
    int count = 0;
    for (int i = 0; i < nodes.count; i++)
        if (!first[i].continues)
            pt_phrase_append(&phrase, "%s%s", count++ > 0 ? ", " : "", first[i].name);
    return count > MOST_LISTED
               ? pt_phrase_of("%s to %s (%d)", first->name, first[nodes.count - 1].name, count)
               : phrase;
}

static pt_phrase layers_text(const pt_graph *graph, const pt_portion *portion) {
    pt_phrase phrase = {""};
    for (int chunk = 0; chunk < portion->chunk_count; chunk++)
        pt_phrase_append(&phrase, "%s%s", chunk > 0 ? "; " : "",
                         chunk_text(graph, portion->chunks[chunk]).text);
    return phrase;
}

/* Under ZeRO 3, to within the padding of its shards. */
static int64_t count_held(const pt_layout *layout, int rank) {
    pt_portion portion = pt_layout_portion_of(layout, rank);
    int slices = pt_layout_own_slices(layout), first = pt_mesh_slice(layout->mesh, rank) * slices;
    int64_t count = 0;
    for (int slice = first; slice < first + slices; slice++) {
        pt_graph own = {0};
        bool has_own =
            slice > 0 && pt_graph_slice(&own, layout->graph->whole, layout->slices, slice) == PT_OK;
        count += pt_portion_count_parameters(&portion, has_own ? &own : layout->graph, false);
        pt_graph_destroy(&own);
    }
    return pt_divide_up(count, layout->sharding == PT_SHARD_WEIGHTS ? portion.shard_count : 1);
}

static int host_width(const pt_plan *plan) {
    size_t width = strlen("host");
    for (int rank = 0; rank < plan->cluster->size; rank++)
        width = (size_t)pt_max((int64_t)width, (int64_t)strlen(plan->cluster->workers[rank].host));
    return (int)width;
}

void overview_print_plan(console *console, const pt_plan *plan, const char *folder) {
    const pt_config *config = plan->job->config;
    const pt_layout *layout = &plan->layout;
    int64_t batch = pt_min(layout->batch_size, plan->job->dataset.train.count);
    console_say(console, "data    %s", data_text(plan).text);
    console_say(console, "model   %s", overview_describe_model(&plan->job->graph).text);
    console_say(console, "train   %s of %s, %s, %s, %s", pt_text_counted(plan->job->total_steps, "step").text,
                pt_text_counted(batch, "sample").text, pt_optimizer_names[config->optimizer.rule],
                pt_loss_names[config->loss.kind], pt_precision_names[config->model.precision]);
    if (defaults_text(plan).text[0])
        console_say(console, "chosen  %s", defaults_text(plan).text);
    console_say(console, "layout  %s", layout_text(plan).text);
    bool are_alike = true;
    for (int rank = 1; rank < plan->cluster->size; rank++)
        are_alike &=
            strcmp(plan->cluster->workers[rank].device_model, plan->cluster->workers[0].device_model) == 0;
    console_say(console, "device  %s%s", plan->cluster->workers[0].device_model,
                are_alike ? "" : ", and others");
    if (folder)
        console_say(console, "output  %s", folder);
    console_say(console, "%s", "");
    int width = host_width(plan);
    console_say(console, "worker  %-*s  device  threads  samples   parameters  layers", width, "host");
    for (int rank = 0; rank < plan->cluster->size; rank++) {
        const pt_worker_report *worker = &plan->cluster->workers[rank];
        pt_portion portion = pt_layout_portion_of(layout, rank);
        console_say(
            console, "%6d  %-*s  %-7s %7d  %7s  %11s  %s", rank, width, worker->host, worker->device,
            worker->threads,
            pt_text_number(pt_layout_replica_rows(layout, batch, pt_mesh_replica(layout->mesh, rank))).text,
            pt_text_number(count_held(layout, rank)).text, layers_text(layout->graph, &portion).text);
    }
    console_say(console, "%s", "");
}

pt_phrase overview_describe_speed(const pt_plan *plan, const pt_outcome *outcome) {
    double tokens = pt_tokens_per_second(plan, outcome),
           utilisation = pt_model_flops_utilisation(plan, outcome);
    pt_phrase speed = pt_phrase_of("%.2f ms a step, %s samples/s", 1e3 * outcome->step_seconds,
                                   pt_text_rate(pt_samples_per_second(plan, outcome)).text);
    if (isfinite(tokens))
        pt_phrase_append(&speed, ", %s tokens/s", pt_text_rate(tokens).text);
    if (isfinite(utilisation))
        pt_phrase_append(&speed, ", MFU %.1f%%", 100 * utilisation);
    return speed;
}

pt_phrase overview_describe_flops(double flops) {
    static const char prefixes[] = "kMGTPE";
    if (flops < 1000)
        return flops > 0 ? pt_phrase_of("%.0f", flops) : (pt_phrase){"-"};
    int power = 0;
    for (flops /= 1000; flops >= 999.95 && prefixes[power + 1]; flops /= 1000)
        power++;
    return pt_phrase_of("%.1f %c", flops, prefixes[power]);
}

static void print_wrapped(FILE *stream, const char *text) {
    enum { PAGE_WIDTH = 100 };
    while (strlen(text) > PAGE_WIDTH) {
        const char *space = memrchr(text, ' ', PAGE_WIDTH + 1);
        if (!space)
            break;
        fprintf(stream, "%.*s\n", (int)(space - text), text);
        text = space + 1;
    }
    fprintf(stream, "%s\n", text);
}

void overview_print_wrapped(const char *text) {
    print_wrapped(stdout, text);
}

bool overview_has_names(const pt_session *session) {
    const pt_schema *schema = &session->job.dataset.schema;
    int place = 0;
    pt_schema_next_label(schema, &place);
    return schema->classes.count > 0 || pt_schema_next_label(schema, &place) ||
           pt_label_form_is_mask(&session->job.dataset.form);
}

void overview_print_class_metrics(FILE *stream, const pt_session *session) {
    enum { MOST_LINES = 40 };
    json_t *document = json_object(), *entry;
    pt_class_metrics_describe(session, document);
    json_t *classes = json_object_get(document, "classes"),
           *entries = classes ? classes : json_object_get(document, "labels");
    size_t index;
    if (entries && overview_has_names(session) && json_array_size(entries) <= MOST_LINES) {
        fprintf(stream, "%12s %12s  %s\n", classes ? "samples" : "rmse", classes ? "accuracy" : "mae",
                classes ? "class" : "label");
        json_array_foreach (entries, index, entry) {
            const json_t *name = json_object_get(entry, "name"),
                         *second = json_object_get(entry, classes ? "accuracy" : "mae");
            fprintf(stream, classes ? "%12.0f %12s  %s\n" : "%12.5g %12s  %s\n",
                    json_number_value(json_object_get(entry, classes ? "samples" : "rmse")),
                    json_is_number(second)
                        ? pt_phrase_of(classes ? "%.4f" : "%.5g", json_number_value(second)).text
                        : "-",
                    pt_cell_text((pt_cell){json_string_value(name), (int64_t)json_string_length(name)}).text);
        }
    }
    json_decref(document);
}

/* Where all wait for their data alike, none is a straggler. */
static void print_waiting(FILE *stream, const pt_cluster *cluster, const pt_outcome *outcome) {
    const double noticeable = 0.1, shortest_seconds = 1;
    double least = INFINITY;
    for (int rank = 0; rank < cluster->size; rank++)
        least = fmin(least, cluster->workers[rank].times.batch_wait_seconds);
    if (outcome->straggler.cause != PT_NO_STRAGGLER) {
        fputc('\n', stream);
        print_wrapped(stream,
                      pt_straggler_sentence(&outcome->straggler, cluster->workers, outcome->seconds).text);
    }
    if (least > fmax(noticeable * outcome->seconds, shortest_seconds))
        fprintf(stream, "\n%s waited for batches for %.0f%% of the time: the loader is too slow.\n",
                cluster->size > 1 ? "Every worker" : "It", 100 * least / outcome->seconds);
}

void overview_print_outcome(FILE *stream, const pt_session *session, const pt_outcome *outcome,
                            const char *folder) {
    fprintf(stream, "\nworker  device     compute  communication       idle  peak memory\n");
    for (int rank = 0; rank < session->world->size; rank++) {
        const pt_worker_report *worker = &session->cluster.workers[rank];
        fprintf(stream, "%6d  %-7s %8.2f s  %11.2f s  %7.2f s  %11s\n", rank, worker->device,
                worker->times.compute_seconds, worker->times.communication_seconds,
                pt_idle_seconds(&worker->times, outcome->seconds),
                pt_text_bytes(worker->memory.peak_allocated).text);
    }
    print_waiting(stream, &session->cluster, outcome);
    fprintf(stream, "\n%s in %.1f s: %s\n",
            pt_text_counted(outcome->steps - outcome->resumed_steps, "step").text, outcome->seconds,
            overview_describe_speed(&session->plan, outcome).text);
    if (outcome->update.skipped_steps > 0)
        fprintf(stream, "%s overflowed in fp16 and changed nothing; the loss scale ended at %g\n",
                pt_text_counted(outcome->update.skipped_steps, "step").text, outcome->update.loss_scale);
    fprintf(stream, "train loss %.4f", outcome->train_loss);
    if (outcome->test.samples > 0)
        fprintf(stream, "  %s  on %s", console_describe_test(&outcome->test).text,
                pt_text_counted(outcome->test.samples, "sample").text);
    fputc('\n', stream);
    overview_print_class_metrics(stream, session);
    if (outcome->steps < session->job.total_steps)
        fprintf(stream, "stopped early, after %s without a lower test loss\n",
                pt_text_counted(outcome->evaluations_since_best, "evaluation").text);
    if (outcome->best.step > 0 && outcome->best.step < outcome->steps)
        fprintf(stream, "%s is from step %s: %s\n", PT_BEST_NAME, pt_text_number(outcome->best.step).text,
                console_describe_test(&outcome->best).text);
    fprintf(stream, "weights, metrics and report.html are in %s\n", folder);
}
