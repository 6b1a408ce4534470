#include "graph/rules.h"

#include "graph/capture.h"

static _Thread_local enum cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

enum cudaStreamCaptureMode exchange_thread_mode(enum cudaStreamCaptureMode mode) {
    enum cudaStreamCaptureMode before = thread_mode;
    thread_mode = mode;
    return before;
}

/* Whether one of the capture's streams is on the GPU and has none of the flags. */
static bool has_stream(const struct capture *capture, int gpu, unsigned without_flags) {
    for (int lane = 0; lane < capture->graph->lane_count; lane++)
        if (capture->streams[lane]->gpu == gpu && !(capture->streams[lane]->flags & without_flags))
            return true;
    return false;
}

static bool invalidate_all_on(int gpu, unsigned without_flags) {
    bool any = false;
    for (struct capture *capture = captures; capture; capture = capture->next)
        if (has_stream(capture, gpu, without_flags))
            any = capture->invalidated = true;
    return any;
}

bool depends_on_a_capture(cudaStream_t stream) {
    for (const struct capture *capture = captures; capture; capture = capture->next)
        if (stream_is_legacy(stream) && has_stream(capture, stream->gpu, cudaStreamNonBlocking))
            return true;
    return false;
}

cudaError_t simulated_check_work(const char *call, cudaStream_t stream) {
    if (stream_is_legacy(stream) && invalidate_all_on(stream->gpu, cudaStreamNonBlocking))
        return REFUSE(cudaErrorStreamCaptureImplicit,
                      "%s: the default stream cannot be used while a blocking stream is capturing", call);
    /* No report: whatever invalidated the capture has made its own. */
    return stream->capture && stream->capture->invalidated ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
}

cudaError_t simulated_check_stream_query(const char *call, cudaStream_t stream) {
    if (stream->capture)
        return capture_invalidate(
            stream->capture, REFUSE(cudaErrorStreamCaptureUnsupported, "%s: the stream is capturing", call));
    cudaError_t error = simulated_check_work(call, stream);
    return error ? error : simulated_check_unsafe(call);
}

cudaError_t check_device_query(const char *call, int gpu) {
    if (invalidate_all_on(gpu, 0))
        return REFUSE(cudaErrorStreamCaptureUnsupported, "%s: a stream of the device is capturing", call);
    return simulated_check_unsafe(call);
}

static bool restricts_this_thread(const struct capture *capture) {
    if (pthread_equal(capture->thread, pthread_self()))
        return thread_mode != cudaStreamCaptureModeRelaxed && capture->mode != cudaStreamCaptureModeRelaxed;
    return thread_mode == cudaStreamCaptureModeGlobal && capture->mode == cudaStreamCaptureModeGlobal;
}

cudaError_t simulated_check_unsafe(const char *call) {
    bool any = false;
    for (struct capture *capture = captures; capture; capture = capture->next)
        if (restricts_this_thread(capture))
            any = capture->invalidated = true;
    if (any)
        return REFUSE(cudaErrorStreamCaptureUnsupported,
                      "%s: the mode of a capture in progress forbids this call in this thread", call);
    return cudaSuccess;
}
