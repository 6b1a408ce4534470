/* What one multiprocessor holds at the simulated capability. */
#ifndef SIMULATED_MULTIPROCESSOR_H
#define SIMULATED_MULTIPROCESSOR_H

#include <stddef.h>

struct multiprocessor {
    int threads, blocks;
    size_t shared_bytes;
    size_t block_shared_bytes;    /* the most that a kernel can opt in to */
    size_t reserved_shared_bytes; /* what the driver takes for each block */
    size_t shared_granule;        /* a block's share is a multiple of this */
};

struct multiprocessor multiprocessor_limits(void);

#endif
