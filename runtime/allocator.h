/* A device's memory, counted to the byte. The allocator reserves segments from the back end and hands out
 * blocks of them, splitting and merging as it goes.
 *
 * A block goes to the first gap that fits, in the order in which segments were reserved. Later segments
 * therefore never change an earlier choice, and a step that has run once never needs new memory.
 *
 * Blocks are ordered by the compute stream: one that is released may be reused by the next kernel, so that
 * stream must first have waited for any other stream that touched it. */
#pragma once

#include "runtime/basics.h"
#include "runtime/status.h"

enum { PT_ALIGNMENT = 256 };

typedef struct pt_device pt_device;
typedef struct pt_block pt_block;

typedef enum {
    PT_TRANSIENT, /* taken and released within a step; its memory is kept for the next */
    PT_LASTING,   /* has a segment to itself, which goes back to the system with it */
} pt_lifetime;

typedef struct {
    int64_t allocated, peak_allocated; /* in live blocks */
    int64_t reserved, peak_reserved;   /* in segments */
    int64_t reservations;              /* how often the back end was asked for memory */
} pt_memory_counters;

typedef struct {
    pt_block *blocks; /* by segment, then by address */
    pt_memory_counters counters;
    bool has_run_out;
} pt_allocator;

/* A block starts with one owner, and is free again once every owner has released it. */
pt_status pt_block_take(pt_device *device, int64_t bytes, pt_lifetime lifetime, pt_block **block);
void pt_block_share(pt_block *block);
void pt_block_release(pt_block *block);
bool pt_block_is_shared(const pt_block *block);
void *pt_block_data(const pt_block *block);

/* Returns every segment to the back end, in use or not. */
void pt_allocator_destroy(pt_device *device);
