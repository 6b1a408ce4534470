/* Runs a grid: its blocks one after another, and their threads as fibers, both in a seeded order. */
#ifndef SIMULATED_BLOCKS_H
#define SIMULATED_BLOCKS_H

#include "device/process.h"
#include "kernel/interface.h"

enum {
    WARP_SIZE = 32,
    MAX_BLOCK_THREADS = 1024,
    MAX_BLOCK_DEPTH = 64,
    MAX_GRID_HEIGHT = 65535,
    MAX_SHARED_BYTES = 48 << 10,
};

struct grid {
    const char *name;
    void (*run_thread)(const void *arguments);
    const void *arguments;
    dim3 size, block_size;
    size_t dynamic_shared_bytes;
    uint64_t seed;
};

void blocks_run(const struct grid *grid);

/* Whether this thread of the host is inside a kernel. */
bool blocks_running(void);
/* From inside a kernel: reports what its thread did, makes the error sticky and returns from blocks_run. */
_Noreturn void blocks_abandon(cudaError_t error, const char *deed);

#endif
