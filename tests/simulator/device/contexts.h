/* Which GPUs the process sees, which is current in each thread, and on which it has made a context. */
#ifndef SIMULATED_CONTEXTS_H
#define SIMULATED_CONTEXTS_H

#include "device/process.h"

/* Why CUDA cannot be used at all, or success. */
cudaError_t simulated_driver_error(void);
int visible_gpu_count(void);
cudaError_t gpu_of_ordinal(int ordinal, int *gpu);
int current_ordinal(void);
cudaError_t select_ordinal(int ordinal);

/* The current GPU, with its context made if need be. Fails after a sticky error. */
cudaError_t simulated_context(int *gpu);
bool simulated_has_context(int gpu);

#endif
