/* One send, receive or collective, as transfers between pairs of ranks. In a collective each rank exchanges
 * at least a signature with every other, so any disagreement is seen. */
#ifndef SIMULATED_OPERATION_H
#define SIMULATED_OPERATION_H

#include "nccl/communicator.h"

struct transfer {
    int peer;
    bool sends, all_written, done;
    char *data;
    size_t bytes, moved;
};

struct operation {
    struct operation *next;
    const char *call;
    ncclComm_t communicator;
    cudaStream_t stream;
    uint64_t capture; /* the one that the stream was in at the call, or 0 */
    struct signature signature;
    int peer; /* for a send, which has an input, or a receive, which has an output */
    bool sends, fails;
    const void *input;
    void *output;
    size_t input_bytes, output_bytes;

    uint64_t ordinal;          /* among the communicator's collectives, and so the same on every rank */
    char *snapshot, *received; /* on the host, while it runs */
    int transfer_count;
    struct transfer transfers[2 * MAX_RANKS];
};

/* Reads the input and counts the transfers as started. */
void operation_start(struct operation *operation);
/* Takes a step of each transfer that can take one, and says WORK_DONE only when none was left. `earlier` is
 * the list that holds the operation: the transfers of a channel keep its order. */
enum progress operation_advance(struct operation *operation, const struct operation *earlier);
bool operation_input_unchanged(const struct operation *operation);
void operation_write_output(const struct operation *operation);
/* Frees the whole list. */
void operations_free(struct operation *operations);

#endif
