/* Saves a run whose workers are about to be killed: mpirun follows SIGTERM with SIGKILL within a second, and
 * a step may take longer. Each worker offers its last whole state for as long as that stays as it is. At a
 * signal it forks, and the child, which mpirun doesn't know of, writes the state as it was at the fork. */
#pragma once

#include "launch/run/saving/save.h"

#include <pthread.h>
#include <signal.h>

enum { PT_MOST_RESCUES = 4 };

/* It must stay where it is. One that isn't open does nothing. */
typedef struct {
    const pt_save_context *context;
    const volatile sig_atomic_t *signal;
    pthread_t thread;
    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t wake;
    bool is_closing, is_offered;
    pt_snapshot_source source;
    pt_outcome outcome;
    int best;          /* on worker 0: its best weights, open, since the run may replace them; or -1 */
    int64_t forked_at; /* the step */
    pid_t children[PT_MOST_RESCUES];
    int child_count;
} pt_rescue;

pt_status pt_rescue_open(pt_rescue *rescue, const pt_save_context *context,
                         const volatile sig_atomic_t *signal);
void pt_rescue_offer(pt_rescue *rescue, pt_snapshot_source source, const pt_outcome *outcome);
void pt_rescue_withdraw(pt_rescue *rescue);
/* With `is_saved`, it ends the children too. */
void pt_rescue_close(pt_rescue *rescue, bool is_saved);
