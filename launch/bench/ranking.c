#include "launch/bench/ranking.h"

#include <math.h>

#define LEAST_LEAD 1.03 /* that is worth a word */
#define SURE_LEAD 1.5   /* which noise doesn't give */

/* A lead counts if it is large in every round, or passes a paired t-test, one-sided at 5%, on the logarithms
 * of the rounds' ratios: the machine's speed wanders, and the turns of a round share it. */
bool pt_variant_beats(const pt_variant *variant, const pt_variant *other) {
    static const double critical_t[PT_MAX_ROUNDS] = {NAN, 6.314, 2.920, 2.353,
                                                     2.132}; /* by degrees of freedom */
    int rounds = (int)pt_min(variant->timing.rounds, other->timing.rounds);
    double lead = pt_variant_rate(variant) / pt_variant_rate(other), least = INFINITY, sum = 0, squares = 0;
    for (int round = 0; round < rounds; round++) {
        double ratio = variant->timing.round_rates[round] / other->timing.round_rates[round];
        least = fmin(least, ratio);
        sum += log(ratio);
        squares += log(ratio) * log(ratio);
    }
    if (lead > SURE_LEAD || least > PT_EQUAL_SPEEDS)
        return true;
    double mean = sum / rounds, variance = fmax(squares - sum * mean, 0) / (rounds - 1);
    return lead >= LEAST_LEAD && rounds > 1 && mean > critical_t[rounds - 1] * sqrt(variance / rounds);
}

static bool is_fit(const pt_variant *variant) {
    return pt_variant_was_timed(variant) && variant->role != PT_PRIMARY && !variant->timing.changes_result;
}

bool pt_variant_contends(const pt_variant *variant, pt_variants variants) {
    for (int i = 0; i < variants.count; i++)
        if (is_fit(&variants.items[i]))
            return is_fit(variant);
    return pt_variant_was_timed(variant);
}

bool pt_variant_is_among_fastest(const pt_variant *variant, pt_variants variants) {
    if (!pt_variant_contends(variant, variants))
        return false;
    const pt_variant *fastest = variant;
    for (const pt_variant *other = variants.items; other < variants.items + variants.count; other++)
        if (pt_variant_contends(other, variants) && pt_variant_rate(other) > pt_variant_rate(fastest))
            fastest = other;
    return !pt_variant_beats(fastest, variant);
}

const pt_variant *pt_variants_winner(pt_variants variants) {
    for (int i = 0; i < variants.count; i++)
        if (pt_variant_is_among_fastest(&variants.items[i], variants))
            return &variants.items[i];
    return NULL;
}

const pt_variant *pt_variants_better_count(pt_variants all, const pt_variant *winner, int most_workers) {
    const pt_variant *best = winner;
    for (int workers = 2; workers < most_workers; workers = pt_next_worker_count(workers, most_workers)) {
        const pt_variant *rival = pt_variants_winner(pt_variants_of(all, workers, winner->batch_size));
        if (rival && is_fit(rival) && pt_variant_beats(rival, best))
            best = rival;
    }
    return best == winner ? NULL : best;
}

const pt_variant *pt_variants_baseline(pt_variants variants) {
    for (int i = 0; i < variants.count; i++)
        if (pt_variant_was_timed(&variants.items[i]) && variants.items[i].role != PT_PRIMARY)
            return &variants.items[i];
    return pt_variants_winner(variants);
}
