/* Which layouts are faster than which, beyond the noise of their rounds. */
#pragma once

#include "launch/bench/variants.h"

bool pt_variant_beats(const pt_variant *variant, const pt_variant *other); /* both were timed */
/* Whether it is fit to be recommended. Where none is, as under --layouts, all that were timed count. */
bool pt_variant_contends(const pt_variant *variant, pt_variants variants);
/* Whether it contends, and the contender with the highest throughput doesn't beat it. */
bool pt_variant_is_among_fastest(const pt_variant *variant, pt_variants variants);
const pt_variant *pt_variants_winner(pt_variants variants); /* the plainest of those; or NULL */
/* What speed-ups are over: `single`, or where that hasn't run, the first that has, but for the primary's
 * loss. */
const pt_variant *pt_variants_baseline(pt_variants variants);
/* Of the layouts that `--scaling` times on some of the workers, the one that beats `winner` at its batch; or
 * NULL. */
const pt_variant *pt_variants_better_count(pt_variants all, const pt_variant *winner, int most_workers);
