/* Kernels compiled for the host: what they compute, and how their mistakes show. */
#include "harness.h"
#include "kernels.h"

#include <math.h>

enum { COUNT = 4096 };

static float host[COUNT];

static cudaError_t launch(enum test_kernel kernel, unsigned blocks, unsigned threads, float *values,
                          size_t count) {
    return launch_test_kernel(kernel, (dim3){blocks, 1, 1}, (dim3){threads, 1, 1}, values, count);
}

/* Runs a kernel on the contents of `host`, and brings them back. */
static void run(enum test_kernel kernel, unsigned blocks, unsigned threads, size_t count) {
    float *device = upload(host, sizeof host);
    OK(launch(kernel, blocks, threads, device, count));
    download(host, device, sizeof host);
    OK(cudaFree(device));
}

static void count_up(void) {
    for (int index = 0; index < COUNT; index++)
        host[index] = (float)index;
}

static void expect_sticky(cudaError_t error) {
    void *memory;
    assert_int_equal(cudaDeviceSynchronize(), error);
    assert_int_equal(cudaGetLastError(), error);
    assert_int_equal(cudaMalloc(&memory, 4), error);
}

static void every_thread_runs_once(void) {
    float *device = upload(host, sizeof host);
    OK(launch_test_kernel(NUMBER_THREADS, (dim3){4, 3, 2}, (dim3){5, 7, 3}, device, 0));
    OK(launch(ADD_ONE, 3, 100, device, COUNT));
    OK(launch(ADD_ONE_BY_FOURS, 1, COUNT / 4, device, 0));
    download(host, device, sizeof host);
    for (int index = 0; index < COUNT; index++)
        assert_true(host[index] == (index < 24 * 105 ? index : 0) + 2);
}

static void threads_and_blocks_run_out_of_order(void) {
    run(RECORD_ORDER, 32, 64, 2048);
    int threads_back = 0, blocks_back = 0;
    for (int turn = 1; turn < 2048; turn++)
        *(turn % 64 ? &threads_back : &blocks_back) += host[turn] < host[turn - 1];
    assert_true(threads_back > 500 && blocks_back > 0);
}

static void barriers_and_shuffles_reduce(void) {
    for (int threads = 32; threads <= 1024; threads *= 2) {
        count_up();
        run(SUM_BLOCKS, 4, threads, 0);
        for (int first = 0; first < 4 * threads; first += threads)
            assert_int_equal((int)host[first], threads * first + threads * (threads - 1) / 2);
    }
}

static int wrongly_reversed(enum test_kernel kernel) {
    count_up();
    run(kernel, 1, 128, 100);
    int wrong = 0;
    for (int index = 0; index < 100; index++)
        wrong += host[index] != (float)(99 - index);
    return wrong;
}

static void a_missing_barrier_gives_a_wrong_answer(void) {
    assert_int_equal(wrongly_reversed(REVERSE), 0);
    assert_int_equal(wrongly_reversed(REVERSE_WITHOUT_BARRIER), 50);
}

static void fresh_shared_memory_is_nan(void) {
    run(READ_FRESH_SHARED, 3, 32, 0);
    for (int index = 0; index < 3 * 32; index++)
        assert_true(isnan(host[index]));
}

static void shuffles_respect_widths_and_masks(void) {
    run(SHUFFLE, 1, 32, 0);
    for (int lane = 0; lane < 32; lane++) {
        assert_true(host[lane] == (lane % 8 < 5 ? lane + 3 : lane));
        assert_true(host[32 + lane] == (lane >= 2 ? lane - 2 : lane));
        assert_true(host[64 + lane] == (lane < 16 ? 5 : 21));
        assert_true(lane == 15 ? isnan(host[96 + lane]) : host[96 + lane] == (lane < 31 ? lane + 1 : lane));
    }
}

static void short_floats_and_votes_are_available(void) {
    run(SHORT_FLOATS, 1, 32, 0);
    assert_memory_equal(host, ((float[]){2052, 260, 1.5F, -3, 6, 0.75F}), 6 * sizeof(float));
}

static void mathematics_is_available(void) {
    host[2] = NAN;
    run(MATHEMATICS, 1, 1, 0);
    assert_memory_equal(host, ((float[]){2.5F, 8, 1, 2048 + 256}), 4 * sizeof(float));
}

static void launches_past_the_limits_are_refused(void) {
    const dim3 one = {1, 1, 1};
    assert_int_equal(launch(ADD_ONE, 0, 1, NULL, 0), cudaErrorInvalidConfiguration);
    assert_int_equal(launch_test_kernel(ADD_ONE, one, (dim3){33, 32, 1}, NULL, 0),
                     cudaErrorInvalidConfiguration);
    assert_int_equal(launch_test_kernel(ADD_ONE, (dim3){1, 65536, 1}, one, NULL, 0),
                     cudaErrorInvalidConfiguration);
    OK(launch(ADD_ONE, 1, 1024, NULL, 0));
    OK(cudaDeviceSynchronize());
}

static void a_misaligned_access_is_sticky(void) {
#ifdef __clang__
    /* Clang does not check the copy of a whole struct, so only a scalar can be caught. */
    OK(launch(ADD_ONE_THROUGH_ADDRESS, 1, 1, NULL, (uintptr_t)upload(NULL, 64) + 1));
#else
    OK(launch(ADD_ONE_BY_FOURS, 1, 1, (float *)upload(NULL, 64) + 1, 0));
#endif
    expect_sticky(cudaErrorMisalignedAddress);
}

static void an_overrun_is_sticky(void) {
    OK(launch(ADD_ONE, 1, 32, upload(NULL, 64 * sizeof(float)), 65));
    expect_sticky(cudaErrorIllegalAddress);
}

static void a_small_overrun_shows_at_the_free(void) {
    float *device = upload(NULL, 3 * sizeof(float));
    OK(launch(MATHEMATICS, 1, 1, device, 0));
    assert_int_equal(cudaFree(device), cudaErrorIllegalAddress);
}

static void a_host_pointer_is_sticky(void) {
    assert_int_equal(launch(ADD_ONE, 1, 1, host, 1), cudaErrorIllegalAddress);
    expect_sticky(cudaErrorIllegalAddress);
}

static void another_devices_memory_is_closed(void) {
    void *foreign = upload(host, sizeof host);
    OK(cudaSetDevice(1));
    OK(launch(ADD_ONE_THROUGH_ADDRESS, 1, 1, NULL, (uintptr_t)foreign));
    expect_sticky(cudaErrorIllegalAddress);
}

static void divergent_barriers_are_sticky(void) {
    OK(launch(DIVERGENT_BARRIERS, 1, 32, NULL, 0));
    expect_sticky(cudaErrorLaunchFailure);
}

static void an_unmet_shuffle_is_sticky(void) {
    OK(launch(UNMET_SHUFFLE, 1, 32, upload(NULL, 4), 0));
    expect_sticky(cudaErrorLaunchFailure);
}

static void the_chosen_kernel_fails(void) {
    run(ADD_ONE, 1, 1, 1);
    OK(launch(ADD_ONE, 1, 1, NULL, 0));
    expect_sticky(cudaErrorLaunchFailure);
}

static void the_chosen_kernel_never_ends(void) {
    run(ADD_ONE, 1, 1, 1);
    OK(launch(ADD_ONE, 1, 1, NULL, 0));
    for (int poll = 0; poll < 100; poll++)
        assert_int_equal(cudaStreamQuery(NULL), cudaErrorNotReady);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PLAIN(every_thread_runs_once),
        PLAIN(threads_and_blocks_run_out_of_order),
        PLAIN(barriers_and_shuffles_reduce),
        PLAIN(a_missing_barrier_gives_a_wrong_answer),
        PLAIN(fresh_shared_memory_is_nan),
        PLAIN(shuffles_respect_widths_and_masks),
        PLAIN(mathematics_is_available),
        PLAIN(short_floats_and_votes_are_available),
        SCENARIO(launches_past_the_limits_are_refused, .reports = "launch limits"),
        SCENARIO(a_misaligned_access_is_sticky, .reports = "misaligned"),
        SCENARIO(an_overrun_is_sticky, .reports = "left the bounds"),
        SCENARIO(a_small_overrun_shows_at_the_free, .reports = "just outside"),
        SCENARIO(a_host_pointer_is_sticky, .reports = "argument 1 is neither"),
        SCENARIO(another_devices_memory_is_closed, .environment = "SIMULATED_GPUS=2",
                 .reports = "another device"),
        SCENARIO(another_devices_memory_is_closed,
                 .environment = "SIMULATED_GPUS=2 SIMULATED_NO_PROTECTION_KEYS=1",
                 .reports = "another device"),
        SCENARIO(divergent_barriers_are_sticky, .reports = "different __syncthreads"),
        SCENARIO(an_unmet_shuffle_is_sticky, .reports = "not all reach"),
        SCENARIO(the_chosen_kernel_fails, .environment = "SIMULATED_FAULT=kernel:0:2"),
        SCENARIO(the_chosen_kernel_never_ends, .environment = "SIMULATED_FAULT=stall:0:2"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
