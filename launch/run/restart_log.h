/* The summary's `restarts`, which each start takes over from the one before. For worker 0. */
#pragma once

#include "launch/train/trainer.h"

#include <jansson.h>

/* Why a launcher has started the workers again. */
typedef struct {
    const char *cause;  /* NULL at its first start */
    double date;        /* of the failure, as the launcher puts it; see pt_clock_date */
    bool has_begun;     /* an earlier start of its own has taken the folder over */
    int64_t saved_step; /* that it has heard of */
} pt_restart;

typedef struct {
    json_t *restarts;
    pt_restart pending;  /* until a step is done */
    int64_t reached;     /* the last step of the start before */
    char *progress_path; /* of a file with the last step, where a launcher may start again */
    int progress;
} pt_restart_log;

/* Before details.json is written anew. `restart` is NULL where no launcher will start the workers again. */
pt_status pt_restart_log_open(pt_restart_log *log, const char *run, bool goes_on, const pt_restart *restart);
/* After each step. Returns whether that has added a restart. */
bool pt_restart_log_step(pt_restart_log *log, const pt_outcome *outcome, int workers);
void pt_restart_log_end(const pt_restart_log *log); /* no restart will follow */
void pt_restart_log_close(pt_restart_log *log);
