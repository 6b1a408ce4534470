/* The time that events tell, by the host's clock or by counted operations, and under a throttle. */
#include "device/queue.h"
#include "harness.h"

#include <time.h>
#include <unistd.h>

static float time_of_three_operations(int ordinal) {
    OK(cudaSetDevice(ordinal));
    cudaStream_t stream = new_stream();
    char *device = upload(NULL, 2), host;
    cudaEvent_t start = mark(stream);
    OK(cudaMemsetAsync(device, 0, 1, stream));
    OK(cudaMemsetAsync(device, 0, 0, stream));
    OK(cudaMemcpyAsync(device + 1, device, 1, cudaMemcpyDeviceToDevice, stream));
    OK(cudaMemcpyAsync(&host, device, 1, cudaMemcpyDeviceToHost, stream));
    return elapsed(start, mark(stream));
}

static void operations_take_longer_on_the_throttled_gpu(void) {
    assert_true(time_of_three_operations(0) == 7.5F);
    assert_true(time_of_three_operations(1) == 3);
}

static void a_throttle_slows_every_slice_of_the_card(void) {
    for (int ordinal = 0; ordinal < 4; ordinal++)
        assert_true(time_of_three_operations(ordinal) == (ordinal < 2 ? 3 : 6));
}

static void waiting_takes_no_time(void) {
    cudaStream_t stream = new_stream(), other = new_stream();
    cudaEvent_t start = mark(stream);
    OK(cudaEventSynchronize(start));
    usleep(2000);
    OK(cudaStreamWaitEvent(stream, mark(other), 0));
    OK(cudaSetDevice(1));
    OK(cudaMemsetAsync(upload(NULL, 1), 0, 1, NULL));
    cudaEvent_t elsewhere = mark(NULL);
    OK(cudaSetDevice(0));
    OK(cudaStreamWaitEvent(stream, elsewhere, 0));
    assert_true(elapsed(start, mark(stream)) == 0);
}

static void streams_share_a_clock(void) {
    cudaStream_t streams[] = {new_stream(), new_stream()};
    char *device = upload(NULL, 2);
    for (int round = 0; round < 50; round++) {
        cudaStream_t leader = streams[round % 2], follower = streams[1 - round % 2];
        cudaEvent_t start = mark(leader);
        OK(cudaStreamWaitEvent(follower, start, 0));
        OK(cudaMemsetAsync(device, 0, 1, leader));
        OK(cudaMemsetAsync(device + 1, 0, 1, follower));
        OK(cudaStreamWaitEvent(follower, mark(leader), 0));
        cudaEvent_t end = mark(follower);
        assert_true(elapsed(start, end) == 2 && elapsed(end, start) == -2);
        assert_true(elapsed(end, mark(new_stream())) == 0);
    }
}

static double host_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static double worked;

static enum progress work_a_while(void *payload) {
    (void)payload;
    double start = host_milliseconds();
    usleep(5000);
    worked = host_milliseconds() - start;
    return WORK_DONE;
}

static void queue_work(cudaStream_t stream) {
    ENTER();
    simulated_enqueue(stream, work_a_while, NULL);
}

/* Both bounds hold however busy the host is. */
static void expect_stretch(int ordinal, double factor) {
    const double idle = 20, rounding = 0.01;
    OK(cudaSetDevice(ordinal));
    cudaStream_t stream = new_stream();
    double before = host_milliseconds();
    cudaEvent_t start = mark(stream);
    OK(cudaEventSynchronize(start));
    usleep((unsigned)idle * 1000);
    queue_work(stream);
    double told = elapsed(start, mark(stream)), passed = host_milliseconds() - before;
    assert_true(told >= idle + worked * factor - rounding);
    assert_true(told <= idle + (passed - idle) * factor + rounding);
}

static void the_hosts_clock_is_stretched_for_throttled_work_alone(void) {
    expect_stretch(0, 1);
    expect_stretch(1, 4);
}

#define COUNTED "SIMULATED_OPERATION_NS=1000000 "

int main(void) {
    const struct CMUnitTest tests[] = {
        SCENARIO(operations_take_longer_on_the_throttled_gpu,
                 .environment =
                     COUNTED "SIMULATED_GPUS=2 SIMULATED_THROTTLE=1:power:40 CUDA_VISIBLE_DEVICES=1,0"),
        SCENARIO(a_throttle_slows_every_slice_of_the_card,
                 .environment = COUNTED
                 "SIMULATED_GPUS=4 SIMULATED_MIG=2 SIMULATED_THROTTLE=3:brake:50 SIMULATED_NO_SENSORS=1"),
        SCENARIO(waiting_takes_no_time, .environment = COUNTED "SIMULATED_GPUS=2"),
        SCENARIO(streams_share_a_clock, .environment = COUNTED),
        SCENARIO(the_hosts_clock_is_stretched_for_throttled_work_alone,
                 .environment = "SIMULATED_GPUS=2 SIMULATED_THROTTLE=1:thermal:25"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
