/* Refuses a job that would run, and not give what was asked for. */
#pragma once

#include "launch/job/job.h"

/* Of a job whose data and model are fitted to each other. `once` hears of keys that are only idle. */
pt_status pt_job_validate(const pt_job *job, const pt_listener *once);
/* Refuses a model in which a place sees those after it. */
pt_status pt_graph_check_causal(const pt_graph *graph);
