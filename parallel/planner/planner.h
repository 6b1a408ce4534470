/* Chooses what the user has left open: the fastest layout that fits.
 *
 * Meshes, micro-batches, schedules and sharding are tried in the order of a bound on their time, until that
 * passes the best found. Recomputing and offloading are tried where they are needed. Then
 * the best ones' cuts and shares are moved while that helps. The work is limited by a count, not by a clock,
 * so the same costs give the same choice. */
#pragma once

#include "parallel/planner/candidate.h"

typedef struct {
    pt_planning planning;
    const pt_layout_options *given;
    int (*find_oom_rank)(void *context, const pt_layout_options *options); /* a rank over its budget, or -1 */
    void *context;
} pt_planner;

typedef struct {
    pt_candidate best; /* if nothing fits: one of the leanest */
    bool fits;
    pt_candidate next_best; /* that fits, on another mesh */
    pt_candidate too_large; /* one that would beat the best, and doesn't fit */
    int simulated;          /* layouts */
} pt_choice;

bool pt_planner_is_needed(const pt_layout_options *options);
pt_status pt_planner_choose(const pt_planner *planner, pt_choice *choice);
void pt_choice_destroy(pt_choice *choice);

/* A candidate's time, and 1% more for each way in which it is less plain, so that noise picks nothing odd. */
double pt_candidate_score(const pt_candidate *candidate);
