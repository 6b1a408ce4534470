#include "nccl/captured.h"

#include "graph/capture.h"
#include "nccl/launch.h"

#include <stdlib.h>

/* About five seconds of pauses. */
enum { MOST_ROUNDS_FOR_RELEASE = 6500 };

struct node {
    size_t count;
    struct operation operations[];
};

uint64_t captured_by(cudaStream_t stream) {
    return stream->capture ? stream->capture->id : 0;
}

ncclResult_t captured_check_group(const struct operation *operations) {
    uint64_t of_gpu[MAX_GPUS] = {0};
    for (const struct operation *operation = operations; operation; operation = operation->next) {
        uint64_t *capture = &of_gpu[operation->communicator->gpu];
        if (operation->capture != captured_by(operation->stream))
            return REFUSE(ncclInvalidUsage, "ncclGroupEnd: a capture began or ended inside the group");
        if (!operation->capture != !operations->capture || (*capture && *capture != operation->capture))
            return REFUSE(ncclInvalidUsage,
                          "ncclGroupEnd: a group's streams must all be in one capture, or all in none");
        *capture = operation->capture;
    }
    return ncclSuccess;
}

static void issue(cudaStream_t stream, void *payload) {
    const struct node *node = payload;
    struct operation *operations = NULL, **tail = &operations;
    for (size_t index = 0; index < node->count; index++) {
        struct operation *operation = simulated_allocate(sizeof *operation);
        *operation = node->operations[index];
        operation->next = NULL;
        operation->stream = stream;
        operation->fails = simulated_fault_strikes(FAULT_COLLECTIVE, stream->gpu);
        simulated_count_many(COUNT_REPLAYED_NCCL_BYTES, operation->input_bytes);
        if (!operation->communicator->meeting && !simulated_sticky_error())
            simulated_stick(REFUSE(cudaErrorIllegalAddress,
                                   "cudaGraphLaunch: the communicator of the graph's %s has ended",
                                   operation->call));
        *tail = operation;
        tail = &operation->next;
    }
    free(payload);
    launch_enqueue_on_one_gpu(operations);
}

static void release(const void *payload) {
    const struct node *node = payload;
    for (size_t index = 0; index < node->count; index++)
        node->operations[index].communicator->captured_operations--;
}

static cudaError_t submit(const struct operation *operations) {
    size_t count = 0;
    for (const struct operation *operation = operations; operation; operation = operation->next)
        count++;
    size_t bytes = sizeof(struct node) + count * sizeof *operations;
    struct node *node = simulated_allocate(bytes);
    const void **addresses = simulated_allocate(2 * count * sizeof *addresses);
    for (const struct operation *operation = operations; operation; operation = operation->next) {
        addresses[2 * node->count] = operation->input_bytes ? operation->input : NULL;
        addresses[2 * node->count + 1] = operation->output_bytes ? operation->output : NULL;
        node->operations[node->count++] = *operation;
    }
    cudaError_t error = simulated_submit(operations->call, operations->stream,
                                         (struct task){issue, node, bytes, release}, addresses, 2 * count);
    free(addresses);
    return error;
}

static cudaError_t follow(const char *call, cudaStream_t stream, cudaStream_t leader) {
    return stream == leader ? cudaSuccess
                            : simulated_capture_wait(call, stream, simulated_capture_mark(leader));
}

/* The launch joins all its streams, as one that is not captured does. */
static bool add_node(const struct operation *operations) {
    for (const struct operation *operation = operations; operation; operation = operation->next)
        if (operation->capture != captured_by(operation->stream) ||
            follow(operation->call, operations->stream, operation->stream))
            return false;
    if (submit(operations))
        return false;
    for (const struct operation *operation = operations; operation; operation = operation->next) {
        follow(operation->call, operation->stream, operations->stream);
        operation->communicator->captured_operations++;
        operation->communicator->capturing_thread = operation->stream->capture->thread;
    }
    return true;
}

ncclResult_t captured_add(struct operation *operations) {
    bool added = add_node(operations);
    operations_free(operations);
    return added ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t captured_await_release(const char *call, ncclComm_t communicator) {
    /* An abort may be what frees the thread that owns the graphs, so that thread is given time. */
    for (unsigned rounds = 0; communicator->captured_operations && !simulated_sticky_error(); rounds++) {
        if (rounds == MOST_ROUNDS_FOR_RELEASE ||
            pthread_equal(communicator->capturing_thread, pthread_self()))
            return REFUSE(ncclInvalidUsage,
                          "%s: the call hangs until every graph and executable graph that uses the "
                          "communicator is destroyed",
                          call);
        simulated_pause(rounds);
    }
    return ncclSuccess;
}
