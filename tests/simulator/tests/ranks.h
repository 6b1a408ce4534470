/* NCCL between processes, each of which takes the GPU of its rank. */
#ifndef SIMULATOR_RANKS_H
#define SIMULATOR_RANKS_H

#include "harness.h"

#include <nccl.h>

extern ncclUniqueId id;
extern int size;
extern ncclComm_t world;
extern cudaStream_t stream;

/* Defines a scenario, whose following body runs in each of `count` processes. */
#define ON_RANKS(count, name)                                                                                \
    static void name##_on(int rank);                                                                         \
    static void name(void) {                                                                                 \
        size = count;                                                                                        \
        OK(ncclGetUniqueId(&id));                                                                            \
        in_processes(count, name##_on);                                                                      \
    }                                                                                                        \
    static void name##_on(int rank)

/* Polls while the result is ncclInProgress. */
ncclResult_t settle(ncclComm_t communicator, ncclResult_t result);
/* These set `world` and `stream`. */
void join(int rank);
void join_without_blocking(int rank);

#endif
