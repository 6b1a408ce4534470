/* A training run with its folder: begun or resumed, logged, saved as it goes, and summed up. */
#pragma once

#include "launch/report/tracking/mlflow.h"
#include "launch/run/memory_log.h"
#include "launch/run/restart_log.h"
#include "launch/run/run_recorder.h"
#include "launch/run/saving/saver.h"
#include "launch/run/text_samples.h"

/* What to do about a run that is in the folder. */
typedef enum { PT_KEEP_OLD_RUN, PT_OVERWRITE, PT_RESUME } pt_run_manner;

typedef enum {
    PT_RUN_PLACED,  /* every worker: its GPU's UUID, if it has one */
    PT_RUN_BEGUN,   /* the rest are worker 0's: what the folder holds is now this run's */
    PT_RUN_STEPPED, /* for the first time since this start */
    PT_RUN_SAVED,   /* the step of a checkpoint or a snapshot */
    PT_RUN_PAUSED   /* a checkpoint is whole, or would be if any were kept */
} pt_run_event;

#define PT_SIGNAL_TO_RESTART SIGUSR2 /* stops workers that will be started again, with more beside them */

/* What a run has to do with whatever has started its workers. It may be all zeros. */
typedef struct {
    double date;               /* when that began, if before this process; see pt_clock_date */
    const pt_restart *restart; /* unless it will never start them again */
    const volatile sig_atomic_t *fatal_signal; /* where it follows a signal to stop with SIGKILL */
    void (*tell)(pt_run_event event, int64_t step, const char *text);
} pt_supervisor;

/* It must stay where it is. */
typedef struct {
    pt_session session;
    pt_run_folder folder; /* on worker 0 */
    pt_memory_log memory;
    pt_run_recorder recorder;
    pt_supervisor supervisor;
    pt_saver saver;
    pt_text_sampler sampler;
    pt_mlflow *mlflow; /* on worker 0, or NULL */
    bool has_failed;
    double deadline;                /* by pt_clock_date, or INFINITY */
    double save_seconds;            /* as assumed */
    double last_flag, longest_turn; /* between two steps or batches of an evaluation */
    pt_restart_log restarts;        /* on worker 0, as are the next three */
    pt_path checkpoint;             /* that it resumes */
    pt_manifest manifest;
    int64_t checkpoint_step; /* the last that the supervisor has heard of */
    pt_outcome outcome;
    int64_t saved_step; /* that it resumes, or 0; on worker 0 it follows the saves */
    bool was_finished;  /* so nothing has been started or changed */
    json_t *summary;    /* on worker 0, once it has finished or diverged */
    pt_listener listener;
    pt_observer user_observer;
    bool tells_every_worker; /* of steps; its owner may set this */
} pt_run;

/* Every worker calls these. */
pt_status pt_run_open(pt_run *run, pt_world *world, const pt_config *config, pt_run_manner manner,
                      pt_supervisor supervisor, const pt_listener *listener);
/* Unless a signal stops it, this leaves the weights and the summary. Only worker 0's observer is told of
 * steps, and none of pauses. */
pt_status pt_run_train(pt_run *run, const pt_observer *user_observer);
void pt_run_close(pt_run *run);
