/* How one dimension of a value or a parameter is divided among the workers that share a layer. */
#pragma once

#include "runtime/base/basics.h"

typedef enum {
    PT_UNSLICED,
    PT_BY_HEADS, /* other features go in such groups too, of which the last may be short */
    PT_BY_KV_HEADS,
    PT_BY_QKV,  /* the three side by side */
    PT_TO_FIRST /* the first slice has it all, as a bias that is to be added once */
} pt_slicing_kind;

/* Query heads stay with their key head. With fewer key heads than slices, each of those is in several. */
typedef struct {
    pt_slicing_kind kind;
    int slices;
    int64_t size; /* of the whole dimension */
    int64_t heads, kv_heads, head_size;
} pt_slicing;

enum { PT_SLICE_PARTS = 3 };

/* One worker's places along the dimension, in their order. Only PT_BY_QKV has more than the first part. */
typedef struct {
    pt_range parts[PT_SLICE_PARTS];
    int64_t count;
} pt_slice;

pt_slice pt_slicing_slice(const pt_slicing *slicing, int index);
int64_t pt_slicing_largest(const pt_slicing *slicing);
bool pt_slicing_is_possible(const pt_slicing *slicing); /* so that no slice is empty */
bool pt_slicing_overlaps(const pt_slicing *slicing);
/* Whether every part starts on a multiple of `unit`, with each place counting `weight` times. */
bool pt_slicing_is_aligned(const pt_slicing *slicing, int64_t weight, int64_t unit);

/* A slice's share of a micro-batch's rows, each token being one. All but the last shares are equal, as
 * collectives need. */
PT_INLINE pt_range pt_slice_rows(int64_t rows, int slices, int index) {
    int64_t share = pt_divide_up(rows, slices), first = pt_min(index * share, rows);
    return (pt_range){first, pt_min(share, rows - first)};
}
