/* NCCL's data types and reductions. */
#ifndef SIMULATED_REDUCTION_H
#define SIMULATED_REDUCTION_H

#include "nccl/meeting.h"

/* 0 for a type that is not simulated. */
size_t type_bytes(ncclDataType_t type);

/* Reduces `ranks` consecutive parts into one of them, and returns that. Every step rounds to the data type.
 * The order depends on the seed and the count, and is the same on every rank. */
const void *reduce(const struct signature *signature, char *parts, int ranks);

/* Puts the terms of each element of a floating sum or average in an order of their own, for `reduce`. */
void shuffle_terms(const struct signature *signature, char *parts, int ranks, uint64_t draw);

#endif
