/* A run's checkpoints/ folder. A checkpoint is written as step-N.partial, synced, and only then renamed to
 * step-N; one that goes is renamed first too. So a folder named step-N is whole unless something else has
 * damaged it. */
#pragma once

#include "launch/report/run_paths.h"
#include "launch/run/manifest.h"

/* Every worker calls it, and all get the same status. `run` is the run's folder, and matters on worker 0
 * alone. */
pt_status pt_checkpoint_save(pt_session *session, const char *run, const pt_outcome *outcome,
                             const pt_listener *listener);

/* The rest are for worker 0. */
pt_status pt_checkpoints_newest(const char *run, int64_t *step); /* its step, whole or not; or 0 */
int64_t pt_checkpoints_bytes(const char *run);
/* Reads the newest that is whole, and names the damaged ones. It refuses if there are only those; with none
 * at all, the outcome has no steps. */
pt_status pt_checkpoints_find(const char *run, pt_manifest *manifest, const pt_listener *listener);
/* Makes the run's best.safetensors what it was at the outcome's checkpoint. If that is lost, so is the
 * outcome's best. */
pt_status pt_checkpoint_restore_best(const char *run, pt_outcome *outcome, const pt_listener *listener);
/* Removes what interrupted saves have left, and sets aside, as step-N.damaged, those after `step`. */
pt_status pt_checkpoints_tidy(const char *run, int64_t step);
/* Marks those that are there now to be kept, beside the newest. */
pt_status pt_checkpoints_spare(const char *run);
/* Removes all but the newest `kept`, and unless that is 0, the spared ones. Others' files stay. */
pt_status pt_checkpoints_prune(const char *run, int64_t kept);
