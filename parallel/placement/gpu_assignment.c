#include "parallel/placement/gpu_assignment.h"

#include "parallel/comm/nccl/transport.h"

#include <string.h>
#include <xxhash.h>

/* What one worker tells the others: first what it sees, then what it has chosen. */
typedef struct {
    char host[PT_HOST_NAME_SIZE];
    uint64_t view;                   /* equal for the workers that see the same GPUs, in the same order */
    int64_t free_bytes[PT_MAX_GPUS]; /* -1 where unknown */
    int index;
    pt_gpu gpu;
    pt_phrase nccl_trouble; /* empty if it can use NCCL */
} claim;

typedef struct {
    pt_world *world;
    const pt_gpu_list *list;
    const pt_device_options *options;
    claim own, *all;
} meeting;

static pt_status exchange_claims(meeting *meeting) {
    return pt_world_all_gather(meeting->world, &meeting->own, sizeof meeting->own, meeting->all);
}

static void describe_view(meeting *meeting) {
    claim *own = &meeting->own;
    memcpy(own->host, meeting->world->host, sizeof own->host);
    own->view = XXH64(own->host, sizeof own->host, 0);
    for (int index = 0; index < meeting->list->count; index++) {
        const pt_gpu *gpu = &meeting->list->gpus[index];
        own->view = XXH64(gpu->uuid, strlen(gpu->uuid), own->view);
        own->free_bytes[index] =
            meeting->list->count > 1 ? meeting->list->platform->usage(gpu).free_bytes : -1;
    }
}

static pt_status choose_by_id(const meeting *meeting, int *index) {
    const pt_reals *ids = &meeting->options->ids;
    int count = meeting->list->count;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    for (int i = 0; i < ids->count; i++)
        if (ids->items[i] >= count)
            return PT_REFUSE("device.ids names GPU %.0f for local worker %d, but %s sees %s%s. Choose from "
                             "the ids that 'ptrain devices' lists, or leave device.ids out",
                             ids->items[i], i, meeting->world->host,
                             count == 1 ? "only GPU 0" : pt_phrase_of("only GPUs 0 to %d", count - 1).text,
                             visible ? pt_phrase_of(", numbered within CUDA_VISIBLE_DEVICES=%s", visible).text
                                     : "");
    const pt_slot *slot = &meeting->options->slot;
    *index = (int)ids->items[(slot->count > 0 ? slot->local : meeting->world->local_rank) % ids->count];
    return PT_OK;
}

int pt_gpu_find(const pt_gpu_list *list, const char *uuid) {
    for (int index = 0; index < list->count; index++)
        if (strcmp(list->gpus[index].uuid, uuid) == 0)
            return index;
    return -1;
}

int pt_gpu_choose(const int64_t *free_bytes, int count, int rivals, int place) {
    for (int index = 0; index < count && rivals < count; index++) {
        int better = 0;
        for (int other = 0; other < count; other++)
            better += free_bytes[other] > free_bytes[index] ||
                      (free_bytes[other] == free_bytes[index] && other < index);
        if (better < rivals && place-- == 0)
            return index;
    }
    return place % count;
}

/* Workers with one view go by the first one's reading, since readings differ by the moment. */
static int choose_by_rank(const meeting *meeting) {
    const claim *first = &meeting->own;
    int rivals = 0, place = 0;
    for (int rank = meeting->world->size - 1; rank >= 0; rank--)
        if (meeting->all[rank].view == meeting->own.view) {
            first = &meeting->all[rank];
            rivals++;
            place += rank < meeting->world->rank;
        }
    return pt_gpu_choose(first->free_bytes, meeting->list->count, rivals, place);
}

static bool on_same_gpu(const claim *a, const claim *b) {
    return strcmp(a->host, b->host) == 0 && strcmp(a->gpu.uuid, b->gpu.uuid) == 0;
}

/* NCCL tells GPUs apart by their bus ids, which the MIG slices of a card share. */
static bool on_same_card(const claim *a, const claim *b) {
    return strcmp(a->host, b->host) == 0 && strcmp(a->gpu.bus_id, b->gpu.bus_id) == 0;
}

typedef struct {
    int gpus;            /* that the job uses */
    pt_phrase shared;    /* the first that has several workers, or nothing */
    pt_phrase exclusive; /* the first of those that takes only one */
    pt_phrase sliced;    /* the first card that has workers on several slices */
    pt_phrase nccl_trouble;
} findings;

static findings review_claims(const meeting *meeting) {
    findings found = {0};
    int size = meeting->world->size;
    for (int rank = size - 1; rank >= 0; rank--) {
        const claim *claim = &meeting->all[rank];
        pt_phrase workers = {""};
        int users = 0, first = -1;
        for (int other = 0; other < size; other++)
            if (on_same_gpu(claim, &meeting->all[other])) {
                first = users == 0 ? other : first;
                pt_phrase_append(&workers, "%s%d", users++ > 0 ? ", " : "", other);
            }
        for (int other = size - 1; other > rank; other--)
            if (on_same_card(claim, &meeting->all[other]) && !on_same_gpu(claim, &meeting->all[other]))
                found.sliced = pt_phrase_of(
                    "the GPUs of workers %d and %d on %s are slices of one card, which NCCL can't join", rank,
                    other, claim->host);
        found.gpus += first == rank;
        if (first == rank && users > 1)
            found.shared =
                pt_phrase_of("workers %.200s would share %s:%d on %s (%.100s)", workers.text,
                             meeting->list->platform->name, claim->index, claim->host, claim->gpu.name);
        if (first == rank && users > 1 && claim->gpu.is_exclusive)
            found.exclusive = found.shared;
        if (claim->nccl_trouble.text[0])
            found.nccl_trouble = pt_phrase_of("worker %d on %s can't use NCCL (%.300s)", rank, claim->host,
                                              claim->nccl_trouble.text);
    }
    return found;
}

static pt_status choose_transport(const meeting *meeting, const pt_listener *listener,
                                  const pt_transport *nccl, pt_placement *placement) {
    findings found = review_claims(meeting);
    pt_transport_choice choice = meeting->options->transport;
    placement->transport = &pt_staged_transport;
    if (found.exclusive.text[0])
        return PT_REFUSE("%s, which is in exclusive mode and takes one process. Start one worker for each "
                         "GPU (-np %d), or have the mode set to DEFAULT with nvidia-smi -c",
                         found.exclusive.text, found.gpus);
    if (found.shared.text[0] && choice == PT_TRANSPORT_NCCL)
        return PT_REFUSE("%s, and NCCL needs a GPU for each worker. Start one worker for each GPU (-np %d), "
                         "or set device.transport = auto",
                         found.shared.text, found.gpus);
    if (found.sliced.text[0] && choice == PT_TRANSPORT_NCCL)
        return PT_REFUSE("device.transport is nccl, but %s; set it to auto", found.sliced.text);
    if (found.nccl_trouble.text[0] && choice == PT_TRANSPORT_NCCL)
        return PT_REFUSE("device.transport is nccl, but %s. Add NCCL's folder to LD_LIBRARY_PATH, or set "
                         "device.transport = auto",
                         found.nccl_trouble.text);

    if (found.shared.text[0]) {
        placement->sharing = pt_phrase_of("%d workers share %s", meeting->world->size,
                                          pt_text_counted(found.gpus, "GPU").text);
        pt_notify(listener, "%s and talk through MPI; that won't be faster than one worker a GPU",
                  placement->sharing.text);
    } else if (found.nccl_trouble.text[0]) {
        pt_notify(listener, "%s, so the workers talk through MPI, which is slower", found.nccl_trouble.text);
    } else if (nccl && found.sliced.text[0]) {
        pt_notify(listener, "%s, so the workers talk through MPI, which is slower", found.sliced.text);
    } else if (nccl) {
        placement->transport = nccl;
        placement->fallback = choice == PT_TRANSPORT_AUTO ? &pt_staged_transport : NULL;
    }
    return PT_OK;
}

static pt_status hold_meeting(meeting *meeting, const pt_listener *listener, pt_placement *placement) {
    pt_world *world = meeting->world;
    const pt_device_options *options = meeting->options;
    claim *own = &meeting->own;
    describe_view(meeting);
    PT_TRY(exchange_claims(meeting));
    const pt_slot *slot = &options->slot;
    own->index = slot->gpu[0]                ? pt_gpu_find(meeting->list, slot->gpu)
                 : world->size < slot->count ? slot->local % meeting->list->count
                                             : choose_by_rank(meeting);
    PT_TRY(pt_world_agree(world, options->ids.count > 0 && !slot->gpu[0] ? choose_by_id(meeting, &own->index)
                                                                         : PT_OK));
    placement->request.index = own->index;
    placement->gpu = own->gpu = meeting->list->gpus[own->index];
    const pt_transport *nccl = NULL;
    bool wants_nccl =
        options->transport == PT_TRANSPORT_NCCL ||
        (options->transport == PT_TRANSPORT_AUTO && world->size > 1 && meeting->list->platform->has_nccl);
    if (wants_nccl && pt_nccl_find(&nccl, &(pt_phrase){""}) != PT_OK)
        own->nccl_trouble = pt_phrase_of("%s", pt_error_message());
    PT_TRY(exchange_claims(meeting));
    for (int rank = 0; rank < world->size; rank++)
        placement->sharers += on_same_gpu(own, &meeting->all[rank]);
    return pt_world_agree(world, choose_transport(meeting, listener, nccl, placement));
}

pt_status pt_gpu_assign(pt_placement *placement, pt_world *world, const pt_gpu_list *list,
                        const pt_device_options *options, const pt_listener *listener) {
    meeting meeting = {.world = world, .list = list, .options = options};
    PT_NEW(meeting.all, world->size);
    pt_status status = hold_meeting(&meeting, listener, placement);
    free(meeting.all);
    return status;
}
