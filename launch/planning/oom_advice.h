/* What a user is told on out of memory: the need, the budget, what takes it, and settings that would fit. */
#pragma once

#include "launch/planning/plan.h"

/* Refuses unless the worker's estimate is within its budget. It may fail for other reasons too. */
pt_status pt_oom_check(const pt_plan *plan, int rank, bool *is_short);
/* Adds to the error's message the settings that are estimated to fit on every worker. Returns
 * whether any of them keeps the result. */
bool pt_oom_suggest(const pt_plan *plan, int rank);
/* If this worker's device has run out, adds all of that to the error's message. Returns `status`. */
pt_status pt_oom_explain(const pt_plan *plan, pt_cluster *cluster, int rank, pt_status status);
