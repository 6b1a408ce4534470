/* The layouts that a benchmark compares, and what it has found out about each. */
#pragma once

#include "launch/documents.h"

enum { PT_MAX_ROUNDS = 5 };

enum { PT_SINGLE, PT_DATA_PRIMARY }; /* the places of the first two */

typedef struct {
    char name[32];
    int worker_count;
    pt_layout_options options; /* its lists are the config's */
    char *section;             /* [parallel] as the user would write it */
    pt_status status;          /* of its start */
    pt_phrase skipped;         /* why it can't run, unless that is PT_OK */

    /* Of the timed steps. Worker 0's figures are the ones that count. */
    pt_worker_report *workers;
    pt_outcome outcome;
    float round_seconds[PT_MAX_ROUNDS]; /* each round's median step, sorted */
    int rounds;
    double samples_per_second;
    int micro_batches;
    json_t *document;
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

bool pt_contender_ran(const pt_contender *contender);
/* Over one device; NaN if that was skipped. */
double pt_contender_speedup(const pt_contender *contender, const pt_contenders *all);
int64_t pt_contender_largest_peak(const pt_contender *contender);
/* The largest worker's compute time, or peak memory, over the mean. */
double pt_contender_time_imbalance(const pt_contender *contender);
double pt_contender_memory_imbalance(const pt_contender *contender);
