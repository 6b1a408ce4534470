/* The transport for CPU workers: their tensors go to MPI as they are. */
#include "parallel/comm/host_collectives.h"

#include "runtime/base/clock.h"

typedef struct {
    pt_host_collectives exchanges[PT_QUEUES];
    pt_tensor scratches[PT_QUEUES];
    pt_mailboxes mailboxes;
} mpi_state;

typedef struct {
    int count;
    pt_host_transfer transfers[];
} mpi_group;

static pt_status open_transport(pt_communicator *communicator) {
    mpi_state *state;
    PT_NEW(state, 1);
    communicator->state = state;
    if (!communicator->needs.is_muted)
        PT_TRY(pt_mailboxes_open(&state->mailboxes, communicator->world));
    for (pt_queue queue = 0; queue < PT_QUEUES; queue++) {
        if (pt_communicator_has_queue(communicator, queue))
            PT_TRY(pt_tensor_take(communicator->device, PT_U8,
                                  PT_SHAPE(pt_host_collectives_scratch_bytes(communicator->mesh, queue)),
                                  (pt_label){PT_FOR_COMMUNICATION, "MPI", "sums", PT_LASTING},
                                  &state->scratches[queue]));
        state->exchanges[queue] = (pt_host_collectives){communicator->world, communicator->mesh, queue,
                                                        state->scratches[queue].data, &state->mailboxes};
    }
    return PT_OK;
}

static void close_transport(pt_communicator *communicator) {
    mpi_state *state = communicator->state;
    for (pt_queue queue = 0; queue < PT_QUEUES; queue++)
        pt_tensor_release(&state->scratches[queue]);
    pt_mailboxes_close(&state->mailboxes);
    free(state);
}

static double now(const pt_communicator *communicator) {
    return communicator->world->shares_cores ? pt_clock_thread() : pt_clock_wall();
}

/* `start` is when this turn at the transfers began. */
static pt_status progress_since(pt_communicator *communicator, double start, bool *advanced) {
    const double longest_empty_poll = 10e-6; /* one that takes longer has copied part of a message */
    mpi_state *state = communicator->state;
    communicator->needs_host = false;
    for (int queue = PT_QUEUES - 1; queue >= 0; queue--) {
        PT_TRY(pt_host_collectives_progress(&state->exchanges[queue], advanced));
        communicator->needs_host |= state->exchanges[queue].unfinished != NULL;
    }
    double seconds = now(communicator) - start;
    if (*advanced || seconds > longest_empty_poll)
        communicator->host_seconds += seconds;

    return PT_OK;
}

static pt_status progress(pt_communicator *communicator, bool *advanced) {
    return communicator->needs_host ? progress_since(communicator, now(communicator), advanced) : PT_OK;
}

static pt_status post(pt_communicator *communicator, pt_queue queue, const pt_transfer *transfers, int count,
                      pt_group **posted) {
    mpi_state *state = communicator->state;
    mpi_group *group = calloc(1, sizeof *group + (size_t)count * sizeof group->transfers[0]);
    PT_TRY_ALLOCATION(group);
    *posted = (pt_group *)group;
    double start = now(communicator);
    for (; group->count < count; group->count++)
        PT_TRY(pt_host_collectives_start(&state->exchanges[queue], transfers[group->count],
                                         &group->transfers[group->count]));
    return progress_since(communicator, start, &(bool){true}); /* posting counts, however short */
}

static pt_status has_finished(void *context, bool *met) {
    const mpi_group *group = context;
    *met = true;
    for (int i = 0; i < group->count; i++)
        *met &= group->transfers[i].finished;
    return PT_OK;
}

static pt_status wait(pt_communicator *communicator, pt_group *group, const char *what) {
    PT_TRY(pt_world_wait(communicator->world, has_finished, group, what));
    free(group);
    return PT_OK;
}

const pt_transport pt_mpi_transport = {
    .name = "mpi",
    .open = open_transport,
    .close = close_transport,
    .post = post,
    .wait = wait,
    .progress = progress,
};
