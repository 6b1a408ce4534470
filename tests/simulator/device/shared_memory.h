/* The running kernel's shared memory, static and dynamic. */
#ifndef SIMULATED_SHARED_MEMORY_H
#define SIMULATED_SHARED_MEMORY_H

#include "device/blocks.h"

/* Before the grid's first block. */
void shared_memory_prepare(const struct grid *grid);
/* Fills it with NaN. */
void shared_memory_poison(void);
/* Any thread-local variable of the kernel's file passes for static shared memory. */
bool shared_memory_holds(const void *address, size_t bytes);

#endif
