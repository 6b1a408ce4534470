/* A GPU's transfers start in one order, the program's, which the checker has proved to finish. From 2.27 on,
 * NCCL keeps that order across communicators itself, so each queue has a stream. Before, all share one. The
 * host only queues them.
 *
 * The communicators are non-blocking, so that no NCCL call can outlast the deadline. NCCL 2.26 hangs with
 * those, so there they block, and the device's watchdog keeps the deadline. */
#include "parallel/comm/nccl/transport.h"

#include "runtime/base/shared_library.h"
#include "runtime/cuda/gpu.h"

#include <nccl.h>
#include <string.h>

/* clang-format off */
#define FOR_EACH_FUNCTION(X) \
    X(ncclGetVersion) X(ncclGetUniqueId) X(ncclCommInitRankConfig) X(ncclCommGetAsyncError) \
    X(ncclCommFinalize) X(ncclCommDestroy) X(ncclCommAbort) X(ncclGetErrorString) X(ncclGetLastError) \
    X(ncclGroupStart) X(ncclGroupEnd) X(ncclSend) X(ncclRecv) X(ncclAllReduce) X(ncclReduceScatter) \
    X(ncclAllGather) X(ncclBroadcast)
/* clang-format on */

typedef struct {
    FOR_EACH_FUNCTION(PT_FUNCTION)
} library;

enum { EVERYONE = PT_MESH_DIMS, URGENT, COMM_COUNT };

typedef struct {
    library api;
    ncclComm_t comms[COMM_COUNT]; /* for each process group but of one worker, or all in order */
    pt_event *ready;
    bool blocks, keeps_order;
} nccl_state;

#define REMEDIES                                                                                             \
    "NCCL_DEBUG=INFO shows more; the usual remedies are NCCL_P2P_DISABLE=1, or device.transport = mpi"

#define TRY_NCCL(communicator, call)                                                                         \
    PT_TRY(check(communicator, PT_WATCHED((communicator)->device, "NCCL", call)))

static pt_status load(library *api) {
    const pt_symbol symbols[] = {FOR_EACH_FUNCTION(PT_SYMBOL)};
    return pt_shared_library_load("libnccl.so.2", symbols, PT_LENGTH(symbols));
}

static pt_status check(const pt_communicator *communicator, ncclResult_t result) {
    if (result == ncclSuccess || result == ncclInProgress)
        return PT_OK;
    PT_TRY(pt_gpu_check_health(communicator->device)); /* a kernel's fault says more than NCCL can */
    const library *api = &((nccl_state *)communicator->state)->api;
    const char *detail = api->ncclGetLastError(NULL);
    bool misses_a_gpu = detail && strstr(detail, "invalid device ordinal");
    return PT_FAIL("NCCL failed on %s: %s%s%s. %s", communicator->device->name,
                   api->ncclGetErrorString(result), detail && *detail ? ": " : "", detail ? detail : "",
                   misses_a_gpu ? "Each worker must see its host's other GPUs, so under Slurm ask for "
                                  "--gpus-per-node, not --gpus-per-task"
                                : REMEDIES);
}

/* Whether NCCL has finished the host's part of every call. It also brings asynchronous errors to light. */
static pt_status is_settled(void *context, bool *met) {
    const pt_communicator *communicator = context;
    const nccl_state *state = communicator->state;
    *met = true;
    for (int comm = 0; comm < COMM_COUNT; comm++) {
        ncclResult_t result = ncclSuccess;
        if (state->comms[comm])
            PT_TRY(check(communicator, state->api.ncclCommGetAsyncError(state->comms[comm], &result)));
        PT_TRY(check(communicator, result));
        *met &= result == ncclSuccess;
    }
    return PT_OK;
}

static pt_status settle(pt_communicator *communicator, const char *what) {
    return pt_world_wait(communicator->world, is_settled, communicator, what);
}

static pt_stream stream_of(const pt_communicator *communicator, pt_queue queue) {
    return (pt_stream)(PT_STREAM_COMMUNICATION +
                       (((const nccl_state *)communicator->state)->keeps_order ? queue : 0));
}

static ncclResult_t enqueue(const pt_communicator *communicator, pt_queue queue, const pt_transfer *transfer,
                            cudaStream_t stream) {
    const nccl_state *state = communicator->state;
    size_t count = (size_t)transfer->count, bytes = count * (size_t)pt_type_size(transfer->type);
    if (transfer->kind == PT_TRANSFER_SEND)
        return state->api.ncclSend(transfer->data, bytes, ncclUint8, transfer->peer, state->comms[EVERYONE],
                                   stream);
    if (transfer->kind == PT_TRANSFER_RECEIVE)
        return state->api.ncclRecv(transfer->data, bytes, ncclUint8, transfer->peer, state->comms[EVERYONE],
                                   stream);
    int own_comm = queue == PT_QUEUE_URGENT && state->comms[URGENT] ? URGENT : (int)transfer->dim;
    ncclComm_t comm = state->comms[state->comms[own_comm] ? own_comm : EVERYONE];
    if (transfer->kind == PT_TRANSFER_BROADCAST)
        return state->api.ncclBroadcast(transfer->data, transfer->data, bytes, ncclUint8, 0, comm, stream);
    ncclDataType_t type = transfer->type == PT_F64    ? ncclFloat64
                          : transfer->type == PT_F32  ? ncclFloat32
                          : transfer->type == PT_BF16 ? ncclBfloat16
                                                      : ncclFloat16;
    if (transfer->kind == PT_TRANSFER_ALL_REDUCE)
        return state->api.ncclAllReduce(transfer->data, transfer->data, count, type, ncclSum, comm, stream);
    pt_process_group members = pt_communicator_group(communicator, transfer->dim);
    size_t size = (size_t)members.size;
    char *own = (char *)transfer->data + bytes / size * (size_t)members.own;
    if (transfer->kind == PT_TRANSFER_REDUCE_SCATTER)
        return state->api.ncclReduceScatter(transfer->data, own, count / size, type, ncclSum, comm, stream);
    return state->api.ncclAllGather(own, transfer->data, bytes / size, ncclUint8, comm, stream);
}

/* Behind all that is queued on the compute stream. */
static pt_status enqueue_group(pt_communicator *communicator, pt_queue queue, const pt_transfer *transfers,
                               int count) {
    const nccl_state *state = communicator->state;
    pt_device *device = communicator->device;
    void *stream;
    PT_TRY(device->backend->record_event(device, state->ready, PT_STREAM_COMPUTE));
    PT_TRY(device->backend->await_event(device, state->ready, stream_of(communicator, queue)));
    PT_TRY(pt_gpu_native_stream(device, stream_of(communicator, queue), &stream));
    TRY_NCCL(communicator, state->api.ncclGroupStart());
    for (int i = 0; i < count; i++)
        TRY_NCCL(communicator, enqueue(communicator, queue, &transfers[i], stream));
    TRY_NCCL(communicator, state->api.ncclGroupEnd());
    return PT_OK;
}

static void abort_comms(const pt_communicator *communicator) {
    nccl_state *state = communicator->state;
    for (int comm = 0; comm < COMM_COUNT; comm++) {
        if (state->comms[comm])
            PT_WATCHED(communicator->device, "NCCL", state->api.ncclCommAbort(state->comms[comm]));
        state->comms[comm] = NULL;
    }
}

typedef struct {
    pt_communicator *communicator;
    pt_event *event; /* to be reached too, or NULL */
    pt_status status;
} joint_wait;

static pt_status is_over_for_all(void *context, bool *met) {
    joint_wait *wait = context;
    pt_communicator *communicator = wait->communicator;
    pt_device *device = communicator->device;
    bool is_done = false;
    if (wait->status == PT_OK)
        wait->status = is_settled(communicator, &is_done);
    if (wait->status == PT_OK && is_done && wait->event)
        wait->status = device->backend->query_event(device, wait->event, &is_done);
    if (wait->status != PT_OK && ((const nccl_state *)communicator->state)->blocks)
        abort_comms(communicator); /* which brings the others out of their calls */
    double counts[] = {wait->status != PT_OK, !is_done};
    PT_TRY(pt_world_all_reduce(communicator->world, counts, PT_LENGTH(counts)));
    *met = counts[0] > 0 || counts[1] == 0;
    return PT_OK;
}

/* NCCL tells only those workers of a failed connection that meet it, so while it connects they compare notes
 * through MPI. `status` is that of this worker's last call. */
static pt_status settle_together(pt_communicator *communicator, pt_status status, pt_event *event) {
    joint_wait wait = {communicator, event, status};
    PT_TRY(pt_world_wait(communicator->world, is_over_for_all, &wait, "NCCL to connect the workers"));
    status = pt_world_agree(communicator->world, wait.status);
    if (status != PT_OK)
        abort_comms(communicator);
    return status;
}

static pt_status begin_joining(pt_communicator *communicator, int comm, pt_process_group members,
                               ncclUniqueId id) {
    nccl_state *state = communicator->state;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = state->blocks;
    TRY_NCCL(communicator,
             state->api.ncclCommInitRankConfig(&state->comms[comm], members.size, id, members.own, &config));
    return PT_OK;
}

/* The process group's first worker makes its id, and MPI hands the ids round. */
static pt_status join_comm(pt_communicator *communicator, int comm, pt_process_group members) {
    nccl_state *state = communicator->state;
    ncclUniqueId id = {0}, *ids;
    PT_TRY(settle_together(
        communicator, members.own == 0 ? check(communicator, state->api.ncclGetUniqueId(&id)) : PT_OK, NULL));
    PT_NEW(ids, communicator->world->size);
    pt_status status = pt_world_all_gather(communicator->world, &id, sizeof id, ids);
    id = ids[pt_process_group_rank(members, 0)];
    free(ids);
    PT_TRY(status);
    return settle_together(communicator, begin_joining(communicator, comm, members, id), NULL);
}

static pt_status try_out(pt_communicator *communicator, pt_queue queue, const pt_transfer *transfers,
                         int count) {
    pt_device *device = communicator->device;
    pt_event *done = ((const nccl_state *)communicator->state)->ready;
    PT_TRY(settle_together(communicator, enqueue_group(communicator, queue, transfers, count), NULL));
    return settle_together(communicator,
                           device->backend->record_event(device, done, stream_of(communicator, queue)), done);
}

/* NCCL takes its memory, and finds out whether it can reach a GPU, at the first transfer with each process
 * group and each peer. So those come now, on the device's workspace. */
static pt_status warm_up(pt_communicator *communicator) {
    float *floats = communicator->device->workspace.data;
    for (pt_mesh_dim dim = 0; dim < PT_MESH_DIMS; dim++)
        if (pt_communicator_group(communicator, dim).size > 1)
            PT_TRY(try_out(communicator, PT_QUEUE_BULK,
                           &(pt_transfer){PT_TRANSFER_ALL_REDUCE, .dim = dim, floats, 1, PT_F32}, 1));
    if (((const nccl_state *)communicator->state)->comms[URGENT])
        PT_TRY(try_out(communicator, PT_QUEUE_URGENT,
                       &(pt_transfer){PT_TRANSFER_ALL_REDUCE, .data = floats, 1, PT_F32}, 1));
    pt_transfer *greetings;
    int count = 0;
    PT_NEW(greetings, 2 * communicator->world->size);
    for (int peer = 0; communicator->needs.peers && peer < communicator->world->size; peer++)
        for (pt_transfer_kind kind = PT_TRANSFER_SEND;
             kind <= PT_TRANSFER_RECEIVE && communicator->needs.peers[peer]; kind++, count++)
            greetings[count] = (pt_transfer){kind, peer, .data = floats + count, 1, PT_F32};
    pt_status status = try_out(communicator, PT_QUEUE_BULK, greetings, count);
    free(greetings);
    return status;
}

static bool is_in_rank_order(pt_process_group members) {
    for (int member = 0; member < members.size; member++)
        if (pt_process_group_rank(members, member) != member)
            return false;
    return true;
}

static pt_status open_transport(pt_communicator *communicator) {
    pt_world *world = communicator->world;
    pt_device *device = communicator->device;
    nccl_state *state;
    PT_NEW(state, 1);
    communicator->state = state;
    world->stall_advice = REMEDIES;
    PT_TRY(load(&state->api));
    int version = 0;
    state->api.ncclGetVersion(&version);
    state->blocks = version / 100 == NCCL_VERSION(2, 26, 0) / 100;
    const char *ordering = getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
    double unordered = version < NCCL_VERSION(2, 27, 0) || !ordering || strcmp(ordering, "1") != 0;
    PT_TRY(pt_world_all_reduce(world, &unordered, 1));
    state->keeps_order = unordered == 0;
    PT_TRY(device->backend->create_event(device, false, &state->ready)); /* it selects NCCL's GPU too */
    PT_TRY(join_comm(communicator, EVERYONE, (pt_process_group){0, 1, world->size, world->rank}));
    for (int kind = 0; kind < PT_MESH_DIMS; kind++) {
        pt_process_group members = pt_communicator_group(communicator, (pt_mesh_dim)kind);
        if (members.size > 1 && (members.size < world->size || !is_in_rank_order(members)))
            PT_TRY(join_comm(communicator, kind, members));
    }
    if (state->keeps_order && pt_communicator_has_queue(communicator, PT_QUEUE_URGENT))
        PT_TRY(join_comm(communicator, URGENT, pt_communicator_group(communicator, PT_MESH_DATA)));
    return warm_up(communicator);
}

static void close_transport(pt_communicator *communicator) {
    nccl_state *state = communicator->state;
    pt_phrase pending_error = pt_phrase_of("%s", pt_error_message());
    bool is_sound = true;
    for (int comm = 0; comm < COMM_COUNT; comm++) {
        ncclComm_t own = state->comms[comm];
        if (!own)
            continue;
        is_sound = is_sound &&
                   check(communicator, PT_WATCHED(communicator->device, "NCCL",
                                                  state->api.ncclCommFinalize(own))) == PT_OK &&
                   settle(communicator, "NCCL to finish") == PT_OK;
        PT_WATCHED(communicator->device, "NCCL",
                   (is_sound ? state->api.ncclCommDestroy : state->api.ncclCommAbort)(own));
        state->comms[comm] = NULL;
    }
    if (!is_sound) /* the work is done, or an earlier error is on its way to the user */
        pt_error_set("%s", pending_error.text);
    pt_device_destroy_event(communicator->device, &state->ready);
    communicator->world->stall_advice = NULL;
    free(state);
}

/* A group is the event that follows its transfers. */
static pt_status post(pt_communicator *communicator, pt_queue queue, const pt_transfer *transfers, int count,
                      pt_group **group) {
    pt_device *device = communicator->device;
    PT_TRY(enqueue_group(communicator, queue, transfers, count));
    PT_TRY(settle(communicator, "NCCL to queue a transfer"));

    pt_event *done;
    PT_TRY(device->backend->create_event(device, false, &done));
    *group = (pt_group *)done;
    return device->backend->record_event(device, done, stream_of(communicator, queue));
}

static pt_status wait(pt_communicator *communicator, pt_group *group, const char *what) {
    pt_device *device = communicator->device;
    pt_event *done = (pt_event *)group;
    pt_status status = device->backend->await_event(device, done, PT_STREAM_COMPUTE);
    pt_device_destroy_event(device, &done);
    return status;
}

static pt_status progress(pt_communicator *communicator, bool *advanced) {
    bool is_idle;
    PT_TRY(is_settled(communicator, &is_idle));
    return is_idle ? pt_gpu_check_health(communicator->device) : PT_OK; /* until then the stream is NCCL's */
}

pt_status pt_nccl_find(const pt_transport **transport, pt_phrase *version) {
    static const pt_transport nccl = {.name = "nccl",
                                      .can_broadcast = true,
                                      .open = open_transport,
                                      .close = close_transport,
                                      .post = post,
                                      .wait = wait,
                                      .progress = progress};
    library api;
    int code = 0;
    setenv("NCCL_NVLS_ENABLE", "0", 0);     /* sums in an NVSwitch don't repeat their bits */
    setenv("NCCL_RUNTIME_CONNECT", "0", 0); /* or each algorithm would take its memory at its first use */
    setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);
    PT_TRY(load(&api));
    if (api.ncclGetVersion(&code) != ncclSuccess)
        return PT_REFUSE("libnccl.so.2 doesn't answer");
    *version = pt_phrase_of("NCCL %d.%d.%d", code / 10000, code / 100 % 100, code % 100);
    *transport = &nccl;
    return PT_OK;
}
