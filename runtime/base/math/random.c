#include "runtime/base/math/random.h"

#include <string.h>
#include <xxhash.h>

pt_random pt_random_for(uint64_t seed, const char *purpose, const char *name, uint64_t step) {
    uint64_t key = XXH64(name, strlen(name), XXH64(purpose, strlen(purpose), seed));
    return (pt_random){.key = key, .step = step};
}

pt_permutation pt_permutation_of(pt_random random, int64_t count) {
    pt_permutation permutation = {.count = count, .half_bits = 3}; /* narrower halves mix too little */
    while (((int64_t)1 << (2 * permutation.half_bits)) < count)
        permutation.half_bits++;
    for (int round = 0; round < PT_PERMUTATION_ROUNDS; round++)
        permutation.round_keys[round] = pt_philox(random, (uint64_t)round).word[0];
    return permutation;
}

static uint64_t scramble(uint64_t half, uint32_t key) {
    uint64_t mixed = (half ^ key) * 0x9E3779B97F4A7C15U;
    return (mixed ^ mixed >> 32) * 0x9E3779B97F4A7C15U >> 32;
}

/* A Feistel network permutes the next power of four; following its cycles leads back into range. */
int64_t pt_permutation_at(const pt_permutation *permutation, int64_t place) {
    int bits = permutation->half_bits;
    uint64_t mask = ((uint64_t)1 << bits) - 1, value = (uint64_t)place;
    do {
        uint64_t left = value >> bits, right = value & mask;
        for (int round = 0; round < PT_PERMUTATION_ROUNDS; round++) {
            uint64_t mixed = left ^ (scramble(right, permutation->round_keys[round]) & mask);
            left = right;
            right = mixed;
        }
        value = left << bits | right;
    } while (value >= (uint64_t)permutation->count);
    return (int64_t)value;
}
