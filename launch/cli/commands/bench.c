/* ptrain bench: a table of the layouts, bars of each worker's load, and a verdict. */
#include "launch/cli/commands/commands.h"

#include "launch/bench/bench.h"
#include "launch/cli/overview.h"

#include <math.h>

enum { BAR_WIDTH = 24 };

static void print_table(const pt_variants *variants) {
    printf("%-13s %13s %10s %10s %11s %9s %11s %15s %7s\n", "layout", "micro-batches", "ms a step",
           "predicted", "samples/s", "speed-up", "efficiency", "imbalance: time", "memory");
    for (const pt_variant *variant = variants->items; variant < variants->items + variants->count;
         variant++) {
        if (!pt_variant_ran(variant)) {
            overview_print_wrapped(
                pt_phrase_of("%-13s skipped: %s", variant->name, variant->timing.skipped.text).text);
            continue;
        }
        double speedup = pt_variant_speedup(variant, variants);
        printf("%-13s %13d %10.2f %10.2f %11s %9s %11s %15.2f %7.2f\n", variant->name,
               variant->timing.micro_batches, 1e3 * variant->timing.outcome.step_seconds,
               1e3 * variant->timing.predicted_seconds, pt_text_rate(variant->timing.samples_per_second).text,
               isnan(speedup) ? "-" : pt_phrase_of("%.2f", speedup).text,
               isnan(speedup) ? "-" : pt_phrase_of("%.0f%%", 100 * speedup / variant->worker_count).text,
               pt_variant_time_imbalance(variant), pt_variant_memory_imbalance(variant));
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
        printf("  %3d %-7s [%s] %3.0f%% %3.0f%% %3.0f%%   [%s] %10s\n", variant->first_rank + rank,
               worker->device, bar(compute, communication, '.').text, 100 * compute, 100 * communication,
               100 * pt_idle_seconds(&worker->times, outcome) / outcome->seconds,
               bar((double)worker->memory.peak_allocated / (double)largest_peak, 0, ' ').text,
               pt_text_bytes(worker->memory.peak_allocated).text);
    }
}

static void print_report(const pt_bench *bench, const pt_words *verdict, const pt_words *findings) {
    const pt_variants *variants = &bench->variants;
    const pt_variant *winner = pt_bench_winner(bench), *end = variants->items + variants->count;
    printf("model   %s\n", overview_describe_model(&bench->session.job.graph).text);
    printf("device  %s\n", winner->workers[0].device_model);
    printf("bench   %s, batches of %s, %s\n\n", pt_text_counted(bench->session.world->size, "worker").text,
           pt_text_number(pt_min(bench->session.job.train.batch_size, bench->session.job.dataset.train.count))
               .text,
           pt_text_counted(bench->rounds, "round").text);
    for (int i = 0; i < findings->count; i++)
        puts(findings->items[i]);
    putchar('\n');
    print_table(variants);
    printf("\nImbalance is the largest worker's compute time, or peak memory, over the mean.\n\n"
           "%-14s%-44s%s\n",
           "worker", "# compute  = communication  . idle", "peak memory");
    int64_t largest_peak = 1;
    for (const pt_variant *variant = variants->items; variant < end; variant++)
        largest_peak = pt_max(largest_peak, pt_variant_ran(variant) ? pt_variant_largest_peak(variant) : 0);
    for (const pt_variant *variant = variants->items; variant < end; variant++)
        if (pt_variant_ran(variant))
            print_bars(variant, largest_peak);
    putchar('\n');
    for (int i = 0; i < verdict->count; i++)
        overview_print_wrapped(verdict->items[i]);
    printf("\nFor '%s', start %s, with this in place of the config's section:\n\n%s", winner->name,
           pt_text_counted(winner->worker_count, "worker").text, winner->section);
}

/* The figures are worth printing even where they can't be saved. */
static pt_status report(pt_bench *bench, bool as_json, const pt_listener *listener) {
    pt_words verdict = {0}, findings = {0};
    pt_status status = pt_bench_judge(bench, &verdict);
    if (status == PT_OK)
        status = pt_bench_describe_machine(bench, &findings);
    if (status == PT_OK && pt_bench_save(bench, &verdict, &findings) == PT_OK)
        pt_notify(listener, "report.html and the profile machine.json are in %s", bench->folder);
    else if (status == PT_OK)
        pt_notify(listener, "the report isn't saved: %s", pt_error_message());
    if (status == PT_OK && as_json)
        status = pt_document_write(pt_bench_document(bench, &verdict), stdout, false);
    else if (status == PT_OK)
        print_report(bench, &verdict, &findings);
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
    pt_status status = pt_bench_run(&bench, world, invocation->config, &listener);
    if (status == PT_OK)
        status = pt_world_agree(world,
                                world->rank == 0 ? report(&bench, invocation->line->json, &listener) : PT_OK);
    abort_if_alone(invocation, status);
    pt_bench_close(&bench);
    return status;
}
