/* The entry points that make, split, ask about and end communicators. */
#include "device/contexts.h"
#include "nccl/batch.h"
#include "nccl/captured.h"
#include "nccl/environment.h"
#include "nccl/group.h"

#include <string.h>
#include <unistd.h>

/* Counts the call, and fails it if NCCL is to seem unusable. */
static ncclResult_t admit(void) {
    simulated_count(COUNT_NCCL_CALLS);
    return simulated_settings()->no_nccl ? ncclSystemError : ncclSuccess;
}

ncclResult_t ncclGetVersion(int *version) {
    ENTER();
    REQUIRE(version, "the result is NULL");
    if (simulated_settings()->no_nccl)
        return ncclSystemError;
    *version = nccl_version();
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    static const char *const texts[] = {
        [ncclSuccess] = "no error",
        [ncclUnhandledCudaError] = "unhandled cuda error (run with NCCL_DEBUG=INFO for details)",
        [ncclSystemError] = "unhandled system error (run with NCCL_DEBUG=INFO for details)",
        [ncclInternalError] = "internal error",
        [ncclInvalidArgument] = "invalid argument (run with NCCL_DEBUG=WARN for details)",
        [ncclInvalidUsage] = "invalid usage (run with NCCL_DEBUG=WARN for details)",
        [ncclRemoteError] = "remote process exited or there was a network error",
        [ncclInProgress] = "NCCL operation in progress",
    };
    return (size_t)result < sizeof texts / sizeof *texts ? texts[result] : "unknown result code";
}

const char *ncclGetLastError(ncclComm_t comm) {
    (void)comm;
    return simulated_last_report();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    ENTER();
    TRY(admit());
    REQUIRE(uniqueId, "the result is NULL");
    struct address address = {0};
    if (!meeting_create(&address))
        return REFUSE(ncclSystemError, "%s: the host gave no System V shared memory", __func__);
    memset(uniqueId, 0, sizeof *uniqueId);
    memcpy(uniqueId, &address, sizeof address);
    return ncclSuccess;
}

static ncclResult_t read_config(const char *call, const ncclConfig_t *config, bool *blocking) {
    if (!config)
        return ncclSuccess;
    if (config->magic != 0xcafebeef)
        return REFUSE(ncclInvalidArgument, "%s: the config did not start from NCCL_CONFIG_INITIALIZER", call);
    if (config->blocking != NCCL_CONFIG_UNDEF_INT && config->blocking != 0 && config->blocking != 1)
        return REFUSE(ncclInvalidArgument, "%s: blocking must be 0 or 1", call);
    *blocking = config->blocking != 0;
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config) {
    ENTER();
    TRY(admit());
    REQUIRE(comm, "the result is NULL");
    *comm = NULL;
    REQUIRE(rank >= 0 && rank < nranks, "the rank is out of range");
    REQUIRE(nranks <= MAX_RANKS, "at most 16 ranks are simulated");
    bool blocking = true;
    TRY(read_config(__func__, config, &blocking));
    int gpu;
    if (simulated_context(&gpu))
        return ncclUnhandledCudaError;
    struct address address;
    memcpy(&address, &commId, sizeof address);
    TRY(communicator_create(address, nranks, rank, gpu, blocking, comm));
    return group_await(*comm);
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
    return ncclCommInitRankConfig(comm, nranks, commId, rank, NULL);
}

/* As in NCCL, the child is handed over only when it is ready; until then it is the parent that is in
 * progress. */
static ncclResult_t await_child(ncclComm_t parent) {
    TRY(communicator_state(parent->split.child));
    *parent->split.result = parent->split.child;
    return ncclSuccess;
}

/* Every rank offers a meeting, and the ranks of a colour use that of the first among them. */
static ncclResult_t compare_offers(ncclComm_t parent) {
    const struct member *members = parent->meeting->members;
    uint64_t number = members[parent->rank].splits_offered;
    for (int rank = 0; rank < parent->size; rank++)
        if (members[rank].splits_offered < number)
            return members[rank].left ? ncclRemoteError : ncclInProgress;
    const struct split_offer *own = &members[parent->rank].offers[number % 2], *first = own;
    if (own->color == NCCL_SPLIT_NOCOLOR)
        return ncclSuccess;
    int size = 0, place = 0;
    for (int rank = 0; rank < parent->size; rank++) {
        const struct split_offer *offer = &members[rank].offers[number % 2];
        if (offer->color != own->color)
            continue;
        if (size++ == 0)
            first = offer;
        place += offer->key < own->key || (offer->key == own->key && rank < parent->rank);
    }
    if (first != own)
        meeting_withdraw(own->address);
    TRY(communicator_create(first->address, size, place, parent->gpu, parent->split.blocking,
                            &parent->split.child));
    parent->task = await_child;
    return ncclInProgress;
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm, ncclConfig_t *config) {
    ENTER();
    TRY(admit());
    TRY(communicator_check_ready(__func__, comm));
    REQUIRE(newcomm, "the result is NULL");
    REQUIRE(color >= 0 || color == NCCL_SPLIT_NOCOLOR, "the color is negative");
    comm->split = (struct split){.result = newcomm, .blocking = comm->blocking};
    TRY(read_config(__func__, config, &comm->split.blocking));
    *newcomm = NULL;
    struct member *member = &comm->meeting->members[comm->rank];
    struct split_offer *offer = &member->offers[(member->splits_offered + 1) % 2];
    *offer = (struct split_offer){.color = color, .key = key};
    if (color != NCCL_SPLIT_NOCOLOR && !meeting_create(&offer->address))
        return REFUSE(ncclSystemError, "%s: the host gave no System V shared memory", __func__);
    member->splits_offered++;
    communicator_start_task(comm, compare_offers);
    return group_await(comm);
}

static ncclResult_t flush(ncclComm_t communicator) {
    if (simulated_reached(communicator->last_launch))
        return ncclSuccess;
    return simulated_sticky_error() ? ncclUnhandledCudaError : ncclInProgress;
}

/* Ranks of this process are not awaited: one thread may be finalizing them in turn. */
static ncclResult_t become_quiescent(ncclComm_t communicator) {
    TRY(flush(communicator));
    struct member *members = communicator->meeting->members;
    members[communicator->rank].finalized = true;
    for (int rank = 0; rank < communicator->size; rank++)
        if (!members[rank].finalized && !members[rank].left && members[rank].process != getpid())
            return ncclInProgress;
    return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    ENTER();
    TRY(admit());
    TRY(communicator_check_ready(__func__, comm));
    comm->finalized = true;
    communicator_start_task(comm, become_quiescent);
    return group_await(comm);
}

static void end(ncclComm_t communicator) {
    if (communicator->batch)
        batch_cancel(communicator->batch);
    ncclComm_t child = communicator->split.child;
    if (communicator->task == await_child && child->meeting)
        communicator_close(child);
    communicator_close(communicator);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    ENTER();
    TRY(admit());
    if (!comm)
        return ncclSuccess;
    TRY(communicator_check_live(__func__, comm));
    REQUIRE(communicator_state(comm) != ncclInProgress, "the communicator is still ncclInProgress");
    if (!comm->error && !comm->finalized) {
        communicator_start_task(comm, flush);
        communicator_wait(comm);
    }
    ncclResult_t result = comm->error;
    if (result)
        simulated_report("%s: a communicator that has failed must be aborted, or the call may hang",
                         __func__);
    end(comm);
    return result ? result : captured_await_release(__func__, comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    ENTER();
    TRY(admit());
    if (!comm)
        return ncclSuccess;
    TRY(communicator_check_live(__func__, comm));
    end(comm);
    return captured_await_release(__func__, comm);
}

/* Not counted, as the count would depend on timing. */
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    ENTER();
    REQUIRE(asyncError, "the result is NULL");
    TRY(communicator_check_live(__func__, comm));
    communicators_advance();
    simulated_poll(comm->last_launch);
    /* A blocking communicator tells of a failed connection only through the call that tried it. */
    *asyncError = comm->blocking && comm->failed_to_connect ? ncclSuccess : communicator_state(comm);
    if (*asyncError == ncclInProgress)
        simulated_pause(0);
    return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count) {
    ENTER();
    REQUIRE(count, "the result is NULL");
    TRY(communicator_check_ready(__func__, comm));
    *count = comm->size;
    return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) {
    ENTER();
    REQUIRE(rank, "the result is NULL");
    TRY(communicator_check_ready(__func__, comm));
    *rank = comm->rank;
    return ncclSuccess;
}
