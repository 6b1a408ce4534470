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
    const void *function; /* what the runtime's calls know the kernel by */
    void (*run_thread)(const void *arguments);
    const void *arguments;
    size_t argument_bytes;
    const void *const *pointers; /* one for each argument; NULL where that is no pointer */
    size_t pointer_count;
};

/* As the source lane, this makes the ballot name the lanes that gave the same value as the caller. */
enum { SIMULATED_MATCHING_LANES = -1 };

struct simulated_exchange {
    uint64_t value;  /* the source lane's */
    unsigned ballot; /* the lanes that gave a value other than zero */
};

cudaError_t simulated_launch(const cudaLaunchConfig_t *config, const struct simulated_kernel *kernel);
void simulated_block_barrier(int line);
/* A barrier that returns how many threads came with a true predicate. */
int simulated_block_count(int predicate, int line);
/* Waits for the lanes in the mask. Shuffles, votes and __syncwarp are all made of this. */
void simulated_warp_exchange(unsigned mask, uint64_t value, int source_lane,
                             struct simulated_exchange *result);
/* Stands in for an `extern __shared__` array. */
void *simulated_dynamic_shared_memory(void);

/* One lane's registers for an instruction that its warp carries out together. */
struct simulated_mma {
    float *sums;
    const uint32_t *a;
    uint32_t b[2];
};
struct simulated_ldmatrix {
    uint32_t *fragments;
    const void *row;
};

/* The instructions of ptx.h. `line` tells one use of an instruction from another. */
void simulated_mma_bfloat(const struct simulated_mma *operands, int line);
void simulated_mma_half(const struct simulated_mma *operands, int line);
void simulated_ldmatrix_plain(const struct simulated_ldmatrix *operands, int line);
void simulated_ldmatrix_transposed(const struct simulated_ldmatrix *operands, int line);
void simulated_async_copy(void *shared, const void *global, int source_bytes);
void simulated_async_commit(void);
void simulated_async_wait(unsigned pending_groups);

#ifdef __cplusplus
}
#endif

#endif
