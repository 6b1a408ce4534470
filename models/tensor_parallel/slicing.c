#include "models/tensor_parallel/slicing.h"

static void find_heads(const pt_slicing *slicing, int index, pt_range *queries, pt_range *keys) {
    int64_t group = slicing->heads / slicing->kv_heads;
    if (slicing->kv_heads >= slicing->slices) {
        *keys = pt_range_piece(slicing->kv_heads, slicing->slices, index);
        *queries = (pt_range){keys->first * group, keys->count * group};
        return;
    }
    pt_range sharers = pt_range_piece(slicing->slices, slicing->kv_heads, 0);
    for (*keys = (pt_range){0, 1}; index >= sharers.first + sharers.count;)
        sharers = pt_range_piece(slicing->slices, slicing->kv_heads, ++keys->first);
    *queries = pt_range_piece(group, sharers.count, index - sharers.first);
    queries->first += keys->first * group;
}

static void add_part(pt_slice *slice, int part, const pt_slicing *slicing, int64_t heads_before,
                     pt_range heads) {
    int64_t first = (heads_before + heads.first) * slicing->head_size;
    slice->parts[part] = (pt_range){first, pt_min(heads.count * slicing->head_size, slicing->size - first)};
    slice->count += slice->parts[part].count;
}

pt_slice pt_slicing_slice(const pt_slicing *slicing, int index) {
    if (slicing->kind == PT_UNSLICED || slicing->kind == PT_TO_FIRST) {
        int64_t count = slicing->kind == PT_UNSLICED || index == 0 ? slicing->size : 0;
        return (pt_slice){{{0, count}}, count};
    }
    pt_range queries, keys;
    pt_slice slice = {0};
    find_heads(slicing, index, &queries, &keys);
    add_part(&slice, 0, slicing, 0, slicing->kind == PT_BY_KV_HEADS ? keys : queries);
    for (int part = 1; part < PT_SLICE_PARTS && slicing->kind == PT_BY_QKV; part++)
        add_part(&slice, part, slicing, slicing->heads + (part - 1) * slicing->kv_heads, keys);
    return slice;
}

/* With fewer key heads than slices, the last one's have the fewest sharers. */
int64_t pt_slicing_largest(const pt_slicing *slicing) {
    int64_t largest = pt_slicing_slice(slicing, 0).count;
    for (int index = 1; index < slicing->slices && slicing->kv_heads < slicing->slices; index++)
        largest = pt_max(largest, pt_slicing_slice(slicing, index).count);
    return largest;
}

bool pt_slicing_is_possible(const pt_slicing *slicing) {
    return slicing->heads / slicing->kv_heads >= pt_divide_up(slicing->slices, slicing->kv_heads);
}

bool pt_slicing_overlaps(const pt_slicing *slicing) {
    return (slicing->kind == PT_BY_KV_HEADS || slicing->kind == PT_BY_QKV) &&
           slicing->kv_heads < slicing->slices;
}

bool pt_slicing_is_aligned(const pt_slicing *slicing, int64_t weight, int64_t unit) {
    for (int index = 0; index < slicing->slices; index++) {
        pt_slice slice = pt_slicing_slice(slicing, index);
        for (int part = 0; part < PT_SLICE_PARTS; part++)
            if (slice.parts[part].first * weight % unit != 0)
                return false;
    }
    return true;
}
