/* Device and pinned memory. A GPU's memory can be touched only while that GPU's work runs. Each allocation
 * lies between guard pages and starts as all ones, which is NaN in every floating type. */
#ifndef SIMULATED_MEMORY_H
#define SIMULATED_MEMORY_H

#include "device/process.h"

enum { ALLOCATION_ALIGNMENT = 256, POISON_BYTE = 0xff };

struct allocation {
    struct allocation *next;
    char *start;
    size_t bytes;
    char *pages; /* what is mapped between the guards */
    size_t page_bytes;
    int gpu;         /* NO_GPU for pinned memory */
    uint64_t serial; /* never given to another */
    bool freed;
};

struct allocation *memory_allocate(int gpu, size_t bytes);
/* Returns false if something wrote just outside the allocation. */
bool memory_release(struct allocation *allocation);
/* The allocation, perhaps freed, whose pages or guards hold the address; NULL for pageable memory. */
struct allocation *memory_find(const void *address);

/* Bytes that this process holds on a GPU. */
uint64_t simulated_memory_held(int gpu);
uint64_t simulated_memory_free(int gpu);
/* Memory that a library takes for itself. It is only counted, and costs the host nothing. */
bool simulated_memory_reserve(int gpu, uint64_t bytes);
void simulated_memory_give_back(int gpu, uint64_t bytes);

/* Opens one GPU's memory, or none, and closes the rest. Leaving an entry point closes all. */
void simulated_memory_open(int gpu);

/* NULL if the GPU can reach the whole range; otherwise the reason, worded to follow a pointer's name. */
const char *simulated_unreachable(int gpu, const void *start, size_t bytes);

static inline bool ranges_overlap(const void *first, size_t first_bytes, const void *second,
                                  size_t second_bytes) {
    return first_bytes && second_bytes && (uintptr_t)first < (uintptr_t)second + second_bytes &&
           (uintptr_t)second < (uintptr_t)first + first_bytes;
}

#endif
