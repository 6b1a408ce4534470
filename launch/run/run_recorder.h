/* What a run keeps for people to look at: details.json, report.html and trace.json. None of it is needed to
 * resume from a checkpoint. */
#pragma once

#include "launch/run/run_folder.h"

#include <jansson.h>

/* It must stay where it is. */
typedef struct {
    pt_session *session;
    const pt_run_folder *folder; /* on worker 0 */
    int64_t saved_step;          /* of the newest checkpoint, or 0 */
    pt_trace_buffer trace;
    int64_t next_update;         /* in steps done */
    json_t *timelines, *details; /* on worker 0 */
    double last_report;
} pt_run_recorder;

/* Every worker calls these, but for the last two. */
pt_status pt_run_recorder_open(pt_run_recorder *recorder, pt_session *session, const pt_run_folder *folder,
                               const pt_outcome *outcome);
/* After every step. It updates the details, at ever longer intervals. */
pt_status pt_run_recorder_follow(pt_run_recorder *recorder, const pt_outcome *outcome);
/* After each checkpoint. It updates the report too, unless that is less than a minute old. */
pt_status pt_run_recorder_pause(pt_run_recorder *recorder, const pt_outcome *outcome);
pt_status pt_run_recorder_end(pt_run_recorder *recorder, const pt_outcome *outcome,
                              const pt_listener *listener);
/* Worker 0 writes what it still can. The error's message may change. */
void pt_run_recorder_fail(pt_run_recorder *recorder, const pt_outcome *outcome, const char *error);
void pt_run_recorder_close(pt_run_recorder *recorder);

/* The config's file name, for a page's title. */
json_t *pt_run_recorder_title(const pt_config *config, const char *suffix);
