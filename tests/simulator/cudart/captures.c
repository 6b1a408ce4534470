/* Beginning and ending a stream's capture. */
#include "cudart/errors.h"
#include "cudart/graphs.h"
#include "cudart/streams.h"
#include "graph/capture.h"
#include "graph/rules.h"

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    ENTER();
    REQUIRE((unsigned)mode <= cudaStreamCaptureModeRelaxed, "the mode is not valid");
    TRY(stream_of_any_device(__func__, &stream));
    if (stream_is_legacy(stream))
        return remember(
            REFUSE(cudaErrorStreamCaptureUnsupported, "%s: the default stream cannot be captured", __func__));
    if (stream->capture)
        return remember(REFUSE(cudaErrorIllegalState, "%s: the stream is already capturing", __func__));
    if (capture_fails_at(GRAPHS_FAIL_TO_BEGIN, stream->gpu))
        return remember(cudaErrorNotSupported);
    stream_check_unpromised(stream);
    TRY(simulated_sticky_error());
    capture_begin(stream, mode);
    return cudaSuccess;
}

/* These leave the capture in progress, for the right call to end. */
static cudaError_t check_ender(const char *call, cudaStream_t stream) {
    const struct capture *capture = stream->capture;
    if (stream != capture->streams[0])
        return REFUSE(cudaErrorStreamCaptureUnmatched, "%s: the capture began on another stream", call);
    if (capture->mode != cudaStreamCaptureModeRelaxed && !pthread_equal(capture->thread, pthread_self()))
        return REFUSE(cudaErrorStreamCaptureWrongThread, "%s: the capture began in another thread", call);
    return cudaSuccess;
}

static cudaError_t verdict(const char *call, const struct capture *capture) {
    if (capture->invalidated || capture_fails_at(GRAPHS_FAIL_TO_END, capture->streams[0]->gpu))
        return cudaErrorStreamCaptureInvalidated;
    for (int lane = 0; lane < capture->graph->lane_count; lane++)
        stream_check_unpromised(capture->streams[lane]);
    TRY(simulated_sticky_error());
    if (!graph_is_joined(capture->graph))
        return REFUSE(cudaErrorStreamCaptureUnjoined,
                      "%s: a stream that joined the capture, or its last work, was not joined back", call);
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    ENTER();
    REQUIRE(pGraph, "the result is NULL");
    *pGraph = NULL;
    TRY(stream_of_any_device(__func__, &stream));
    if (!stream->capture)
        return remember(REFUSE(cudaErrorIllegalState, "%s: the stream is not capturing", __func__));
    cudaError_t error = check_ender(__func__, stream);
    if (error)
        return remember(capture_invalidate(stream->capture, error));
    error = verdict(__func__, stream->capture);
    struct graph *graph = capture_end(stream->capture);
    if (error)
        graph_release(graph);
    else
        *pGraph = graph_handle_create(graph);
    return remember(error);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *pCaptureStatus) {
    ENTER();
    REQUIRE(pCaptureStatus, "the result is NULL");
    TRY(stream_of_any_device(__func__, &stream));
    /* A documented answer, which breaks no rule and invalidates nothing. */
    if (depends_on_a_capture(stream))
        return remember(cudaErrorStreamCaptureImplicit);
    *pCaptureStatus = !stream->capture               ? cudaStreamCaptureStatusNone
                      : stream->capture->invalidated ? cudaStreamCaptureStatusInvalidated
                                                     : cudaStreamCaptureStatusActive;
    return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
    ENTER();
    REQUIRE(mode && (unsigned)*mode <= cudaStreamCaptureModeRelaxed, "the mode is not valid");
    *mode = exchange_thread_mode(*mode);
    return cudaSuccess;
}
