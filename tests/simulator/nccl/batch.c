#include "nccl/batch.h"

#include "nccl/connections.h"
#include "nccl/launch.h"

#include <stdlib.h>

struct batch {
    struct operation *operations;
    ncclResult_t error; /* met at the start, and kept for a non-blocking caller's poll */
    bool hangs;
};

static bool queues_have_room(const struct operation *operations) {
    for (const struct operation *operation = operations; operation; operation = operation->next)
        if (!operation->capture && !simulated_queue_has_room(operation->communicator->gpu))
            return false;
    return true;
}

/* Ends the batch's hold on its communicators and streams, and gives back its operations. */
static struct operation *dissolve(struct batch *batch, ncclResult_t error) {
    struct operation *operations = batch->operations;
    for (const struct operation *operation = operations; operation; operation = operation->next) {
        operation->stream->promised_launches--;
        operation->communicator->batch = NULL;
        operation->communicator->task = NULL;
        if (error)
            operation->communicator->error = error;
    }
    free(batch);
    return operations;
}

void batch_cancel(struct batch *batch) {
    operations_free(dissolve(batch, ncclInvalidUsage));
}

static ncclResult_t queue_when_connected(ncclComm_t communicator) {
    struct batch *batch = communicator->batch;
    ncclResult_t state = batch->error ? batch->error : connections_state(batch->operations);
    if (state == ncclInProgress || (!state && (batch->hangs || !queues_have_room(batch->operations))))
        return ncclInProgress;
    struct operation *operations = dissolve(batch, state);
    if (!state)
        return launch_submit(operations);
    operations_free(operations);
    return state;
}

/* NCCL 2.26 hangs at random. Here it is soon enough for a short test, but never in the first call. */
static bool meets_the_hang_of_2_26(ncclComm_t communicator) {
    const struct settings *settings = simulated_settings();
    return !communicator->blocking && settings->nccl_version / 100 == NCCL_VERSION(2, 26, 0) / 100 &&
           communicator->batches_submitted == 2 + mix(settings->seed, 0) % 4;
}

ncclResult_t batch_submit(struct operation *operations) {
    ncclComm_t first = operations->communicator;
    first->batches_submitted++;
    bool hangs = meets_the_hang_of_2_26(first);
    ncclResult_t state = connections_begin(operations);
    if (!state && !hangs && (first->blocking || (simulated_choose(4) && queues_have_room(operations))))
        return launch_submit(operations);
    struct batch *batch = simulated_allocate(sizeof *batch);
    *batch = (struct batch){operations, state == ncclInProgress ? ncclSuccess : state, hangs};
    for (const struct operation *operation = operations; operation; operation = operation->next) {
        operation->stream->promised_launches++;
        operation->communicator->batch = batch;
        communicator_start_task(operation->communicator, queue_when_connected);
    }
    return communicator_conclude(first);
}
