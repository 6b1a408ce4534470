#include "nccl/batch.h"

#include "nccl/launch.h"

#include <stdlib.h>

struct batch {
    struct operation *operations;
};

static unsigned peers_of(const struct operation *operation) {
    return operation->signature.kind == KIND_PAIR ? 1U << operation->peer
                                                  : (1U << operation->communicator->size) - 1;
}

static ncclResult_t connection_state(const struct operation *operations) {
    for (const struct operation *operation = operations; operation; operation = operation->next) {
        ncclComm_t communicator = operation->communicator;
        for (int peer = 0; peer < communicator->size; peer++) {
            const struct member *member = &communicator->meeting->members[peer];
            bool left = member->left;
            if (peers_of(operation) >> peer & 1 && !(member->contacted >> communicator->rank & 1))
                return left ? ncclRemoteError : ncclInProgress;
        }
    }
    return ncclSuccess;
}

static bool queues_have_room(const struct operation *operations) {
    for (const struct operation *operation = operations; operation; operation = operation->next)
        if (!simulated_queue_has_room(operation->communicator->gpu))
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
    ncclResult_t state = connection_state(communicator->batch->operations);
    if (state == ncclInProgress || (!state && !queues_have_room(communicator->batch->operations)))
        return ncclInProgress;
    struct operation *operations = dissolve(communicator->batch, state);
    if (state)
        operations_free(operations);
    else
        launch_enqueue(operations);
    return state;
}

ncclResult_t batch_submit(struct operation *operations) {
    ncclComm_t first = operations->communicator;
    bool connects = false;
    for (const struct operation *operation = operations; operation; operation = operation->next) {
        ncclComm_t communicator = operation->communicator;
        unsigned peers = peers_of(operation);
        connects |= (peers & ~atomic_fetch_or(&communicator->meeting->members[communicator->rank].contacted,
                                              peers)) != 0;
    }
    if (!connects && (first->blocking || (simulated_choose(4) && queues_have_room(operations)))) {
        launch_enqueue(operations);
        return ncclSuccess;
    }
    struct batch *batch = simulated_allocate(sizeof *batch);
    batch->operations = operations;
    for (const struct operation *operation = operations; operation; operation = operation->next) {
        operation->stream->promised_launches++;
        operation->communicator->batch = batch;
        communicator_start_task(operation->communicator, queue_when_connected);
    }
    return communicator_conclude(first);
}
