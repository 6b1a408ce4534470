/* Launches as the nodes of graphs. A node holds on to its communicators for as long as a graph has it. */
#ifndef SIMULATED_CAPTURED_H
#define SIMULATED_CAPTURED_H

#include "nccl/operation.h"

/* The id of the stream's capture, or 0. */
uint64_t captured_by(cudaStream_t stream);
/* A group is captured as a whole or not at all. */
ncclResult_t captured_check_group(const struct operation *operations);
/* Takes a list of one GPU's operations, and makes it a node of their capture. */
ncclResult_t captured_add(struct operation *operations);
/* For a communicator that has just ended. NCCL would not return before its graphs are destroyed. */
ncclResult_t captured_await_release(const char *call, ncclComm_t communicator);

#endif
