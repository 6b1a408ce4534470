/* A kernel's attributes, which each device keeps for itself, and its occupancy. */
#ifndef SIMULATED_FUNCTIONS_H
#define SIMULATED_FUNCTIONS_H

#include <stddef.h>

/* The most dynamic shared memory that a launch of the kernel may ask for. */
size_t function_dynamic_shared_limit(const void *address, int gpu);

#endif
