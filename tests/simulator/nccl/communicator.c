#include "nccl/communicator.h"

#include "device/identity.h"
#include "device/memory.h"
#include "nccl/environment.h"

#include <unistd.h>

ncclComm_t communicators;

void communicator_misuse(ncclComm_t communicator) {
    communicator->meeting->misused = true;
}

static ncclResult_t join(ncclComm_t communicator) {
    const struct member *members = communicator->meeting->members;
    for (int rank = 0; rank < communicator->size; rank++) {
        if (!members[rank].joined)
            return ncclInProgress;
        if (members[rank].size != communicator->size) {
            communicator_misuse(communicator);
            return REFUSE(ncclInvalidUsage, "NCCL init: the ranks disagree on how many they are");
        }
    }
    /* By bus id, which the slices of a card share. */
    for (int rank = 0; rank < communicator->size; rank++)
        for (int other = 0; other < rank; other++)
            if (members[rank].bus == members[other].bus)
                return REFUSE(ncclInvalidUsage,
                              "Duplicate GPU detected : rank %d and rank %d both on CUDA device %x", other,
                              rank, members[rank].bus << 12);
    return ncclSuccess;
}

ncclResult_t communicator_create(struct address address, int size, int rank, int gpu, bool blocking,
                                 ncclComm_t *result) {
    struct meeting *meeting = meeting_attach(address);
    if (!meeting)
        return REFUSE(ncclSystemError, "NCCL init: the unique id is not valid, or its maker has gone");
    struct member *member = &meeting->members[rank];
    if (atomic_exchange(&member->claimed, true)) {
        meeting_detach(meeting);
        return REFUSE(ncclInvalidUsage, "NCCL init: rank %d has already been taken under this unique id",
                      rank);
    }
    member->size = size;
    member->gpu = gpu;
    member->bus = simulated_identity(gpu).bus;
    member->process = getpid();
    member->allows_nvls = environment()->allows_nvls;
    member->joined = true;
    ncclComm_t communicator = simulated_allocate(sizeof *communicator);
    *communicator = (struct ncclComm){.next = communicators,
                                      .meeting = meeting,
                                      .rank = rank,
                                      .size = size,
                                      .gpu = gpu,
                                      .blocking = blocking};
    communicators = *result = communicator;
    communicator_start_task(communicator, join);
    return ncclSuccess;
}

void communicator_close(ncclComm_t communicator) {
    communicator->meeting->members[communicator->rank].left = true;
    meeting_detach(communicator->meeting);
    simulated_memory_give_back(communicator->gpu, communicator->buffer_bytes);
    communicator->meeting = NULL;
    communicator->task = NULL;
}

ncclResult_t communicator_check_live(const char *call, ncclComm_t communicator) {
    for (ncclComm_t known = communicators; known; known = known->next)
        if (known == communicator && known->meeting)
            return ncclSuccess;
    return REFUSE(ncclInvalidArgument, "%s: the communicator was destroyed or never made", call);
}

ncclResult_t communicator_state(ncclComm_t communicator) {
    if (!communicator->error && communicator->meeting && communicator->meeting->misused)
        communicator->error = ncclInvalidUsage;
    return communicator->error ? communicator->error : communicator->task ? ncclInProgress : ncclSuccess;
}

ncclResult_t communicator_check_ready(const char *call, ncclComm_t communicator) {
    TRY(communicator_check_live(call, communicator));
    if (communicator_state(communicator) == ncclInProgress)
        return REFUSE(ncclInvalidArgument, "%s: the communicator is still ncclInProgress", call);
    if (communicator->finalized)
        return REFUSE(ncclInvalidArgument, "%s: the communicator was finalized", call);
    return communicator->error;
}

void communicator_start_task(ncclComm_t communicator, task_function *task) {
    communicator->task = task;
    communicator->polls_to_ignore = communicator->blocking ? 0 : simulated_choose(3);
}

void communicators_advance(void) {
    for (ncclComm_t communicator = communicators; communicator; communicator = communicator->next) {
        if (communicator_state(communicator) != ncclInProgress)
            continue;
        if (communicator->polls_to_ignore) {
            communicator->polls_to_ignore--;
            continue;
        }
        ncclResult_t result = communicator->task(communicator);
        if (result != ncclInProgress) {
            communicator->task = NULL;
            communicator->error = result;
        }
    }
}

ncclResult_t communicator_wait(ncclComm_t communicator) {
    simulated_count(COUNT_SYNCHRONIZATIONS);
    for (unsigned rounds = 0;; rounds++) {
        communicators_advance();
        if (communicator_state(communicator) != ncclInProgress)
            return communicator->error;
        simulated_poll(communicator->last_launch);
        simulated_pause(rounds);
    }
}

ncclResult_t communicator_conclude(ncclComm_t communicator) {
    return communicator->blocking ? communicator_wait(communicator) : ncclInProgress;
}
