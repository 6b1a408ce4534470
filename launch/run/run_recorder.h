/* What a run keeps for people to look at: details.json, report.html and trace.json. None of it is needed to
 * resume from a checkpoint. */
#pragma once

#include "launch/run/run_folder.h"

#include "launch/run/saving/manifest.h"
#include <jansson.h>

/* It must stay where it is. */
typedef struct {
    pt_session *session;
    const pt_run_folder *folder; /* on worker 0 */
    int64_t saved_step;          /* of the newest checkpoint or snapshot, or 0; on worker 0 */
    json_t *restarts;            /* borrowed, on worker 0, as is the next */
    const pt_parent *parent;
    pt_trace_buffer trace;
    int64_t next_update;         /* in steps done */
    json_t *timelines, *details; /* on worker 0 */
    double last_report;
} pt_run_recorder;

/* Every worker calls these. */
pt_status pt_run_recorder_open(pt_run_recorder *recorder, pt_session *session, const pt_run_folder *folder,
                               json_t *restarts, const pt_parent *parent, const pt_outcome *outcome);
/* After every step. It updates the details, at ever longer intervals. */
pt_status pt_run_recorder_follow(pt_run_recorder *recorder, const pt_outcome *outcome);
/* Before each checkpoint. Unless the report is less than a minute old, it updates the details for another. */
pt_status pt_run_recorder_pause(pt_run_recorder *recorder, const pt_outcome *outcome, bool *wants_report);
pt_status pt_run_recorder_end(pt_run_recorder *recorder, const pt_outcome *outcome,
                              const pt_listener *listener);

/* The rest are for worker 0. The first brings the saved step and the restarts up to date in the details. */
pt_status pt_run_recorder_amend(pt_run_recorder *recorder);
json_t *pt_run_recorder_summary(const pt_run_recorder *recorder, const pt_outcome *outcome);
/* It writes what it still can. The error's message may change. */
void pt_run_recorder_fail(pt_run_recorder *recorder, const pt_outcome *outcome, const char *error);
void pt_run_recorder_close(pt_run_recorder *recorder);

/* The config's file name, for a page's title. */
json_t *pt_run_recorder_title(const pt_config *config, const char *suffix);
