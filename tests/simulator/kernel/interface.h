/* What a kernel compiled for the host needs from the simulated runtime. */
#ifndef SIMULATED_KERNEL_INTERFACE_H
#define SIMULATED_KERNEL_INTERFACE_H

#include <cuda_runtime_api.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Of the thread that is running. One kernel runs at a time in a process. */
struct simulated_position {
    uint3 thread, block;
    dim3 block_size, grid_size;
};
extern struct simulated_position simulated_running;

struct simulated_kernel {
    const char *name;
    void (*run_thread)(const void *arguments);
    const void *arguments;
    size_t argument_bytes;
    const void *const *pointers; /* one for each argument; NULL where that is no pointer */
    size_t pointer_count;
};

struct simulated_exchange {
    uint64_t value;  /* the source lane's */
    unsigned ballot; /* the lanes that gave a value other than zero */
};

cudaError_t simulated_launch(const cudaLaunchConfig_t *config, const struct simulated_kernel *kernel);
void simulated_block_barrier(int line);
/* Waits for the lanes in the mask. Shuffles, votes and __syncwarp are all made of this. */
void simulated_warp_exchange(unsigned mask, uint64_t value, int source_lane,
                             struct simulated_exchange *result);
/* Stands in for an `extern __shared__` array. */
void *simulated_dynamic_shared_memory(void);

#ifdef __cplusplus
}
#endif

#endif
