#include "device/shared_memory.h"

#include "device/memory.h"
#include "device/symbols.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* The room is more than any capability allows. */
enum { ROOM_BYTES = 256 << 10, GUARD_BYTES = 256 << 10, DYNAMIC_ALIGNMENT = 128 };

static const void *kernel_code;
static struct thread_locals statics;
static char *dynamic;
static size_t dynamic_bytes;

void *simulated_dynamic_shared_memory(void) {
    return dynamic;
}

static char *end_of_room(void) {
    static char *room;
    if (!room) {
        room = mmap(NULL, ROOM_BYTES + GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (room == MAP_FAILED || mprotect(room, ROOM_BYTES, PROT_READ | PROT_WRITE) != 0) {
            perror("simulator: no room for dynamic shared memory");
            abort();
        }
    }
    return room + ROOM_BYTES;
}

void shared_memory_prepare(const struct grid *grid) {
    kernel_code = (const void *)grid->run_thread;
    statics = symbols_thread_locals(kernel_code);
    /* It ends at the guard, so that a launch that asked for too little faults. */
    dynamic_bytes = grid->dynamic_shared_bytes;
    dynamic = end_of_room() - (dynamic_bytes + DYNAMIC_ALIGNMENT - 1) / DYNAMIC_ALIGNMENT * DYNAMIC_ALIGNMENT;
}

static bool statics_exist(void) {
    if (!statics.start && statics.bytes)
        statics = symbols_thread_locals(kernel_code);
    return statics.start;
}

void shared_memory_poison(void) {
    if (statics_exist())
        for (const struct shared_variable *variable = statics.variables; variable; variable = variable->next)
            memset(statics.start + variable->offset, POISON_BYTE, variable->bytes);
    memset(dynamic, POISON_BYTE, dynamic_bytes);
}

static bool lies_within(const void *address, size_t bytes, const char *start, size_t size) {
    return bytes <= size && (uintptr_t)address - (uintptr_t)start <= size - bytes;
}

bool shared_memory_holds(const void *address, size_t bytes) {
    return lies_within(address, bytes, dynamic, dynamic_bytes) ||
           (statics_exist() && lies_within(address, bytes, statics.start, statics.bytes));
}
