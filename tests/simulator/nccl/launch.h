/* A group's operations as one piece of work on each GPU. A GPU exchanges data for one such launch at a time,
 * which is all that NCCL can count on, so launches in different orders on different ranks deadlock.
 * NCCL_LAUNCH_ORDER_IMPLICIT fixes the order in which they start, but not that in which they end. */
#ifndef SIMULATED_LAUNCH_H
#define SIMULATED_LAUNCH_H

#include "nccl/operation.h"

/* Takes the list, and queues or captures it. Only a capture can fail. */
ncclResult_t launch_submit(struct operation *operations);
/* Takes the list and queues it. */
void launch_enqueue_on_one_gpu(struct operation *operations);

#endif
