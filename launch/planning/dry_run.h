/* A run that is only a dry run: a session with its layout and every worker's forecast, and no worker. */
#pragma once

#include "launch/report/json_output.h"
#include "runtime/device/meter.h"

/* It must stay where it is. */
typedef struct {
    pt_world world;
    pt_session session; /* its device is open, unless that is a GPU and there is none */
    bool knows_budgets;
    bool is_estimate, is_upper_bound; /* as far as the libraries' workspace goes */
    int fullest;                      /* the worker that needs the most of its room */
    int64_t largest_batch;            /* that fits, or 0 */
    bool is_for_profile, is_from_data_sheet;
    pt_meter *work;      /* of a step, by rank */
    double step_seconds; /* NaN where no device's speed is known */
    char *oom_advice;    /* why it won't fit, or NULL */
    int enough_workers;  /* of a profile's, where no setting fits on these; or 0 */
} pt_dry_run;

/* The workers are placed as `ptrain -n` would place them here. With none, as many as it would start. With the
 * path of a `profile`, they take its devices in order instead. */
pt_status pt_dry_run_make(pt_dry_run *plan, const pt_config *config, int workers, const char *profile,
                          const pt_listener *listener);
void pt_dry_run_close(pt_dry_run *plan);

json_t *pt_dry_run_document(const pt_dry_run *plan);
