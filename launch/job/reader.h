/* Reads a config's data and builds its model, fitted to each other. It needs no device or other worker. */
#pragma once

#include "launch/job/job.h"

/* Fills in the rest of a job whose first fields are set. `once` hears what holds for every worker. */
pt_status pt_job_read(pt_job *job, const pt_listener *listener, const pt_listener *once);
/* Only tokenizes its `input`, or else data.train, as training would. */
pt_status pt_job_read_text(pt_job *job, const pt_listener *listener);
/* Only opens its data, for which it needs no model. */
pt_status pt_job_read_data(pt_job *job, const pt_listener *listener);
