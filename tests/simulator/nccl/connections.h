/* NCCL connects at first use: it takes buffers on its GPU, waits on the host for the peer to come, and maps
 * the peer's buffers. Each function takes the list of a group's operations. */
#ifndef SIMULATED_CONNECTIONS_H
#define SIMULATED_CONNECTIONS_H

#include "nccl/operation.h"

/* Takes the buffers that are missing, and tells the peers. Returns ncclInProgress if any peer is new. */
ncclResult_t connections_begin(const struct operation *operations);
/* Success, ncclInProgress or the error that ends the attempt. */
ncclResult_t connections_state(const struct operation *operations);

#endif
