/* A run's checkpoints/ folder. A checkpoint is written under a name with .partial in it, synced, and only
 * then renamed to step-N, or step-N.snapshot; one that goes is renamed first too. So a folder of such a name
 * is whole unless something else has damaged it. These are all for worker 0, but for the first. */
#pragma once

#include "launch/report/run_paths.h"
#include "launch/run/saving/manifest.h"

typedef enum {
    PT_CHECKPOINT,
    PT_SNAPSHOT, /* which goes once there is anything newer */
    PT_RESCUED   /* a checkpoint that a killed worker leaves */
} pt_checkpoint_kind;

#define PT_RECEIPT_PREFIX ".rank-" /* of the files by which its writers tell worker 0 how far they are */

/* `start` tells apart the workers of each start, since a stalled one may wake and write on. */
pt_path pt_checkpoint_partial_path(const char *run, int64_t step, pt_checkpoint_kind kind, uint32_t start);
/* `best` is the file of the best weights so far, or NULL. */
pt_status pt_checkpoint_begin(const char *run, const char *partial, const char *best);
/* The state's files are there. It then removes those that it makes needless, down to `kept`. */
pt_status pt_checkpoint_commit(const char *run, const char *partial, pt_checkpoint_kind kind,
                               const pt_manifest *manifest, int64_t kept);
pt_status pt_checkpoint_spare(const char *checkpoint); /* marks it to be kept */
void pt_checkpoint_discard(const char *partial);

pt_status pt_checkpoints_newest(const char *run, int64_t *step); /* its step, whole or not; or 0 */
int64_t pt_checkpoints_bytes(const char *run);
/* Reads the newest that is whole, and names the damaged ones. It refuses if there are only those; with none
 * at all, the outcome has no steps. */
pt_status pt_checkpoints_find(const char *run, pt_manifest *manifest, pt_path *found,
                              const pt_listener *listener);
/* Makes the run's best.safetensors what it was at the outcome's checkpoint. If that is lost, so is the
 * outcome's best. */
pt_status pt_checkpoint_restore_best(const char *run, const char *checkpoint, pt_outcome *outcome,
                                     const pt_listener *listener);
/* Removes what interrupted saves have left, and sets aside, as step-N.damaged, those after `step`. */
pt_status pt_checkpoints_tidy(const char *run, int64_t step);
/* Marks those that are there now to be kept, beside the newest. */
pt_status pt_checkpoints_spare(const char *run);
/* Makes a checkpoint of the newest snapshot, if that is the newest of all. Returns that step, or 0. */
int64_t pt_checkpoints_promote(const char *run);
/* The first removes all but the newest `kept` and the spared ones, and the second all. Others' files stay. */
pt_status pt_checkpoints_prune(const char *run, int64_t kept);
pt_status pt_checkpoints_clear(const char *run);
