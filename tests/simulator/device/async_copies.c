#include "device/async_copies.h"

#include "device/blocks.h"
#include "device/memory.h"
#include "device/shared_memory.h"

#include <stdlib.h>
#include <string.h>

enum { COPY_BYTES = 16, FIRST_CAPACITY = 16 };

struct copy {
    char data[COPY_BYTES];
    void *target;
    unsigned group; /* how many groups its thread had committed before it */
};

/* A thread's copies in flight, oldest first. */
struct flight {
    struct copy *copies;
    unsigned count, capacity, committed;
};

static struct flight flights[MAX_BLOCK_THREADS];
static unsigned flights_used;

void async_copies_forget(void) {
    for (unsigned thread = 0; thread < flights_used; thread++)
        flights[thread].count = flights[thread].committed = 0;
    flights_used = 0;
}

static struct flight *own_flight(void) {
    blocks_require_capability_80();
    if (flights_used <= running_thread)
        flights_used = running_thread + 1;
    return &flights[running_thread];
}

static void grow(struct flight *flight) {
    flight->capacity = flight->capacity ? 2 * flight->capacity : FIRST_CAPACITY;
    struct copy *copies = simulated_allocate(flight->capacity * sizeof *copies);
    if (flight->count)
        memcpy(copies, flight->copies, flight->count * sizeof *copies);
    free(flight->copies);
    flight->copies = copies;
}

static void check_operands(const void *shared, const void *global, int source_bytes) {
    if (source_bytes < 0 || source_bytes > COPY_BYTES)
        blocks_abandon(cudaErrorIllegalInstruction, "gave cp.async a source size outside 0 to 16");
    if (((uintptr_t)shared | (uintptr_t)global) % COPY_BYTES)
        blocks_abandon(cudaErrorMisalignedAddress,
                       "gave cp.async an address that is not aligned to 16 bytes");
    if (!shared_memory_holds(shared, COPY_BYTES))
        blocks_abandon(cudaErrorIllegalAddress, "gave cp.async a target outside shared memory");
    if (source_bytes && shared_memory_holds(global, 1))
        blocks_abandon(cudaErrorIllegalAddress, "gave cp.async a source in shared memory");
}

void simulated_async_copy(void *shared, const void *global, int source_bytes) {
    struct flight *flight = own_flight();
    check_operands(shared, global, source_bytes);
    if (flight->count == flight->capacity)
        grow(flight);
    struct copy *copy = &flight->copies[flight->count++];
    *copy = (struct copy){.target = shared, .group = flight->committed};
    if (source_bytes == COPY_BYTES) /* a constant size is one move */
        memcpy(copy->data, global, COPY_BYTES);
    else if (source_bytes)
        memcpy(copy->data, global, (size_t)source_bytes);
    memset(shared, POISON_BYTE, COPY_BYTES);
}

void simulated_async_commit(void) {
    own_flight()->committed++;
}

void simulated_async_wait(unsigned pending_groups) {
    struct flight *flight = own_flight();
    unsigned kept = 0;
    for (unsigned index = 0; index < flight->count; index++) {
        const struct copy *copy = &flight->copies[index];
        if (flight->committed - copy->group > pending_groups)
            memcpy(copy->target, copy->data, COPY_BYTES);
        else
            flight->copies[kept++] = *copy;
    }
    flight->count = kept;
}
