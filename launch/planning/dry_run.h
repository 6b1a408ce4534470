/* `ptrain plan`: a job and its plan, for workers that are only assumed. */
#pragma once

#include "launch/planning/plan.h"
#include "runtime/device/meter.h"

/* It must stay where it is. */
typedef struct {
    pt_job job;
    pt_cluster cluster;
    pt_plan plan;
    bool knows_budgets;
    bool is_estimate, is_upper_bound; /* as far as the libraries' workspace goes */
    int fullest;                      /* the worker that needs the most of its budget */
    int64_t largest_batch;            /* that fits, or 0 */
    bool is_for_profile, is_from_data_sheet;
    pt_meter *work;      /* of a step, by rank */
    double step_seconds; /* NaN where no device's speed is known */
    char *oom_advice;    /* why it won't fit, or NULL */
    int enough_workers;  /* of a profile's, where no setting fits on these; or 0 */
} pt_dry_run;

/* The workers are placed as `ptrain -n` would place them here. With none, as many as it would start. With the
 * path of a `profile`, they take its devices in order instead. */
pt_status pt_dry_run_make(pt_dry_run *run, const pt_config *config, int workers, const char *profile,
                          const pt_listener *listener);
void pt_dry_run_close(pt_dry_run *run);
