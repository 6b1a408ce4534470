#include "runtime/base/math/nf4.h"

#include "runtime/base/vectorised.h"

#include <string.h>

PT_VECTORISED static pt_nf4_block block_of(const float *values, int64_t count) {
    float padded[PT_NF4_BLOCK] = {0};
    uint32_t codes[PT_NF4_BLOCK];
    pt_nf4_block block = {0};
    memcpy(padded, values, (size_t)pt_min(count, PT_NF4_BLOCK) * sizeof(float));
    for (int i = 0; i < PT_NF4_BLOCK; i++)
        block.scale = fabsf(padded[i]) > block.scale ? fabsf(padded[i]) : block.scale;
    for (int i = 0; i < PT_NF4_BLOCK; i++)
        codes[i] = pt_nf4_code(padded[i], block.scale);
    for (int i = 0; i < PT_NF4_BLOCK; i++)
        block.codes[i / 8] |= codes[i] << 4 * (i % 8);
    return block;
}

void pt_nf4_quantise(const float *values, int64_t count, void *blocks) {
    for (int64_t first = 0; first < count; first += PT_NF4_BLOCK) {
        pt_nf4_block block = block_of(values + first, count - first);
        memcpy((char *)blocks + pt_nf4_bytes(first), &block, sizeof block);
    }
}

void pt_nf4_round(float *values, int64_t count) {
    for (int64_t first = 0; first < count; first += PT_NF4_BLOCK) {
        pt_nf4_block block = block_of(values + first, count - first);
        for (int i = 0; i < pt_min(count - first, PT_NF4_BLOCK); i++)
            values[first + i] = pt_nf4_value(&block, i);
    }
}
