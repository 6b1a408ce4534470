/* 4-bit NormalFloat (Dettmers et al., 2023), with the values that bitsandbytes gives it. */
#pragma once

#include "runtime/base/basics.h"

#include <math.h>

enum { PT_NF4_BLOCK = 64, PT_NF4_LEVELS = 16 };

typedef struct {
    float scale;                      /* the largest magnitude */
    uint32_t codes[PT_NF4_BLOCK / 8]; /* eight to a word, the first in its lowest bits */
} pt_nf4_block;

/* Quantiles of a normal distribution, scaled to end at -1 and 1. */
PT_INLINE float pt_nf4_level(uint32_t code) {
    static const float levels[PT_NF4_LEVELS] = {-1.0F,
                                                -0.6961928009986877F,
                                                -0.5250730514526367F,
                                                -0.39491748809814453F,
                                                -0.28444138169288635F,
                                                -0.18477343022823334F,
                                                -0.09105003625154495F,
                                                0.0F,
                                                0.07958029955625534F,
                                                0.16093020141124725F,
                                                0.24611230194568634F,
                                                0.33791524171829224F,
                                                0.44070982933044434F,
                                                0.5626170039176941F,
                                                0.7229568362236023F,
                                                1.0F};
    return levels[code];
}

/* Of the nearest level. */
PT_INLINE uint32_t pt_nf4_code(float value, float scale) {
    float scaled = value * (1.0F / fmaxf(scale, 1e-37F));
    uint32_t code = 0;
    PT_UNROLL
    for (uint32_t level = 1; level < PT_NF4_LEVELS; level++)
        code += scaled > (pt_nf4_level(level - 1) + pt_nf4_level(level)) / 2;
    return code;
}

PT_INLINE float pt_nf4_value(const pt_nf4_block *block, int index) {
    return block->scale * pt_nf4_level(block->codes[index / 8] >> 4 * (index % 8) & 15);
}

PT_INLINE int64_t pt_nf4_bytes(int64_t count) {
    return pt_divide_up(count, PT_NF4_BLOCK) * (int64_t)sizeof(pt_nf4_block);
}

#ifndef __cplusplus
/* A last block is filled up with zeros. The blocks may be written over the values. */
void pt_nf4_quantise(const float *values, int64_t count, void *blocks);
/* Replaces values with what their blocks make of them. */
void pt_nf4_round(float *values, int64_t count);
#endif
