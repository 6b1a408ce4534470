/* The runtime's stream calls. Priorities are kept and ignored: they promise no order. */
#include "cudart/streams.h"

#include "cudart/errors.h"
#include "graph/capture.h"
#include "graph/rules.h"

enum { LEAST_PRIORITY = 0, GREATEST_PRIORITY = -5 };

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
    ENTER();
    int gpu;
    TRY(simulated_context(&gpu));
    if (leastPriority)
        *leastPriority = LEAST_PRIORITY;
    if (greatestPriority)
        *greatestPriority = GREATEST_PRIORITY;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned int flags, int priority) {
    ENTER();
    REQUIRE(pStream, "the result is NULL");
    REQUIRE(!(flags & ~(unsigned)cudaStreamNonBlocking), "the flags are not valid");
    int gpu;
    TRY(simulated_context(&gpu));
    priority = priority > LEAST_PRIORITY ? LEAST_PRIORITY : priority;
    *pStream = stream_create(gpu, flags, priority < GREATEST_PRIORITY ? GREATEST_PRIORITY : priority);
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned int flags) {
    return cudaStreamCreateWithPriority(pStream, flags, LEAST_PRIORITY);
}

cudaError_t cudaStreamCreate(cudaStream_t *pStream) {
    return cudaStreamCreateWithFlags(pStream, cudaStreamDefault);
}

static bool is_built_in(cudaStream_t stream) {
    return !stream || stream == cudaStreamLegacy || stream == cudaStreamPerThread;
}

cudaError_t stream_of_any_device(const char *call, cudaStream_t *stream) {
    int gpu = NO_GPU;
    TRY(is_built_in(*stream) ? simulated_context(&gpu) : simulated_sticky_error());
    return stream_find(call, gpu, stream);
}

cudaError_t cudaStreamGetFlags(cudaStream_t hStream, unsigned int *flags) {
    ENTER();
    REQUIRE(flags, "the result is NULL");
    TRY(stream_of_any_device(__func__, &hStream));
    *flags = hStream->flags;
    return cudaSuccess;
}

cudaError_t cudaStreamGetPriority(cudaStream_t hStream, int *priority) {
    ENTER();
    REQUIRE(priority, "the result is NULL");
    TRY(stream_of_any_device(__func__, &hStream));
    *priority = hStream->priority;
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    ENTER();
    TRY(stream_of_any_device(__func__, &stream));
    TRY(simulated_check_stream_query(__func__, stream));
    bool finished = simulated_poll(simulated_stream_end(stream));
    TRY(simulated_sticky_error());
    return finished ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    ENTER();
    TRY(stream_of_any_device(__func__, &stream));
    TRY(simulated_check_stream_query(__func__, stream));
    simulated_count(COUNT_SYNCHRONIZATIONS);
    return remember(simulated_wait(simulated_stream_end(stream)));
}

/* Work already queued still runs. */
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    ENTER();
    if (is_built_in(stream))
        return remember(
            REFUSE(cudaErrorInvalidResourceHandle, "%s: a default stream cannot be destroyed", __func__));
    TRY(stream_of_any_device(__func__, &stream));
    if (stream->capture && stream == stream->capture->streams[0])
        return remember(capture_invalidate(stream->capture,
                                           REFUSE(cudaErrorStreamCaptureUnsupported,
                                                  "%s: the stream's capture must be ended first", __func__)));
    stream->destroyed = true;
    return cudaSuccess;
}
