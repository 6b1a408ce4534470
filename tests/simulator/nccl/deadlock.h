/* Finds ranks that wait for each other for ever, without a clock. A rank whose running launch has a transfer
 * that the peer has not started needs that peer to start another launch; a cycle of such needs cannot end. */
#ifndef SIMULATED_DEADLOCK_H
#define SIMULATED_DEADLOCK_H

#include "nccl/communicator.h"

/* Looks through every communicator of this one's GPU. On a cycle through this rank, reports it and breaks the
 * communicators. A cycle through a communicator that this rank is not in goes unseen. */
void deadlock_check(ncclComm_t blocked);

#endif
