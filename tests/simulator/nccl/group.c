#include "nccl/group.h"

#include "nccl/batch.h"
#include "nccl/captured.h"

/* nccl.h declares these two without a prototype. */
ncclResult_t ncclGroupStart(void); // NOLINT(readability-redundant-declaration)
ncclResult_t ncclGroupEnd(void);   // NOLINT(readability-redundant-declaration)

enum { MAX_AWAITED = 64 };

static _Thread_local struct group {
    int depth;
    ncclResult_t error;
    struct operation *first, *last;
    ncclComm_t awaited[MAX_AWAITED];
    int awaited_count;
} open_group;

static int count_to_self(const struct operation *operations, ncclComm_t communicator, bool sends) {
    int count = 0;
    for (const struct operation *operation = operations; operation; operation = operation->next)
        count += operation->communicator == communicator && operation->signature.kind == KIND_PAIR &&
                 operation->peer == communicator->rank && operation->sends == sends;
    return count;
}

static ncclResult_t check(const struct group *group) {
    TRY(group->error);
    if (group->first && group->awaited_count)
        return REFUSE(ncclInvalidUsage,
                      "ncclGroupEnd: making or ending a communicator cannot share a group with "
                      "communication");
    for (const struct operation *operation = group->first; operation; operation = operation->next) {
        ncclComm_t communicator = operation->communicator;
        TRY(communicator_check_ready("ncclGroupEnd", communicator));
        if (communicator->blocking != group->first->communicator->blocking)
            return REFUSE(ncclInvalidArgument,
                          "ncclGroupEnd: blocking and non-blocking communicators share a group");
        if (count_to_self(group->first, communicator, true) !=
            count_to_self(group->first, communicator, false))
            return REFUSE(ncclInvalidUsage, "%s: a send to self needs its receive in the same group",
                          operation->call);
    }
    return captured_check_group(group->first);
}

static ncclResult_t close_if_outermost(void) {
    if (open_group.depth)
        return ncclSuccess;
    struct group group = open_group;
    open_group = (struct group){0};
    ncclResult_t result = check(&group);
    if (result) {
        operations_free(group.first);
        return result;
    }
    if (group.first)
        return batch_submit(group.first);
    for (int index = 0; index < group.awaited_count; index++) {
        ncclResult_t own = communicator_conclude(group.awaited[index]);
        if (own && (!result || result == ncclInProgress))
            result = own;
    }
    return result;
}

ncclResult_t group_add(const struct operation *operation, ncclResult_t checked) {
    if (checked) {
        if (open_group.depth && !open_group.error)
            open_group.error = checked;
        return checked;
    }
    /* An empty collective is dropped, and so is no barrier. An empty send must still be matched. */
    if (operation->signature.count || operation->signature.kind == KIND_PAIR) {
        struct operation *copy = simulated_allocate(sizeof *copy);
        *copy = *operation;
        copy->fails =
            !copy->capture && simulated_fault_strikes(FAULT_COLLECTIVE, operation->communicator->gpu);
        *(open_group.first ? &open_group.last->next : &open_group.first) = copy;
        open_group.last = copy;
    }
    return close_if_outermost();
}

ncclResult_t group_await(ncclComm_t communicator) {
    if (open_group.awaited_count == MAX_AWAITED)
        return REFUSE(ncclInternalError, "a simulated NCCL group makes or ends at most 64 communicators");
    open_group.awaited[open_group.awaited_count++] = communicator;
    return close_if_outermost();
}

ncclResult_t ncclGroupStart(void) {
    open_group.depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    ENTER();
    if (!open_group.depth)
        return REFUSE(ncclInvalidUsage, "%s: no group is open", __func__);
    open_group.depth--;
    return close_if_outermost();
}
