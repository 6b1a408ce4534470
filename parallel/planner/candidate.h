/* A whole choice of layout, with a split and shares that suit each worker's speed, and its predicted time. */
#pragma once

#include "parallel/planner/time_estimate.h"

/* It owns the lists of its options. */
typedef struct {
    pt_layout_options options;
    double seconds; /* of a step; infinite if it can't be */
} pt_candidate;

typedef struct {
    const pt_cost_model *costs;
    int64_t batch_size;
    pt_step_kind kind;
    int moments;            /* that the optimizer keeps for each weight */
    const int64_t *budgets; /* by rank; or NULL */
    bool can_offload;       /* the hosts have memory of their own, and it is known how much */
} pt_planning;

pt_status pt_candidate_copy(pt_candidate *copy, const pt_layout_options *options);
void pt_candidate_destroy(pt_candidate *candidate);

/* Plans its layout, and places the ranks on the mesh. */
pt_status pt_candidate_lay_out(const pt_candidate *candidate, const pt_planning *planning, pt_layout *layout);
/* Gives it new lists, by each rank's `slowness`. Replicas within 10% of each other get equal shares. */
pt_status pt_candidate_balance(pt_candidate *candidate, const pt_planning *planning, const double *slowness,
                               bool splits, bool shares);
/* About the time of its step if all workers were kept equally busy: one that it won't beat. `graph` is the
 * one that its layout would have. */
double pt_candidate_bound(const pt_candidate *candidate, const pt_planning *planning, const pt_graph *graph);
/* A rank whose state and layers' inputs alone exceed its budget, or -1. This writes no program. */
int pt_candidate_find_overflow(const pt_candidate *candidate, const pt_planning *planning);
void pt_candidate_predict(pt_candidate *candidate, const pt_planning *planning);

/* Whole rows in proportion to `speeds`, with at least one each where there are enough. */
void pt_deal_rows(int64_t rows, const double *speeds, int count, double *dealt);
