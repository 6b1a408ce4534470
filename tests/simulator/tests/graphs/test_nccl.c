/* NCCL's calls in graphs. */
#include "../ranks.h"
#include "capturing.h"

#include <pthread.h>

static ncclResult_t sum(float *value, cudaStream_t on) {
    return settle(world, ncclAllReduce(value, value, 1, ncclFloat, ncclSum, world, on));
}

static cudaGraphExec_t summing(float *value) {
    begin(stream);
    OK(sum(value, stream));
    return finish(stream);
}

static void exchange_and_sum(int rank) {
    cudaStream_t side = new_stream();
    float *own = upload(&(float){(float)rank + 1}, 4), *theirs = upload(&(float){0}, 4);
    begin(stream);
    order(stream, side);
    OK(ncclGroupStart());
    OK(ncclSend(own, 1, ncclFloat, 1 - rank, world, stream));
    OK(ncclRecv(theirs, 1, ncclFloat, 1 - rank, world, side));
    OK(settle(world, ncclGroupEnd()));
    OK(sum(own, side));
    order(side, stream);
    cudaGraphExec_t graph = finish(stream);
    EXPECT(CUDA_R_32F, theirs, 0);
    OK(cudaGraphLaunch(graph, stream));
    EXPECT(CUDA_R_32F, theirs, (float)(2 - rank));
    /* The communicator orders captured calls and others, whatever their streams. */
    for (int round = 0; round < 5; round++) {
        OK(sum(own, side));
        OK(cudaGraphLaunch(graph, stream));
    }
    EXPECT(CUDA_R_32F, own, 3 << 10);
    EXPECT(CUDA_R_32F, theirs, 3 << 9);
    assert_int_equal(counted(COUNT_REPLAYED_NCCL_BYTES), 6 * 8);
    OK(cudaGraphExecDestroy(graph));
    OK(ncclCommDestroy(world));
}

ON_RANKS(2, collectives_and_groups_replay) {
    join(rank);
    exchange_and_sum(rank);
}

ON_RANKS(2, so_do_those_of_a_non_blocking_communicator) {
    join_without_blocking(rank);
    exchange_and_sum(rank);
}

ON_RANKS(2, all_ranks_must_capture) {
    join(rank);
    float *value = upload(NULL, 4);
    if (rank)
        cudaGraphLaunch(summing(value), stream);
    else
        OK(sum(value, stream));
    assert_int_equal(cudaStreamSynchronize(stream), cudaErrorLaunchFailure);
}

ON_RANKS(1, a_group_is_captured_whole) {
    join(rank);
    float *value = upload(NULL, 4);
    begin(stream);
    OK(ncclGroupStart());
    OK(sum(value, stream) | sum(value, new_stream()));
    assert_int_equal(ncclGroupEnd(), ncclInvalidUsage);
    OK(ncclGroupStart());
    OK(sum(value, stream));
    finish(stream);
    assert_int_equal(ncclGroupEnd(), ncclInvalidUsage);
    OK(ncclCommDestroy(world));
}

ON_RANKS(1, a_call_in_progress_must_be_polled_before_the_end) {
    join_without_blocking(rank);
    float *value = upload(NULL, 4);
    begin(stream);
    assert_int_equal(ncclAllReduce(value, value, 1, ncclFloat, ncclSum, world, stream), ncclInProgress);
    expect_no_graph(stream, cudaErrorLaunchFailure);
}

ON_RANKS(1, graphs_must_go_before_their_communicator) {
    join(rank);
    cudaGraphExec_t graph = summing(upload(NULL, 4));
    assert_int_equal(ncclCommDestroy(world), ncclInvalidUsage);
    assert_int_equal(cudaGraphLaunch(graph, stream), cudaErrorIllegalAddress);
}

static void *abort_world(void *unused) {
    OK(ncclCommAbort(world));
    return unused;
}

ON_RANKS(1, another_thread_can_abort_a_stuck_graph) {
    join(rank);
    cudaGraphExec_t graph = summing(upload(NULL, 4));
    for (int round = 0; round < 2; round++) {
        OK(cudaStreamSynchronize(stream));
        OK(cudaGraphLaunch(graph, stream));
    }
    ncclResult_t state = ncclSuccess;
    while (!state)
        OK(ncclCommGetAsyncError(world, &state));
    assert_int_equal(state, ncclSystemError);
    pthread_t thread;
    OK(pthread_create(&thread, NULL, abort_world, NULL));
    OK(cudaStreamSynchronize(stream));
    OK(cudaGraphExecDestroy(graph));
    OK(pthread_join(thread, NULL));
}

int main(void) {
    const char *two = "SIMULATED_GPUS=2";
    const struct CMUnitTest tests[] = {
        SCENARIO(collectives_and_groups_replay, .environment = two),
        SCENARIO(so_do_those_of_a_non_blocking_communicator,
                 .environment = "SIMULATED_GPUS=2 NCCL_LAUNCH_ORDER_IMPLICIT=1"),
        SCENARIO(all_ranks_must_capture, .environment = two, .reports = "rank 1 runs the call from a graph"),
        SCENARIO(a_group_is_captured_whole, .reports = "all be in one capture|inside the group"),
        SCENARIO(a_call_in_progress_must_be_polled_before_the_end, .reports = "still ncclInProgress"),
        SCENARIO(graphs_must_go_before_their_communicator, .reports = "hangs until|has ended"),
        SCENARIO(another_thread_can_abort_a_stuck_graph, .environment = "SIMULATED_FAULT=collective:0:2"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
