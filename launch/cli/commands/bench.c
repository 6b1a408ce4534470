/* ptrain bench: a table of the layouts, bars of each worker's load, and a verdict. */
#include "launch/cli/commands/commands.h"

#include "launch/bench/analysis.h"
#include "launch/bench/ranking.h"
#include "launch/bench/results.h"
#include "launch/cli/overview.h"
#include "launch/cli/scaling_tables.h"
#include "launch/report/page.h"

#include <math.h>

enum { BAR_WIDTH = 24 };

static void print_table(const json_t *layouts) {
    printf("%-13s %6s %10s %6s %21s %9s %8s %10s %13s\n", "", "micro-", "", "", "ms a step", "", "", "",
           "imbalance");
    printf("%-13s %7s %9s %6s %10s %10s %9s %8s %10s %6s %6s\n", "layout", "batches", "samples/s", "spread",
           "median", "p95", "predicted", "speed-up", "efficiency", "time", "memory");
    for (size_t i = 0; i < json_array_size(layouts); i++) {
        const json_t *layout = json_array_get(layouts, i);
        const char *name = pt_json_text(layout, "name");
        if (json_object_get(layout, "skipped"))
            overview_print_wrapped(
                pt_phrase_of("%-13s skipped: %s", name, pt_json_text(layout, "skipped")).text);
        else if (json_object_get(layout, "same_as"))
            printf("%-13s the same as '%s'\n", name, pt_json_text(layout, "same_as"));
        else
            printf("%-13s %7d %9s %6s %10.2f %10.2f %9.2f %8.2f %10s %6.2f %6.2f\n", name,
                   (int)pt_json_count(json_object_get(layout, "layout"), "micro_batches"),
                   pt_text_rate(pt_json_number(layout, "samples_per_second")).text,
                   pt_page_percent(pt_json_number(layout, "spread")).text, pt_json_number(layout, "step_ms"),
                   pt_json_number(layout, "step_ms_p95"), pt_json_number(layout, "predicted_step_ms"),
                   pt_json_number(layout, "speedup"),
                   pt_page_percent(pt_json_number(layout, "efficiency")).text,
                   pt_json_number(layout, "time_imbalance"), pt_json_number(layout, "memory_imbalance"));
    }
}

/* The shares are of the whole bar, and add up to 1 at most. */
static pt_phrase bar(double first_share, double second_share, char filler) {
    pt_phrase bar = {""};
    for (int i = 0; i < BAR_WIDTH; i++) {
        double place = (i + 0.5) / BAR_WIDTH;
        bar.text[i] = (char)(place < first_share ? '#' : place < first_share + second_share ? '=' : filler);
    }
    return bar;
}

static void print_bars(const pt_variant *variant, int64_t largest_peak) {
    const pt_outcome *outcome = &variant->timing.outcome;
    printf("\n%s\n", variant->name);
    for (int rank = 0; rank < variant->worker_count; rank++) {
        const pt_worker_report *worker = &variant->workers[rank];
        double compute = worker->times.compute_seconds / outcome->seconds;
        double communication = worker->times.communication_seconds / outcome->seconds;
        printf("  %3d %-7s [%s] %3.0f%% %3.0f%% %3.0f%%   [%s] %10s%s\n", variant->first_rank + rank,
               worker->device, bar(compute, communication, '.').text, 100 * compute, 100 * communication,
               100 * pt_idle_seconds(&worker->times, outcome->seconds) / outcome->seconds,
               bar((double)worker->memory.peak_allocated / (double)largest_peak, 0, ' ').text,
               pt_text_bytes(worker->memory.peak_allocated).text,
               outcome->straggler.cause != PT_NO_STRAGGLER && outcome->straggler.rank == rank
                   ? pt_phrase_of("  straggler: %s", pt_straggler_cause_names[outcome->straggler.cause]).text
                   : "");
    }
}

static void print_report(const pt_bench *bench, const json_t *document, const pt_words *verdict,
                         const pt_words *findings) {
    const pt_variants *variants = &bench->main;
    const pt_variant *winner = pt_variants_winner(*variants), *end = variants->items + variants->count;
    printf("model   %s\n", overview_describe_model(&bench->session.job.graph).text);
    printf("device  %s\n", winner->workers[0].device_model);
    printf("bench   %s, batches of %s, %s\n\n", pt_text_counted(bench->session.world->size, "worker").text,
           pt_text_number(pt_min(bench->session.job.train.batch_size, bench->session.job.dataset.train.count))
               .text,
           pt_text_counted(bench->rounds, "round").text);
    for (int i = 0; i < findings->count; i++)
        puts(findings->items[i]);
    putchar('\n');
    print_table(json_object_get(document, "layouts"));
    printf(
        "\nSpeed-up is over '%s'. Spread is the best round's throughput less the worst's, over the whole.\n"
        "Imbalance is the largest worker's compute time, or peak memory, over the mean.\n\n%-14s%-44s%s\n",
        pt_json_text(document, "baseline"), "worker", "# compute  = communication  . idle", "peak memory");
    int64_t largest_peak = 1;
    for (const pt_variant *variant = variants->items; variant < end; variant++)
        largest_peak =
            pt_max(largest_peak, pt_variant_was_timed(variant) ? pt_variant_largest_peak(variant) : 0);
    for (const pt_variant *variant = variants->items; variant < end; variant++)
        if (pt_variant_was_timed(variant))
            print_bars(variant, largest_peak);
    if (bench->options.scales)
        scaling_tables_print(json_object_get(document, "scaling"), bench->session.world->size);
    putchar('\n');
    for (int i = 0; i < verdict->count; i++)
        overview_print_wrapped(verdict->items[i]);
    printf("\nFor '%s', start %s, with this in place of the config's section:\n\n%s", winner->name,
           pt_text_counted(winner->worker_count, "worker").text, winner->section);
}

/* The figures are worth printing even where they can't be saved. */
static pt_status publish(pt_bench *bench, const invocation *invocation, json_t *document,
                         const pt_words *verdict, const pt_words *findings) {
    pt_listener listener = console_listener(invocation->console);
    if (pt_bench_save(bench, document, findings) == PT_OK)
        pt_notify(&listener, "report.html and the profile machine.json are in %s", bench->folder);
    else
        pt_notify(&listener, "the report isn't saved: %s", pt_error_message());
    if (invocation->line->json)
        return pt_document_write(document, stdout, false);
    print_report(bench, document, verdict, findings);
    json_decref(document);
    return PT_OK;
}

static pt_status report(pt_bench *bench, const invocation *invocation) {
    pt_words verdict = {0}, findings = {0};
    char *command = NULL;
    pt_status status = pt_bench_judge(bench, &verdict);
    if (status == PT_OK)
        status = pt_bench_describe_machine(bench, &findings);
    if (status == PT_OK)
        status = command_line_quote(invocation->line, &command);
    if (status == PT_OK)
        status = publish(bench, invocation, pt_bench_document(bench, &verdict, command), &verdict, &findings);
    free(command);
    pt_words_destroy(&verdict);
    pt_words_destroy(&findings);
    return status;
}

pt_status command_bench(const invocation *invocation) {
    if (invocation->line->kernels)
        return command_bench_kernels(invocation);
    pt_world *world = invocation->world;
    pt_listener listener = console_listener(invocation->console);
    pt_bench bench = {0};
    pt_status status =
        pt_bench_run(&bench, world, invocation->config,
                     (pt_bench_options){invocation->line->layouts, invocation->line->scaling}, &listener);
    if (status == PT_OK)
        status = pt_world_agree(world, world->rank == 0 ? report(&bench, invocation) : PT_OK);
    abort_if_alone(invocation, status);
    pt_bench_close(&bench);
    return status;
}
