/* Refuses a problem that would run, and not give what was asked for. */
#pragma once

#include "launch/train/session.h"

/* Of a session whose data and model are fitted to each other. `once` hears of keys that are only idle. */
pt_status pt_job_validate(const pt_session *session, const pt_listener *once);
/* Refuses a model in which a place sees those after it. */
pt_status pt_graph_check_causal(const pt_graph *graph);
