/* What order streams keep, and that they keep no more. */
#include "device/queue.h"
#include "harness.h"

enum { ROUNDS = 100 };

static unsigned char *pinned_byte(void) {
    void *byte;
    OK(cudaMallocHost(&byte, 1));
    return byte;
}

static void order(cudaStream_t first, cudaStream_t second) {
    cudaEvent_t event;
    OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    OK(cudaEventRecord(event, first));
    OK(cudaStreamWaitEvent(second, event, 0));
    OK(cudaEventDestroy(event));
}

/* In how many rounds the reader saw something other than what had been queued before it. */
static int stale_reads(cudaStream_t writer, cudaStream_t reader, bool reader_waits, bool writer_waits) {
    unsigned char *device = upload(NULL, 1), *host = pinned_byte();
    int stale = 0;
    for (int round = 0; round < ROUNDS; round++) {
        OK(cudaMemsetAsync(device, round, 1, writer));
        if (reader_waits)
            order(writer, reader);
        OK(cudaMemcpyAsync(host, device, 1, cudaMemcpyDeviceToHost, reader));
        if (writer_waits)
            order(reader, writer);
        OK(cudaMemsetAsync(device, 200, 1, writer));
        while (cudaStreamQuery(reader) == cudaErrorNotReady)
            continue;
        stale += *host != round;
        OK(cudaDeviceSynchronize());
    }
    return stale;
}

static void only_events_order_streams(void) {
    assert_int_equal(stale_reads(new_stream(), new_stream(), true, true), 0);
    assert_true(stale_reads(new_stream(), new_stream(), false, true) > ROUNDS / 4);
    assert_true(stale_reads(new_stream(), new_stream(), true, false) > ROUNDS / 20);
}

static void only_blocking_streams_follow_the_default_stream(void) {
    cudaStream_t blocking;
    OK(cudaStreamCreate(&blocking));
    assert_int_equal(stale_reads(NULL, blocking, false, false), 0);
    assert_int_equal(stale_reads(blocking, NULL, false, false), 0);
    assert_true(stale_reads(NULL, new_stream(), false, false) > 0);
}

static void a_pinned_source_is_read_late(void) {
    unsigned char *device = upload(NULL, 1), *host = pinned_byte(), landed;
    *host = 1;
    OK(cudaMemcpyAsync(device, host, 1, cudaMemcpyHostToDevice, new_stream()));
    *host = 2;
    download(&landed, device, 1);
    assert_int_equal(landed, 2);
}

static void a_plain_copy_returns_before_it_lands(void) {
    unsigned char *device = upload(NULL, 1), *host = pinned_byte();
    cudaStream_t stream = new_stream();
    int early = 0;
    for (int round = 0; round < ROUNDS; round++) {
        unsigned char value = (unsigned char)round;
        OK(cudaMemcpy(device, &value, 1, cudaMemcpyHostToDevice));
        value = 200;
        OK(cudaMemcpyAsync(host, device, 1, cudaMemcpyDeviceToHost, stream));
        OK(cudaStreamSynchronize(stream));
        early += *host != round;
        download(&value, device, 1);
        assert_int_equal(value, round);
    }
    assert_true(early > 0);
}

static void polling_an_idle_stream_moves_the_others(void) {
    unsigned char *device = upload("x", 1), *host = pinned_byte();
    cudaStream_t busy = new_stream(), idle = new_stream();
    OK(cudaMemcpyAsync(host, device, 1, cudaMemcpyDeviceToHost, busy));
    OK(cudaStreamDestroy(busy));
    for (int round = 0; round < ROUNDS; round++)
        OK(cudaStreamQuery(idle));
    assert_int_equal(*host, 'x');
    assert_int_equal(cudaStreamQuery(busy), cudaErrorInvalidResourceHandle);
}

static void events_keep_their_documented_rules(void) {
    cudaEvent_t start, end, untimed;
    float milliseconds = -1;
    OK(cudaEventCreate(&start));
    OK(cudaEventCreate(&end));
    OK(cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming));
    OK(cudaEventQuery(start));
    assert_int_equal(cudaEventElapsedTime(&milliseconds, start, end), cudaErrorInvalidResourceHandle);
    assert_int_equal(cudaGetLastError(), cudaErrorInvalidResourceHandle);
    OK(cudaEventRecord(start, NULL));
    OK(cudaEventRecord(untimed, NULL));
    OK(cudaEventRecord(end, NULL));
    assert_int_equal(cudaEventElapsedTime(&milliseconds, start, end), cudaErrorNotReady);
    OK(cudaGetLastError());
    OK(cudaEventSynchronize(end));
    OK(cudaEventElapsedTime(&milliseconds, start, end));
    assert_true(milliseconds >= 0);
    assert_int_equal(cudaEventElapsedTime(&milliseconds, start, untimed), cudaErrorInvalidResourceHandle);
    OK(cudaEventDestroy(end));
    assert_int_equal(cudaEventQuery(end), cudaErrorInvalidResourceHandle);
}

static void priorities_are_clamped(void) {
    int least, greatest, priority;
    cudaStream_t stream;
    OK(cudaDeviceGetStreamPriorityRange(&least, &greatest));
    OK(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, greatest - 1));
    OK(cudaStreamGetPriority(stream, &priority));
    assert_true(priority == greatest && greatest < least);
}

static void a_full_queue_runs_until_there_is_room(void) {
    unsigned char *device = upload("x", 1), *host = pinned_byte();
    cudaStream_t stream = new_stream();
    OK(cudaMemcpyAsync(host, device, 1, cudaMemcpyDeviceToHost, stream));
    for (int pending = 1; pending < 1024; pending++)
        OK(cudaMemsetAsync(device, 0, 1, stream));
    assert_int_not_equal(*host, 'x');
    OK(cudaMemsetAsync(device, 0, 1, stream));
    assert_int_equal(*host, 'x');
}

static _Atomic int launched;
static cudaStream_t stalled;

static enum progress never_end(void *payload) {
    (void)payload;
    return WORK_BLOCKED;
}

static void stall(void) {
    stalled = new_stream();
    ENTER();
    simulated_enqueue(stalled, never_end, NULL);
}

static void launch_behind_the_stall(void) {
    void *device = upload(NULL, 1);
    cudaStream_t other = new_stream();
    cudaEvent_t event;
    OK(cudaEventCreate(&event));
    for (int round = 0; round < ROUNDS; round++) {
        OK(cudaEventRecord(event, stalled));
        launched++;
        OK(cudaStreamWaitEvent(other, event, 0));
        launched++;
        OK(cudaMemsetAsync(device, 0, 1, other));
        launched++;
    }
}

/* Ends by exit, with the other thread still blocked. */
static void a_stall_blocks_launches_but_not_other_threads(void) {
    stall();
    run_until_blocked(launch_behind_the_stall, &launched);
    assert_int_equal(launched, 9);
    assert_int_equal(cudaStreamQuery(stalled), cudaErrorNotReady);
    OK(cudaSetDevice(1));
    EXPECT(CUDA_R_32F, upload(&(float){3}, 4), 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PLAIN(only_events_order_streams),
        PLAIN(only_blocking_streams_follow_the_default_stream),
        PLAIN(a_pinned_source_is_read_late),
        PLAIN(a_plain_copy_returns_before_it_lands),
        SCENARIO(polling_an_idle_stream_moves_the_others, .reports = "stream was destroyed"),
        SCENARIO(events_keep_their_documented_rules, .reports = "with timing|event was destroyed"),
        PLAIN(priorities_are_clamped),
        PLAIN(a_full_queue_runs_until_there_is_room),
        SCENARIO(a_stall_blocks_launches_but_not_other_threads,
                 .environment = "SIMULATED_GPUS=2 SIMULATED_QUEUE_DEPTH=10"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
