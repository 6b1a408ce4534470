/* How NCCL fails or differs on some machines, through no fault of the caller. */
#include "ranks.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static float *values;

static ncclResult_t sum_one(void) {
    return ncclAllReduce(values, values, 1, ncclFloat, ncclSum, world, stream);
}

static void join_with_values(int rank, bool blocking) {
    (blocking ? join : join_without_blocking)(rank);
    values = upload((float[]){1, 1}, 8);
}

static void connect_ring(int rank, bool blocking) {
    join_with_values(rank, blocking);
    OK(settle(world, sum_one()));
    EXPECT(CUDA_R_32F, values, (float)size);
}

static void expect_to_stay_in_progress(void) {
    for (int poll = 0; poll < 200; poll++) {
        ncclResult_t state;
        OK(ncclCommGetAsyncError(world, &state));
        assert_int_equal(state, ncclInProgress);
    }
}

static _Atomic int issued;

static void sum_alone(void) {
    for (; issued < 100; issued++)
        OK(sum_one());
}

ON_RANKS(2, an_absent_peer_fills_the_queue_and_blocks) {
    connect_ring(rank, true);
    if (rank == 1)
        return;
    run_until_blocked(sum_alone, &issued);
    assert_int_equal(issued, 5);
}

ON_RANKS(2, a_full_queue_keeps_a_non_blocking_call_in_progress) {
    connect_ring(rank, false);
    if (rank == 1)
        return;
    for (int call = 0; call < 5; call++)
        OK(settle(world, sum_one()));
    assert_int_equal(sum_one(), ncclInProgress);
    expect_to_stay_in_progress();
    OK(ncclCommAbort(world));
    OK(cudaStreamSynchronize(stream));
}

int main(void) {
    const char *shallow = "SIMULATED_GPUS=2 SIMULATED_QUEUE_DEPTH=5";
    const struct CMUnitTest tests[] = {
        SCENARIO(an_absent_peer_fills_the_queue_and_blocks, .environment = shallow),
        SCENARIO(a_full_queue_keeps_a_non_blocking_call_in_progress, .environment = shallow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
