/* Fills shared memory with NaN. The kernel header makes __shared__ variables thread-local statics, so they
 * can be found in the symbol table of the file that holds the kernel. A stripped file goes unpoisoned. */
#ifndef SIMULATED_SHARED_MEMORY_H
#define SIMULATED_SHARED_MEMORY_H

#include "device/blocks.h"

void shared_memory_poison(const struct grid *grid);

#endif
