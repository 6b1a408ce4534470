/* The calling thread's group. A call outside one is a group of its own. */
#ifndef SIMULATED_GROUP_H
#define SIMULATED_GROUP_H

#include "nccl/operation.h"

/* Adds a copy of the operation, or, if its checks failed, dooms the group. Returns the call's result. */
ncclResult_t group_add(const struct operation *operation, ncclResult_t checked);
/* For a call that has started a task on the communicator. Returns the call's result. */
ncclResult_t group_await(ncclComm_t communicator);

#endif
