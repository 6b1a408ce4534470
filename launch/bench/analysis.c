/* What a benchmark's figures mean, in words. */
#include "launch/bench/bench.h"

#include "runtime/cpu/cpu.h"

#include <math.h>

/* The best by some measure, other than the primary's loss and `except`; or NULL. */
static const pt_variant *least(const pt_bench *bench, double (*measure)(const pt_variant *),
                               const pt_variant *except) {
    const pt_variant *best = NULL;
    for (int i = 0; i < bench->variants.count; i++) {
        const pt_variant *variant = &bench->variants.items[i];
        if (i != PT_DATA_PRIMARY && variant != except && pt_variant_ran(variant) &&
            (!best || measure(variant) < measure(best)))
            best = variant;
    }
    return best;
}

/* The mean, since a median hides pauses. */
static double step_time(const pt_variant *variant) {
    return variant->timing.outcome.seconds / (double)variant->timing.outcome.steps;
}

static double largest_peak(const pt_variant *variant) {
    return (double)pt_variant_largest_peak(variant);
}

const pt_variant *pt_bench_winner(const pt_bench *bench) {
    return least(bench, step_time, NULL);
}

static pt_phrase on_sharing(const pt_bench *bench) {
    if (!bench->sharing.text[0])
        return bench->sharing;
    return pt_phrase_of("%s and take turns, so these speed-ups are not what separate devices would give.",
                        bench->sharing.text);
}

/* Whether some round of the slower was no slower than some round of the faster. */
static bool is_within_noise(const pt_variant *faster, const pt_variant *slower) {
    const double most_noise = 1.5;
    return step_time(slower) < most_noise * step_time(faster) &&
           slower->timing.least_mean <= faster->timing.greatest_mean;
}

static pt_phrase on_speed(const pt_bench *bench) {
    const pt_variant *winner = pt_bench_winner(bench), *second = least(bench, step_time, winner);
    const pt_variant *single = &bench->variants.items[PT_SINGLE];
    if (!second)
        return pt_phrase_of("Only '%s' can run here.", winner->name);
    pt_phrase phrase =
        winner->worker_count == 1
            ? pt_phrase_of(
                  "One worker is the fastest here: 'single', on worker %d's %s, beats every layout of %d",
                  winner->first_rank, winner->workers[0].device, bench->session.world->size)
            : pt_phrase_of("'%s' is the fastest", winner->name);
    if (winner != single && pt_variant_ran(single))
        pt_phrase_append(&phrase, ", at %.2f times the speed of one device",
                         pt_variant_speedup(winner, &bench->variants));
    if (is_within_noise(winner, second))
        pt_phrase_append(&phrase, "; '%s' is within the noise of it", second->name);
    pt_phrase_append(&phrase, ".");
    return phrase;
}

static pt_phrase on_balance(const pt_bench *bench) {
    const pt_variant *data = &bench->variants.items[PT_DATA],
                     *balanced = &bench->variants.items[bench->variants.count - 2];
    if (!pt_variant_ran(data) || !pt_variant_ran(balanced))
        return (pt_phrase){""};
    pt_phrase shares = {""};
    for (int i = 0; i < balanced->choice.options.shares.count; i++)
        pt_phrase_append(&shares, "%s%.0f", i > 0 ? "," : "", balanced->choice.options.shares.items[i]);
    double imbalance = pt_variant_time_imbalance(data);
    const pt_reals *rows = &balanced->choice.options.shares;
    bool are_equal = true;
    for (int i = 1; i < rows->count; i++)
        are_equal &= fabs(rows->items[i] - rows->items[0]) <= 1;
    if (are_equal)
        return pt_phrase_of("The devices are equally fast, as far as whole rows can tell: the measured "
                            "shares are 'shares = %.400s'.",
                            shares.text);
    return pt_phrase_of(
        "Under 'data' one device works %.2f times as long as the mean. With the measured 'shares = %.300s', "
        "a step takes %.2f times as long; 'shares = auto' follows changes during a run.",
        imbalance, shares.text, step_time(balanced) / step_time(data));
}

static pt_phrase on_certainty(const pt_bench *bench) {
    const double enough_seconds = 0.5;
    if (bench->rounds == 1)
        return (pt_phrase){"There was time for one round only, so the noise is unknown."};
    if (pt_bench_winner(bench)->timing.outcome.seconds < enough_seconds)
        return (pt_phrase){"The run has so few steps that these times are rough; raise train.steps."};
    return (pt_phrase){""};
}

static pt_phrase on_the_primary(const pt_bench *bench) {
    const double noticeable = 1.1;
    const pt_variant *primary = &bench->variants.items[PT_DATA_PRIMARY],
                     *parallel = &bench->variants.items[bench->variants.primarys_twin];
    if (!pt_variant_ran(parallel))
        return (pt_phrase){""};
    if (!pt_variant_ran(primary))
        return (pt_phrase){
            "With the loss on the primary, as in classic DataParallel, this can't run at all."};
    double time = step_time(primary) / step_time(parallel),
           memory = largest_peak(primary) / largest_peak(parallel);
    if (memory < noticeable &&
        (time < noticeable || bench->rounds == 1 || is_within_noise(parallel, primary)))
        return (pt_phrase){
            "The outputs are small, so the parallel loss saves little over classic DataParallel here."};
    return pt_phrase_of("With the loss on the primary, as in classic DataParallel, a step takes %.2f times "
                        "as long as with the "
                        "parallel loss, and the fullest worker holds %s rather than %s.",
                        time, pt_text_bytes(pt_variant_largest_peak(primary)).text,
                        pt_text_bytes(pt_variant_largest_peak(parallel)).text);
}

static pt_phrase on_memory(const pt_bench *bench) {
    const double worthwhile = 0.8;
    const pt_variant *winner = pt_bench_winner(bench), *leanest = least(bench, largest_peak, NULL);
    if (largest_peak(leanest) > worthwhile * largest_peak(winner))
        return (pt_phrase){""};
    return pt_phrase_of(
        "If memory is short, '%s' needs the least: %s on its fullest worker, against %s under '%s'.",
        leanest->name, pt_text_bytes(pt_variant_largest_peak(leanest)).text,
        pt_text_bytes(pt_variant_largest_peak(winner)).text, winner->name);
}

pt_status pt_bench_judge(const pt_bench *bench, pt_words *verdict) {
    const pt_phrase findings[] = {on_sharing(bench), on_speed(bench),       on_certainty(bench),
                                  on_balance(bench), on_the_primary(bench), on_memory(bench)};
    for (int i = 0; i < PT_LENGTH(findings); i++)
        if (findings[i].text[0])
            PT_TRY(pt_words_append(verdict, findings[i].text));
    return PT_OK;
}

static pt_status describe_link(pt_words *findings, const char *where, pt_link link) {
    if (link.bandwidth == 0)
        return PT_OK;
    return pt_words_append(
        findings, pt_phrase_of("the link %s: %.1f microseconds, %.3g GB/s; all-reduces at %.3g GB/s", where,
                               1e6 * link.latency, link.bandwidth / 1e9, link.sum_bandwidth / 1e9)
                      .text);
}

pt_status pt_bench_describe_machine(const pt_bench *bench, pt_words *findings) {
    const pt_cost_model *costs = &bench->session.cluster.costs;
    for (int rank = 0; rank < costs->worker_count; rank++) {
        const pt_worker_report *worker = &bench->workers[rank];
        pt_speeds speeds = costs->workers[rank].speeds;
        PT_TRY(pt_words_append(
            findings,
            pt_phrase_of(
                "worker %d, %s on %s (%.200s): %s matrix multiply at %.1f GFLOP/s, memory at %.1f GB/s", rank,
                worker->device, worker->host,
                costs->is_cpu ? pt_text_counted(worker->threads, "thread").text : worker->device_model,
                pt_precision_names[bench->session.job.model.precision], speeds.flops / 1e9,
                speeds.bandwidth / 1e9)
                .text));
    }
    if (!costs->is_cpu)
        PT_TRY(pt_words_append(
            findings,
            pt_phrase_of("the cpu (%.200s, %s): fp32 matrix multiply at %.1f GFLOP/s", pt_cpu_model().text,
                         pt_text_counted(bench->cpu_threads, "thread").text, bench->cpu_flops / 1e9)
                .text));
    PT_TRY(describe_link(findings, "within a host", costs->within_host));
    return describe_link(findings, "between hosts", costs->between_hosts);
}
