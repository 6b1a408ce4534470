/* How NCCL fails or differs on some machines, through no fault of the caller. */
#include "nvml/nvml_interface.h"
#include "ranks.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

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

#define GIB (UINT64_C(1) << 30)

static void expect_taken(int rank, uint64_t bytes) {
    size_t unused, total;
    char bus_id[16];
    nvmlDevice_t device;
    nvmlMemory_t memory;
    OK(cudaMemGetInfo(&unused, &total));
    OK(cudaDeviceGetPCIBusId(bus_id, sizeof bus_id, rank));
    OK(nvmlInit_v2());
    OK(nvmlDeviceGetHandleByPciBusId_v2(bus_id, &device));
    OK(nvmlDeviceGetMemoryInfo(device, &memory));
    assert_int_equal(total - unused, 256 + bytes); /* `values` takes 256 */
    assert_int_equal(memory.used, 256 + bytes);
}

static ncclResult_t exchange(int to, int from) {
    OK(ncclGroupStart());
    OK(ncclSend(values, 1, ncclFloat, to, world, stream));
    OK(ncclRecv(values + 1, 1, ncclFloat, from, world, stream));
    return ncclGroupEnd();
}

ON_RANKS(3, buffers_are_taken_at_first_use_and_given_back) {
    join_with_values(rank, true);
    OK(exchange(rank, rank));
    expect_taken(rank, 0);
    for (int round = 0; round < 2; round++) {
        OK(sum_one());
        expect_taken(rank, GIB);
    }
    for (int step = 1; step <= 2; step++) {
        OK(exchange((rank + step) % 3, (rank + 3 - step) % 3));
        expect_taken(rank, GIB + 2 * (2 * GIB));
    }
    void *more;
    assert_int_equal(cudaMalloc(&more, 4 * GIB), cudaErrorMemoryAllocation);
    OK(cudaDeviceSynchronize());
    OK(rank ? ncclCommDestroy(world) : ncclCommAbort(world));
    expect_taken(rank, 0);
}

static void expect_no_connection(ncclResult_t result, bool blocking, const char *text) {
    ncclResult_t state;
    assert_int_equal(result, blocking ? ncclUnhandledCudaError : ncclInProgress);
    assert_int_equal(settle(world, result), ncclUnhandledCudaError);
    assert_string_equal(ncclGetLastError(world), text);
    OK(ncclCommGetAsyncError(world, &state));
    assert_int_equal(state, blocking ? ncclSuccess : ncclUnhandledCudaError);
    OK(ncclCommAbort(world));
    OK(cudaMemsetAsync(values, 0, 4, stream));
    EXPECT(CUDA_R_32F, values, 0);
    OK(cudaGetLastError());
}

/* Only rank 2 has the room. */
ON_RANKS(3, buffers_that_do_not_fit_fail_the_call) {
    join_with_values(rank, rank != 1);
    if (rank == 2)
        assert_int_equal(sum_one(), ncclRemoteError);
    else
        expect_no_connection(sum_one(), rank != 1, "Cuda failure 2 'out of memory'");
}

static const char *const hidden_peer = "Cuda failure 101 'invalid device ordinal'";

ON_RANKS(2, isolated_gpus_fail_at_the_first_collective) {
    join_with_values(rank, rank == 0);
    setenv("NCCL_P2P_DISABLE", "1", 1); /* too late */
    expect_no_connection(sum_one(), rank == 0, hidden_peer);
}

ON_RANKS(2, isolated_gpus_fail_at_the_first_exchange) {
    join_with_values(rank, rank == 0);
    OK(settle(world, exchange(rank, rank)));
    expect_no_connection(exchange(1 - rank, 1 - rank), rank == 0, hidden_peer);
}

ON_RANKS(2, isolated_gpus_work_without_peer_to_peer) {
    connect_ring(rank, true);
}

enum { SUMMERS = 3, TERMS = 900 };

/* In memory that the ranks share with the scenario. */
static struct sums { float all[SUMMERS][TERMS], scattered[TERMS]; } * sums;

static void sum_many(int rank) {
    float terms[TERMS];
    for (int index = 0; index < TERMS; index++)
        terms[index] = sinf((float)(index * SUMMERS + rank));
    join(rank);
    setenv("NCCL_NVLS_ENABLE", "0", 1); /* too late, unless it was set before */
    ncclComm_t later;
    OK(ncclCommSplit(world, 0, rank, &later, NULL));
    float *input = upload(terms, sizeof terms), *output = upload(NULL, sizeof terms);
    OK(ncclAllReduce(input, output, TERMS, ncclFloat, ncclSum, later, stream));
    download(sums->all[rank], output, sizeof terms);
    OK(ncclReduceScatter(input, output, TERMS / SUMMERS, ncclFloat, ncclSum, later, stream));
    download(sums->scattered + rank * TERMS / SUMMERS, output, sizeof terms / SUMMERS);
}

static bool same(const float *first, const float *second) {
    bool equal = true;
    for (int index = 0; index < TERMS; index++) {
        assert_true(fabsf(first[index] - second[index]) < 1e-6F);
        equal &= first[index] == second[index];
    }
    return equal;
}

static void compare_two_runs(bool repeats) {
    struct sums *runs =
        mmap(NULL, 2 * sizeof *runs, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(runs != MAP_FAILED);
    size = SUMMERS;
    for (sums = runs; sums < runs + 2; sums++) {
        OK(ncclGetUniqueId(&id));
        in_processes(SUMMERS, sum_many);
        assert_true(same(sums->all[0], sums->all[1]) && same(sums->all[0], sums->all[2]));
    }
    assert_int_equal(same(runs[0].all[0], runs[1].all[0]), repeats);
    assert_int_equal(same(runs[0].scattered, runs[1].scattered), repeats);
}

static void sums_repeat(void) {
    compare_two_runs(true);
}

static void sums_in_the_switch_do_not_repeat(void) {
    compare_two_runs(false);
}

ON_RANKS(2, version_2_26_hangs_without_blocking) {
    int version, calls = 0;
    OK(ncclGetVersion(&version));
    assert_int_equal(version, 22605);
    connect_ring(rank, false);
    /* Once the ring is connected, a call that does not hang is queued within a few polls. */
    for (ncclResult_t state = ncclSuccess; !state; calls++) {
        OK(cudaStreamSynchronize(stream));
        assert_true(calls < 4);
        state = sum_one();
        for (int poll = 0; state && poll < 20; poll++)
            OK(ncclCommGetAsyncError(world, &state));
    }
    expect_to_stay_in_progress();
    OK(ncclCommAbort(world));
}

static void sum_often(int rank, bool blocking) {
    connect_ring(rank, blocking);
    for (int call = 0; call < 9; call++)
        OK(settle(world, sum_one()));
    EXPECT(CUDA_R_32F, values, 1024);
}

ON_RANKS(2, version_2_26_works_with_blocking) {
    sum_often(rank, true);
}

ON_RANKS(2, other_versions_work_without_blocking) {
    sum_often(rank, false);
}

ON_RANKS(2, slices_of_one_card_are_refused) {
    OK(cudaSetDevice(rank));
    assert_int_equal(ncclCommInitRank(&world, size, id, rank), ncclInvalidUsage);
}

ON_RANKS(2, slices_of_two_cards_work) {
    connect_ring(rank, true);
}

ON_RANKS(2, a_collective_takes_no_counted_time) {
    connect_ring(rank, true);
    cudaEvent_t start = mark(stream);
    OK(sum_one());
    assert_true(elapsed(start, mark(stream)) == 0);
}

int main(void) {
    const char *shallow = "SIMULATED_GPUS=2 SIMULATED_QUEUE_DEPTH=5";
    const struct CMUnitTest tests[] = {
        SCENARIO(an_absent_peer_fills_the_queue_and_blocks, .environment = shallow),
        SCENARIO(a_full_queue_keeps_a_non_blocking_call_in_progress, .environment = shallow),
        SCENARIO(buffers_are_taken_at_first_use_and_given_back,
                 .environment = "SIMULATED_GPUS=3 SIMULATED_NCCL_MEMORY=1073741824,2147483648"),
        SCENARIO(buffers_that_do_not_fit_fail_the_call,
                 .environment = "SIMULATED_GPUS=3 SIMULATED_MEMORY=4096 SIMULATED_USED_MEMORY=1,1 "
                                "SIMULATED_NCCL_MEMORY=3840,0"),
        SCENARIO(isolated_gpus_fail_at_the_first_collective,
                 .environment = "SIMULATED_GPUS=2 SIMULATED_ISOLATED_GPUS=1"),
        SCENARIO(isolated_gpus_fail_at_the_first_exchange,
                 .environment = "SIMULATED_GPUS=2 SIMULATED_ISOLATED_GPUS=1"),
        SCENARIO(isolated_gpus_work_without_peer_to_peer,
                 .environment = "SIMULATED_GPUS=2 SIMULATED_ISOLATED_GPUS=1 NCCL_P2P_DISABLE=1"),
        SCENARIO(sums_repeat, .environment = "SIMULATED_GPUS=3"),
        SCENARIO(sums_repeat, .environment = "SIMULATED_GPUS=3 SIMULATED_NVSWITCH=1 NCCL_NVLS_ENABLE=0"),
        SCENARIO(sums_in_the_switch_do_not_repeat, .environment = "SIMULATED_GPUS=3 SIMULATED_NVSWITCH=1"),
        SCENARIO(version_2_26_hangs_without_blocking,
                 .environment = "SIMULATED_GPUS=2 SIMULATED_NCCL_VERSION=22605"),
        SCENARIO(version_2_26_works_with_blocking,
                 .environment = "SIMULATED_GPUS=2 SIMULATED_NCCL_VERSION=22605"),
        SCENARIO(other_versions_work_without_blocking,
                 .environment = "SIMULATED_GPUS=2 SIMULATED_NCCL_VERSION=22703"),
        SCENARIO(slices_of_one_card_are_refused, .environment = "SIMULATED_GPUS=4 SIMULATED_MIG=2",
                 .reports = "Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 22000"),
        SCENARIO(slices_of_two_cards_work,
                 .environment = "SIMULATED_GPUS=4 SIMULATED_MIG=2 CUDA_VISIBLE_DEVICES=1,2"),
        SCENARIO(a_collective_takes_no_counted_time,
                 .environment = "SIMULATED_GPUS=2 SIMULATED_OPERATION_NS=1000000"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
