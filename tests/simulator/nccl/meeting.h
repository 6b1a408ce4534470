/* The shared memory in which a communicator's ranks meet. It is a System V segment that is marked for removal
 * as soon as it is made: Linux still lets others attach, and frees it however the last process ends. */
#ifndef SIMULATED_MEETING_H
#define SIMULATED_MEETING_H

#include "device/process.h"

#include <nccl.h>
#include <stdatomic.h>

enum { MAX_RANKS = MAX_GPUS, CHUNK_BYTES = 512 << 10 };

/* Sends and collectives travel apart, since within a group they need not be issued in one order. */
enum lane { LANE_PAIR, LANE_COLLECTIVE, LANES };
enum kind { KIND_PAIR, KIND_ALL_REDUCE, KIND_REDUCE, KIND_BROADCAST, KIND_REDUCE_SCATTER, KIND_ALL_GATHER };

/* What both ends of a transfer must agree on. */
struct signature {
    enum kind kind;
    ncclDataType_t type;
    ncclRedOp_t reduction;
    int root;
    size_t count;
};

/* One direction between two ranks. It holds one chunk, and a send ends only when its last has been taken. */
struct channel {
    _Atomic uint64_t chunks_written, chunks_taken;
    _Atomic uint64_t sends_started, receives_started;
    struct signature signature;
    bool captured;
};

struct address {
    int segment;
    uint64_t token; /* tells the meeting from a later one that has the same segment number */
};

struct split_offer {
    int color, key;
    struct address address;
};

struct member {
    _Atomic bool claimed, joined, finalized, left;
    _Atomic unsigned contacted; /* a bit for each peer that it has issued a call for */
    int size, gpu, process;
    unsigned bus;
    bool allows_nvls;
    _Atomic uint64_t splits_offered;
    struct split_offer offers[2]; /* by parity: a rank can be one split ahead of another, but not two */
};

struct meeting {
    uint64_t token;
    uint64_t chance; /* differs from run to run, whatever the seed */
    _Atomic bool misused;
    _Atomic uint64_t starts_begun, starts_ended; /* differ while a rank is changing its counts of transfers */
    struct member members[MAX_RANKS];
    struct channel channels[LANES][MAX_RANKS][MAX_RANKS]; /* [lane][from][to] */
    char chunks[LANES][MAX_RANKS][MAX_RANKS][CHUNK_BYTES];
};

/* The meeting lasts until this process joins it or withdraws it, and then while anyone is attached. */
bool meeting_create(struct address *address);
void meeting_withdraw(struct address address);
/* NULL if there is no such meeting any more. */
struct meeting *meeting_attach(struct address address);
void meeting_detach(struct meeting *meeting);

#endif
