#include "runtime/allocator.h"

#include "runtime/device.h"

/* Small blocks keep to segments of their own, so that they never cut up the gaps that large ones need. */
typedef enum { POOL_SMALL, POOL_LARGE, POOL_LASTING } pool;

#define SMALL_BLOCK_LIMIT (256 * PT_KIB)
#define SEGMENT_UNIT (2 * PT_MIB) /* a huge page, and the unit in which GPU drivers map memory */

struct pt_block {
    pt_device *device;
    pt_block *previous, *next;
    char *data;
    int64_t bytes;
    int64_t segment_bytes; /* of the segment that starts here; 0 in its later blocks */
    int owners;            /* 0 in a gap */
    pool pool;
};

static void unlink_block(pt_block *block) {
    if (block->previous)
        block->previous->next = block->next;
    else
        block->device->allocator.blocks = block->next;
    if (block->next)
        block->next->previous = block->previous;
    free(block);
}

static pt_status add_segment(pt_device *device, pool pool, int64_t bytes, pt_block **added) {
    pt_allocator *allocator = &device->allocator;
    pt_block *block;
    PT_NEW(block, 1);
    void *data;
    pt_status status = device->backend->reserve(device, bytes, &data);
    if (status != PT_OK) {
        free(block);
        allocator->has_run_out = true;
        pt_error_prefix("%s can't give another %s beside the %s that this worker holds", device->name,
                        pt_text_bytes(bytes).text, pt_text_bytes(allocator->counters.reserved).text);
        return status;
    }
    *block = (pt_block){.device = device, .data = data, .bytes = bytes, .segment_bytes = bytes, .pool = pool};
    pt_block **link = &allocator->blocks;
    for (; *link; link = &(*link)->next)
        block->previous = *link;
    *added = *link = block;

    allocator->counters.reservations++;
    allocator->counters.reserved += bytes;
    allocator->counters.peak_reserved =
        pt_max(allocator->counters.peak_reserved, allocator->counters.reserved);
    return PT_OK;
}

static void return_segment(const pt_block *first) {
    if (!first->device->is_lost)
        first->device->backend->unreserve(first->device, first->data, first->segment_bytes);
    first->device->allocator.counters.reserved -= first->segment_bytes;
}

static pt_status split(pt_block *gap, int64_t bytes) {
    pt_block *rest;
    PT_NEW(rest, 1);
    *rest = (pt_block){.device = gap->device,
                       .previous = gap,
                       .next = gap->next,
                       .data = gap->data + bytes,
                       .bytes = gap->bytes - bytes,
                       .pool = gap->pool};
    if (gap->next)
        gap->next->previous = rest;
    gap->next = rest;
    gap->bytes = bytes;
    return PT_OK;
}

static void merge_with_next(pt_block *block) {
    pt_block *next = block->next;
    if (next && block->owners == 0 && next->owners == 0 && next->segment_bytes == 0) {
        block->bytes += next->bytes;
        unlink_block(next);
    }
}

pt_status pt_block_take(pt_device *device, int64_t bytes, pt_lifetime lifetime, pt_block **block) {
    bytes = pt_round_up(pt_max(bytes, 1), PT_ALIGNMENT);
    pool pool = lifetime == PT_LASTING ? POOL_LASTING : bytes <= SMALL_BLOCK_LIMIT ? POOL_SMALL : POOL_LARGE;
    pt_block *gap = device->allocator.blocks;
    while (gap && (gap->owners > 0 || gap->pool != pool || gap->bytes < bytes))
        gap = gap->next;
    if (!gap)
        PT_TRY(
            add_segment(device, pool, pool == POOL_LASTING ? bytes : pt_round_up(bytes, SEGMENT_UNIT), &gap));
    if (gap->bytes > bytes)
        PT_TRY(split(gap, bytes));

    pt_memory_counters *counters = &device->allocator.counters;
    counters->allocated += bytes;
    counters->peak_allocated = pt_max(counters->peak_allocated, counters->allocated);
    gap->owners = 1;
    *block = gap;
    return PT_OK;
}

void pt_block_share(pt_block *block) {
    block->owners++;
}

void pt_block_release(pt_block *block) {
    if (--block->owners > 0)
        return;
    block->device->allocator.counters.allocated -= block->bytes;
    if (block->pool == POOL_LASTING) {
        return_segment(block);
        unlink_block(block);
        return;
    }
    merge_with_next(block);
    if (block->previous)
        merge_with_next(block->previous);
}

bool pt_block_is_shared(const pt_block *block) {
    return block->owners > 1;
}

void *pt_block_data(const pt_block *block) {
    return block->data;
}

void pt_allocator_destroy(pt_device *device) {
    for (pt_block *block = device->allocator.blocks, *next; block; block = next) {
        next = block->next;
        if (block->segment_bytes > 0)
            return_segment(block);
        free(block);
    }
    device->allocator = (pt_allocator){0};
}
