/* What NCCL computes, and the rules that it holds a caller to. */
#include "ranks.h"

#include <stdlib.h>
#include <sys/shm.h>

static void expect(const int *device, const int *expected, size_t count) {
    int values[8];
    download(values, device, count * sizeof *values);
    assert_memory_equal(values, expected, count * sizeof *values);
}

static void expect_failure(ncclResult_t expected) {
    ncclResult_t state = ncclSuccess;
    while (!state)
        OK(ncclCommGetAsyncError(world, &state));
    assert_int_equal(state, expected);
}

ON_RANKS(3, collectives_compute) {
    join(rank);
    int *own = upload((int[]){rank, 10 * rank, -rank}, 12), *result = upload(NULL, 12);
    OK(ncclAllReduce(own, result, 3, ncclInt32, ncclSum, world, stream));
    expect(result, (int[]){3, 30, -3}, 3);
    OK(ncclReduce(own, rank == 1 ? result : NULL, 3, ncclInt32, ncclMax, 1, world, stream));
    expect(result, rank == 1 ? (int[]){2, 20, 0} : (int[]){3, 30, -3}, 3);
    OK(ncclBroadcast(rank == 2 ? own : NULL, result, 3, ncclInt32, 2, world, stream));
    expect(result, (int[]){2, 20, -2}, 3);
    OK(ncclReduceScatter(own, own + rank, 1, ncclInt32, ncclAvg, world, stream));
    OK(ncclAllGather(own + rank, own, 1, ncclInt32, world, stream));
    expect(own, (int[]){1, 10, -1}, 3);

    /* In bf16 a third is 0.333984375, so the average of three 7s is 7.03125. */
    uint16_t *seven = upload(&(uint16_t){0x40e0}, 2), average;
    OK(ncclAllReduce(seven, seven, 1, ncclBfloat16, ncclAvg, world, stream));
    download(&average, seven, 2);
    assert_int_equal(average, 0x40e1);
    if (rank == 0)
        OK(ncclAllReduce(NULL, NULL, 0, ncclInt32, ncclSum, world, stream));
    OK(ncclCommFinalize(world));
    OK(ncclCommDestroy(world));
}

ON_RANKS(4, a_grouped_ring_moves_large_messages_in_order) {
    enum { COUNT = 300000 };
    static float values[COUNT];
    for (int index = 0; index < COUNT; index++)
        values[index] = (float)(index + rank);
    join(rank);
    int next = (rank + 1) % 4, previous = (rank + 3) % 4;
    float *out = upload(values, sizeof values), *in = upload(NULL, sizeof values);
    OK(ncclGroupStart());
    OK(ncclSend(out, COUNT - 5, ncclFloat, next, world, stream));
    OK(ncclSend(out + COUNT - 5, 5, ncclFloat, next, world, stream));
    OK(ncclRecv(in, COUNT - 5, ncclFloat, previous, world, new_stream()));
    OK(ncclRecv(in + COUNT - 5, 5, ncclFloat, previous, world, stream));
    OK(ncclGroupEnd());
    download(values, in, sizeof values);
    for (int index = 0; index < COUNT; index++)
        assert_true(values[index] == (float)(index + previous));
    OK(ncclCommDestroy(world));
}

ON_RANKS(4, non_blocking_communicators_split_and_reduce) {
    join_without_blocking(rank);
    ncclComm_t pair, few;
    int place, count, in_progress = 0;
    OK(settle(world, ncclCommSplit(world, rank % 2, -rank, &pair, NULL)));
    OK(settle(world, ncclCommSplit(world, rank ? 7 : NCCL_SPLIT_NOCOLOR, 0, &few, NULL)));
    OK(ncclCommUserRank(pair, &place));
    assert_int_equal(place, rank < 2);
    assert_true(rank ? !ncclCommCount(few, &count) && count == 3 : !few);
    int *own = upload(&rank, 4), *sum = upload(NULL, 4);
    for (int round = 0; round < 60; round++) {
        ncclComm_t communicator = round % 2 ? pair : world;
        ncclResult_t result = ncclAllReduce(own, sum, 1, ncclInt32, ncclSum, communicator, stream);
        in_progress += result == ncclInProgress;
        OK(settle(communicator, result));
        if (round % 7 == 0)
            expect(sum, (int[]){round % 2 ? 2 + rank % 2 * 2 : 6}, 1);
    }
    assert_true(in_progress >= 3 && in_progress <= 40);
    OK(settle(pair, ncclCommFinalize(pair)));
    OK(ncclCommDestroy(pair) | ncclCommDestroy(few) | ncclCommDestroy(world));
}

ON_RANKS(1, nothing_may_overtake_a_call_in_progress) {
    join_without_blocking(rank);
    int *value = upload(NULL, 4);
    assert_int_equal(ncclAllReduce(value, value, 1, ncclInt32, ncclSum, world, stream), ncclInProgress);
    assert_int_equal(ncclAllReduce(value, value, 1, ncclInt32, ncclSum, world, stream), ncclInvalidArgument);
    assert_int_equal(cudaMemsetAsync(value, 0, 4, stream), cudaErrorLaunchFailure);
    OK(ncclCommAbort(world));
}

ON_RANKS(2, two_ranks_on_one_gpu_are_refused) {
    assert_int_equal(ncclCommInitRank(&world, size, id, rank), ncclInvalidUsage);
}

ON_RANKS(2, an_ungrouped_exchange_is_reported) {
    join(rank);
    int *values = upload(NULL, 8);
    OK(ncclSend(values, 1, ncclInt32, 1 - rank, world, stream));
    OK(ncclRecv(values + 1, 1, ncclInt32, 1 - rank, world, new_stream()));
    expect_failure(ncclInvalidUsage);
    assert_int_equal(cudaStreamSynchronize(stream), cudaErrorLaunchFailure);
}

ON_RANKS(2, mismatched_collectives_are_reported) {
    join(rank);
    int *values = upload(NULL, 8);
    OK(ncclAllReduce(values, values, 1 + rank, ncclInt32, ncclSum, world, stream));
    expect_failure(ncclInvalidUsage);
}

ON_RANKS(2, a_failed_collective_holds_the_stream_until_the_abort) {
    join(rank);
    int *value = upload(&(int){1}, 4);
    OK(ncclAllReduce(value, value, 1, ncclInt32, ncclSum, world, stream));
    expect(value, (int[]){2}, 1);
    OK(ncclAllReduce(value, value, 1, ncclInt32, ncclSum, world, stream));
    expect_failure(rank == 1 ? ncclSystemError : ncclRemoteError);
    for (int poll = 0; poll < 20; poll++)
        assert_int_equal(cudaStreamQuery(stream), cudaErrorNotReady);
    OK(ncclCommAbort(world));
    OK(cudaStreamSynchronize(stream));
}

static void join_two_gpus(ncclComm_t communicators[2], cudaStream_t streams[2], int *values[2]) {
    OK(ncclGetUniqueId(&id));
    OK(ncclGroupStart());
    for (int rank = 0; rank < 2; rank++) {
        OK(cudaSetDevice(rank));
        OK(ncclCommInitRank(&communicators[rank], 2, id, rank));
        streams[rank] = new_stream();
        values[rank] = upload((int[]){rank + 1, 0}, 8);
    }
    OK(ncclGroupEnd());
    OK(ncclGroupStart());
    for (int rank = 0; rank < 2; rank++)
        OK(ncclAllReduce(values[rank], values[rank], 1, ncclInt32, ncclSum, communicators[rank],
                         streams[rank]));
    OK(ncclGroupEnd());
    expect(values[1], (int[]){3}, 1);
}

static void one_thread_drives_two_gpus_and_leaves_nothing(void) {
    ncclComm_t communicators[2];
    cudaStream_t streams[2];
    int *values[2];
    struct shmid_ds status;
    join_two_gpus(communicators, streams, values);
    union {
        ncclUniqueId id;
        int segment;
    } address = {id};
    OK(shmctl(address.segment, IPC_STAT, &status));
    OK(ncclCommDestroy(communicators[0]) | ncclCommDestroy(communicators[1]));
    assert_int_equal(shmctl(address.segment, IPC_STAT, &status), -1);
}

static void a_send_buffer_must_be_left_alone(void) {
    ncclComm_t communicators[2];
    cudaStream_t streams[2];
    int *values[2];
    join_two_gpus(communicators, streams, values);
    OK(ncclSend(values[1], 1, ncclInt32, 0, communicators[1], streams[1]));
    for (int poll = 0; poll < 60; poll++)
        assert_int_equal(cudaStreamQuery(streams[1]), cudaErrorNotReady);
    OK(cudaMemset(values[1], 9, 4));
    OK(cudaStreamSynchronize(NULL));
    OK(ncclRecv(values[0], 1, ncclInt32, 1, communicators[0], streams[0]));
    assert_int_equal(cudaStreamSynchronize(streams[1]), cudaErrorLaunchFailure);
}

ON_RANKS(1, bad_arguments_are_refused) {
    join(rank);
    int *values = upload(NULL, 16), host[4] = {0};
    assert_int_equal(ncclAllReduce(host, values, 4, ncclInt32, ncclSum, world, stream), ncclInvalidArgument);
    assert_int_equal(ncclAllReduce(values, values, 5, ncclInt32, ncclSum, world, stream),
                     ncclInvalidArgument);
    assert_int_equal(ncclAllGather(values + 1, values, 2, ncclInt32, world, stream), ncclInvalidArgument);
    assert_int_equal(ncclSend(values, 1, ncclInt32, 1, world, stream), ncclInvalidArgument);
    assert_int_equal(ncclSend(values, 1, ncclInt32, 0, world, stream), ncclInvalidUsage);
    assert_int_equal(ncclGroupEnd(), ncclInvalidUsage);
    assert_int_equal(ncclCommInitRankConfig(&world, 1, id, 0, &(ncclConfig_t){0}), ncclInvalidArgument);
}

static void nccl_can_be_made_unusable(void) {
    int version;
    assert_int_equal(ncclGetVersion(&version), ncclSystemError);
    assert_int_equal(ncclGetUniqueId(&id), ncclSystemError);
}

int main(void) {
    const char *four = "SIMULATED_GPUS=4";
    const struct CMUnitTest tests[] = {
        SCENARIO(collectives_compute, .environment = four),
        SCENARIO(a_grouped_ring_moves_large_messages_in_order, .environment = four),
        SCENARIO(non_blocking_communicators_split_and_reduce, .environment = four),
        SCENARIO(nothing_may_overtake_a_call_in_progress, .reports = "communicator is still|stream was used"),
        SCENARIO(two_ranks_on_one_gpu_are_refused, .reports = "Duplicate GPU detected"),
        SCENARIO(an_ungrouped_exchange_is_reported, .environment = four, .reports = "deadlock"),
        SCENARIO(mismatched_collectives_are_reported, .environment = four, .reports = "mismatched"),
        SCENARIO(a_failed_collective_holds_the_stream_until_the_abort,
                 .environment = "SIMULATED_GPUS=2 SIMULATED_FAULT=collective:1:2"),
        SCENARIO(one_thread_drives_two_gpus_and_leaves_nothing, .environment = four),
        SCENARIO(a_send_buffer_must_be_left_alone, .environment = four, .reports = "send buffer was changed"),
        SCENARIO(bad_arguments_are_refused, .reports =
                                                "neither device|bounds|overlap|not a rank|to self|no group|"
                                                "NCCL_CONFIG_INITIALIZER"),
        SCENARIO(nccl_can_be_made_unusable, .environment = "SIMULATED_NO_NCCL=1"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
