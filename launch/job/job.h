/* A config's data and model, fitted to each other. This needs no device and no other worker. */
#pragma once

#include "launch/train/session.h"

/* Fills in the session's options, data set, graph and samplers. `once` hears what holds for every worker. */
pt_status pt_job_read(pt_session *session, const pt_listener *listener, const pt_listener *once);
/* Some model, for the session's data and loss. */
pt_status pt_job_build_graph(const pt_session *session, const pt_model_options *model, pt_graph *graph);
/* Refuses a batch, in so many micro-batches, from which the model can't learn. */
pt_status pt_job_check_batch(const pt_session *session, int64_t batch_size, int64_t pieces,
                             const pt_listener *listener);
