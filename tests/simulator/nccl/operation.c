#include "nccl/operation.h"

#include "device/memory.h"
#include "nccl/reduction.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static enum lane lane_of(const struct operation *operation) {
    return operation->signature.kind == KIND_PAIR ? LANE_PAIR : LANE_COLLECTIVE;
}

static struct channel *channel_of(const struct operation *operation, const struct transfer *transfer,
                                  char **chunk) {
    ncclComm_t communicator = operation->communicator;
    int from = transfer->sends ? communicator->rank : transfer->peer;
    int to = transfer->sends ? transfer->peer : communicator->rank;
    if (chunk)
        *chunk = communicator->meeting->chunks[lane_of(operation)][from][to];
    return &communicator->meeting->channels[lane_of(operation)][from][to];
}

static size_t part_bytes(const struct operation *operation) {
    return operation->signature.count * type_bytes(operation->signature.type);
}

static bool carries_data(const struct signature *signature, int from, int to) {
    if (signature->kind == KIND_REDUCE)
        return to == signature->root;
    return signature->kind != KIND_BROADCAST || from == signature->root;
}

static void add_transfer(struct operation *operation, int peer, bool sends, char *data, size_t bytes) {
    struct transfer *transfer = &operation->transfers[operation->transfer_count++];
    *transfer = (struct transfer){.peer = peer, .sends = sends, .data = data, .bytes = bytes};
    struct channel *channel = channel_of(operation, transfer, NULL);
    if (sends)
        channel->sends_started++;
    else
        channel->receives_started++;
}

/* A collective's `received` has a part for each rank, this one included. */
void operation_start(struct operation *operation) {
    const struct signature *signature = &operation->signature;
    int rank = operation->communicator->rank, size = operation->communicator->size;
    size_t bytes = part_bytes(operation);
    simulated_memory_open(operation->communicator->gpu);
    operation->snapshot = simulated_allocate(operation->input_bytes);
    if (operation->input_bytes)
        memcpy(operation->snapshot, operation->input, operation->input_bytes);
    if (signature->kind == KIND_PAIR) {
        operation->received = simulated_allocate(operation->output_bytes);
        add_transfer(operation, operation->peer, operation->sends,
                     operation->sends ? operation->snapshot : operation->received, bytes);
        return;
    }
    operation->ordinal = operation->communicator->collectives_started++;
    operation->received = simulated_allocate(bytes * size);
    for (int peer = 0; peer < size; peer++) {
        char *part = operation->snapshot + (signature->kind == KIND_REDUCE_SCATTER ? peer * bytes : 0);
        add_transfer(operation, peer, true, part, carries_data(signature, rank, peer) ? bytes : 0);
        add_transfer(operation, peer, false, operation->received + peer * bytes,
                     carries_data(signature, peer, rank) ? bytes : 0);
    }
}

static void describe(const struct signature *signature, char *text, size_t room) {
    static const char *const names[] = {"Send/Recv", "AllReduce",     "Reduce",
                                        "Broadcast", "ReduceScatter", "AllGather"};
    snprintf(text, room, "%s (count %zu, type %d, op %d, root %d)", names[signature->kind], signature->count,
             (int)signature->type, (int)signature->reduction, signature->root);
}

static bool agrees(const struct operation *operation, int peer, const struct signature *theirs) {
    const struct signature *ours = &operation->signature;
    if (ours->kind == theirs->kind && ours->type == theirs->type && ours->reduction == theirs->reduction &&
        ours->root == theirs->root && ours->count == theirs->count)
        return true;
    char our_text[100], their_text[100];
    describe(ours, our_text, sizeof our_text);
    describe(theirs, their_text, sizeof their_text);
    simulated_report("%s: mismatched or misordered calls: rank %d has %s where rank %d has %s",
                     operation->call, operation->communicator->rank, our_text, peer, their_text);
    communicator_misuse(operation->communicator);
    return false;
}

static bool agrees_on_capture(const struct operation *operation, int peer, bool theirs) {
    if ((operation->capture != 0) == theirs)
        return true;
    int rank = operation->communicator->rank;
    simulated_report(
        "%s: rank %d runs the call from a graph and rank %d does not; all or none must capture it",
        operation->call, theirs ? peer : rank, theirs ? rank : peer);
    communicator_misuse(operation->communicator);
    return false;
}

/* Takes one step, if the other end allows it. Even an empty transfer has one chunk, for its signature. */
static bool step(const struct operation *operation, struct transfer *transfer) {
    char *chunk;
    struct channel *channel = channel_of(operation, transfer, &chunk);
    bool full = channel->chunks_written != channel->chunks_taken;
    if (full == transfer->sends)
        return false;
    size_t left = transfer->bytes - transfer->moved, bytes = left < CHUNK_BYTES ? left : CHUNK_BYTES;
    if (!transfer->sends) {
        if (!agrees(operation, transfer->peer, &channel->signature) ||
            !agrees_on_capture(operation, transfer->peer, channel->captured))
            return false;
        memcpy(transfer->data + transfer->moved, chunk, bytes);
        channel->chunks_taken++;
        transfer->done = bytes == left;
    } else if (transfer->all_written) {
        transfer->done = true;
    } else {
        channel->signature = operation->signature;
        channel->captured = operation->capture != 0;
        memcpy(chunk, transfer->data + transfer->moved, bytes);
        channel->chunks_written++;
        transfer->all_written = bytes == left;
    }
    transfer->moved += bytes;
    return true;
}

static bool has_its_turn(const struct operation *operation, const struct transfer *transfer,
                         const struct operation *earlier) {
    for (; earlier != operation; earlier = earlier->next) {
        if (earlier->communicator != operation->communicator || lane_of(earlier) != lane_of(operation))
            continue;
        for (int index = 0; index < earlier->transfer_count; index++) {
            const struct transfer *other = &earlier->transfers[index];
            if (!other->done && other->peer == transfer->peer && other->sends == transfer->sends)
                return false;
        }
    }
    return true;
}

enum progress operation_advance(struct operation *operation, const struct operation *earlier) {
    ncclComm_t communicator = operation->communicator;
    bool moved = false, done = true;
    for (int index = 0; index < operation->transfer_count; index++) {
        struct transfer *transfer = &operation->transfers[index];
        if (!transfer->done && has_its_turn(operation, transfer, earlier)) {
            /* Read first: a peer may do its part and leave between the two looks. */
            bool peer_left = communicator->meeting->members[transfer->peer].left;
            if (step(operation, transfer))
                moved = true;
            else if (peer_left && !communicator->meeting->misused)
                communicator->error = ncclRemoteError;
        }
        done &= transfer->done;
    }
    return moved ? WORK_MOVED : done ? WORK_DONE : WORK_BLOCKED;
}

bool operation_input_unchanged(const struct operation *operation) {
    simulated_memory_open(operation->communicator->gpu);
    return !operation->input_bytes ||
           memcmp(operation->snapshot, operation->input, operation->input_bytes) == 0;
}

static bool reduces_in_the_switch(const struct operation *operation) {
    ncclComm_t communicator = operation->communicator;
    enum kind kind = operation->signature.kind;
    for (int rank = 0; rank < communicator->size; rank++)
        if (!communicator->meeting->members[rank].allows_nvls)
            return false;
    return simulated_settings()->nvswitch && communicator->size > 2 &&
           (kind == KIND_ALL_REDUCE || kind == KIND_REDUCE_SCATTER);
}

void operation_write_output(const struct operation *operation) {
    const struct signature *signature = &operation->signature;
    if (!operation->output_bytes)
        return;
    simulated_memory_open(operation->communicator->gpu);
    if (reduces_in_the_switch(operation))
        shuffle_terms(signature, operation->received, operation->communicator->size,
                      mix(operation->communicator->meeting->chance, operation->ordinal));
    if (signature->kind == KIND_PAIR || signature->kind == KIND_ALL_GATHER)
        memcpy(operation->output, operation->received, operation->output_bytes);
    else if (signature->kind == KIND_BROADCAST)
        memcpy(operation->output, operation->received + signature->root * part_bytes(operation),
               operation->output_bytes);
    else
        memcpy(operation->output, reduce(signature, operation->received, operation->communicator->size),
               operation->output_bytes);
}

void operations_free(struct operation *operations) {
    while (operations) {
        struct operation *next = operations->next;
        free(operations->snapshot);
        free(operations->received);
        free(operations);
        operations = next;
    }
}
