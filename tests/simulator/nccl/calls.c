/* The entry points that communicate, and the checks of their arguments. */
#include "device/memory.h"
#include "graph/rules.h"
#include "nccl/captured.h"
#include "nccl/group.h"
#include "nccl/reduction.h"

/* Sets the sizes of the buffers that this rank uses, and returns how far into the larger one the smaller
 * lies when the call is in place. */
static size_t measure(struct operation *operation) {
    const struct signature *signature = &operation->signature;
    size_t rank = operation->communicator->rank, size = operation->communicator->size;
    size_t bytes = signature->count * type_bytes(signature->type);
    bool is_root = rank == (size_t)signature->root, is_pair = signature->kind == KIND_PAIR;
    bool reads = is_pair ? operation->sends : signature->kind != KIND_BROADCAST || is_root;
    bool writes = is_pair ? !operation->sends : signature->kind != KIND_REDUCE || is_root;
    operation->input_bytes = reads ? bytes * (signature->kind == KIND_REDUCE_SCATTER ? size : 1) : 0;
    operation->output_bytes = writes ? bytes * (signature->kind == KIND_ALL_GATHER ? size : 1) : 0;
    return operation->input_bytes == operation->output_bytes ? 0 : rank * bytes;
}

static ncclResult_t check_buffer(const struct operation *operation, const char *name, const void *start,
                                 size_t bytes) {
    const char *reason = bytes ? simulated_unreachable(operation->communicator->gpu, start, bytes) : NULL;
    if (bytes && !reason && (uintptr_t)start % type_bytes(operation->signature.type))
        reason = "is not aligned to its type";
    if (!reason)
        return ncclSuccess;
    return REFUSE(ncclInvalidArgument, "%s: the %s buffer %s", operation->call, name, reason);
}

static ncclResult_t check(struct operation *operation) {
    const struct signature *signature = &operation->signature;
    const char *call = operation->call;
    ncclComm_t communicator = operation->communicator;
    TRY(communicator_check_ready(call, communicator));
    if (!type_bytes(signature->type) || (unsigned)signature->reduction > ncclAvg)
        return REFUSE(ncclInvalidArgument, "%s: the data type or the reduction is not valid", call);
    if ((unsigned)signature->root >= (unsigned)communicator->size ||
        (unsigned)operation->peer >= (unsigned)communicator->size)
        return REFUSE(ncclInvalidArgument, "%s: the root or peer is not a rank of the communicator", call);
    if (signature->count > SIZE_MAX / sizeof(double) / MAX_RANKS)
        return REFUSE(ncclInvalidArgument, "%s: the count is too large", call);
    if (simulated_sticky_error() || simulated_stream_on(call, communicator->gpu, &operation->stream) ||
        simulated_check_work(call, operation->stream))
        return ncclUnhandledCudaError;
    operation->capture = captured_by(operation->stream);

    size_t in_place_offset = measure(operation);
    TRY(check_buffer(operation, "send", operation->input, operation->input_bytes));
    TRY(check_buffer(operation, "receive", operation->output, operation->output_bytes));
    uintptr_t input = (uintptr_t)operation->input, output = (uintptr_t)operation->output;
    if (ranges_overlap(operation->input, operation->input_bytes, operation->output,
                       operation->output_bytes) &&
        (signature->kind == KIND_ALL_GATHER ? input - output : output - input) != in_place_offset)
        return REFUSE(ncclInvalidArgument, "%s: the buffers overlap, but not as an in-place call's must",
                      call);
    return ncclSuccess;
}

static ncclResult_t issue(struct operation *operation) {
    ENTER();
    simulated_count(COUNT_NCCL_CALLS);
    ncclResult_t result = check(operation);
    simulated_count_many(COUNT_NCCL_BYTES, operation->input_bytes);
    return group_add(operation, result);
}

static ncclResult_t collective(const char *call, struct signature signature, const void *input, void *output,
                               ncclComm_t communicator, cudaStream_t stream) {
    return issue(&(struct operation){.call = call,
                                     .communicator = communicator,
                                     .stream = stream,
                                     .signature = signature,
                                     .input = input,
                                     .output = output});
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    struct signature signature = {KIND_ALL_REDUCE, datatype, op, 0, count};
    return collective(__func__, signature, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
    struct signature signature = {KIND_REDUCE, datatype, op, root, count};
    return collective(__func__, signature, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                           int root, ncclComm_t comm, cudaStream_t stream) {
    struct signature signature = {KIND_BROADCAST, datatype, ncclSum, root, count};
    return collective(__func__, signature, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
    struct signature signature = {KIND_REDUCE_SCATTER, datatype, op, 0, recvcount};
    return collective(__func__, signature, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
    struct signature signature = {KIND_ALL_GATHER, datatype, ncclSum, 0, sendcount};
    return collective(__func__, signature, sendbuff, recvbuff, comm, stream);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    return issue(&(struct operation){.call = __func__,
                                     .communicator = comm,
                                     .stream = stream,
                                     .signature = {KIND_PAIR, datatype, ncclSum, 0, count},
                                     .peer = peer,
                                     .sends = true,
                                     .input = sendbuff});
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    return issue(&(struct operation){.call = __func__,
                                     .communicator = comm,
                                     .stream = stream,
                                     .signature = {KIND_PAIR, datatype, ncclSum, 0, count},
                                     .peer = peer,
                                     .output = recvbuff});
}
