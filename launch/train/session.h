/* One worker's live part of a run: a job, on a cluster, under a plan, ready to step. All that can be checked
 * before the first step is checked here. */
#pragma once

#include "launch/planning/plan.h"

/* It must stay where it is. */
typedef struct {
    pt_world *world;
    pt_job job;
    pt_cluster cluster;
    pt_plan plan;
    pt_communicator communicator;
    pt_executor executor;
    pt_content_reader content; /* on worker 0 */
    char *metadata;            /* the job's, with the record of the rows; on worker 0 */
    bool has_whole_metadata;
    bool suggests;          /* settings that would fit, where memory is short */
    pt_reals class_metrics; /* of the last evaluation */
} pt_session;

/* Every worker calls it, and all get the same status. Only worker 0's listener hears what holds for all. */
pt_status pt_session_open(pt_session *session, pt_world *world, const pt_config *config,
                          const pt_listener *listener);
/* The same, to evaluate train.init, or with an `input`, to predict with it. Nothing is kept for backward. */
pt_status pt_session_open_to_infer(pt_session *session, pt_world *world, const pt_config *config,
                                   const char *input, const pt_listener *listener);
pt_status pt_session_open_as_set(pt_session *session, const pt_listener *listener); /* in its world and job */
/* After an error that the others don't know of, abort the world instead: transfers may be under way. */
void pt_session_close(pt_session *session);

/* The steps of opening, for those who try several layouts on one job: prepare it once, then start and
 * stop under each. Starting draws the initial weights, and leaves train.init alone. */
pt_status pt_session_prepare(pt_session *session, pt_world *world, const pt_config *config,
                             const pt_listener *listener);
/* The same, to go on from a checkpoint, which worker 0 alone need see. */
pt_status pt_session_prepare_to_resume(pt_session *session, pt_world *world, const pt_config *config,
                                       const char *checkpoint, bool is_branch, const pt_listener *listener);
pt_status pt_session_start(pt_session *session, const pt_layout_options *options,
                           const pt_listener *listener);
void pt_session_stop(pt_session *session);
/* The rest of opening, after preparing: it starts under the config's layout, and loads or draws the weights
 * that no checkpoint will supply. */
pt_status pt_session_launch(pt_session *session, const pt_listener *listener);

/* Worker 0 begins to hash all of the data, unless it has begun; `earlier` may be NULL. */
void pt_session_begin_hashing(pt_session *session, const pt_content *earlier);
/* Every worker calls it before weights are saved: it puts those hashes into the metadata. */
pt_status pt_session_complete_metadata(pt_session *session);
/* The same for one worker by itself, if that takes no waiting. Returns whether it is done. */
bool pt_session_try_metadata(pt_session *session);

/* The first part of starting: every worker opens its device, and learns of the others'. */
pt_status pt_session_meet(pt_session *session, const pt_listener *listener);
/* Every worker calls it, to measure the cluster's costs anew. */
pt_status pt_session_profile(pt_session *session);
/* If this worker's device has run out of memory, adds advice to the error's message. Returns `status`. */
pt_status pt_session_explain(pt_session *session, pt_status status);

/* Runs the model on each batch of `test`, and hands on the results in their order. Any worker's flag to stop
 * ends it early. */
pt_status pt_session_infer(pt_session *session,
                           pt_status (*take)(void *context, const pt_step_result *result), void *context);

/* For outputs that aren't finite, though the inputs and the weights are. */
const char *pt_session_overflow_advice(const pt_session *session);

/* Goes through a result's rows in their order. `outputs` is NULL on all workers but their owner. */
typedef pt_status pt_output_visitor(void *context, int owner, pt_range rows, const float *outputs);
pt_status pt_session_visit_outputs(const pt_session *session, const pt_step_result *result,
                                   pt_output_visitor *visit, void *context);

/* Every worker calls it, to bring `workers` up to date. */
pt_status pt_session_gather_reports(pt_session *session);
/* All that the bits still depend on under train.pieces; empty without that. */
pt_phrase pt_session_arithmetic(const pt_session *session);
