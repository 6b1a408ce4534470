/* Slices of sums pass between the workers of a host through an MPI shared window, so that the receiver adds
 * from where they lie, and no system call copies them. Each pair of workers has a lane for each queue, and
 * one for train.pieces' sums, with two slots each way. */
#pragma once

#include "parallel/comm/communicator.h"

enum { PT_LANE_PIECES = PT_QUEUES, PT_LANES_OF_A_PAIR };

typedef struct {
    pt_shared_window window;
    int *indices;       /* in the window, by rank; -1 for a worker that doesn't share it */
    int64_t slot_bytes; /* a multiple of PT_ALIGNMENT */
} pt_mailboxes;

pt_status pt_mailboxes_open(pt_mailboxes *mailboxes, pt_world *world); /* on every worker */
void pt_mailboxes_close(pt_mailboxes *mailboxes);
bool pt_mailboxes_reach(const pt_mailboxes *mailboxes, int rank); /* `mailboxes` may be NULL */

/* Neither of these waits: the first fails while both slots are full, and the second gives NULL while both are
 * empty. What it gives stays until it is taken. */
bool pt_mailbox_put(const pt_mailboxes *mailboxes, int lane, int rank, const void *data, int64_t bytes);
const void *pt_mailbox_peek(const pt_mailboxes *mailboxes, int lane, int rank);
void pt_mailbox_take(const pt_mailboxes *mailboxes, int lane, int rank);
