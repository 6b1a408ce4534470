/* The transport for GPUs without NCCL: chunks go down to a fixed ring of pinned buffers, through MPI, and up
 * again. A queue's groups run one after another, which the checker has proved safe. Within one, each peer and
 * direction has a lane, so that a send never holds up the receive that its peer is waiting on. */
#include "parallel/comm/host_collectives.h"

enum { LANES = 4, SLOTS = 2 }; /* a lane's copy overlaps its message */
#define SLOT_BYTES PT_MIB

typedef enum { DOWNLOADING, EXCHANGING, UPLOADING, DONE } phase;

/* One chunk on its way. */
typedef struct {
    phase phase;
    pt_transfer chunk; /* on the device: the same slice of each part, starting in the first */
    int parts, own;
    int64_t part_bytes;
    void *host;
    pt_event *copied;
    pt_host_transfer exchange;
} slot;

typedef struct {
    pt_transfer transfer;
    int parts, own; /* 1 and 0, unless each member of a process group has a part */
    int64_t issued; /* elements of each part */
    bool has_lane, finished;
} pending_op;

typedef struct {
    pending_op *pending_op;
    slot slots[SLOTS];
    int oldest, busy;
} lane;

typedef struct staged_group {
    struct staged_group *next;
    pt_event *ready; /* NULL once the communication stream waits for it */
    int count, unfinished;
    pending_op pending_ops[];
} staged_group;

/* One for each queue. */
typedef struct {
    pt_device *device;
    pt_stream stream;
    pt_host_collectives exchange;
    void *pinned;
    lane lanes[LANES];
    staged_group *groups; /* unfinished, oldest first */
} staged_state;

static pt_status open_queue(const pt_communicator *communicator, pt_queue queue, staged_state *state) {
    pt_device *device = state->device = communicator->device;
    state->stream = (pt_stream)(PT_STREAM_COMMUNICATION + queue);
    PT_TRY(device->backend->pin(
        device, LANES * SLOTS * SLOT_BYTES + pt_host_collectives_scratch_bytes(communicator->mesh, queue),
        &state->pinned));
    char *next = state->pinned;
    for (int i = 0; i < LANES * SLOTS; i++, next += SLOT_BYTES) {
        slot *slot = &state->lanes[i / SLOTS].slots[i % SLOTS];
        slot->host = next;
        PT_TRY(device->backend->create_event(device, false, &slot->copied));
    }
    state->exchange = (pt_host_collectives){communicator->world, communicator->mesh, queue, next};
    return PT_OK;
}

static pt_status open_transport(pt_communicator *communicator) {
    staged_state *states;
    PT_NEW(states, PT_QUEUES);
    communicator->state = states;
    for (pt_queue queue = 0; queue < PT_QUEUES; queue++)
        if (pt_communicator_has_queue(communicator, queue))
            PT_TRY(open_queue(communicator, queue, &states[queue]));
    return PT_OK;
}

static void close_transport(pt_communicator *communicator) {
    staged_state *states = communicator->state;
    for (staged_state *state = states; state < states + PT_QUEUES; state++) {
        for (int i = 0; i < LANES * SLOTS; i++)
            pt_device_destroy_event(state->device, &state->lanes[i / SLOTS].slots[i % SLOTS].copied);
        pt_device_unpin(state->device, &state->pinned);
    }
    free(states);
}

/* Of a process group's parts, a worker sends or gets either all, or its own alone. */
static bool moves_part(const slot *slot, int part, pt_direction direction) {
    pt_transfer_kind kind = slot->chunk.kind;
    if (direction == PT_TO_HOST)
        return kind != PT_TRANSFER_ALL_GATHER || part == slot->own;
    return kind == PT_TRANSFER_ALL_GATHER ? part != slot->own : part == slot->own;
}

static pt_status start_copy(const staged_state *state, slot *slot, pt_direction direction) {
    pt_device *device = state->device;
    bool inward = direction == PT_TO_DEVICE;
    int64_t bytes = slot->chunk.count / slot->parts * pt_type_size(slot->chunk.type);
    for (int part = 0; part < slot->parts; part++) {
        char *on_device = (char *)slot->chunk.data + part * slot->part_bytes,
             *on_host = (char *)slot->host + part * bytes;
        if (moves_part(slot, part, direction))
            PT_TRY(device->backend->copy(device, state->stream, direction, inward ? on_device : on_host,
                                         inward ? on_host : on_device, bytes));
    }
    return device->backend->record_event(device, slot->copied, state->stream);
}

static int64_t left_to_issue(const pending_op *pending_op) {
    return pending_op->transfer.count / pending_op->parts - pending_op->issued;
}

/* A received chunk has nothing to download, and finds its slot's event reached from before. */
static pt_status issue_chunk(const staged_state *state, pending_op *pending_op, slot *slot) {
    int64_t size = pt_type_size(pending_op->transfer.type);
    int64_t count = pt_min(left_to_issue(pending_op), SLOT_BYTES / size / pending_op->parts);
    slot->chunk = pending_op->transfer;
    slot->chunk.data = (char *)pending_op->transfer.data + pending_op->issued * size;
    slot->chunk.count = count * pending_op->parts;
    slot->parts = pending_op->parts;
    slot->own = pending_op->own;
    slot->part_bytes = pending_op->transfer.count / pending_op->parts * size;
    slot->phase = DOWNLOADING;
    pending_op->issued += count;
    return slot->chunk.kind == PT_TRANSFER_RECEIVE ? PT_OK : start_copy(state, slot, PT_TO_HOST);
}

static pt_status advance_slot(staged_state *state, slot *slot, bool *moved) {
    pt_device *device = state->device;
    bool is_over = slot->phase == EXCHANGING && slot->exchange.finished;
    if (slot->phase == DOWNLOADING || slot->phase == UPLOADING)
        PT_TRY(device->backend->query_event(device, slot->copied, &is_over));
    if (!is_over)
        return PT_OK;
    *moved = true;
    slot->phase = slot->phase == EXCHANGING && slot->chunk.kind == PT_TRANSFER_SEND ? DONE : slot->phase + 1;
    if (slot->phase != EXCHANGING)
        return slot->phase == UPLOADING ? start_copy(state, slot, PT_TO_DEVICE) : PT_OK;
    pt_transfer on_host = slot->chunk;
    on_host.data = slot->host;
    return pt_host_collectives_start(&state->exchange, on_host, &slot->exchange);
}

static pt_status advance_lane(staged_state *state, lane *lane, bool *moved) {
    pending_op *pending_op = lane->pending_op;
    for (; lane->busy < SLOTS && left_to_issue(pending_op) > 0; lane->busy++)
        PT_TRY(issue_chunk(state, pending_op, &lane->slots[(lane->oldest + lane->busy) % SLOTS]));
    for (int age = 0; age < lane->busy; age++) {
        slot *slot = &lane->slots[(lane->oldest + age) % SLOTS];
        PT_TRY(advance_slot(state, slot, moved));
        if (slot->phase == DOWNLOADING) /* messages match by order, so no chunk may overtake it */
            break;
    }
    for (; lane->busy > 0 && lane->slots[lane->oldest].phase == DONE; lane->busy--)
        lane->oldest = (lane->oldest + 1) % SLOTS;
    if (lane->busy == 0 && left_to_issue(pending_op) == 0) {
        pending_op->finished = true;
        lane->pending_op = NULL;
        state->groups->unfinished--;
    }
    return PT_OK;
}

static bool share_an_order(const pt_transfer *a, const pt_transfer *b) {
    return pt_transfer_is_collective(a) ? pt_transfer_is_collective(b)
                                        : a->kind == b->kind && a->peer == b->peer;
}

/* The first transfer that has no lane, and no unfinished one that it must follow. */
static pending_op *next_pending_op(staged_group *group) {
    for (pending_op *candidate = group->pending_ops; candidate < group->pending_ops + group->count;
         candidate++) {
        bool must_wait = candidate->has_lane;
        for (const pending_op *earlier = group->pending_ops; earlier < candidate && !must_wait; earlier++)
            must_wait = !earlier->finished && share_an_order(&earlier->transfer, &candidate->transfer);
        if (!must_wait) {
            candidate->has_lane = true;
            return candidate;
        }
    }
    return NULL;
}

static pt_status advance_group(staged_state *state, bool *moved) {
    staged_group *group = state->groups;
    if (group->ready) { /* only now: any sooner, and the earlier groups' copies would wait for it too */
        PT_TRY(state->device->backend->await_event(state->device, group->ready, state->stream));
        pt_device_destroy_event(state->device, &group->ready);
    }
    for (lane *lane = state->lanes; lane < state->lanes + LANES; lane++) {
        if (!lane->pending_op)
            lane->pending_op = next_pending_op(group);
        if (lane->pending_op)
            PT_TRY(advance_lane(state, lane, moved));
    }
    if (group->unfinished == 0)
        state->groups = group->next;
    return pt_host_collectives_progress(&state->exchange, moved);
}

static pt_status progress(pt_communicator *communicator, bool *advanced) {
    staged_state *states = communicator->state;
    for (bool moved = true; moved; *advanced |= moved) {
        moved = communicator->needs_host = false;
        for (staged_state *state = states; state < states + PT_QUEUES; state++) {
            if (state->groups)
                PT_TRY(advance_group(state, &moved));
            communicator->needs_host |= state->groups != NULL;
        }
    }
    return PT_OK;
}

static pt_status post(pt_communicator *communicator, pt_queue queue, const pt_transfer *transfers, int count,
                      pt_group **posted) {
    staged_state *state = (staged_state *)communicator->state + queue;
    staged_group *group = calloc(1, sizeof *group + (size_t)count * sizeof group->pending_ops[0]),
                 **link = &state->groups;
    PT_TRY_ALLOCATION(group);
    *posted = (pt_group *)group;
    group->count = group->unfinished = count;
    for (int i = 0; i < count; i++) {
        bool has_parts =
            transfers[i].kind == PT_TRANSFER_REDUCE_SCATTER || transfers[i].kind == PT_TRANSFER_ALL_GATHER;
        pt_process_group members =
            has_parts ? pt_communicator_group(communicator, transfers[i].dim) : (pt_process_group){.size = 1};
        group->pending_ops[i] =
            (pending_op){.transfer = transfers[i], .parts = members.size, .own = members.own};
    }
    while (*link)
        link = &(*link)->next;
    *link = group;
    PT_TRY(state->device->backend->create_event(state->device, false, &group->ready));
    PT_TRY(state->device->backend->record_event(state->device, group->ready, PT_STREAM_COMPUTE));
    return progress(communicator, &(bool){false});
}

static pt_status has_finished(void *context, bool *met) {
    *met = ((const staged_group *)context)->unfinished == 0;
    return PT_OK;
}

/* The host has seen every upload end, so the compute stream needs no event to wait for. */
static pt_status wait(pt_communicator *communicator, pt_group *group, const char *what) {
    PT_TRY(pt_world_wait(communicator->world, has_finished, group, what));
    free(group);
    return PT_OK;
}

const pt_transport pt_staged_transport = {
    .name = "mpi",
    .open = open_transport,
    .close = close_transport,
    .post = post,
    .wait = wait,
    .progress = progress,
};
