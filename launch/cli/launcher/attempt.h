/* One start of the workers, watched until mpirun has ended and none of them is left. */
#pragma once

#include "launch/cli/command_line.h"
#include "launch/cli/launcher/probe.h"

/* What lasts from one to the next. */
typedef struct {
    const command_line *line;
    mpirun_setup setup;
    probe probe;
    int signals;          /* a descriptor for those that it watches */
    double start_seconds; /* that the workers have to meet */
    double timeout;       /* that one may be silent; infinite where there are no restarts */
    int stop_signal;
    bool has_insisted; /* on stopping, without waiting for a checkpoint */
    bool has_begun;    /* what the folder holds is this run's */
    int64_t saved_step;
} launcher;

typedef struct attempt {
    launcher *launcher;
    mpirun job;
    bool has_met, has_stepped, has_finished;
    bool is_overdue, is_growing;
    pt_phrase cause; /* of the first failure that is known; those at fault are marked in the roster */
    bool may_recur;  /* it is a worker's own error */
    double failure_date;
    int dead_rank; /* or -1 */
    int sent;      /* the signal that mpirun is being sent */
    double seconds, since_sent;
} attempt;

pt_status attempt_run(attempt *attempt, launcher *launcher, json_t *start);
/* Without workers: probes the slots in use, and marks those that don't answer. */
pt_status launcher_probe_active(launcher *launcher);
