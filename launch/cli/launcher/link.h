/* How workers and their launcher talk, on any host: it sets variables, and they write lines to standard
 * error, which mpirun brings back. The functions are the worker's, and do nothing without a launcher. */
#pragma once

#include "launch/run/run.h"

#include <sys/types.h>

#define LINK_LAUNCHER_VARIABLE "PTRAIN_LAUNCHER"    /* PID@HOST */
#define LINK_START_VARIABLE "PTRAIN_LAUNCHER_START" /* where it may restart, a JSON object: see link_open */
#define LINK_SLOTS_VARIABLE                                                                                  \
    "PTRAIN_LAUNCHER_SLOTS"             /* NUMBER:LOCAL:GPU for each of a host's workers, with commas */
#define LINK_PREFIX "ptrain-launcher: " /* and then EVENT RANK VALUE TEXT */

/* Tells the launcher of a failure that another try may not meet. Users see it as 1. */
enum { EXIT_WORKER_LOST = 75 };

/* Those of a pt_run_event come first. */
typedef enum {
    LINK_ALIVE =
        PT_RUN_PAUSED + 1, /* its process id and its host, again and again where the launcher may restart */
    LINK_MET,              /* worker 0: all have */
    LINK_FAILED,           /* whether its device is at fault, and the message */
    LINK_STALLED,          /* the rank at fault or -1, and the message */
    LINK_FINISHED,         /* worker 0 has printed the result */
    LINK_ANSWERS,          /* its device has passed the probe */
    LINK_DIED              /* as mpirun tells it */
} link_event;

/* Before the config is loaded, it gives that the text which the launcher has read, since the file may have
 * been edited by the time of a restart. After that, the second gives it the worker's slot. */
pt_status link_open(pt_config *config);
pt_status link_join(pt_config *config);
void link_close(void);
pt_phrase link_name_process(long process);

pid_t link_launcher(void); /* its id, if it is on this host; else 0 */
bool link_may_restart(void);
int link_slot_count(void); /* 0 unless the run is elastic */
bool link_is_probe(void);  /* so it only tries its device */
pt_supervisor link_supervisor(const volatile sig_atomic_t *stop_signal);
void link_tell(int event, int64_t value, const char *text);

/* After a failure, whose message stays. The first is for one that only this worker has, and returns the
 * status to abort with. The second is for one that all have, which its GPU may have caused. */
int link_tell_of_failure(const pt_world *world, pt_status status);
void link_check_device(const pt_config *config);
