#include "device/blocks.h"

#include "device/async_copies.h"
#include "device/fibers.h"
#include "device/shared_memory.h"
#include "device/traps.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_WARPS = MAX_BLOCK_THREADS / WARP_SIZE };

struct thread {
    struct fiber *fiber;
    uint3 index;
    unsigned mask; /* this and the rest describe the warp exchange that it waits in */
    int source_lane;
    uint64_t value;
    struct simulated_exchange *result;
};

/* The lanes of a warp that wait in blocks_converge. */
struct gathering {
    warp_instruction *instruction;
    int line;
    const void *operands[WARP_SIZE];
};

struct simulated_position simulated_running;
const struct grid *running_grid;
unsigned running_thread;

static struct gathering gatherings[MAX_WARPS];
static _Thread_local bool inside_kernel;
static struct thread threads[MAX_BLOCK_THREADS];
static unsigned order[MAX_BLOCK_THREADS];
static unsigned thread_count;

static struct {
    unsigned unstarted, next_in_order;
    unsigned live, waiting, at_barrier, ready_count;
    int barrier_line, votes, votes_at_release;
    uint8_t gathered[MAX_WARPS];
    unsigned live_lanes[MAX_WARPS], waiting_lanes[MAX_WARPS];
    uint64_t seed;
    bool cooperated;
} block;

/* A stack, so that a warp released by a shuffle runs as far ahead of the others as it can. */
static unsigned ready[MAX_BLOCK_THREADS];
static unsigned barrier_queue[MAX_BLOCK_THREADS];

/* A fiber runs one thread after another, and another is taken only when a thread has to wait. A kernel
 * without barriers or shuffles thus costs one call a thread. */
static struct fiber host, fibers[MAX_BLOCK_THREADS], *idle[MAX_BLOCK_THREADS], *running_fiber;
static unsigned fiber_count, idle_count;

bool blocks_running(void) {
    return inside_kernel;
}

static void switch_to(struct fiber *fiber) {
    struct fiber *from = running_fiber;
    running_fiber = fiber;
    fiber_switch(from, fiber);
}

/* The fibers are left as they stand: the error is sticky, so no kernel will run again. */
_Noreturn void blocks_abandon(cudaError_t error, const char *deed) {
    uint3 thread = simulated_running.thread, place = simulated_running.block;
    simulated_stick(REFUSE(error, "thread (%u, %u, %u) of block (%u, %u, %u) in the kernel launched by %s %s",
                           thread.x, thread.y, thread.z, place.x, place.y, place.z, running_grid->name,
                           deed));
    switch_to(&host);
    abort();
}

static void become(unsigned thread) {
    running_thread = thread;
    simulated_running.thread = threads[thread].index;
}

static void run_threads(void);

static struct fiber *idle_fiber(void) {
    if (idle_count)
        return idle[--idle_count];
    fiber_create(&fibers[fiber_count], run_threads);
    return &fibers[fiber_count++];
}

/* Out of line, to keep the common path from saving registers. */
__attribute__((noinline)) static void start_another_or_end(void) {
    if (block.unstarted) {
        switch_to(idle_fiber());
    } else if (block.live) {
        blocks_abandon(cudaErrorLaunchFailure,
                       "is in a block that waits at a barrier or warp function that not all reach");
    } else {
        switch_to(&host);
    }
}

static inline void run_another(void) {
    if (block.ready_count) {
        become(ready[--block.ready_count]);
        switch_to(threads[running_thread].fiber);
    } else {
        start_another_or_end();
    }
}

static void release(unsigned thread) {
    ready[block.ready_count++] = thread;
    block.waiting--;
}

/* Threads that have returned count as arrived, as on hardware. */
static void release_barrier_if_full(void) {
    unsigned count = block.at_barrier;
    if (!count || count != block.live)
        return;
    block.seed = mix(block.seed, 0);
    unsigned first = (unsigned)(block.seed % count);
    for (unsigned place = first; place < count; place++)
        release(barrier_queue[place]);
    for (unsigned place = 0; place < first; place++)
        release(barrier_queue[place]);
    block.at_barrier = 0;
    block.votes_at_release = block.votes;
    block.votes = 0;
}

static unsigned lane_in_turn(unsigned warp, unsigned step) {
    return ((unsigned)(block.seed >> 32) + warp + step * 13) % WARP_SIZE;
}

static unsigned lanes_holding(uint64_t value, const struct thread *lanes) {
    unsigned holders = 0;
    for (int lane = 0; lane < WARP_SIZE; lane++)
        holders |= (unsigned)(lanes[lane].value == value) << lane;
    return holders;
}

static void release_lanes_if_agreed(unsigned warp, unsigned mask) {
    struct thread *lanes = &threads[warp * WARP_SIZE];
    unsigned present = mask & block.live_lanes[warp];
    unsigned ballot = 0;
    for (unsigned rest = present; rest; rest &= rest - 1) {
        int lane = __builtin_ctz(rest);
        if (lanes[lane].mask != mask)
            return;
        ballot |= (unsigned)(lanes[lane].value != 0) << lane;
    }
    for (unsigned step = 0; step < WARP_SIZE; step++) {
        unsigned lane = lane_in_turn(warp, step);
        if (!(present >> lane & 1))
            continue;
        int source = lanes[lane].source_lane;
        if (source == SIMULATED_MATCHING_LANES) {
            lanes[lane].result->ballot = lanes_holding(lanes[lane].value, lanes) & present;
        } else {
            /* What a lane that takes no part gives is undefined. Here it is NaN. */
            lanes[lane].result->value = present >> source & 1 ? lanes[source].value : UINT64_MAX;
            lanes[lane].result->ballot = ballot;
        }
        release(warp * WARP_SIZE + lane);
    }
    block.waiting_lanes[warp] &= ~present;
}

static inline void release_lanes_if_full(unsigned warp, unsigned mask) {
    if (!(mask & block.live_lanes[warp] & ~block.waiting_lanes[warp]))
        release_lanes_if_agreed(warp, mask);
}

static void retire(unsigned thread) {
    unsigned warp = thread / WARP_SIZE;
    block.live--;
    block.live_lanes[warp] &= ~(1U << thread % WARP_SIZE);
    if (!block.waiting)
        return;
    release_barrier_if_full();
    for (unsigned rest = block.waiting_lanes[warp]; rest; rest &= (rest - 1) & block.waiting_lanes[warp])
        release_lanes_if_full(warp, threads[warp * WARP_SIZE + __builtin_ctz(rest)].mask);
}

static void run_threads(void) {
    for (;;) {
        while (block.unstarted && !block.ready_count) {
            unsigned thread = order[block.next_in_order];
            if (++block.next_in_order == thread_count)
                block.next_in_order = 0;
            block.unstarted--;
            become(thread);
            running_grid->run_thread(running_grid->arguments);
            retire(thread);
        }
        idle[idle_count++] = running_fiber;
        run_another();
    }
}

static void begin_waiting(void) {
    threads[running_thread].fiber = running_fiber;
    block.waiting++;
    block.cooperated = true;
}

void simulated_block_barrier(int line) {
    if (block.at_barrier && line != block.barrier_line)
        blocks_abandon(cudaErrorLaunchFailure,
                       "reached a different __syncthreads from the rest of its block");
    begin_waiting();
    block.barrier_line = line;
    barrier_queue[block.at_barrier++] = running_thread;
    release_barrier_if_full();
    run_another();
}

/* The next barrier can't end before this thread reaches it, so the count still stands when it wakes. */
int simulated_block_count(int predicate, int line) {
    block.votes += predicate != 0;
    simulated_block_barrier(line);
    return block.votes_at_release;
}

__attribute__((noinline)) static void run_instruction(unsigned warp) {
    gatherings[warp].instruction(gatherings[warp].operands);
    block.gathered[warp] = 0;
    unsigned *released = &ready[block.ready_count];
    for (unsigned step = 0; step < WARP_SIZE; step++)
        released[step] = warp * WARP_SIZE + lane_in_turn(warp, step);
    block.ready_count += WARP_SIZE;
    block.waiting -= WARP_SIZE;
    run_another();
}

void blocks_converge(const void *operands, int line, warp_instruction *instruction) {
    unsigned warp = running_thread / WARP_SIZE;
    struct gathering *gathering = &gatherings[warp];
    if (block.gathered[warp] && (gathering->instruction != instruction || gathering->line != line))
        blocks_abandon(cudaErrorLaunchFailure,
                       "reached a different mma or ldmatrix from the rest of its warp");
    gathering->instruction = instruction;
    gathering->line = line;
    gathering->operands[running_thread % WARP_SIZE] = operands;
    begin_waiting();
    if (++block.gathered[warp] == WARP_SIZE)
        run_instruction(warp);
    else
        run_another();
}

void simulated_warp_exchange(unsigned mask, uint64_t value, int source_lane,
                             struct simulated_exchange *result) {
    struct thread *thread = &threads[running_thread];
    unsigned warp = running_thread / WARP_SIZE, lane = running_thread % WARP_SIZE;
    if (!(mask >> lane & 1))
        blocks_abandon(cudaErrorIllegalInstruction, "is missing from the mask that it gave a warp function");
    begin_waiting();
    thread->mask = mask;
    thread->value = value;
    thread->source_lane = source_lane;
    thread->result = result;
    block.waiting_lanes[warp] |= 1U << lane;
    release_lanes_if_full(warp, mask);
    run_another();
}

static uint3 unflatten(uint64_t index, dim3 size) {
    if (size.y == 1 && size.z == 1)
        return (uint3){(unsigned)index, 0, 0};
    return (uint3){(unsigned)(index % size.x), (unsigned)(index / size.x % size.y),
                   (unsigned)(index / size.x / size.y)};
}

static void shuffle_threads(const struct grid *grid) {
    thread_count = grid->block_size.x * grid->block_size.y * grid->block_size.z;
    for (unsigned thread = 0; thread < thread_count; thread++) {
        threads[thread].index = unflatten(thread, grid->block_size);
        unsigned place = (unsigned)((mix(grid->seed, thread) >> 32) * (thread + 1) >> 32);
        order[thread] = order[place];
        order[place] = thread;
    }
}

static void run_block(uint64_t index) {
    memset(&block, 0, sizeof block);
    block.seed = mix(running_grid->seed, index);
    block.unstarted = block.live = thread_count;
    block.next_in_order = (unsigned)((block.seed >> 32) * thread_count >> 32);
    memset(block.live_lanes, 0xff, thread_count / WARP_SIZE * sizeof *block.live_lanes);
    if (thread_count % WARP_SIZE)
        block.live_lanes[thread_count / WARP_SIZE] = (1U << thread_count % WARP_SIZE) - 1;
    simulated_running.block = unflatten(index, running_grid->size);
    async_copies_forget();
    running_fiber = &host;
    inside_kernel = true;
    switch_to(idle_fiber());
    inside_kernel = false;
}

static uint64_t common_divisor(uint64_t first, uint64_t second) {
    while (second) {
        uint64_t rest = first % second;
        first = second;
        second = rest;
    }
    return first;
}

void blocks_run(const struct grid *grid) {
    traps_install();
    running_grid = grid;
    simulated_running.block_size = grid->block_size;
    simulated_running.grid_size = grid->size;
    shuffle_threads(grid);
    shared_memory_prepare(grid);

    /* A stride with no factor in common with the count visits every block once. Block 0 is never first. */
    uint64_t count = (uint64_t)grid->size.x * grid->size.y * grid->size.z;
    uint64_t index = count > 1 ? 1 + mix(grid->seed, 1) % (count - 1) : 0;
    uint64_t stride = mix(grid->seed, 2) % count;
    while (common_divisor(stride, count) != 1)
        stride++;
    for (uint64_t done = 0; done < count && !simulated_sticky_error(); done++) {
        /* Threads that never wait for each other can have shared nothing. */
        if (done == 0 || block.cooperated)
            shared_memory_poison();
        run_block(index);
        index = (index + stride) % count;
    }
    running_grid = NULL;
}
