#include "nccl/connections.h"

#include "device/memory.h"
#include "nccl/environment.h"

static unsigned peers_of(const struct operation *operation) {
    return operation->signature.kind == KIND_PAIR ? 1U << operation->peer
                                                  : (1U << operation->communicator->size) - 1;
}

static bool leaves_the_gpu(const struct operation *operation) {
    return peers_of(operation) != 1U << operation->communicator->rank;
}

static ncclResult_t fail(const struct operation *operations, const char *text) {
    for (const struct operation *operation = operations; operation; operation = operation->next)
        operation->communicator->failed_to_connect = true;
    simulated_note(text);
    return ncclUnhandledCudaError;
}

static bool take_buffers(const struct operation *operation) {
    ncclComm_t communicator = operation->communicator;
    bool is_pair = operation->signature.kind == KIND_PAIR;
    bool *taken =
        is_pair ? &communicator->has_peer_buffers[operation->peer] : &communicator->has_ring_buffers;
    if (*taken || !leaves_the_gpu(operation))
        return true;
    uint64_t bytes = is_pair ? simulated_settings()->nccl_peer_bytes : simulated_settings()->nccl_ring_bytes;
    *taken = simulated_memory_reserve(communicator->gpu, bytes);
    if (*taken)
        communicator->buffer_bytes += bytes;
    return *taken;
}

ncclResult_t connections_begin(const struct operation *operations) {
    for (const struct operation *operation = operations; operation; operation = operation->next)
        if (!take_buffers(operation))
            return fail(operations, "Cuda failure 2 'out of memory'");
    bool any_new = false;
    for (const struct operation *operation = operations; operation; operation = operation->next) {
        ncclComm_t communicator = operation->communicator;
        struct member *member = &communicator->meeting->members[communicator->rank];
        any_new |= (peers_of(operation) & ~atomic_fetch_or(&member->contacted, peers_of(operation))) != 0;
    }
    return any_new ? ncclInProgress : ncclSuccess;
}

/* A control group hides the peer's GPU, which NCCL notices only when it maps that GPU's memory. */
static bool can_map(const struct operation *operation) {
    return !simulated_settings()->isolated_gpus || !environment()->allows_peer_to_peer ||
           !leaves_the_gpu(operation);
}

ncclResult_t connections_state(const struct operation *operations) {
    for (const struct operation *operation = operations; operation; operation = operation->next) {
        ncclComm_t communicator = operation->communicator;
        for (int peer = 0; peer < communicator->size; peer++) {
            const struct member *member = &communicator->meeting->members[peer];
            bool left = member->left;
            if (peers_of(operation) >> peer & 1 && !(member->contacted >> communicator->rank & 1))
                return left ? ncclRemoteError : ncclInProgress;
        }
        if (!can_map(operation))
            return fail(operations, "Cuda failure 101 'invalid device ordinal'");
    }
    return ncclSuccess;
}
