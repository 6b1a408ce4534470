/* How often a run takes snapshots. */
#pragma once

#include "launch/planning/plan.h"

typedef struct {
    double seconds;       /* between two, at least; 0: there are none */
    double share_of_time; /* that they may take; 0: any */
} pt_snapshot_policy;

pt_snapshot_policy pt_snapshot_policy_of(const pt_config *config, bool restarts);
/* After one that took so many seconds from training. */
double pt_snapshot_period(pt_snapshot_policy policy, double cost);

int64_t pt_plan_snapshot_bytes(const pt_plan *plan, int rank); /* of a worker's copy on its host */
double pt_plan_snapshot_period(const pt_plan *plan, pt_snapshot_policy policy); /* at usual speeds */
