/* Naming random sequences, and shuffling with them. */
#pragma once

#include "runtime/base/math/philox.h"

pt_random pt_random_for(uint64_t seed, const char *purpose, const char *name, uint64_t step);

enum { PT_PERMUTATION_ROUNDS = 8 };

/* A random order of 0 .. count - 1. It needs no table, so a worker pays only for the places that it reads. */
typedef struct {
    int64_t count;
    int half_bits;
    uint32_t round_keys[PT_PERMUTATION_ROUNDS];
} pt_permutation;

pt_permutation pt_permutation_of(pt_random random, int64_t count);
int64_t pt_permutation_at(const pt_permutation *permutation, int64_t place);
