/* ptrain plan: whether a run fits, its layout, every worker's memory, and the model's layers. */
#include "launch/cli/commands/commands.h"

#include "launch/cli/overview.h"
#include "launch/job/reader.h"
#include "launch/planning/memory_estimate.h"
#include "launch/report/json_output.h"
#include "models/model_summary.h"
#include "models/state_dict.h"
#include "runtime/memory/memory_report.h"

#include "launch/planning/snapshot_policy.h"
#include <ctype.h>
#include <math.h>
#include <string.h>

static pt_phrase count_text(int64_t count) {
    return count > 0 ? pt_text_number(count) : (pt_phrase){"-"};
}

static void print_tensors(const pt_graph *graph, pt_range nodes) {
    for (int index = (int)nodes.first; index < nodes.first + nodes.count; index++)
        for (int i = 0; i < graph->nodes[index].parameter_count; i++) {
            const pt_parameter *parameter = &graph->nodes[index].parameters[i];
            printf("    %s %s%s\n", parameter->name, pt_shape_text(pt_parameter_file_shape(parameter)).text,
                   i == PT_WEIGHT && pt_graph_borrows_weight(graph, index) ? ", tied"
                   : parameter->frozen && !parameter->is_statistic         ? ", frozen"
                                                                           : "");
        }
}

typedef struct {
    int name, kind, shape;
} widths;

static void print_layer(widths widths, const pt_layer_figures *layer) {
    printf("%-*s  %-*s  %-*s  %13s  %13s  %8s  %10s  %10s\n", widths.name, layer->name, widths.kind,
           layer->kind, widths.shape, layer->output.rank > 0 ? pt_shape_text(layer->output).text : "",
           count_text(layer->parameters).text, count_text(layer->trainable).text,
           overview_describe_flops(layer->flops).text,
           layer->weight_bytes > 0 ? pt_text_bytes(layer->weight_bytes).text : "-",
           pt_text_bytes(layer->output_bytes).text);
}

static bool are_alike(const pt_layer_figures *a, const pt_layer_figures *b) {
    return strcmp(a->kind, b->kind) == 0 && pt_shape_equal(a->output, b->output) &&
           a->parameters == b->parameters && a->trainable == b->trainable && a->flops == b->flops &&
           a->weight_bytes == b->weight_bytes;
}

/* Finds the block at the start of these layers that most of the rest repeat. Returns how many do, if they are
 * worth folding. */
static int find_repeats(const pt_layer_figures *layers, int count, int *block) {
    enum { LARGEST_BLOCK = 64, FEWEST_FOLDED = 12 };
    int most = 0;
    for (int size = 1; size <= LARGEST_BLOCK; size++) {
        int alike = 0;
        while (size + alike < count && are_alike(&layers[alike], &layers[size + alike]))
            alike++;
        if (alike / size * size > most) {
            most = alike / size * size;
            *block = size;
        }
    }
    return most >= FEWEST_FOLDED ? most : 0;
}

static void print_layers(const pt_graph *graph, widths widths, const pt_layer_figures *layers, int count) {
    for (int first = 0; first < count;) {
        int block = 1, folded = find_repeats(layers + first, count - first, &block),
            end = first + (folded > 0 ? block : 1);
        for (; first < end; first++) {
            print_layer(widths, &layers[first]);
            print_tensors(graph, layers[first].nodes);
        }
        if (folded > 0)
            printf("... and %s like the last %s, from %s to %s; --json lists them\n",
                   pt_text_counted(folded / block, "more block").text, pt_text_counted(block, "layer").text,
                   layers[first].name, layers[first + folded - 1].name);
        first += folded;
    }
}

static pt_status print_layer_table(const pt_graph *graph) {
    widths widths = {sizeof "layer", sizeof "type", sizeof "shape"};
    PT_FOR_EACH_LAYER (layer, graph) {
        widths.name = (int)pt_max(widths.name, (int)strlen(layer.name));
        widths.kind = (int)pt_max(widths.kind, (int)strlen(layer.kind));
        widths.shape = (int)pt_max(widths.shape, (int)strlen(pt_shape_text(layer.output).text));
    }
    printf("%-*s  %-*s  %-*s  %13s  %13s  %8s  %10s  %10s\n", widths.name, "layer", widths.kind, "type",
           widths.shape, "shape", "parameters", "trainable", "FLOPs", "weights", "output");
    pt_layer_figures total = {"total", ""}, *layers;
    int count = 0;
    PT_NEW(layers, graph->node_count);
    PT_FOR_EACH_LAYER (layer, graph) {
        layers[count++] = layer;
        total.parameters += layer.parameters;
        total.trainable += layer.trainable;
        total.flops += layer.flops;
        total.weight_bytes += layer.weight_bytes;
        total.output_bytes += layer.output_bytes;
    }
    print_layers(graph, widths, layers, count);
    free(layers);
    print_layer(widths, &total);
    puts("Shape, output and FLOPs are one sample's; FLOPs count forward's matrix products and "
         "convolutions.");
    return PT_OK;
}

static void print_memory_table(const pt_dry_run *run) {
    printf("worker");
    for (int kind = 0; kind < PT_MEMORY_KINDS; kind++)
        printf("  %10s", pt_memory_kind_names[kind]);
    bool offloads = run->plan.layout.offloads;
    printf("  %10s  %10s  %10s%s\n", "= peak", "reserved", "budget",
           offloads ? "     on host  its budget" : "");
    for (int rank = 0; rank < run->cluster.size; rank++) {
        const pt_worker_report *worker = &run->cluster.workers[rank];
        printf("%6d", rank);
        for (int kind = 0; kind < PT_MEMORY_KINDS; kind++) {
            int64_t bytes = worker->memory.peak_by_kind[kind];
            printf("  %*s", (int)pt_max(10, (int)strlen(pt_memory_kind_names[kind])),
                   bytes > 0 ? pt_text_bytes(bytes).text : "-");
        }
        printf("  %10s  %10s  %10s", pt_text_bytes(worker->memory.peak_allocated).text,
               pt_text_bytes(worker->memory.peak_reserved).text,
               run->knows_budgets ? pt_text_bytes(worker->budget.bytes).text : "?");
        if (offloads)
            printf("  %10s  %10s", pt_text_bytes(worker->memory.offloaded).text,
                   worker->host_budget > 0 ? pt_text_bytes(worker->host_budget).text : "?");
        putchar('\n');
    }
    putchar('\n');
}

static void print_work_table(const pt_dry_run *run) {
    printf("worker  %15s  %10s  %8s  %11s\n", "a step's FLOPs", "bytes", "launches", "roofline");
    for (int rank = 0; rank < run->cluster.size; rank++) {
        pt_meter_row total = pt_meter_total(&run->work[rank]);
        printf("%6d  %15s  %10s  %8s  %11s\n", rank, overview_describe_flops(total.work.flops).text,
               pt_text_bytes((int64_t)fmin(total.work.bytes, 0x1p62)).text,
               pt_text_number(total.work.launches).text,
               run->work[rank].roofline.bytes > 0 ? pt_phrase_of("%.2f ms", 1e3 * total.least_seconds).text
                                                  : "?");
    }
    putchar('\n');
}

static void print_time(const pt_dry_run *run) {
    for (int i = 0; i < run->plan.reasons.count; i++)
        overview_print_wrapped(pt_phrase_of("auto: %s", run->plan.reasons.items[i]).text);
    if (isnan(run->step_seconds)) {
        overview_print_wrapped("To predict the time, describe the GPUs with --machine.");
        return;
    }
    overview_print_wrapped(
        pt_phrase_of(
            "Predicted: %s, and %s for the run's steps.",
            overview_describe_speed(&run->plan, &(pt_outcome){.step_seconds = run->step_seconds}).text,
            console_describe_duration(run->step_seconds * (double)run->job.total_steps).text)
            .text);
    if (run->plan.layout.largest_shares)
        overview_print_wrapped("That is for the first shares; on unequal devices, shares = auto improves on "
                               "them during the run.");
    overview_print_wrapped(
        run->is_from_data_sheet ? "All of this is a prediction from data sheets: nothing was measured, and "
                                  "the libraries' workspace is an estimate."
        : run->is_for_profile   ? "All of this is a prediction from the profile's figures: nothing was "
                                  "measured, and the libraries' workspace is an estimate."
        : run->cluster.size > 1
            ? "The layers were timed here, and the links are a guess; 'ptrain bench' measures both."
            : "The layers were timed here.");
}

static int64_t count_offloaded_on_host(const pt_cluster *cluster, int rank) {
    int64_t bytes = 0;
    for (int other = 0; other < cluster->size; other++)
        if (pt_cluster_host(cluster, other) == pt_cluster_host(cluster, rank))
            bytes += cluster->workers[other].memory.offloaded;
    return bytes;
}

static void print_verdict(const pt_dry_run *run) {
    const pt_worker_report *fullest = &run->cluster.workers[run->fullest];
    pt_phrase need =
        pt_phrase_of("The fullest worker needs %s", pt_text_bytes(fullest->memory.peak_reserved).text);
    if (run->knows_budgets)
        pt_phrase_append(&need, " of its %s", pt_text_bytes(fullest->budget.bytes).text);
    if (run->plan.layout.offloads)
        pt_phrase_append(&need, ", and its host %s for the optimizer",
                         pt_text_bytes(count_offloaded_on_host(&run->cluster, run->fullest)).text);
    bool trusts_hosts = run->plan.layout.offloads && fullest->host_budget == 0;
    char verdict[PT_MESSAGE_SIZE + 1];
    if (run->oom_advice)
        snprintf(verdict, sizeof verdict, "%s.", run->oom_advice);
    else
        snprintf(verdict, sizeof verdict,
                 !run->knows_budgets ? "%s. Set device.memory_limit to learn whether the run fits, and the "
                                       "largest batch that does."
                 : trusts_hosts      ? "The run fits, if the hosts have the memory. %s."
                                     : "The run fits. %s.",
                 need.text);
    verdict[0] = (char)toupper(verdict[0]);
    overview_print_wrapped(verdict);
    bool is_all = run->largest_batch == pt_max(run->job.train.samples->count, run->job.test.samples->count);
    if (run->largest_batch > 0)
        printf("The largest batch that fits this layout is %s%s.\n", pt_text_number(run->largest_batch).text,
               is_all ? ", which is all of the data" : "");
}

static void print_saving(const pt_plan *plan) {
    int64_t most = 0;
    for (int rank = 0; rank < plan->cluster->size; rank++)
        most = pt_max(most, pt_plan_snapshot_bytes(plan, rank));
    double period = pt_plan_snapshot_period(plan, pt_snapshot_policy_of(plan->job->config, true));
    pt_phrase text =
        most > 0 ? pt_phrase_of("To save in the background, a worker keeps a copy of up to %s on its host.",
                                pt_text_bytes(most).text)
                 : (pt_phrase){"Training waits while a checkpoint is written."};
    if (period > 0)
        pt_phrase_append(&text, " %s come about every %s s.",
                         plan->job->config->output.snapshot_every > 0
                             ? "Snapshots"
                             : "Under -n MIN:MAX or --restarts, snapshots",
                         pt_text_rate(period).text);
    overview_print_wrapped(text.text);
}

static void print_caveats(const pt_dry_run *run) {
    if (run->is_estimate && !run->is_for_profile)
        overview_print_wrapped("No GPU here can be asked, so the libraries' workspace is an estimate.");
    else if (run->is_upper_bound)
        overview_print_wrapped("The run makes choices by timing, so these figures are upper bounds.");
    if (run->knows_budgets && !run->cluster.workers[0].budget.is_limit && !run->is_for_profile)
        overview_print_wrapped(
            "The budget is what is free here now, divided among the workers that would share "
            "it; set device.memory_limit to plan for other devices.");
}

static pt_status print_reports(const pt_dry_run *run, FILE *stream) {
    for (int rank = 0; rank < run->cluster.size; rank++) {
        pt_memory_report report = {.usage = {-1, -1, -1}};
        pt_status status = pt_estimate_memory(&run->plan, &run->plan.programs, rank, &(pt_memory_counters){0},
                                              &report.inventory);
        pt_inventory_sort(&report.inventory);
        fprintf(stream, "== worker %d: memory at its peak ==\n", rank);
        pt_memory_report_write(&report, stream);
        fputc('\n', stream);
        pt_memory_report_destroy(&report);
        PT_TRY(status);
    }
    return PT_OK;
}

static pt_status print_programs(const pt_step_program *step) {
    pt_mesh mesh = step->layout->mesh;
    for (int stage = 0; stage < mesh.stages; stage++) {
        int members = pt_mesh_stage_size(mesh);
        printf("%sstage %d, on worker%s", stage > 0 ? "\n" : "", stage, members > 1 ? "s" : "");
        for (int member = 0; member < members; member++)
            printf(" %d%s", pt_mesh_member(mesh, stage, member), member + 1 < members ? "," : ":\n");
        for (int i = 0; i < step->stages[stage].count; i++) {
            pt_phrase text = pt_instruction_text(&step->stages[stage].instructions[i], step);
            printf("%5d  %s\n", i, pt_text_trim(text.text));
        }
    }
    return PT_OK;
}

static pt_status print_plan(const pt_dry_run *run, const command_line *line) {
    if (line->program)
        return print_programs(&run->plan.programs.training);
    if (line->memory)
        PT_TRY(print_reports(run, line->json ? stderr : stdout));
    if (line->json)
        return pt_document_write(pt_document_dry_run(run), stdout, false);
    print_verdict(run);
    print_time(run);
    print_saving(&run->plan);
    print_caveats(run);
    putchar('\n');
    overview_print_plan(&(console){.stream = stdout}, &run->plan, NULL);
    print_memory_table(run);
    print_work_table(run);
    return print_layer_table(&run->job.graph);
}

static pt_status print_as_layers(const pt_config *config, const pt_listener *listener) {
    pt_job job = {config, .workers = 1, .is_dry_run = true};
    pt_status status = pt_job_read(&job, listener, NULL); /* for a preset's classes */
    pt_model_options model = job.model;
    pt_job_close(&job);
    PT_TRY(status);
    if (model.preset.type) {
        puts("; In place of [model]. These start as the preset does, and load its weights.");
        PT_TRY(pt_preset_expand(&model.preset, &model.layers, &model.layer_count));
    }
    puts("[layers]");
    pt_config_write_layers(&model, stdout);
    if (model.preset.type)
        pt_layer_specs_destroy(model.layers, model.layer_count);
    return PT_OK;
}

static pt_status print_shape(const pt_config *config, bool as_json, const pt_listener *listener) {
    pt_job job = {config, .workers = 1, .is_dry_run = true};
    pt_status status = pt_job_read_data(&job, listener);
    pt_shape shape = job.dataset.shape;
    pt_job_close(&job);
    PT_TRY(status);
    if (!as_json) {
        puts(pt_shape_text(shape).text);
        return PT_OK;
    }
    json_t *sizes = json_array();
    for (int axis = 0; axis < shape.rank; axis++)
        json_array_append_new(sizes, json_integer(shape.size[axis]));
    return pt_document_write(json_pack("{s:o}", "shape", sizes), stdout, false);
}

pt_status command_plan(const invocation *invocation) {
    const command_line *line = invocation->line;
    pt_world *world = invocation->world;
    pt_listener listener = console_listener(invocation->console);
    pt_status status = PT_OK;
    if (world->rank == 0 && line->layers) {
        status = print_as_layers(invocation->config, &listener);
    } else if (world->rank == 0 && line->shape) {
        status = print_shape(invocation->config, line->json, &listener);
    } else if (world->rank == 0) {
        pt_dry_run run;
        status = pt_dry_run_make(&run, invocation->config,
                                 line->workers > 0 || world->size == 1 ? (int)line->workers : world->size,
                                 line->machine, &listener);
        if (status == PT_OK)
            status = print_plan(&run, line);
        pt_dry_run_close(&run);
    }
    return pt_world_agree(world, status);
}
