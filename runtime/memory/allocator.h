/* A device's memory, counted to the byte. The allocator reserves segments from the back end and hands out
 * blocks of them, splitting and merging as it goes.
 *
 * A block goes to the first gap that fits, in the order in which segments were reserved. Later segments
 * therefore never change an earlier choice, and a step that has run once never needs new memory.
 *
 * Blocks are ordered by the compute stream: one that is released may be reused by the next kernel, so that
 * stream must first have waited for any other stream that touched it. */
#pragma once

#include "runtime/device/backend.h"

/* A block starts with one owner, and is free again once every owner has released it. Where memory runs out,
 * this empties the cache and tries again before it fails. */
pt_status pt_block_take(pt_device *device, const pt_holding *holding, pt_block **block);
void pt_block_share(pt_block *block);
void pt_block_release(pt_block *block);
bool pt_block_is_shared(const pt_block *block);
void *pt_block_data(const pt_block *block);
pt_device *pt_block_device(const pt_block *block);
const pt_holding *pt_block_holding(const pt_block *block);
void pt_block_rename(pt_block *block, const char *name); /* which replaces its role too */

/* Returns to the back end every segment of which nothing is in use. */
void pt_allocator_empty_cache(pt_device *device);
void pt_allocator_reset_peaks(pt_device *device);
/* Returns every segment, in use or not. */
void pt_allocator_destroy(pt_device *device);
/* Equal whenever the same requests would get the same addresses. */
uint64_t pt_allocator_signature(const pt_device *device);
