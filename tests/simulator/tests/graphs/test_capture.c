/* What a capture forbids, and the failures that a test can ask for. */
#include "capturing.h"

#include <pthread.h>

static cudaStream_t origin, other;
static cudaEvent_t outside;
static void *memory;

static void prepare(void) {
    origin = new_stream();
    other = new_stream();
    outside = mark(other);
    memory = upload(NULL, 1);
}

static cudaError_t fill(cudaStream_t stream) {
    return cudaMemsetAsync(memory, 0, 1, stream);
}

static enum cudaStreamCaptureStatus status_of(cudaStream_t stream) {
    enum cudaStreamCaptureStatus status;
    OK(cudaStreamIsCapturing(stream, &status));
    return status;
}

static void expect_invalidated(void) {
    assert_int_equal(status_of(origin), cudaStreamCaptureStatusInvalidated);
    assert_int_equal(fill(origin), cudaErrorStreamCaptureInvalidated);
    expect_no_graph(origin, cudaErrorStreamCaptureInvalidated);
    OK(fill(origin) | cudaStreamSynchronize(origin));
}

#define INVALIDATES(mode, call, error)                                                                       \
    do {                                                                                                     \
        OK(cudaStreamBeginCapture(origin, mode));                                                            \
        assert_int_equal(call, error);                                                                       \
        expect_invalidated();                                                                                \
    } while (0)

static void some_calls_conflict_in_every_mode(void) {
    const enum cudaStreamCaptureMode relaxed = cudaStreamCaptureModeRelaxed;
    prepare();
    begin(origin);
    cudaGraphExec_t graph = finish(origin);
    INVALIDATES(relaxed, cudaStreamSynchronize(origin), cudaErrorStreamCaptureUnsupported);
    INVALIDATES(relaxed, cudaStreamQuery(origin), cudaErrorStreamCaptureUnsupported);
    INVALIDATES(relaxed, cudaStreamDestroy(origin), cudaErrorStreamCaptureUnsupported);
    INVALIDATES(relaxed, cudaDeviceSynchronize(), cudaErrorStreamCaptureUnsupported);
    INVALIDATES(relaxed, cudaGraphLaunch(graph, origin), cudaErrorStreamCaptureUnsupported);
    INVALIDATES(relaxed, cudaEventQuery(mark(origin)), cudaErrorCapturedEvent);
    INVALIDATES(relaxed, cudaEventSynchronize(mark(origin)), cudaErrorCapturedEvent);
    INVALIDATES(relaxed, cudaStreamWaitEvent(origin, outside, 0), cudaErrorStreamCaptureIsolation);
    INVALIDATES(relaxed, cudaStreamWaitEvent(NULL, mark(origin), 0), cudaErrorStreamCaptureImplicit);
    assert_int_equal(counted(COUNT_BROKEN_RULES), 9);
}

static cudaError_t allocate(void) {
    void *fresh;
    return cudaMalloc(&fresh, 1);
}

static cudaError_t end(void) {
    cudaGraph_t graph;
    return cudaStreamEndCapture(origin, &graph);
}

struct errand {
    cudaError_t (*call)(void);
    cudaError_t result;
};

static void *run_errand(void *argument) {
    struct errand *errand = argument;
    errand->result = errand->call();
    return NULL;
}

static cudaError_t in_another_thread(cudaError_t (*call)(void)) {
    pthread_t thread;
    struct errand errand = {.call = call};
    OK(pthread_create(&thread, NULL, run_errand, &errand));
    OK(pthread_join(thread, NULL));
    return errand.result;
}

static void the_mode_decides_about_unsafe_calls(void) {
    const enum cudaStreamCaptureMode local = cudaStreamCaptureModeThreadLocal;
    const cudaError_t unsupported = cudaErrorStreamCaptureUnsupported;
    prepare();
    INVALIDATES(local, allocate(), unsupported);
    INVALIDATES(local, cudaFree(memory), unsupported);
    INVALIDATES(local, cudaMemcpy(memory, "", 1, cudaMemcpyHostToDevice), unsupported);
    INVALIDATES(local, cudaStreamSynchronize(other), unsupported);
    INVALIDATES(local, cudaEventQuery(outside), unsupported);
    INVALIDATES(local, in_another_thread(end), cudaErrorStreamCaptureWrongThread);
    INVALIDATES(cudaStreamCaptureModeGlobal, in_another_thread(allocate), unsupported);

    OK(cudaStreamBeginCapture(origin, local));
    OK(in_another_thread(allocate) | fill(other) | fill(NULL));
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    OK(cudaThreadExchangeStreamCaptureMode(&mode));
    OK(allocate());
    OK(cudaThreadExchangeStreamCaptureMode(&mode));
    OK(end());
    OK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeRelaxed));
    OK(allocate() | cudaStreamSynchronize(other));
    OK(in_another_thread(end));
}

static void a_blocking_capture_shuts_the_default_stream(void) {
    enum cudaStreamCaptureStatus status;
    prepare();
    assert_int_equal(cudaStreamBeginCapture(NULL, cudaStreamCaptureModeGlobal),
                     cudaErrorStreamCaptureUnsupported);
    OK(cudaStreamCreate(&origin));
    begin(origin);
    assert_int_equal(cudaStreamIsCapturing(NULL, &status), cudaErrorStreamCaptureImplicit);
    assert_int_equal(status_of(origin), cudaStreamCaptureStatusActive);
    assert_int_equal(fill(NULL), cudaErrorStreamCaptureImplicit);
    expect_invalidated();
}

static void forks_must_be_joined(void) {
    prepare();
    cudaStream_t third = new_stream();
    for (int ending = 0; ending < 3; ending++) {
        begin(origin);
        order(origin, other);
        order(other, third);
        assert_int_equal(status_of(third), cudaStreamCaptureStatusActive);
        OK(fill(third));
        order(third, other);
        if (ending > 0)
            order(other, origin);
        if (ending == 1)
            OK(fill(third));
        if (ending == 2)
            OK(end());
        else
            expect_no_graph(origin, cudaErrorStreamCaptureUnjoined);
        assert_int_equal(status_of(third), cudaStreamCaptureStatusNone);
    }
}

static void captures_are_kept_apart(void) {
    prepare();
    expect_no_graph(origin, cudaErrorIllegalState);
    begin(origin);
    assert_int_equal(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal), cudaErrorIllegalState);
    order(origin, other);
    expect_no_graph(other, cudaErrorStreamCaptureUnmatched);
    expect_invalidated();
    begin(origin);
    begin(other);
    assert_int_equal(cudaStreamWaitEvent(other, mark(origin), 0), cudaErrorStreamCaptureMerge);
    expect_no_graph(other, cudaErrorStreamCaptureInvalidated);
    expect_invalidated();
}

static void a_captured_record_is_useless_afterwards(void) {
    prepare();
    begin(origin);
    cudaEvent_t event = mark(origin);
    OK(cudaGraphLaunch(finish(origin), origin));
    float milliseconds;
    assert_int_equal(cudaEventSynchronize(event), cudaErrorInvalidValue);
    assert_int_equal(cudaEventElapsedTime(&milliseconds, outside, event), cudaErrorInvalidValue);
    assert_int_equal(cudaStreamWaitEvent(other, event, 0), cudaErrorInvalidValue);
    INVALIDATES(cudaStreamCaptureModeGlobal, cudaStreamWaitEvent(origin, event, 0), cudaErrorInvalidValue);
    OK(cudaEventRecordWithFlags(event, origin, cudaEventRecordDefault));
    OK(cudaEventSynchronize(event));
}

static void external_flags_belong_in_a_capture_and_make_no_edge(void) {
    prepare();
    assert_int_equal(cudaEventRecordWithFlags(outside, origin, cudaEventRecordExternal),
                     cudaErrorIllegalState);
    assert_int_equal(cudaStreamWaitEvent(origin, outside, cudaEventWaitExternal), cudaErrorIllegalState);
    begin(origin);
    OK(cudaEventRecordWithFlags(outside, origin, cudaEventRecordExternal));
    assert_int_equal(cudaStreamWaitEvent(other, outside, 0), cudaErrorStreamCaptureIsolation);
    expect_invalidated();
}

static void beginning_can_fail_on_one_gpu(void) {
    prepare();
    begin(origin);
    finish(origin);
    OK(cudaSetDevice(1));
    assert_int_equal(cudaStreamBeginCapture(new_stream(), cudaStreamCaptureModeGlobal),
                     cudaErrorNotSupported);
    assert_int_equal(cudaGetLastError(), cudaErrorNotSupported);
    OK(cudaGetLastError());
}

static void a_capture_can_fail_midway(void) {
    prepare();
    begin(origin);
    OK(fill(origin));
    assert_int_equal(fill(origin), cudaErrorStreamCaptureInvalidated);
    expect_invalidated();
}

static void ending_can_fail(void) {
    prepare();
    begin(origin);
    OK(fill(origin) | fill(origin));
    expect_no_graph(origin, cudaErrorStreamCaptureInvalidated);
    OK(cudaStreamSynchronize(origin));
}

static void instantiation_can_fail(void) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    prepare();
    begin(origin);
    OK(cudaStreamEndCapture(origin, &graph));
    assert_int_equal(cudaGraphInstantiate(&executable, graph, 0), cudaErrorNotSupported);
    OK(cudaGraphDestroy(graph));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCENARIO(some_calls_conflict_in_every_mode,
                 .reports = "stream is capturing|device is capturing|cannot be captured|capture in "
                            "progress|outside its capture|cannot join"),
        SCENARIO(the_mode_decides_about_unsafe_calls, .reports = "forbids this call|another thread"),
        SCENARIO(a_blocking_capture_shuts_the_default_stream,
                 .reports = "cannot be captured|blocking stream is capturing"),
        SCENARIO(forks_must_be_joined, .reports = "not joined back"),
        SCENARIO(captures_are_kept_apart, .reports = "not capturing|already|another stream|merge"),
        SCENARIO(a_captured_record_is_useless_afterwards, .reports = "record it again"),
        SCENARIO(external_flags_belong_in_a_capture_and_make_no_edge,
                 .reports = "external flag|cannot order"),
        SCENARIO(beginning_can_fail_on_one_gpu,
                 .environment = "SIMULATED_GPUS=2 SIMULATED_GRAPH_FAILURE=begin:1"),
        SCENARIO(a_capture_can_fail_midway, .environment = "SIMULATED_GRAPH_FAILURE=midway"),
        SCENARIO(ending_can_fail, .environment = "SIMULATED_GRAPH_FAILURE=end"),
        SCENARIO(instantiation_can_fail, .environment = "SIMULATED_GRAPH_FAILURE=instantiate"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
