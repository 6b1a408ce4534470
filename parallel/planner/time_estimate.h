/* A step's time, found by simulating its programs against a machine's costs. Each stage goes at the pace of
 * its slowest worker. */
#pragma once

#include "parallel/planner/cost_model.h"
#include "parallel/program/program.h"

typedef struct {
    double compute_seconds, communication_seconds;
} pt_load;

/* `loads` is by rank, and may be NULL. */
pt_status pt_estimate_step_time(const pt_cost_model *costs, const pt_step_program *step, double *seconds,
                                pt_load *loads);

/* A replica's rows of a micro-batch, on average. */
double pt_layout_mean_rows(const pt_layout *layout, int replica, double total_weight);
double pt_shares_total(pt_shares shares);
