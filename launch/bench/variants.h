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
} pt_showing;

typedef struct {
    char name[32];
    int first_rank, worker_count;
    pt_candidate choice; /* its options; `auto` and measured shares are settled at its first turn */
    bool wants_measured_shares;
    char *section; /* [parallel] as the user would write it */
    pt_showing showing;
    pt_worker_report *workers;
    json_t *document, *timeline;
} pt_contender;

typedef struct {
    pt_contender *items;
    int count;
    int primarys_twin; /* the one that differs from the primary's layout in its loss alone */
} pt_contenders;

/* They differ in mode, stages and loss. Each keeps those of the config's other [parallel] keys that it can.
 */
pt_status pt_contenders_list(pt_contenders *contenders, const pt_session *session,
                             const pt_listener *listener);
void pt_contenders_destroy(pt_contenders *contenders);

/* Replaces its options with a copy of these. */
pt_status pt_contender_settle(pt_contender *contender, const pt_layout_options *options);

bool pt_contender_ran(const pt_contender *contender);
/* Over one device; NaN if that was skipped. */
double pt_contender_speedup(const pt_contender *contender, const pt_contenders *all);
int64_t pt_contender_largest_peak(const pt_contender *contender);
/* The largest worker's compute time, or peak memory, over the mean. */
double pt_contender_time_imbalance(const pt_contender *contender);
double pt_contender_memory_imbalance(const pt_contender *contender);
