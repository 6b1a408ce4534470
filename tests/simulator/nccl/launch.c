#include "nccl/launch.h"

#include "nccl/captured.h"
#include "nccl/deadlock.h"
#include "nccl/environment.h"

/* Before CUDA 12.3, an ordered launch waits for the end of the one before it. */
enum { ORDERED_LAUNCHES_OVERLAP = CUDART_VERSION >= 12030, MOST_TURNS_LATE = 8 };

struct launch {
    int gpu;
    struct operation *operations;
    struct launch *next_in_line;
    bool exchanged;
    unsigned turns_late;
};

static const struct launch *running[MAX_GPUS];
/* Under the implicit order, the launches that have yet to exchange their data, oldest first. */
static struct launch *line[MAX_GPUS];

static void join_line(struct launch *launch) {
    struct launch **link = &line[launch->gpu];
    while (*link)
        link = &(*link)->next_in_line;
    *link = launch;
}

static bool has_the_gpu(const struct launch *launch) {
    const struct launch *first = running[launch->gpu] ? running[launch->gpu] : line[launch->gpu];
    return !first || first == launch;
}

/* An aborted launch may leave from the middle of the line. */
static void make_way(const struct launch *launch) {
    if (running[launch->gpu] == launch)
        running[launch->gpu] = NULL;
    struct launch **link = &line[launch->gpu];
    while (*link && *link != launch)
        link = &(*link)->next_in_line;
    if (*link)
        *link = launch->next_in_line;
}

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
    make_way(launch);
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

/* Holds the output back at times, so that the next launch overlaps this one. The delay is bounded, since the
 * next launch's peers may be waiting for what follows this one. */
static enum progress end_exchange(struct launch *launch) {
    if (!ORDERED_LAUNCHES_OVERLAP || !launch->next_in_line || simulated_choose(2))
        return deliver(launch);
    make_way(launch);
    launch->exchanged = true;
    launch->turns_late = simulated_choose(MOST_TURNS_LATE);
    return WORK_MOVED;
}

/* An abort ends a launch. Misuse ends it with a sticky error, where NCCL would hang or give wrong data. Any
 * other failure leaves it stuck until the abort, as in NCCL. */
static enum progress run(void *payload) {
    struct launch *launch = payload;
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
        if (launch->exchanged)
            return launch->turns_late-- ? WORK_BLOCKED : deliver(launch);
        if (stuck || !has_the_gpu(launch))
            return moved ? WORK_MOVED : WORK_BLOCKED;
        if (!running[launch->gpu]) {
            start(launch);
            continue;
        }
        enum progress progress = advance_all(launch);
        if (progress == WORK_DONE)
            return end_exchange(launch);
        if (progress == WORK_BLOCKED) {
            deadlock_check(launch->operations->communicator);
            return moved ? WORK_MOVED : WORK_BLOCKED;
        }
    }
}

/* The launch joins all its streams, and follows the earlier launches of its communicators. */
void launch_enqueue_on_one_gpu(struct operation *operations) {
    struct launch *launch = simulated_allocate(sizeof *launch);
    *launch = (struct launch){.gpu = operations->communicator->gpu, .operations = operations};
    cudaStream_t stream = launch->operations->stream;
    for (const struct operation *operation = launch->operations; operation; operation = operation->next) {
        simulated_enqueue_wait(stream, operation->communicator->last_launch);
        if (operation->stream != stream)
            simulated_enqueue_wait(stream, simulated_stream_end(operation->stream));
    }
    struct point done = simulated_enqueue_untimed(stream, run, launch);
    /* Only now: another thread may have launched while this one waited for room. */
    if (environment()->orders_launches)
        join_line(launch);
    for (const struct operation *operation = launch->operations; operation; operation = operation->next) {
        operation->communicator->last_launch = done;
        if (operation->stream != stream)
            simulated_enqueue_wait(operation->stream, done);
    }
}

/* Moves the operations that share the first one's GPU to a list of their own. */
static struct operation *take_one_gpu(struct operation **operations) {
    struct operation *taken = *operations, *last = taken;
    *operations = taken->next;
    for (struct operation **link = operations; *link;) {
        struct operation *operation = *link;
        if (operation->communicator->gpu == taken->communicator->gpu) {
            *link = operation->next;
            last->next = operation;
            last = operation;
        } else {
            link = &operation->next;
        }
    }
    last->next = NULL;
    return taken;
}

ncclResult_t launch_submit(struct operation *operations) {
    ncclResult_t result = ncclSuccess;
    while (operations) {
        struct operation *taken = take_one_gpu(&operations);
        if (!taken->capture)
            launch_enqueue_on_one_gpu(taken);
        else if (captured_add(taken))
            result = ncclUnhandledCudaError;
    }
    return result;
}
