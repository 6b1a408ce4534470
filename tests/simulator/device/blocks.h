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
    MAX_SHARED_BYTES = 48 << 10, /* for a block, unless its kernel opts in to more */
};

struct grid {
    const char *name;
    void (*run_thread)(const void *arguments);
    const void *arguments;
    dim3 size, block_size;
    size_t dynamic_shared_bytes;
    uint64_t seed;
    int gpu, capability;
};

/* While a kernel runs: its grid, and the running thread's place in its block. */
extern const struct grid *running_grid;
extern unsigned running_thread;

void blocks_run(const struct grid *grid);

/* Whether this thread of the host is inside a kernel. */
bool blocks_running(void);
/* From inside a kernel: reports what its thread did, makes the error sticky and returns from blocks_run. */
_Noreturn void blocks_abandon(cudaError_t error, const char *deed);

/* An instruction that all 32 lanes must reach. The last to arrive runs it on every lane's operands. */
typedef void warp_instruction(const void *const operands[WARP_SIZE]);
void blocks_converge(const void *operands, int line, warp_instruction *instruction);

static inline void blocks_require_capability_80(void) {
    if (running_grid->capability < 80)
        blocks_abandon(cudaErrorIllegalInstruction, "used mma, ldmatrix or cp.async below capability 8.0");
}

#endif
