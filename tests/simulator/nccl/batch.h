/* The operations of one group, on their way to the streams. The first call for a peer waits on the host until
 * that peer has made one too, as when NCCL connects. A non-blocking call is also held back now and then,
 * and while the GPU's queue is full, since NCCL launches it from a thread of its own. */
#ifndef SIMULATED_BATCH_H
#define SIMULATED_BATCH_H

#include "nccl/operation.h"

/* Takes the list. Returns success once it is queued, ncclInProgress, or an error. */
ncclResult_t batch_submit(struct operation *operations);
void batch_cancel(struct batch *batch);

#endif
