#include "parallel/host_exchange.h"

/* A member's part of one chunk. Small teams' parts stay in the cache between arriving and being added. */
static int64_t part_bytes(int members) {
    return pt_max(PT_MIB / members / PT_ALIGNMENT * PT_ALIGNMENT, 64 * PT_KIB);
}

int64_t pt_host_exchange_scratch_bytes(pt_grid grid) {
    return pt_max((grid.replicas - 1) * part_bytes(grid.replicas),
                  (grid.stages - 1) * part_bytes(grid.stages));
}

static pt_team team_of(const pt_host_exchange *exchange, const pt_host_transfer *sum) {
    return pt_grid_team(exchange->grid, exchange->world->rank, sum->transfer.team);
}

static int64_t chunk_count(const pt_host_transfer *sum, pt_team team) {
    return pt_min(sum->transfer.count - sum->done,
                  team.size * part_bytes(team.size) / pt_type_size(sum->transfer.type));
}

typedef struct {
    char *data;
    int64_t bytes;
} span;

static span part_of(const pt_host_transfer *sum, pt_team team, int member) {
    pt_range part = pt_range_piece(chunk_count(sum, team), team.size, member);
    int64_t size = pt_type_size(sum->transfer.type);
    return (span){(char *)sum->transfer.data + (sum->done + part.first) * size, part.count * size};
}

/* First every member gets the others' copies of its part; then every member gets the others' sums. */
static pt_status exchange_parts(pt_host_exchange *exchange, pt_host_transfer *sum) {
    pt_team team = team_of(exchange, sum);
    span own = part_of(sum, team, team.own);
    sum->request_count = 0;
    for (int step = 1; step < team.size; step++) {
        int member = (team.own + step) % team.size, peer = pt_team_rank(team, member);
        span theirs = part_of(sum, team, member),
             copy = {exchange->scratch + (step - 1) * part_bytes(team.size), own.bytes};
        span in = sum->is_sharing ? theirs : copy, out = sum->is_sharing ? own : theirs;
        if (in.bytes > 0)
            PT_TRY(pt_world_receive(exchange->world, PT_CHANNEL_SUMS, peer, in.data, in.bytes,
                                    &sum->requests[sum->request_count++]));
        if (out.bytes > 0)
            PT_TRY(pt_world_send(exchange->world, PT_CHANNEL_SUMS, peer, out.data, out.bytes,
                                 &sum->requests[sum->request_count++]));
    }
    return PT_OK;
}

static void add_copies(const pt_host_exchange *exchange, const pt_host_transfer *sum) {
    pt_team team = team_of(exchange, sum);
    span own = part_of(sum, team, team.own);
    int64_t count = own.bytes / pt_type_size(sum->transfer.type);
    for (int step = 1; step < team.size; step++) {
        const void *copy = exchange->scratch + (step - 1) * part_bytes(team.size);
        if (sum->transfer.type == PT_F64)
            for (int64_t i = 0; i < count; i++)
                ((double *)own.data)[i] += ((const double *)copy)[i];
        else
            for (int64_t i = 0; i < count; i++)
                ((float *)own.data)[i] += ((const float *)copy)[i];
    }
}

/* Called when the requests of a sum's phase are done. A sum starts as if it had just shared an empty chunk.
 */
static pt_status next_phase(pt_host_exchange *exchange, pt_host_transfer *sum) {
    if (!sum->is_sharing)
        add_copies(exchange, sum);
    else if (sum->request_count > 0)
        sum->done += chunk_count(sum, team_of(exchange, sum));
    sum->is_sharing = !sum->is_sharing;
    sum->finished = sum->done == sum->transfer.count;
    return sum->finished ? PT_OK : exchange_parts(exchange, sum);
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

pt_status pt_host_exchange_start(pt_host_exchange *exchange, pt_transfer transfer,
                                 pt_host_transfer *started) {
    bool is_sum = transfer.kind == PT_TRANSFER_SUM;
    *started = (pt_host_transfer){.transfer = transfer, .is_sharing = true};
    PT_NEW(started->requests,
           is_sum ? 2 * team_of(exchange, started).size
                  : pt_divide_up(transfer.count * pt_type_size(transfer.type), PT_LARGEST_MESSAGE));
    pt_host_transfer **link = &exchange->unfinished;
    while (*link)
        link = &(*link)->next;
    *link = started;
    return is_sum ? PT_OK : start_messages(exchange->world, started);
}

/* Takes a transfer as far as it goes without waiting. */
static pt_status advance(pt_host_exchange *exchange, pt_host_transfer *transfer, bool *advanced) {
    while (!transfer->finished) {
        for (int i = 0; i < transfer->request_count; i++) {
            PT_TRY(pt_request_test(&transfer->requests[i]));
            if (transfer->requests[i].pending)
                return PT_OK;
        }
        *advanced = true;
        if (transfer->transfer.kind == PT_TRANSFER_SUM)
            PT_TRY(next_phase(exchange, transfer));
        else
            transfer->finished = true;
    }
    return PT_OK;
}

pt_status pt_host_exchange_progress(pt_host_exchange *exchange, bool *advanced) {
    bool scratch_is_taken = false;
    for (pt_host_transfer **link = &exchange->unfinished; *link;) {
        pt_host_transfer *transfer = *link;
        bool is_sum = transfer->transfer.kind == PT_TRANSFER_SUM;
        if (!is_sum || !scratch_is_taken)
            PT_TRY(advance(exchange, transfer, advanced));
        if (transfer->finished) {
            free(transfer->requests);
            transfer->requests = NULL;
            *link = transfer->next;
        } else {
            scratch_is_taken |= is_sum;
            link = &transfer->next;
        }
    }
    return PT_OK;
}
