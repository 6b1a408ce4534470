#include "parallel/comm/host_collectives.h"

#include "runtime/base/math/half_floats.h"
#include "runtime/base/vectorised.h"
#include <string.h>

/* Small process groups' slices stay in the cache between arriving and being added. */
static int64_t slice_bytes(int members) {
    return pt_max(PT_MIB / members / PT_ALIGNMENT * PT_ALIGNMENT, 64 * PT_KIB);
}

static int64_t scratch_for(int members) {
    return (members - 1) * slice_bytes(members);
}

int64_t pt_host_collectives_scratch_bytes(pt_mesh mesh, pt_queue queue) {
    return queue == PT_QUEUE_TENSOR
               ? scratch_for(mesh.slices)
               : pt_max(scratch_for(mesh.replicas), queue == PT_QUEUE_BULK ? scratch_for(mesh.stages) : 0);
}

static pt_process_group members_of(const pt_host_collectives *exchange, const pt_host_transfer *sum) {
    return pt_mesh_group(exchange->mesh, exchange->world->rank, sum->transfer.dim);
}

static int64_t slice_count(const pt_host_transfer *sum) {
    return sum->slice_bytes / pt_type_size(sum->transfer.type);
}

typedef struct {
    char *data;
    int64_t bytes;
} span;

static span slice_of(const pt_host_transfer *sum, pt_process_group members, int member) {
    pt_range part = pt_range_piece(sum->transfer.count, members.size, member);
    int64_t size = pt_type_size(sum->transfer.type);
    return (span){(char *)sum->transfer.data + (part.first + sum->done) * size,
                  pt_max(pt_min(part.count - sum->done, slice_count(sum)), 0) * size};
}

/* First every member gets the others' copies of its slice; then every member gets the others' sums. */
static pt_status exchange_slices(pt_host_collectives *exchange, pt_host_transfer *sum) {
    pt_process_group members = members_of(exchange, sum);
    span own = slice_of(sum, members, members.own);
    pt_channel channel = (pt_channel)(PT_CHANNEL_SUMS + exchange->queue);
    sum->request_count = 0;
    for (int step = 1; step < members.size; step++) {
        int member = (members.own + step) % members.size, peer = pt_process_group_rank(members, member);
        span theirs = slice_of(sum, members, member),
             copy = {exchange->scratch + (step - 1) * sum->slice_bytes, own.bytes};
        sum->copies[step] = copy.data;
        span in = sum->is_sharing ? theirs : copy, out = sum->is_sharing ? own : theirs;
        if (in.bytes > 0)
            PT_TRY(pt_world_receive(exchange->world, channel, peer, in.data, in.bytes,
                                    &sum->requests[sum->request_count++]));
        if (out.bytes > 0)
            PT_TRY(pt_world_send(exchange->world, channel, peer, out.data, out.bytes,
                                 &sum->requests[sum->request_count++]));
    }
    return PT_OK;
}

/* In fp32, and rounded once. */
PT_INLINE void add_halves(bool is_bf16, uint16_t *own, int64_t count, const void *const *copies,
                          int members) {
    enum { TILE = 1024 };
    for (int64_t first = 0; first < count; first += TILE) {
        float sums[TILE] = {0};
        int64_t some = pt_min(count - first, TILE);
        for (int step = 0; step < members; step++) {
            const uint16_t *copy = (step == 0 ? own : (const uint16_t *)copies[step]) + first;
            for (int64_t i = 0; i < some; i++)
                sums[i] += is_bf16 ? pt_from_bf16(copy[i]) : pt_from_f16(copy[i]);
        }
        for (int64_t i = 0; i < some; i++)
            own[first + i] = is_bf16 ? pt_to_bf16(sums[i]) : pt_to_f16(sums[i]);
    }
}

PT_VECTORISED static void add_copies(const pt_host_collectives *exchange, const pt_host_transfer *sum) {
    pt_process_group members = members_of(exchange, sum);
    span own = slice_of(sum, members, members.own);
    int64_t count = own.bytes / pt_type_size(sum->transfer.type);
    if (pt_type_size(sum->transfer.type) == sizeof(uint16_t)) {
        add_halves(sum->transfer.type == PT_BF16, (uint16_t *)own.data, count, sum->copies, members.size);
        return;
    }
    for (int step = 1; step < members.size; step++) {
        const void *copy = sum->copies[step];
        if (sum->transfer.type == PT_F64)
            for (int64_t i = 0; i < count; i++)
                ((double *)own.data)[i] += ((const double *)copy)[i];
        else
            for (int64_t i = 0; i < count; i++)
                ((float *)own.data)[i] += ((const float *)copy)[i];
    }
}

static int peer_at(pt_process_group members, int step) {
    return pt_process_group_rank(members, (members.own + step) % members.size);
}

/* The same two phases through mailboxes. Returns whether this one is over: all slices are sent, and the
 * others' are added or copied from where they lie. */
static bool swap_slices(const pt_host_collectives *exchange, pt_host_transfer *sum) {
    const pt_mailboxes *mailboxes = exchange->mailboxes;
    pt_process_group members = members_of(exchange, sum);
    int lane = (int)exchange->queue;
    for (; sum->sent + 1 < members.size; sum->sent++) {
        span out = slice_of(sum, members,
                            sum->is_sharing ? members.own : (members.own + sum->sent + 1) % members.size);
        if (!pt_mailbox_put(mailboxes, lane, peer_at(members, sum->sent + 1), out.data, out.bytes))
            return false;
    }
    for (int step = 1; step < members.size; step++)
        if (!(sum->copies[step] = pt_mailbox_peek(mailboxes, lane, peer_at(members, step))))
            return false;
    if (!sum->is_sharing)
        add_copies(exchange, sum);
    for (int step = 1; step < members.size; step++) {
        span theirs = slice_of(sum, members, (members.own + step) % members.size);
        if (sum->is_sharing)
            memcpy(theirs.data, sum->copies[step], (size_t)theirs.bytes);
        pt_mailbox_take(mailboxes, lane, peer_at(members, step));
    }
    sum->sent = 0;
    return true;
}

/* Called at the start, and whenever a phase's requests are done. */
static pt_status next_phase(pt_host_collectives *exchange, pt_host_transfer *sum) {
    pt_transfer_kind kind = sum->transfer.kind;
    pt_process_group members = members_of(exchange, sum);
    bool has_added = sum->has_begun && !sum->is_sharing,
         shares_next = has_added && kind == PT_TRANSFER_ALL_REDUCE;
    if (has_added && !sum->goes_by_mailbox)
        add_copies(exchange, sum);
    if (sum->has_begun && !shares_next)
        sum->done += slice_count(sum);
    sum->has_begun = true;
    sum->is_sharing = shares_next || kind == PT_TRANSFER_ALL_GATHER;
    sum->finished = sum->done * members.size >= sum->transfer.count;
    return sum->finished || sum->goes_by_mailbox ? PT_OK : exchange_slices(exchange, sum);
}

static pt_status start_messages(pt_world *world, pt_host_transfer *started) {
    const pt_transfer *transfer = &started->transfer;
    int64_t bytes = transfer->count * pt_type_size(transfer->type);
    for (int64_t first = 0; first < bytes; first += PT_LARGEST_MESSAGE) {
        char *data = (char *)transfer->data + first;
        int64_t length = pt_min(bytes - first, PT_LARGEST_MESSAGE);
        pt_request *request = &started->requests[started->request_count++];
        PT_TRY(transfer->kind == PT_TRANSFER_SEND
                   ? pt_world_send(world, PT_CHANNEL_TRANSFERS, transfer->peer, data, length, request)
                   : pt_world_receive(world, PT_CHANNEL_TRANSFERS, transfer->peer, data, length, request));
    }
    return PT_OK;
}

static pt_status start_collective(const pt_host_collectives *exchange, pt_host_transfer *sum) {
    pt_process_group members = members_of(exchange, sum);
    sum->goes_by_mailbox = true;
    for (int member = 0; member < members.size; member++)
        sum->goes_by_mailbox &=
            pt_mailboxes_reach(exchange->mailboxes, pt_process_group_rank(members, member));
    sum->slice_bytes = sum->goes_by_mailbox ? exchange->mailboxes->slot_bytes : slice_bytes(members.size);
    PT_NEW(sum->copies, members.size);
    PT_NEW(sum->requests, 2 * members.size);
    return PT_OK;
}

pt_status pt_host_collectives_start(pt_host_collectives *exchange, pt_transfer transfer,
                                    pt_host_transfer *started) {
    *started = (pt_host_transfer){.transfer = transfer};
    pt_host_transfer **link = &exchange->unfinished;
    while (*link)
        link = &(*link)->next;
    *link = started;
    if (pt_transfer_is_collective(&transfer))
        return start_collective(exchange, started);
    started->goes_by_mailbox =
        transfer.is_of_pieces && pt_mailboxes_reach(exchange->mailboxes, transfer.peer);
    PT_NEW(started->requests, pt_divide_up(transfer.count * pt_type_size(transfer.type), PT_LARGEST_MESSAGE));
    return started->goes_by_mailbox ? PT_OK : start_messages(exchange->world, started);
}

static bool is_next_in_lane(const pt_host_collectives *exchange, const pt_host_transfer *part) {
    for (const pt_host_transfer *earlier = exchange->unfinished; earlier != part; earlier = earlier->next)
        if (earlier->goes_by_mailbox && earlier->transfer.kind == part->transfer.kind &&
            earlier->transfer.peer == part->transfer.peer)
            return false;
    return true;
}

/* A send or a receive of some pieces' sum. Returns whether a slot's worth has moved. */
static bool move_part(const pt_mailboxes *mailboxes, pt_host_transfer *part) {
    const pt_transfer *transfer = &part->transfer;
    int64_t size = pt_type_size(transfer->type),
            count = pt_min(transfer->count - part->done, mailboxes->slot_bytes / size);
    char *data = (char *)transfer->data + part->done * size;
    if (transfer->kind == PT_TRANSFER_SEND) {
        if (!pt_mailbox_put(mailboxes, PT_LANE_PIECES, transfer->peer, data, count * size))
            return false;
    } else {
        const void *slot = pt_mailbox_peek(mailboxes, PT_LANE_PIECES, transfer->peer);
        if (!slot)
            return false;
        memcpy(data, slot, (size_t)(count * size));
        pt_mailbox_take(mailboxes, PT_LANE_PIECES, transfer->peer);
    }
    part->done += count;
    part->finished = part->done == transfer->count;
    return true;
}

/* Takes a transfer as far as it goes without waiting. */
static pt_status advance(pt_host_collectives *exchange, pt_host_transfer *transfer, bool *advanced) {
    bool is_collective = pt_transfer_is_collective(&transfer->transfer);
    if (transfer->goes_by_mailbox && !is_collective) {
        for (bool may_move = is_next_in_lane(exchange, transfer);
             may_move && !transfer->finished && move_part(exchange->mailboxes, transfer);)
            *advanced = true;
        return PT_OK;
    }
    while (!transfer->finished) {
        for (int i = 0; i < transfer->request_count; i++) {
            PT_TRY(pt_request_test(&transfer->requests[i]));
            if (transfer->requests[i].pending)
                return PT_OK;
        }
        if (transfer->goes_by_mailbox && transfer->has_begun && !swap_slices(exchange, transfer))
            return PT_OK;
        *advanced = true;
        if (is_collective)
            PT_TRY(next_phase(exchange, transfer));
        else
            transfer->finished = true;
    }
    return PT_OK;
}

pt_status pt_host_collectives_progress(pt_host_collectives *exchange, bool *advanced) {
    bool scratch_is_taken = false;
    for (pt_host_transfer **link = &exchange->unfinished; *link;) {
        pt_host_transfer *transfer = *link;
        bool is_collective = pt_transfer_is_collective(&transfer->transfer);
        if (!is_collective || !scratch_is_taken)
            PT_TRY(advance(exchange, transfer, advanced));
        if (transfer->finished) {
            free(transfer->copies);
            free(transfer->requests);
            transfer->requests = NULL;
            *link = transfer->next;
        } else {
            scratch_is_taken |= is_collective;
            link = &transfer->next;
        }
    }
    return PT_OK;
}
