/* The layouts that a benchmark compares, and what it has found out about each. */
#pragma once

#include "launch/report/json_output.h"

enum { PT_MAX_ROUNDS = 5 };

enum { PT_SINGLE, PT_DATA_PRIMARY, PT_DATA }; /* the places of the first three */

/* Of a layout's timed steps. Those of its first worker are the ones that count. */
typedef struct {
    pt_status status;  /* of its start */
    pt_phrase skipped; /* why it can't run, unless that is PT_OK */
    pt_outcome outcome;
    float round_seconds[PT_MAX_ROUNDS]; /* each round's median step, sorted */
    double least_mean, greatest_mean;   /* of a round's steps */
    float round_predictions[PT_MAX_ROUNDS];
    int rounds;
    double samples_per_second, predicted_seconds;
    int micro_batches;
} pt_timing;

typedef struct {
    char name[32];
    int first_rank, worker_count;
    pt_candidate choice; /* its options; `auto` and measured shares are settled at its first turn */
    bool wants_measured_shares;
    char *section; /* [parallel] as the user would write it */
    pt_timing timing;
    pt_worker_report *workers;
    json_t *document, *timeline;
} pt_variant;

typedef struct {
    pt_variant *items;
    int count;
    int primarys_twin; /* the one that differs from the primary's layout in its loss alone */
} pt_variants;

/* They differ in mode, stages and loss. Each keeps the config's other [parallel] keys where it can. */
pt_status pt_variants_list(pt_variants *variants, const pt_session *session, const pt_listener *listener);
void pt_variants_destroy(pt_variants *variants);

/* Replaces its options with a copy of these. */
pt_status pt_variant_settle(pt_variant *variant, const pt_layout_options *options);

bool pt_variant_ran(const pt_variant *variant);
/* Over one device; NaN if that was skipped. */
double pt_variant_speedup(const pt_variant *variant, const pt_variants *all);
int64_t pt_variant_largest_peak(const pt_variant *variant);
/* The largest worker's compute time, or peak memory, over the mean. */
double pt_variant_time_imbalance(const pt_variant *variant);
double pt_variant_memory_imbalance(const pt_variant *variant);
