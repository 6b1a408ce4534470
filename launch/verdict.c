/* What a benchmark's figures mean, in words and as JSON. */
#include "launch/bench.h"

#include <math.h>
#include <string.h>

/* The best by some measure, other than the primary's loss and `except`; or NULL. */
static const pt_contender *least(const pt_bench *bench, double (*measure)(const pt_contender *),
                                 const pt_contender *except) {
    const pt_contender *best = NULL;
    for (int i = 0; i < bench->contenders.count; i++) {
        const pt_contender *contender = &bench->contenders.items[i];
        if (i != PT_DATA_PRIMARY && contender != except && pt_contender_ran(contender) &&
            (!best || measure(contender) < measure(best)))
            best = contender;
    }
    return best;
}

static double step_time(const pt_contender *contender) {
    return contender->outcome.step_seconds;
}

static double largest_peak(const pt_contender *contender) {
    return (double)pt_contender_largest_peak(contender);
}

const pt_contender *pt_bench_winner(const pt_bench *bench) {
    return least(bench, step_time, NULL);
}

static pt_phrase on_sharing(const pt_bench *bench) {
    if (!bench->sharing.text[0])
        return bench->sharing;
    return pt_phrase_of("%s and take turns, so these speed-ups are not what separate devices would give.",
                        bench->sharing.text);
}

/* Whether some round of the slower was no slower than some round of the faster. */
static bool is_within_noise(const pt_contender *faster, const pt_contender *slower) {
    return slower->round_seconds[0] <= faster->round_seconds[faster->rounds - 1];
}

static pt_phrase on_speed(const pt_bench *bench) {
    const pt_contender *winner = pt_bench_winner(bench), *second = least(bench, step_time, winner);
    const pt_contender *single = &bench->contenders.items[PT_SINGLE];
    if (!second)
        return pt_phrase_of("Only '%s' can run here.", winner->name);
    pt_phrase phrase = winner == single ? pt_phrase_of("One worker is the fastest here")
                                        : pt_phrase_of("'%s' is the fastest", winner->name);
    if (winner != single && pt_contender_ran(single))
        pt_phrase_append(&phrase, ", at %.2f times the speed of one device",
                         pt_contender_speedup(winner, &bench->contenders));
    if (is_within_noise(winner, second))
        pt_phrase_append(&phrase, "; '%s' is within the noise of it", second->name);
    pt_phrase_append(&phrase, ".");
    return phrase;
}

static pt_phrase on_certainty(const pt_bench *bench) {
    const double enough_seconds = 0.5;
    if (bench->rounds == 1)
        return (pt_phrase){"There was time for one round only, so the noise is unknown."};
    if (pt_bench_winner(bench)->outcome.seconds < enough_seconds)
        return (pt_phrase){"The run has so few steps that these times are rough; raise train.steps."};
    return (pt_phrase){""};
}

static pt_phrase on_the_primary(const pt_bench *bench) {
    const double noticeable = 1.1;
    const pt_contender *primary = &bench->contenders.items[PT_DATA_PRIMARY],
                       *parallel = &bench->contenders.items[bench->contenders.primarys_twin];
    if (!pt_contender_ran(parallel))
        return (pt_phrase){""};
    if (!pt_contender_ran(primary))
        return (pt_phrase){
            "With the loss on the primary, as in classic DataParallel, this can't run at all."};
    double time = step_time(primary) / step_time(parallel),
           memory = largest_peak(primary) / largest_peak(parallel);
    if (memory < noticeable && (time < noticeable || is_within_noise(parallel, primary)))
        return (pt_phrase){
            "The outputs are small, so the parallel loss saves little over classic DataParallel here."};
    return pt_phrase_of("With the loss on the primary, as in classic DataParallel, a step takes %.2f times "
                        "as long as with the "
                        "parallel loss, and the fullest worker holds %s rather than %s.",
                        time, pt_text_bytes(pt_contender_largest_peak(primary)).text,
                        pt_text_bytes(pt_contender_largest_peak(parallel)).text);
}

static pt_phrase on_memory(const pt_bench *bench) {
    const double worthwhile = 0.8;
    const pt_contender *winner = pt_bench_winner(bench), *leanest = least(bench, largest_peak, NULL);
    if (largest_peak(leanest) > worthwhile * largest_peak(winner))
        return (pt_phrase){""};
    return pt_phrase_of(
        "If memory is short, '%s' needs the least: %s on its fullest worker, against %s under '%s'.",
        leanest->name, pt_text_bytes(pt_contender_largest_peak(leanest)).text,
        pt_text_bytes(pt_contender_largest_peak(winner)).text, winner->name);
}

pt_status pt_bench_judge(const pt_bench *bench, pt_words *verdict) {
    const pt_phrase findings[] = {on_sharing(bench), on_speed(bench), on_certainty(bench),
                                  on_the_primary(bench), on_memory(bench)};
    for (int i = 0; i < PT_LENGTH(findings); i++)
        if (findings[i].text[0])
            PT_TRY(pt_words_add(verdict, findings[i].text, strlen(findings[i].text)));
    return PT_OK;
}

static json_t *contender_document(const pt_bench *bench, const pt_contender *contender) {
    json_t *document = json_pack("{s:s}", "name", contender->name);
    if (!pt_contender_ran(contender)) {
        json_object_set_new(document, "skipped", json_string(contender->skipped.text));
        return document;
    }
    double speedup = pt_contender_speedup(contender, &bench->contenders);
    json_object_update(document, contender->document);
    json_object_set_new(document, "speedup", pt_document_number(speedup));
    json_object_set_new(document, "efficiency", pt_document_number(speedup / contender->worker_count));
    json_object_set_new(document, "time_imbalance",
                        pt_document_number(pt_contender_time_imbalance(contender)));
    json_object_set_new(document, "memory_imbalance",
                        pt_document_number(pt_contender_memory_imbalance(contender)));
    json_object_set_new(document, "config", json_string(contender->section));
    return document;
}

json_t *pt_bench_document(const pt_bench *bench, const pt_words *verdict) {
    json_t *layouts = json_array(), *sentences = json_array();
    for (int i = 0; i < bench->contenders.count; i++)
        json_array_append_new(layouts, contender_document(bench, &bench->contenders.items[i]));
    for (int i = 0; i < verdict->count; i++)
        json_array_append_new(sentences, json_string(verdict->items[i]));
    return json_pack("{s:i, s:i, s:b, s:s, s:o, s:o}", "format", 1, "rounds", bench->rounds,
                     "workers_share_devices", bench->sharing.text[0] != '\0', "fastest",
                     pt_bench_winner(bench)->name, "verdict", sentences, "layouts", layouts);
}
