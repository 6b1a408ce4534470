/* One checkpoint on its way to the disk. Where all workers see the folder, each writes its own parts and
 * leaves a receipt, and worker 0 commits once it has all. That takes no message, so it goes on during a step,
 * and after the workers are dead. */
#pragma once

#include "launch/run/run_folder.h"
#include "launch/run/saving/checkpoints.h"
#include "parallel/checkpoint/snapshot.h"

#include <stdatomic.h>

/* What all of a start's saves share. */
typedef struct {
    pt_session *session;
    const pt_run_folder *folder; /* on worker 0 */
    char *run;                   /* its path, on every worker */
    const pt_parent *parent;     /* on worker 0 */
    uint32_t start;
    pt_snapshot snapshot;
} pt_save_context;

typedef struct {
    const pt_save_context *context;
    pt_checkpoint_kind kind;
    pt_snapshot_source source;
    pt_path partial;
    pt_manifest manifest; /* on worker 0, but for its outcome */
    atomic_bool is_cancelled;
} pt_save;

void pt_save_open(pt_save *save, const pt_save_context *context, pt_checkpoint_kind kind,
                  const pt_outcome *outcome);
void pt_save_close(pt_save *save);

/* For worker 0. `best` is the file that has the outcome's best weights. */
pt_status pt_save_create_files(const pt_save *save, const char *best);
/* All the rest. It touches nothing but the snapshot and the disk. */
pt_status pt_save_write(pt_save *save);

/* In place of both, where only worker 0 sees the folder. Every worker calls it, and all get the same status.
 */
pt_status pt_save_through_first(pt_save *save);
