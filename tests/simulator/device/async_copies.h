/* cp.async at its least convenient: a copy spoils its target at once, and lands as late as it may. */
#ifndef SIMULATED_ASYNC_COPIES_H
#define SIMULATED_ASYNC_COPIES_H

/* Drops the copies that the last block never waited for. */
void async_copies_forget(void);

#endif
