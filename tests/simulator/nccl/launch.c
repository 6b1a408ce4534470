#include "nccl/launch.h"

#include "nccl/deadlock.h"

#include <stdlib.h>
#include <string.h>

struct launch {
    int gpu;
    struct operation *operations;
};

static const struct launch *running[MAX_GPUS];
static struct point latest[MAX_GPUS];

static void start(const struct launch *launch) {
    running[launch->gpu] = launch;
    for (struct operation *operation = launch->operations; operation; operation = operation->next)
        operation->communicator->meeting->starts_begun++;
    for (struct operation *operation = launch->operations; operation; operation = operation->next) {
        operation_start(operation);
        if (operation->fails)
            operation->communicator->error = ncclSystemError;
    }
    for (struct operation *operation = launch->operations; operation; operation = operation->next)
        operation->communicator->meeting->starts_ended++;
}

static enum progress end(const struct launch *launch) {
    if (running[launch->gpu] == launch)
        running[launch->gpu] = NULL;
    operations_free(launch->operations);
    return WORK_DONE;
}

static enum progress deliver(const struct launch *launch) {
    for (const struct operation *operation = launch->operations; operation; operation = operation->next) {
        if (!operation_input_unchanged(operation)) {
            simulated_stick(REFUSE(cudaErrorLaunchFailure,
                                   "%s: the send buffer was changed while it was in use", operation->call));
            return end(launch);
        }
    }
    for (const struct operation *operation = launch->operations; operation; operation = operation->next)
        operation_write_output(operation);
    return end(launch);
}

static enum progress advance_all(const struct launch *launch) {
    bool moved = false, done = true;
    for (struct operation *operation = launch->operations; operation; operation = operation->next) {
        enum progress progress = operation_advance(operation, launch->operations);
        moved |= progress == WORK_MOVED;
        done &= progress == WORK_DONE;
    }
    return done ? WORK_DONE : moved ? WORK_MOVED : WORK_BLOCKED;
}

/* An abort ends a launch. Misuse ends it with a sticky error, where NCCL would hang or give wrong data. Any
 * other failure leaves it stuck until the abort, as in NCCL. */
static enum progress run(void *payload) {
    const struct launch *launch = payload;
    for (bool moved = false;; moved = true) {
        bool stuck = false;
        for (const struct operation *operation = launch->operations; operation; operation = operation->next) {
            ncclComm_t communicator = operation->communicator;
            if (communicator->meeting && communicator->meeting->misused)
                simulated_stick(cudaErrorLaunchFailure);
            if (!communicator->meeting || simulated_sticky_error())
                return end(launch);
            stuck |= communicator->error != ncclSuccess;
        }
        if (stuck || (running[launch->gpu] && running[launch->gpu] != launch))
            return moved ? WORK_MOVED : WORK_BLOCKED;
        if (!running[launch->gpu]) {
            start(launch);
            continue;
        }
        enum progress progress = advance_all(launch);
        if (progress == WORK_DONE)
            return deliver(launch);
        if (progress == WORK_BLOCKED) {
            deadlock_check(launch->operations->communicator);
            return moved ? WORK_MOVED : WORK_BLOCKED;
        }
    }
}

static bool implicit_order(void) {
    const char *setting = getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
    return setting && strcmp(setting, "1") == 0;
}

/* The launch joins all its streams, and follows the earlier launches of its communicators. */
static void enqueue_on_one_gpu(struct launch *launch) {
    cudaStream_t stream = launch->operations->stream;
    if (implicit_order())
        simulated_enqueue_wait(stream, latest[launch->gpu]);
    for (const struct operation *operation = launch->operations; operation; operation = operation->next) {
        simulated_enqueue_wait(stream, operation->communicator->last_launch);
        if (operation->stream != stream)
            simulated_enqueue_wait(stream, simulated_stream_end(operation->stream));
    }
    struct point done = latest[launch->gpu] = simulated_enqueue_untimed(stream, run, launch);
    for (const struct operation *operation = launch->operations; operation; operation = operation->next) {
        operation->communicator->last_launch = done;
        if (operation->stream != stream)
            simulated_enqueue_wait(operation->stream, done);
    }
}

void launch_enqueue(struct operation *operations) {
    while (operations) {
        struct launch *launch = simulated_allocate(sizeof *launch);
        launch->gpu = operations->communicator->gpu;
        struct operation **tail = &launch->operations;
        for (struct operation **link = &operations; *link;) {
            struct operation *operation = *link;
            if (operation->communicator->gpu != launch->gpu) {
                link = &operation->next;
                continue;
            }
            *link = operation->next;
            operation->next = NULL;
            *tail = operation;
            tail = &operation->next;
        }
        enqueue_on_one_gpu(launch);
    }
}
