#include "runtime/memory/allocator.h"
#include <xxhash.h>

/* Small blocks keep to segments of their own, so that they never cut up the gaps that large ones need. */
typedef enum { POOL_SMALL, POOL_LARGE, POOL_LASTING } pool;

#define SMALL_BLOCK_LIMIT (256 * PT_KIB)
#define GPU_SEGMENT_UNIT (2 * PT_MIB) /* in which drivers map memory */
#define HOST_SEGMENT_UNIT (512 * PT_KIB)

struct pt_block {
    pt_device *device;
    pt_block *previous, *next, *next_gap;
    char *data;
    int64_t bytes;
    int64_t segment;       /* its number, in the order of reserving */
    int64_t segment_bytes; /* of the segment that starts here; 0 in its later blocks */
    int owners;            /* 0 in a gap */
    pool pool;
    pt_holding *holding;
};

/* Where a block stands among the gaps, or would. */
static pt_block **place_among_gaps(const pt_block *block) {
    pt_block **link = &block->device->allocator.gaps;
    while (*link && ((*link)->segment != block->segment ? (*link)->segment < block->segment
                                                        : (*link)->data < block->data))
        link = &(*link)->next_gap;
    return link;
}

static void list_as_gap(pt_block *block) {
    pt_block **link = place_among_gaps(block);
    block->next_gap = *link;
    *link = block;
}

static void remove_gap(pt_block *gap) {
    *place_among_gaps(gap) = gap->next_gap;
    *(gap->previous ? &gap->previous->next : &gap->device->allocator.blocks) = gap->next;
    if (gap->next)
        gap->next->previous = gap->previous;
    free(gap);
}

static void return_segment(const pt_block *first) {
    if (!first->device->is_lost)
        first->device->backend->unreserve(first->device, first->data, first->segment_bytes);
    first->device->allocator.counters.reserved -= first->segment_bytes;
}

void pt_allocator_empty_cache(pt_device *device) {
    for (pt_block *gap = device->allocator.gaps, *next; gap; gap = next) {
        next = gap->next_gap;
        if (gap->bytes == gap->segment_bytes) {
            return_segment(gap);
            remove_gap(gap);
        }
    }
}

static pt_status reserve(pt_device *device, int64_t bytes, void **data) {
    const pt_allocator *allocator = &device->allocator;
    if (allocator->limit > 0 && bytes > allocator->limit - allocator->counters.reserved)
        return PT_FAIL("it may hold %s", pt_text_bytes(allocator->limit).text);
    return device->backend->reserve(device, bytes, data);
}

/* A segment has room to spare after the block that it is reserved for, unless memory is short. */
static pt_status reserve_segment(pt_device *device, pt_block *first) {
    int64_t needed = first->bytes;
    void *data;
    first->bytes =
        first->pool == POOL_LASTING
            ? needed
            : pt_round_up(needed, device->backend->has_host_memory ? HOST_SEGMENT_UNIT : GPU_SEGMENT_UNIT);
    if (reserve(device, first->bytes, &data) != PT_OK) {
        pt_allocator_empty_cache(device);
        first->bytes = device->allocator.refused_bytes = needed;
        PT_TRY_AT(reserve(device, needed, &data),
                  "%s can't give another %s beside the %s that this worker holds", device->name,
                  pt_text_bytes(needed).text, pt_text_bytes(device->allocator.counters.reserved).text);
    }
    device->allocator.refused_bytes = 0;
    first->data = data;
    first->segment_bytes = first->bytes;
    return PT_OK;
}

static pt_status add_segment(pt_device *device, pool pool, int64_t bytes, pt_block **added) {
    pt_memory_counters *counters = &device->allocator.counters;
    pt_block *block;
    PT_NEW(block, 1);
    *block = (pt_block){.device = device, .bytes = bytes, .segment = counters->reservations, .pool = pool};
    pt_status status = reserve_segment(device, block);
    if (status != PT_OK) {
        free(block);
        return status;
    }
    pt_block **link = &device->allocator.blocks;
    for (; *link; link = &(*link)->next)
        block->previous = *link;
    *added = *link = block;
    list_as_gap(block);
    counters->reservations++;
    counters->reserved += block->bytes;
    counters->peak_reserved = pt_max(counters->peak_reserved, counters->reserved);
    return PT_OK;
}

static pt_status split(pt_block *gap, int64_t bytes) {
    pt_block *rest;
    PT_NEW(rest, 1);
    *rest = (pt_block){.device = gap->device,
                       .previous = gap,
                       .next = gap->next,
                       .next_gap = gap->next_gap,
                       .data = gap->data + bytes,
                       .bytes = gap->bytes - bytes,
                       .segment = gap->segment,
                       .pool = gap->pool};
    if (gap->next)
        gap->next->previous = rest;
    gap->next = gap->next_gap = rest;
    gap->bytes = bytes;
    return PT_OK;
}

static void merge_with_next(pt_block *block) {
    pt_block *next = block->next;
    if (next && block->owners == 0 && next->owners == 0 && next->segment == block->segment) {
        block->bytes += next->bytes;
        remove_gap(next);
    }
}

pt_status pt_block_take(pt_device *device, const pt_holding *holding, pt_block **block) {
    pt_allocator *allocator = &device->allocator;
    int64_t bytes =
        pt_round_up(pt_max(pt_shape_count(holding->shape) * pt_type_size(holding->type), 1), PT_ALIGNMENT);
    pool pool = holding->label.lifetime == PT_LASTING ? POOL_LASTING
                : bytes <= SMALL_BLOCK_LIMIT          ? POOL_SMALL
                                                      : POOL_LARGE;
    pt_block *gap = allocator->gaps;
    while (gap && (gap->pool != pool || gap->bytes < bytes))
        gap = gap->next_gap;
    if (!gap)
        PT_TRY(add_segment(device, pool, bytes, &gap));
    if (gap->bytes > bytes)
        PT_TRY(split(gap, bytes));
    PT_NEW(gap->holding, 1);
    *gap->holding = *holding;
    gap->holding->bytes = bytes;
    pt_ledger_enter(&allocator->ledger, &allocator->counters, gap->holding);
    *place_among_gaps(gap) = gap->next_gap;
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
    pt_allocator *allocator = &block->device->allocator;
    pt_ledger_strike(&allocator->ledger, &allocator->counters, block->holding);
    list_as_gap(block);
    if (block->pool == POOL_LASTING) {
        return_segment(block);
        remove_gap(block);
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

pt_device *pt_block_device(const pt_block *block) {
    return block->device;
}

const pt_holding *pt_block_holding(const pt_block *block) {
    return block->holding;
}

void pt_block_rename(pt_block *block, const char *name) {
    block->holding->label.name = name;
    block->holding->label.role = NULL;
}

uint64_t pt_allocator_signature(const pt_device *device) {
    uint64_t hash = 0;
    for (const pt_block *block = device->allocator.blocks; block; block = block->next) {
        int64_t facts[] = {block->segment, block->bytes, block->owners > 0};
        hash = XXH3_64bits_withSeed(facts, sizeof facts, hash);
    }
    return hash;
}

void pt_allocator_reset_peaks(pt_device *device) {
    pt_allocator *allocator = &device->allocator;
    allocator->counters.peak_reserved = allocator->counters.reserved;
    pt_ledger_set_peak(&allocator->ledger, &allocator->counters);
}

void pt_allocator_destroy(pt_device *device) {
    for (pt_block *block = device->allocator.blocks, *next; block; block = next) {
        next = block->next;
        if (block->segment_bytes > 0)
            return_segment(block);
        free(block);
    }
    pt_ledger_destroy(&device->allocator.ledger);
    device->allocator = (pt_allocator){0};
}
