/* Philox4x32-10 (Salmon et al., 2011): random bits as a function of a key and a position. With no state
 * to carry, every worker and every back end draws the same number for the same element. */
#pragma once

#include "runtime/base/basics.h"

/* An endless sequence of random words. */
typedef struct {
    uint64_t key;  /* from pt_random_for: the seed, the purpose and a name */
    uint64_t step; /* whatever makes the same element draw anew: a step, an epoch */
} pt_random;

typedef struct {
    uint32_t word[4];
} pt_random_block;

/* Words 4 * block to 4 * block + 3 of the sequence. */
PT_INLINE pt_random_block pt_philox(pt_random random, uint64_t block) {
    uint32_t a = (uint32_t)block, b = (uint32_t)(block >> 32);
    uint32_t c = (uint32_t)random.step, d = (uint32_t)(random.step >> 32);
    uint32_t low_key = (uint32_t)random.key, high_key = (uint32_t)(random.key >> 32);
    PT_UNROLL
    for (int round = 0; round < 10; round++) {
        uint64_t first = (uint64_t)0xD2511F53U * a, second = (uint64_t)0xCD9E8D57U * c;
        a = (uint32_t)(second >> 32) ^ b ^ low_key;
        b = (uint32_t)second;
        c = (uint32_t)(first >> 32) ^ d ^ high_key;
        d = (uint32_t)first;
        low_key += 0x9E3779B9U;
        high_key += 0xBB67AE85U;
    }
    pt_random_block result = {{a, b, c, d}};
    return result;
}

/* In [0, 1), and exact, so that no compiler's rounding can change it. */
PT_INLINE float pt_random_unit(uint32_t word) {
    return (float)(int32_t)(word >> 8) * (1.0F / 16777216.0F);
}

/* In [-1, 1), and exact too. */
PT_INLINE float pt_random_signed(uint32_t word) {
    return 2.0F * pt_random_unit(word) - 1.0F;
}
