/* The workers of a job, and small messages between their hosts. This wraps MPI; a lone worker never starts
 * it. */
#pragma once

#include "runtime/base/text.h"
#include "runtime/device/watchdog.h"

enum { PT_HOST_NAME_SIZE = 72 };

/* Advances work in the background while the world waits, and says whether any of it finished. */
typedef pt_status pt_progress(void *context, bool *advanced);

/* Where a worker is, for the report of a stall. */
typedef struct {
    char place[256];       /* "instruction 7 of step 3, ..."; empty before the first step */
    bool is_between_steps; /* so the place doesn't say what it waits for */
    bool is_stuck;         /* its device doesn't finish work that waits for nobody */
} pt_stall_location;

typedef struct {
    int rank, size;
    int local_rank, local_size; /* on this host */
    char host[PT_HOST_NAME_SIZE];
    double timeout;           /* seconds that a wait may last without progress */
    int lost_status;          /* to exit with when it is stuck in a call */
    bool shares_cores;        /* a waiting worker must give its core away */
    bool failed_together;     /* every worker has the last error, so they can end in good order */
    bool has_stalled;         /* a wait ran out of time, so no orderly end can be hoped for */
    int stalled_rank;         /* then the first that is found to be at fault, or -1 */
    double slept_seconds;     /* of its own accord, in its waits */
    const char *stall_advice; /* the transport's, for a wait that runs out of time; or NULL */
    pt_progress *progress;
    void *progress_context;
    pt_stall_location (*locate)(void *context); /* or NULL */
    void *locate_context;
    char (*hosts)[PT_HOST_NAME_SIZE]; /* by rank; NULL for a lone worker */
    struct pt_mpi *mpi;
} pt_world;

/* Whether mpirun or srun started this process. */
bool pt_world_is_launched(void);
pt_phrase pt_world_library_version(void);
pt_phrase pt_world_library_folder(void); /* from which it was loaded */

pt_status pt_world_open(pt_world *world);
void pt_world_close(pt_world *world);
/* MPI can't start twice in a process. If this world started it, it now ends at the process's exit instead,
 * unless that has a status or the process is stranded: the others wait for it elsewhere. */
void pt_world_keep_mpi(pt_world *world);
void pt_world_strand(void);
/* Ends every worker, this one too: for an error that the others don't know of. */
_Noreturn void pt_world_abort(pt_world *world, int exit_status);

/* Every worker calls it. Those of one `colour` get a world of their own, in the order of their ranks. */
pt_status pt_world_split(pt_world *world, int colour, pt_world *part);
/* A world of this worker alone, which needs no closing. */
pt_world pt_world_alone(const pt_world *world);

/* Memory that the workers of a host share: a part for each, one after the other. */
typedef struct {
    char *parts; /* NULL if there is none to be had */
    int index, count;
    int host; /* the same for those who share it */
} pt_shared_window;

/* Every worker calls it, always with the same size of a part. The parts start as zeros, and keep their
 * content from call to call. */
pt_status pt_world_share_memory(pt_world *world, int64_t bytes, pt_shared_window *shared);

/* The one loop in which a worker waits. `what` completes "waiting for ...". */
typedef pt_status pt_condition(void *context, bool *met);
pt_status pt_world_wait(pt_world *world, pt_condition *condition, void *context, const char *what);

/* For a device's watchdog. It is later than any wait's, since workers that can still speak say more. */
pt_deadline pt_world_watchdog_deadline(const pt_world *world);

/* Every worker calls these, in the same order. */
pt_status pt_world_all_reduce(pt_world *world, double *values, int count);
pt_status pt_world_all_gather(pt_world *world, const void *mine, int bytes, void *all);
pt_status pt_world_broadcast(pt_world *world, void *data, int bytes, int root);
/* Gives all the `value` of the first worker that `has` one, if any does. */
pt_status pt_world_share_first(pt_world *world, bool has, void *value, int bytes);
/* Replaces the others' `*text`, a heap string or NULL, with worker 0's. */
pt_status pt_world_broadcast_text(pt_world *world, char **text);
/* Gives every worker the status and message of the first that failed, so that it is said once. */
pt_status pt_world_agree(pt_world *world, pt_status status);

/* Between two workers, the messages of one channel arrive in order. */
typedef enum {
    PT_CHANNEL_TRANSFERS,
    PT_CHANNEL_FILES,
    PT_CHANNEL_WATCHDOG,
    PT_CHANNEL_SUMS /* the first of those of the queues */
} pt_channel;

typedef struct {
    uintptr_t handle;
    bool pending;
} pt_request;

#define PT_LARGEST_MESSAGE PT_GIB /* bytes: MPI counts in int */

pt_status pt_world_send(pt_world *world, pt_channel channel, int peer, const void *data, int64_t bytes,
                        pt_request *request);
pt_status pt_world_receive(pt_world *world, pt_channel channel, int peer, void *data, int64_t bytes,
                           pt_request *request);
int pt_world_probe(pt_world *world, pt_channel channel); /* a worker whose message is waiting, or -1 */
pt_status pt_request_test(pt_request *request);          /* clears `pending` once it is done */
pt_status pt_world_finish(pt_world *world, pt_request *request, const char *what);

/* Every worker calls it. Worker 0 gets each one's text in turn, its own first; `take` keeps its errors to
 * itself. */
pt_status pt_world_gather_text(pt_world *world, const char *text,
                               void (*take)(void *context, int rank, const char *text), void *context);
