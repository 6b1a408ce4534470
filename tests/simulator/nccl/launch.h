/* A group's operations as one piece of work on each GPU. A GPU exchanges data for one such launch at a time,
 * which is all that NCCL can count on, so launches in different orders on different ranks deadlock.
 * NCCL_LAUNCH_ORDER_IMPLICIT fixes the order in which they start, but not that in which they end. */
#ifndef SIMULATED_LAUNCH_H
#define SIMULATED_LAUNCH_H

#include "nccl/operation.h"

/* Takes the list. */
void launch_enqueue(struct operation *operations);

#endif
