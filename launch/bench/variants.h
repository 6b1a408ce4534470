/* The layouts that a benchmark compares, and what it has found out about each. */
#pragma once

#include "launch/report/json_output.h"

enum { PT_MAX_ROUNDS = 5 };

typedef enum {
    PT_CONTENDER,
    PT_PRIMARY,       /* classic DataParallel, which is there for comparison */
    PT_PRIMARYS_TWIN, /* which differs from that in its loss alone */
    PT_BALANCED,      /* a contender whose shares are measured before its first turn */
} pt_variant_role;

/* Of a layout's timed steps, by the clock of its first worker. */
typedef struct {
    pt_status status;  /* of its start */
    pt_phrase skipped; /* why it can't run, unless that is PT_OK */
    pt_outcome outcome;
    int rounds;
    double round_rates[PT_MAX_ROUNDS]; /* samples a second */
    float round_predictions[PT_MAX_ROUNDS];
    double predicted_seconds;
    int micro_batches;
    bool accumulates_to_fit;
    bool changes_result; /* batch norm sees other micro-batches than the config's */
} pt_timing;

typedef struct pt_variant {
    char name[32];
    pt_variant_role role;
    int first_rank, worker_count;
    int64_t batch_size;
    pt_candidate choice; /* its options, which are settled at its first turn */
    char *section;       /* [parallel] as the user would write it */
    /* The rest is known to its own workers, and in the end to worker 0. */
    uint64_t fingerprint;             /* of its layout */
    const struct pt_variant *same_as; /* an earlier one with that layout, whose figures stand for both */
    pt_timing timing;
    pt_worker_report *workers;
    pt_load_monitor load;
    pt_trace_buffer trace;
    json_t *document, *timelines;
} pt_variant;

/* From the plainest on. Those with the same workers and batch stand together. */
typedef struct {
    pt_variant *items;
    int count;
} pt_variants;

typedef struct {
    const char *layouts; /* their names, between commas; NULL for all */
    bool scales;
} pt_bench_options;

/* They differ in mode, stages and loss, and each keeps the config's other [parallel] keys where it can. The
 * first `*main_count` are `single` and those of all workers; the rest are for the scaling. */
pt_status pt_variants_list(pt_variants *variants, int *main_count, const pt_session *session,
                           pt_bench_options options, const pt_listener *listener);
void pt_variants_destroy(pt_variants *variants);
/* Those that have so many workers and such a batch. */
pt_variants pt_variants_of(pt_variants all, int workers, int64_t batch_size);
/* NULL unless it has run. */
const pt_variant *pt_variants_find(pt_variants variants, const char *name);
int pt_next_worker_count(int count, int most); /* 1, 2, 4, ... `most`, then more */

/* Replaces its options with a copy of these. */
pt_status pt_variant_settle(pt_variant *variant, const pt_layout_options *options);

const pt_variant *
pt_variant_measured(const pt_variant *variant); /* itself, or the one that it is the same as */
bool pt_variant_was_timed(const pt_variant *variant);
/* These are for one that was timed. */
double pt_variant_rate(const pt_variant *variant); /* samples a second */
double
pt_variant_spread(const pt_variant *variant); /* its best round's rate less its worst's, over that; or NaN */
int64_t pt_variant_largest_peak(const pt_variant *variant);
/* The largest worker's compute time, or peak memory, over the mean. */
double pt_variant_time_imbalance(const pt_variant *variant);
double pt_variant_memory_imbalance(const pt_variant *variant);
