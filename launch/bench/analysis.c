#include "launch/bench/analysis.h"

#include "launch/bench/ranking.h"
#include "runtime/cpu/cpu.h"

#include <math.h>
#include <string.h>

static const pt_variant *find_measured(const pt_bench *bench, const char *name) {
    const pt_variant *variant = pt_variants_find(bench->main, name);
    return variant ? pt_variant_measured(variant) : NULL;
}

static double largest_peak(const pt_variant *variant) {
    return (double)pt_variant_largest_peak(variant);
}

static pt_phrase on_sharing(const pt_bench *bench) {
    if (!bench->sharing.text[0])
        return bench->sharing;
    return pt_phrase_of("%s and take turns, so these speed-ups are not what separate devices would give.",
                        bench->sharing.text);
}

static pt_phrase on_contention(const pt_bench *bench) {
    pt_phrase busy = bench->busy;
    return busy.text[0] ? pt_phrase_of("The %s, so a quiet one may rank the layouts otherwise.", busy.text)
                        : busy;
}

/* "'a', 'b' and 'c'" */
static pt_phrase list_names(pt_variants variants, bool (*is_listed)(const pt_variant *, pt_variants),
                            int *count) {
    pt_phrase names = {""};
    const char *last = NULL;
    *count = 0;
    for (const pt_variant *variant = variants.items; variant < variants.items + variants.count; variant++)
        if (is_listed(variant, variants)) {
            if (last)
                pt_phrase_append(&names, "%s'%s'", *count > 1 ? ", " : "", last);
            last = variant->name;
            ++*count;
        }
    if (last)
        pt_phrase_append(&names, "%s'%s'", *count > 1 ? " and " : "", last);
    return names;
}

static pt_phrase on_speed(const pt_bench *bench) {
    const pt_variant *winner = pt_variants_winner(bench->main), *baseline = pt_variants_baseline(bench->main);
    int contenders, tied;
    list_names(bench->main, pt_variant_contends, &contenders);
    pt_phrase phrase = list_names(bench->main, pt_variant_is_among_fastest, &tied);
    if (contenders == 1)
        return pt_phrase_of("'%s' is the fastest, with no other layout to beat.", winner->name);
    if (tied > 1)
        pt_phrase_append(&phrase, " tie: they differ by no more than the noise. '%s' is the plainest",
                         winner->name);
    else if (winner->worker_count == 1)
        phrase =
            pt_phrase_of("'single', on worker %d's %s, is the fastest of these layouts: one worker beats %d",
                         winner->first_rank, winner->workers[0].device, bench->session.world->size);
    else
        pt_phrase_append(&phrase, " is the fastest");
    if (winner != baseline)
        pt_phrase_append(
            &phrase, ", at %.2f times the speed of %s", pt_variant_rate(winner) / pt_variant_rate(baseline),
            baseline->worker_count == 1 ? "one device" : pt_phrase_of("'%s'", baseline->name).text);
    pt_phrase_append(&phrase, ".");
    return phrase;
}

static pt_phrase on_scaling(const pt_bench *bench) {
    const pt_variant *winner = pt_variants_winner(bench->main),
                     *better = pt_variants_better_count(bench->variants, winner, bench->session.world->size);
    if (!better)
        return (pt_phrase){""};
    return pt_phrase_of("On %d workers '%s' is faster still, at %.2f times the speed of '%s' on %d.",
                        better->worker_count, better->name, pt_variant_rate(better) / pt_variant_rate(winner),
                        winner->name, winner->worker_count);
}

static pt_phrase on_certainty(const pt_bench *bench) {
    const double enough_seconds = 0.5;
    if (bench->rounds == 1)
        return (pt_phrase){"There was time for one round only, so the noise is unknown."};
    if (pt_variants_winner(bench->main)->timing.outcome.seconds < enough_seconds)
        return (pt_phrase){"The run has so few steps that these times are rough; raise train.steps."};
    return (pt_phrase){""};
}

static bool accumulates(const pt_variant *variant, pt_variants variants) {
    return pt_variant_was_timed(variant) && variant->timing.accumulates_to_fit;
}

static bool changes_result(const pt_variant *variant, pt_variants variants) {
    return pt_variant_was_timed(variant) && variant->timing.changes_result;
}

static pt_phrase on_accumulating(const pt_bench *bench) {
    int count;
    pt_phrase names = list_names(bench->main, accumulates, &count), phrase = {""};
    if (count > 0)
        phrase = pt_phrase_of("To fit in memory, %.200s took more micro-batches than the config asks for.",
                              names.text);
    names = list_names(bench->main, changes_result, &count);
    if (count > 0)
        pt_phrase_append(&phrase,
                         "%sBatch norm takes its statistics over a micro-batch, so training under %.200s "
                         "would give another result.",
                         phrase.text[0] ? " " : "", names.text);
    return phrase;
}

/* Of the layout to be used; or else of `data`, where equal work shows up a device best. */
static pt_phrase on_straggler(const pt_bench *bench) {
    const pt_variant *variant = pt_variants_winner(bench->main), *data = find_measured(bench, "data");
    if (variant->timing.outcome.straggler.cause == PT_NO_STRAGGLER && data)
        variant = data;
    const pt_outcome *outcome = &variant->timing.outcome;
    if (outcome->straggler.cause == PT_NO_STRAGGLER)
        return (pt_phrase){""};
    pt_phrase sentence = pt_straggler_sentence(&outcome->straggler, variant->workers, outcome->seconds);
    return pt_phrase_of("Under '%s' t%.460s", variant->name, sentence.text + 1);
}

static pt_phrase on_balance(const pt_bench *bench) {
    const pt_variant *data = find_measured(bench, "data"),
                     *balanced = pt_variants_find(bench->main, "data-balanced");
    if (!data || !balanced)
        return (pt_phrase){""};
    const pt_reals *rows = &balanced->choice.options.shares;
    pt_phrase shares = {""};
    bool are_equal = true;
    for (int i = 0; i < rows->count; i++) {
        pt_phrase_append(&shares, "%s%.0f", i > 0 ? "," : "", rows->items[i]);
        are_equal &= fabs(rows->items[i] - rows->items[0]) <= 1;
    }
    if (are_equal)
        return pt_phrase_of("%s", data->timing.outcome.straggler.cause == PT_NO_STRAGGLER
                                      ? "The devices are equally fast, as far as the noise lets one tell."
                                      : "");
    balanced = pt_variant_measured(balanced);
    if (!pt_variant_beats(balanced, data))
        return pt_phrase_of("The measured 'shares = %.300s' gain nothing over 'data' beyond the noise.",
                            shares.text);
    return pt_phrase_of(
        "Under 'data' one device works %.2f times as long as the mean. With the measured 'shares = %.300s', "
        "a step takes %.2f times as long; 'shares = auto' follows changes during a run.",
        pt_variant_time_imbalance(data), shares.text, pt_variant_rate(data) / pt_variant_rate(balanced));
}

static pt_phrase on_the_primary(const pt_bench *bench) {
    const double noticeable = 1.1;
    const pt_variant *primary = NULL, *parallel = find_measured(bench, "data");
    for (const pt_variant *variant = bench->main.items; variant < bench->main.items + bench->main.count;
         variant++) {
        primary = variant->role == PT_PRIMARY ? variant : primary;
        parallel = variant->role == PT_PRIMARYS_TWIN ? find_measured(bench, variant->name) : parallel;
    }
    if (!primary || !parallel)
        return (pt_phrase){""};
    if (!pt_variant_was_timed(primary))
        return (pt_phrase){
            "With the loss on the primary, as in classic DataParallel, this can't run at all."};
    if (parallel->timing.micro_batches > 1 || parallel->choice.options.sharding != PT_SHARD_NONE)
        return (pt_phrase){""}; /* the loss would get the credit for other keys */
    double time = pt_variant_rate(parallel) / pt_variant_rate(primary);
    if (largest_peak(primary) < noticeable * largest_peak(parallel) &&
        (time < noticeable || !pt_variant_beats(parallel, primary)))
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
    const pt_variant *winner = pt_variants_winner(bench->main), *leanest = winner;
    for (const pt_variant *variant = bench->main.items; variant < bench->main.items + bench->main.count;
         variant++)
        if (pt_variant_contends(variant, bench->main) && largest_peak(variant) < largest_peak(leanest))
            leanest = variant;
    if (largest_peak(leanest) > worthwhile * largest_peak(winner))
        return (pt_phrase){""};
    return pt_phrase_of(
        "If memory is short, '%s' needs the least: %s on its fullest worker, against %s under '%s'.",
        leanest->name, pt_text_bytes(pt_variant_largest_peak(leanest)).text,
        pt_text_bytes(pt_variant_largest_peak(winner)).text, winner->name);
}

/* Links within a host compare with each other, and so do those between hosts. */
static pt_phrase on_links(const pt_bench *bench) {
    const double much_slower = 0.5;
    int size = bench->session.world->size, worst = 0;
    double best[2] = {0}, least_share = much_slower, usual = 0;
    for (int pass = 0; pass < 2 && bench->network.links && !bench->sharing.text[0]; pass++)
        for (int pair = 0; pair < size * size; pair++) {
            double bandwidth = bench->network.links[pair].bandwidth,
                   *fastest =
                       &best[strcmp(bench->workers[pair / size].host, bench->workers[pair % size].host) == 0];
            *fastest = fmax(*fastest, bandwidth);
            if (pass == 1 && bandwidth > 0 && bandwidth < least_share * *fastest) {
                least_share = bandwidth / (usual = *fastest);
                worst = pair;
            }
        }
    return worst == 0 ? (pt_phrase){""}
                      : pt_phrase_of("The link between workers %d and %d carries %.3g GB/s, where the best "
                                     "of its kind carries %.3g.",
                                     worst / size, worst % size, least_share * usual / 1e9, usual / 1e9);
}

pt_status pt_bench_judge(const pt_bench *bench, pt_words *verdict) {
    const pt_phrase findings[] = {on_sharing(bench),   on_contention(bench), on_speed(bench),
                                  on_scaling(bench),   on_certainty(bench),  on_accumulating(bench),
                                  on_straggler(bench), on_balance(bench),    on_the_primary(bench),
                                  on_memory(bench),    on_links(bench)};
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
