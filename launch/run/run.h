/* A training run with its folder: begun or resumed, logged, saved as it goes, and summed up. */
#pragma once

#include "launch/run/manifest.h"
#include "launch/run/memory_log.h"
#include "launch/run/run_recorder.h"

/* What to do about a run that is in the folder. */
typedef enum { PT_KEEP_OLD_RUN, PT_OVERWRITE, PT_RESUME } pt_run_manner;

/* It must stay where it is. */
typedef struct {
    pt_session session;
    pt_run_folder folder; /* on worker 0 */
    pt_memory_log memory;
    pt_run_recorder recorder;
    pt_manifest manifest; /* of the checkpoint that it resumes, on worker 0 */
    pt_outcome outcome;
    int64_t saved_step; /* of the newest checkpoint, or 0 */
    bool was_finished;  /* so nothing has been started or changed */
    json_t *summary;    /* on worker 0, once it has finished */
    pt_listener listener;
    pt_observer user_observer;
    bool tells_every_worker; /* of steps; its owner may set this */
} pt_run;

/* Every worker calls these. */
pt_status pt_run_open(pt_run *run, pt_world *world, const pt_config *config, pt_run_manner manner,
                      const pt_listener *listener);
/* Unless a signal stops it, this leaves the weights and the summary. Only worker 0's observer is told of
 * steps, and none of pauses. */
pt_status pt_run_train(pt_run *run, const pt_observer *user_observer);
void pt_run_close(pt_run *run);
