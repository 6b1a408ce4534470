#include "device/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    GUARD_BYTES = 64 << 10,
    POISON_FILE_BYTES = 4 << 20,
    QUARANTINED = 256, /* freed ranges whose addresses stay taken, so that a late use is caught */
};

static struct allocation *live;
static struct allocation *quarantine[QUARANTINED];
static unsigned freed_count;
static uint64_t allocated_count;
static uint64_t held[MAX_GPUS];
static int open_gpu = NO_GPU;

static size_t round_up(size_t bytes, size_t unit) {
    return (bytes + unit - 1) / unit * unit;
}

/* A protection key opens a GPU's memory with one instruction. Without one (-1) it takes an mprotect of each
 * allocation. */
static int protection_key(int gpu) {
    static int keys[MAX_GPUS];
    if (!keys[gpu])
        keys[gpu] = simulated_settings()->no_protection_keys ? -1 : pkey_alloc(0, PKEY_DISABLE_ACCESS);
    return keys[gpu];
}

static void set_access(int gpu, bool allowed) {
    if (gpu == NO_GPU)
        return;
    if (protection_key(gpu) >= 0) {
        pkey_set(protection_key(gpu), allowed ? 0 : PKEY_DISABLE_ACCESS);
        return;
    }
    for (struct allocation *allocation = live; allocation; allocation = allocation->next)
        if (allocation->gpu == gpu)
            mprotect(allocation->pages, allocation->page_bytes, allowed ? PROT_READ | PROT_WRITE : PROT_NONE);
}

void simulated_memory_open(int gpu) {
    if (gpu == open_gpu)
        return;
    set_access(open_gpu, false);
    set_access(gpu, true);
    open_gpu = gpu;
}

static int poison_file(void) {
    static int file = -1;
    if (file >= 0)
        return file;
    int made = memfd_create("simulated-poison", MFD_CLOEXEC);
    if (made < 0)
        return -1;
    void *poison = memset(simulated_allocate(POISON_FILE_BYTES), POISON_BYTE, POISON_FILE_BYTES);
    if (write(made, poison, POISON_FILE_BYTES) == POISON_FILE_BYTES)
        file = made;
    else
        close(made);
    free(poison);
    return file;
}

/* Large ranges are private views of one poisoned file, so that they cost the host only what is written. */
static bool map_poisoned(char *pages, size_t bytes) {
    for (; bytes >= POISON_FILE_BYTES; bytes -= POISON_FILE_BYTES, pages += POISON_FILE_BYTES)
        if (mmap(pages, POISON_FILE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
                 poison_file(), 0) == MAP_FAILED)
            return false;
    if (mprotect(pages, bytes, PROT_READ | PROT_WRITE) != 0)
        return false;
    memset(pages, POISON_BYTE, bytes);
    return true;
}

static bool hide_from_host(int gpu, char *pages, size_t bytes) {
    if (gpu == NO_GPU)
        return true;
    if (protection_key(gpu) >= 0)
        return pkey_mprotect(pages, bytes, PROT_READ | PROT_WRITE, protection_key(gpu)) == 0;
    return mprotect(pages, bytes, PROT_NONE) == 0;
}

struct allocation *memory_allocate(int gpu, size_t bytes) {
    if (bytes > SIZE_MAX / 2)
        return NULL;
    size_t padded = round_up(bytes, ALLOCATION_ALIGNMENT);
    size_t page_bytes = round_up(padded, (size_t)sysconf(_SC_PAGESIZE));
    size_t reserved_bytes = page_bytes + 2 * GUARD_BYTES;
    char *reserved =
        mmap(NULL, reserved_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (reserved == MAP_FAILED)
        return NULL;
    char *pages = reserved + GUARD_BYTES;
    simulated_memory_open(NO_GPU);
    if (!map_poisoned(pages, page_bytes) || !hide_from_host(gpu, pages, page_bytes)) {
        munmap(reserved, reserved_bytes);
        return NULL;
    }
    struct allocation *allocation = simulated_allocate(sizeof *allocation);
    /* The end touches the guard, as nearly as the alignment allows: overruns are commoner than underruns. */
    *allocation = (struct allocation){.next = live,
                                      .start = pages + page_bytes - padded,
                                      .bytes = bytes,
                                      .pages = pages,
                                      .page_bytes = page_bytes,
                                      .gpu = gpu,
                                      .serial = ++allocated_count};
    live = allocation;
    if (gpu != NO_GPU)
        held[gpu] += padded;
    return allocation;
}

static bool still_poisoned(const char *from, const char *to) {
    while (from < to && (unsigned char)*from == POISON_BYTE)
        from++;
    return from == to;
}

bool memory_release(struct allocation *allocation) {
    simulated_memory_open(allocation->gpu);
    bool intact =
        still_poisoned(allocation->pages, allocation->start) &&
        still_poisoned(allocation->start + allocation->bytes, allocation->pages + allocation->page_bytes);
    simulated_memory_open(NO_GPU);

    struct allocation **link = &live;
    while (*link && *link != allocation)
        link = &(*link)->next;
    *link = allocation->next;
    if (allocation->gpu != NO_GPU)
        held[allocation->gpu] -= round_up(allocation->bytes, ALLOCATION_ALIGNMENT);
    allocation->freed = true;
    (void)mmap(allocation->pages, allocation->page_bytes, PROT_NONE,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);

    struct allocation **oldest = &quarantine[freed_count++ % QUARANTINED];
    if (*oldest)
        munmap((*oldest)->pages - GUARD_BYTES, (*oldest)->page_bytes + 2 * GUARD_BYTES);
    free(*oldest);
    *oldest = allocation;
    return intact;
}

static bool holds(const struct allocation *allocation, const void *address) {
    return ranges_overlap(allocation->pages - GUARD_BYTES, allocation->page_bytes + 2 * GUARD_BYTES, address,
                          1);
}

struct allocation *memory_find(const void *address) {
    for (struct allocation *allocation = live; allocation; allocation = allocation->next)
        if (holds(allocation, address))
            return allocation;
    for (int slot = 0; slot < QUARANTINED && quarantine[slot]; slot++)
        if (holds(quarantine[slot], address))
            return quarantine[slot];
    return NULL;
}

uint64_t simulated_memory_held(int gpu) {
    return held[gpu];
}

uint64_t simulated_memory_free(int gpu) {
    uint64_t taken = simulated_settings()->used_memory[gpu] + held[gpu];
    return taken < simulated_settings()->memory ? simulated_settings()->memory - taken : 0;
}

bool simulated_memory_reserve(int gpu, uint64_t bytes) {
    if (bytes > simulated_memory_free(gpu))
        return false;
    held[gpu] += bytes;
    return true;
}

void simulated_memory_give_back(int gpu, uint64_t bytes) {
    held[gpu] -= bytes;
}

const char *simulated_unreachable(int gpu, const void *start, size_t bytes) {
    const struct allocation *allocation = memory_find(start);
    if (!allocation)
        return "is neither device nor pinned memory";
    if (allocation->freed)
        return "was freed";
    if (allocation->gpu != NO_GPU && allocation->gpu != gpu)
        return "belongs to another device";
    size_t offset = (uintptr_t)start - (uintptr_t)allocation->start;
    if (offset > allocation->bytes || bytes > allocation->bytes - offset)
        return "leaves the bounds of its allocation";
    return NULL;
}
