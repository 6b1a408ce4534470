/* What all the simulated libraries share in a process: one lock, the report of a broken rule, the sticky
 * error, injected faults and the counts for the log. Everything under device/ needs the lock held. */
#ifndef SIMULATED_PROCESS_H
#define SIMULATED_PROCESS_H

#include "device/settings.h"

#include <cuda_runtime_api.h>

/* Holds the lock until the enclosing function returns. Entry points therefore never call each other. */
#define ENTER() __attribute__((cleanup(simulated_leave), unused)) int entered = simulated_enter()
int simulated_enter(void);
void simulated_leave(const int *entered);

/* Lets other threads and processes run. `rounds` counts a wait's fruitless turns: long waits sleep. */
void simulated_pause(unsigned rounds);

/* Prints the one line that names a broken rule. */
__attribute__((format(printf, 1, 2))) void simulated_report(const char *format, ...);
/* Sets the last report alone, for a failure that is the machine's and not the caller's. */
void simulated_note(const char *text);
const char *simulated_last_report(void);
#define REFUSE(status, ...) (simulated_report(__VA_ARGS__), (status))

/* After this no queued work runs, and every call that needs a context fails. Returns the first such error. */
cudaError_t simulated_stick(cudaError_t error);
cudaError_t simulated_sticky_error(void);

/* Counts one operation of a kind, and says whether SIMULATED_FAULT names it. */
bool simulated_fault_strikes(enum fault_kind kind, int gpu);

/* The next seeded choice in [0, limit). */
unsigned simulated_choose(unsigned limit);

/* Zeroed host memory, aligned for any kernel argument. Ends the process if there is none. */
__attribute__((returns_nonnull)) void *simulated_allocate(size_t bytes);

enum counter {
    COUNT_LAUNCHES,
    COUNT_LT_MATMULS,
    COUNT_GEMMS,
    COUNT_CONVOLUTIONS,
    COUNT_CONVOLUTION_SEARCHES,
    COUNT_UNALIGNED_SHORT_PRODUCTS,
    COUNT_NCCL_CALLS,
    COUNT_NCCL_BYTES,
    COUNT_ALLOCATIONS,
    COUNT_SYNCHRONIZATIONS,
    COUNT_BROKEN_RULES,
    COUNT_GRAPH_INSTANTIATIONS,
    COUNT_GRAPH_LAUNCHES,
    COUNT_CAPTURED_KERNELS,
    COUNT_REPLAYED_KERNELS,
    COUNT_REPLAYED_NCCL_BYTES,
    COUNTERS
};
uint64_t simulated_count(enum counter counter);
void simulated_count_many(enum counter counter, uint64_t count);

#endif
