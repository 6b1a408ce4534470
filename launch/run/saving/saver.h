/* When and how a run saves. Training waits for a copy of the state to the host, and a thread writes it. */
#pragma once

#include "launch/planning/snapshot_policy.h"
#include "launch/run/saving/rescue.h"
#include "runtime/base/fault.h"

typedef struct {
    pt_snapshot_policy snapshots;
    const volatile sig_atomic_t *fatal_signal; /* where SIGKILL soon follows a signal to stop; else NULL */
    const pt_listener *listener;               /* on worker 0, as is the next */
    const pt_parent *parent;
} pt_saver_options;

/* It must stay where it is. */
typedef struct {
    pt_save_context context;
    pt_saver_options options;
    bool is_shared;                                             /* all workers write to the folder */
    enum { PT_ROOM_UNKNOWN, PT_HAS_ROOM, PT_HAS_NO_ROOM } room; /* for the copy, on all hosts */
    pt_rescue rescue;
    double opening_time;
    double last_time,
        last_cost; /* of a snapshot, or a copy: when it began, and the training time that it took */

    pt_save save; /* that is under way, if it has a context */
    pthread_t thread;
    bool has_thread, has_reserved, writes_report; /* before any save, the thread reserves the copy */
    atomic_bool has_ended;
    pt_fault fault;
    double usual_cost; /* of those before it, or as planned */
    double thread_seconds;
    double pause_seconds,
        background_seconds; /* of all saves: that training waited, and that the thread computed */
    /* On worker 0: the newest that is whole, and the newest checkpoint among them. */
    _Atomic int64_t saved_step, checkpoint_step;
} pt_saver;

/* Every worker calls these, and all get the same status. */
pt_status pt_saver_open(pt_saver *saver, pt_session *session, const pt_run_folder *folder, int64_t saved_step,
                        pt_saver_options options);
/* The executor is empty for the next three. `is_last` makes it wait for the write; `with_report`, which
 * matters on worker 0, has report.html follow it. */
pt_status pt_saver_checkpoint(pt_saver *saver, const pt_outcome *outcome, bool is_last, bool with_report);
pt_status pt_saver_snapshot(pt_saver *saver, const pt_outcome *outcome);
pt_status pt_saver_settle(pt_saver *saver, const pt_outcome *outcome);
pt_status pt_saver_finish(pt_saver *saver); /* waits for the save that is under way */
pt_status pt_saver_end(pt_saver *saver);    /* the same, once the run needs no rescue */

bool pt_saver_takes_snapshots(const pt_saver *saver);
void pt_saver_flag(pt_saver *saver, pt_control_flags *flags);
void pt_saver_close(pt_saver *saver);

/* The others wait while worker 0 reads or writes a file of the state, so the deadline allows for a slow disk.
 */
void pt_allow_for_the_disk(const pt_session *session, bool allows);
