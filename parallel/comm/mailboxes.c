#include "parallel/comm/mailboxes.h"

#include <stdatomic.h>
#include <string.h>

#define PART_BYTES (2 * PT_MIB) /* of a worker, for all that it sends */

enum { SLOTS = 2, FEWEST_SLOT_BYTES = 2048 };

/* It counts slots. The two ends write to different cache lines. */
typedef struct {
    _Alignas(PT_ALIGNMENT / 2) _Atomic int64_t put;
    _Alignas(PT_ALIGNMENT / 2) _Atomic int64_t taken;
    _Alignas(PT_ALIGNMENT / 2) char slots[];
} box;

static int64_t box_bytes(const pt_shared_window *window) {
    return PART_BYTES / PT_LANES_OF_A_PAIR / (window->count - 1) / PT_ALIGNMENT * PT_ALIGNMENT;
}

static pt_status find_neighbours(pt_mailboxes *mailboxes, pt_world *world, pt_shared_window *all) {
    const pt_shared_window *own = &mailboxes->window;
    PT_TRY(pt_world_all_gather(world, own, sizeof *own, all));
    if (own->parts)
        mailboxes->slot_bytes = (box_bytes(own) - (int64_t)sizeof(box)) / SLOTS / PT_ALIGNMENT * PT_ALIGNMENT;
    for (int rank = 0; rank < world->size; rank++)
        mailboxes->indices[rank] =
            mailboxes->slot_bytes >= FEWEST_SLOT_BYTES && all[rank].parts && all[rank].host == own->host
                ? all[rank].index
                : -1;
    return PT_OK;
}

pt_status pt_mailboxes_open(pt_mailboxes *mailboxes, pt_world *world) {
    pt_shared_window *all;
    PT_TRY(pt_world_share_memory(world, PART_BYTES + PT_ALIGNMENT, &mailboxes->window));
    PT_NEW(mailboxes->indices, world->size);
    PT_NEW(all, world->size);
    pt_status status = find_neighbours(mailboxes, world, all);
    free(all);
    return status;
}

void pt_mailboxes_close(pt_mailboxes *mailboxes) {
    free(mailboxes->indices);
    *mailboxes = (pt_mailboxes){0};
}

bool pt_mailboxes_reach(const pt_mailboxes *mailboxes, int rank) {
    return mailboxes && mailboxes->indices && mailboxes->indices[rank] >= 0 && mailboxes->slot_bytes > 0;
}

/* Every worker maps the window at the same place in a page, so all round its start up alike. */
static box *box_of(const pt_mailboxes *mailboxes, int lane, int from, int to) {
    const pt_shared_window *window = &mailboxes->window;
    char *part = window->parts + from * (PART_BYTES + PT_ALIGNMENT);
    part += -(uintptr_t)part % PT_ALIGNMENT;
    return (box *)(void *)(part + (lane * (window->count - 1) + to - (to > from)) * box_bytes(window));
}

bool pt_mailbox_put(const pt_mailboxes *mailboxes, int lane, int rank, const void *data, int64_t bytes) {
    box *box = box_of(mailboxes, lane, mailboxes->window.index, mailboxes->indices[rank]);
    int64_t put = box->put;
    if (put - box->taken == SLOTS)
        return false;
    memcpy(box->slots + put % SLOTS * mailboxes->slot_bytes, data, (size_t)bytes);
    box->put = put + 1;
    return true;
}

const void *pt_mailbox_peek(const pt_mailboxes *mailboxes, int lane, int rank) {
    const box *box = box_of(mailboxes, lane, mailboxes->indices[rank], mailboxes->window.index);
    int64_t taken = box->taken;
    return box->put > taken ? box->slots + taken % SLOTS * mailboxes->slot_bytes : NULL;
}

void pt_mailbox_take(const pt_mailboxes *mailboxes, int lane, int rank) {
    box_of(mailboxes, lane, mailboxes->indices[rank], mailboxes->window.index)->taken++;
}
