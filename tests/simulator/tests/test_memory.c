/* Allocation, copies and fills. */
#include "harness.h"

#include <math.h>

static void fresh_memory_is_aligned_and_nan(void) {
    const size_t counts[] = {3, (size_t)1 << 28};
    for (int index = 0; index < 2; index++) {
        float *device = upload(NULL, counts[index] * sizeof *device), first, last;
        assert_int_equal((uintptr_t)device % 256, 0);
        download(&first, device, sizeof first);
        download(&last, device + counts[index] - 1, sizeof last);
        assert_true(isnan(first) && isnan(last));
        OK(cudaFree(device));
    }
}

static void copies_and_fills_move_the_right_bytes(void) {
    char *device = upload("abcdefghijkl", 12), result[12];
    cudaStream_t stream = new_stream();
    OK(cudaMemcpy2DAsync(device + 2, 4, device, 4, 2, 2, cudaMemcpyDeviceToDevice, stream));
    OK(cudaMemsetAsync(device + 9, '-', 2, stream));
    download(result, device, 12);
    assert_memory_equal(result, "ababefefi--l", 12);
}

static void the_host_cannot_touch_device_memory(void) {
    volatile int *device = upload(&(int){1}, sizeof(int));
    assert_int_equal(*device, 1);
}

static void bad_copies_are_refused(void) {
    char *device = upload(NULL, 100), host[128] = "";
    assert_int_equal(cudaMemcpy(device + 1, host, 100, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
    assert_int_equal(cudaMemcpy(device, host, 100, cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
    assert_int_equal(cudaMemcpy(device, device + 4, 8, cudaMemcpyDefault), cudaErrorInvalidValue);
    assert_int_equal(cudaMemcpy2DAsync(device, 4, host, 8, 8, 2, cudaMemcpyDefault, NULL),
                     cudaErrorInvalidPitchValue);
    assert_int_equal(cudaMemset(host, 0, 8), cudaErrorInvalidValue);
    assert_int_equal(cudaGetLastError(), cudaErrorInvalidValue);
    OK(cudaGetLastError());
}

static void bad_frees_are_refused(void) {
    char *device = upload(NULL, 100);
    OK(cudaFree(NULL));
    assert_int_equal(cudaFree(device + 4), cudaErrorInvalidValue);
    assert_int_equal(cudaFreeHost(device), cudaErrorInvalidValue);
    OK(cudaFree(device));
    assert_int_equal(cudaFree(device), cudaErrorInvalidValue);
}

static void another_devices_things_are_refused(void) {
    void *foreign = upload(NULL, 8);
    cudaStream_t stream = new_stream();
    cudaEvent_t event;
    OK(cudaEventCreate(&event));
    OK(cudaSetDevice(1));
    void *own = upload(NULL, 8);
    assert_int_equal(cudaMemcpy(own, foreign, 8, cudaMemcpyDeviceToDevice), cudaErrorInvalidValue);
    assert_int_equal(cudaFree(foreign), cudaErrorInvalidValue);
    assert_int_equal(cudaMemsetAsync(own, 0, 8, stream), cudaErrorInvalidResourceHandle);
    assert_int_equal(cudaEventRecord(event, NULL), cudaErrorInvalidResourceHandle);
    OK(cudaStreamWaitEvent(NULL, event, 0));
}

static void the_chosen_allocation_fails(void) {
    void *memory;
    OK(cudaMalloc(&memory, 8));
    OK(cudaSetDevice(1));
    OK(cudaMalloc(&memory, 8));
    assert_int_equal(cudaMalloc(&memory, 8), cudaErrorMemoryAllocation);
    OK(cudaMalloc(&memory, 8));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PLAIN(fresh_memory_is_aligned_and_nan),
        PLAIN(copies_and_fills_move_the_right_bytes),
        SCENARIO(copies_and_fills_move_the_right_bytes, .environment = "SIMULATED_NO_PROTECTION_KEYS=1"),
        SCENARIO(the_host_cannot_touch_device_memory, .reports = "host code touched", .crashes = true),
        SCENARIO(the_host_cannot_touch_device_memory, .environment = "SIMULATED_NO_PROTECTION_KEYS=1",
                 .reports = "host code touched", .crashes = true),
        SCENARIO(bad_copies_are_refused,
                 .reports = "bounds|direction|overlap|pitch|neither device nor pinned"),
        SCENARIO(bad_frees_are_refused, .reports = "allocator returned|was freed"),
        SCENARIO(another_devices_things_are_refused, .environment = "SIMULATED_GPUS=2",
                 .reports = "source belongs to another|stream belongs to another|event belongs to another"),
        SCENARIO(the_chosen_allocation_fails, .environment = "SIMULATED_GPUS=2 SIMULATED_FAULT=malloc:1:2"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
