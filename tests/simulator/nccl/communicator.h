/* A communicator, and the calls on it that wait for peers on the host. Such a call is a task: a blocking
 * communicator waits for it at once, and a non-blocking one reports ncclInProgress until it is done. */
#ifndef SIMULATED_COMMUNICATOR_H
#define SIMULATED_COMMUNICATOR_H

#include "device/queue.h"
#include "nccl/meeting.h"

#include <pthread.h>

#define TRY(step)                                                                                            \
    do {                                                                                                     \
        ncclResult_t failure = (step);                                                                       \
        if (failure)                                                                                         \
            return failure;                                                                                  \
    } while (0)

#define REQUIRE(condition, rule)                                                                             \
    do {                                                                                                     \
        if (!(condition))                                                                                    \
            return REFUSE(ncclInvalidArgument, "%s: %s", __func__, rule);                                    \
    } while (0)

/* Returns ncclInProgress to be called again. */
typedef ncclResult_t task_function(ncclComm_t communicator);

struct split {
    ncclComm_t *result, child;
    bool blocking;
};

/* Kept after it is destroyed, since queued work may still point to it. */
struct ncclComm {
    struct ncclComm *next;
    struct meeting *meeting; /* NULL once destroyed or aborted */
    int rank, size, gpu;
    bool blocking, finalized;
    ncclResult_t error;
    bool failed_to_connect;
    bool has_ring_buffers, has_peer_buffers[MAX_RANKS];
    uint64_t buffer_bytes;
    uint64_t batches_submitted, collectives_started;
    task_function *task;
    unsigned polls_to_ignore;
    struct split split;
    struct batch *batch; /* that the task is waiting to queue */
    struct point last_launch;
    uint64_t captured_operations; /* in graphs that still exist */
    pthread_t capturing_thread;
};

/* All that were ever made, newest first. */
extern ncclComm_t communicators;

/* Starts to join a meeting. */
ncclResult_t communicator_create(struct address address, int size, int rank, int gpu, bool blocking,
                                 ncclComm_t *result);
void communicator_close(ncclComm_t communicator);

ncclResult_t communicator_check_live(const char *call, ncclComm_t communicator);
/* Live, with no error, no unfinished task and not finalized. */
ncclResult_t communicator_check_ready(const char *call, ncclComm_t communicator);
/* The error, ncclInProgress or success. */
ncclResult_t communicator_state(ncclComm_t communicator);
/* Breaks the communicator for every rank, after a report. */
void communicator_misuse(ncclComm_t communicator);

void communicator_start_task(ncclComm_t communicator, task_function *task);
/* Takes one step of every communicator's task. */
void communicators_advance(void);
/* Blocks until the task is done, running the streams meanwhile. */
ncclResult_t communicator_wait(ncclComm_t communicator);
/* What a call returns once it has started a task. */
ncclResult_t communicator_conclude(ncclComm_t communicator);

#endif
