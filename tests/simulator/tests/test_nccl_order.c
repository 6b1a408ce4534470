/* Two communicators on one GPU, with streams that nothing but NCCL_LAUNCH_ORDER_IMPLICIT orders. */
#include "ranks.h"

#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 60, SEEDS = 12 };

static ncclComm_t communicators[2];
static cudaStream_t streams[2];
static int *ones, *sums;

static ncclResult_t sum(int which, const int *input) {
    ncclComm_t communicator = communicators[which];
    return settle(communicator,
                  ncclAllReduce(input, sums + which, 1, ncclInt32, ncclSum, communicator, streams[which]));
}

/* Connects both, since a first call waits for its peers on the host. */
static void join_twice(int rank, bool blocking) {
    (blocking ? join : join_without_blocking)(rank);
    communicators[0] = world;
    OK(settle(world, ncclCommSplit(world, 0, rank, &communicators[1], NULL)));
    ones = upload(&(int){1}, 4);
    sums = upload(NULL, 8);
    for (int which = 0; which < 2; which++) {
        streams[which] = new_stream();
        OK(sum(which, ones));
        OK(cudaDeviceSynchronize());
    }
}

static void clear_sums(void) {
    OK(cudaMemset(sums, 0, 8));
    OK(cudaDeviceSynchronize());
}

/* Does not wait for the communicators' streams. */
static int peek(int which) {
    int value;
    OK(cudaMemcpy(&value, sums + which, 4, cudaMemcpyDeviceToHost));
    return value;
}

/* Neighbours wait for different streams, which draws them to different launches. */
static cudaError_t race(int rank) {
    for (int round = 0; round < ROUNDS; round++) {
        if (cudaMemset(sums, 0, 8) || cudaDeviceSynchronize())
            break;
        sum(round % 2, ones);
        sum(1 - round % 2, ones);
        if (cudaStreamSynchronize(streams[rank % 2]) || cudaDeviceSynchronize())
            break;
        assert_true(peek(0) == size && peek(1) == size);
    }
    return cudaDeviceSynchronize();
}

ON_RANKS(3, one_order_finishes) {
    join_twice(rank, true);
    OK(race(rank));
}

ON_RANKS(2, one_order_finishes_without_blocking) {
    join_twice(rank, false);
    OK(race(rank));
}

static void finish_in_a_fresh_process(int unused) {
    (void)unused;
    one_order_finishes();
}

static void one_order_finishes_under_many_seeds(void) {
    for (int seed = 0; seed < SEEDS; seed++) {
        char text[16];
        snprintf(text, sizeof text, "%d", seed);
        setenv("SIMULATED_SEED", text, 1);
        in_processes(1, finish_in_a_fresh_process);
    }
}

ON_RANKS(2, unordered_communicators_deadlock) {
    join_twice(rank, true);
    setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 1); /* too late */
    assert_int_equal(race(rank), cudaErrorLaunchFailure);
}

ON_RANKS(2, opposite_orders_deadlock) {
    join_twice(rank, true);
    OK(sum(rank, ones));
    OK(sum(1 - rank, ones));
    assert_int_equal(cudaDeviceSynchronize(), cudaErrorLaunchFailure);
}

ON_RANKS(1, only_the_starts_are_ordered) {
    join_twice(rank, true);
    int read_early = 0, ended_early = 0;
    for (int round = 0; round < ROUNDS; round++) {
        clear_sums();
        OK(sum(0, ones));
        OK(sum(1, sums));
        OK(cudaStreamSynchronize(streams[1]));
        ended_early += peek(0) == 0;
        read_early += peek(1) == 0;
        OK(cudaDeviceSynchronize());
    }
    assert_int_equal(read_early > 0, CUDART_VERSION >= 12030);
    assert_int_equal(ended_early > 0, CUDART_VERSION >= 12030);
    assert_true(read_early < ROUNDS);
}

ON_RANKS(2, an_event_orders_the_ends) {
    join_twice(rank, true);
    for (int round = 0; round < ROUNDS; round++) {
        clear_sums();
        OK(sum(0, ones));
        OK(cudaStreamWaitEvent(streams[1], mark(streams[0]), 0));
        OK(sum(1, sums));
        OK(cudaStreamSynchronize(streams[1]));
        assert_int_equal(peek(1), 4);
    }
}

/* The first launch waits for a peer that has gone, and the second needs no peer. */
ON_RANKS(2, a_launch_holds_up_later_ones_until_its_abort) {
    join_twice(rank, true);
    OK(ncclCommSplit(world, rank, 0, &communicators[1], NULL));
    if (rank == 1)
        return;
    clear_sums();
    OK(sum(0, ones));
    OK(sum(1, ones));
    for (int poll = 0; poll < ROUNDS; poll++)
        assert_int_equal(cudaStreamQuery(streams[1]), cudaErrorNotReady);
    OK(ncclCommAbort(communicators[0]));
    OK(cudaDeviceSynchronize());
    assert_int_equal(peek(1), 1);
}

#define ORDERED "SIMULATED_GPUS=3 NCCL_LAUNCH_ORDER_IMPLICIT=1"

int main(void) {
    const struct CMUnitTest tests[] = {
        SCENARIO(one_order_finishes_under_many_seeds, .environment = ORDERED),
        SCENARIO(one_order_finishes, .environment = ORDERED " SIMULATED_NCCL_VERSION=22602"),
        SCENARIO(one_order_finishes, .environment = ORDERED " SIMULATED_QUEUE_DEPTH=1"),
        SCENARIO(one_order_finishes_without_blocking, .environment = ORDERED),
        SCENARIO(unordered_communicators_deadlock, .environment = "SIMULATED_GPUS=2", .reports = "deadlock"),
        SCENARIO(unordered_communicators_deadlock, .environment = ORDERED " SIMULATED_NCCL_VERSION=22501",
                 .reports = "deadlock"),
        SCENARIO(opposite_orders_deadlock, .environment = ORDERED, .reports = "deadlock"),
        SCENARIO(only_the_starts_are_ordered, .environment = ORDERED),
        SCENARIO(an_event_orders_the_ends, .environment = ORDERED),
        SCENARIO(a_launch_holds_up_later_ones_until_its_abort, .environment = ORDERED),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
