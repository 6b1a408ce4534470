/* The runtime's stream calls. Priorities are kept and ignored: they promise no order. */
#include "cudart/errors.h"
#include "device/queue.h"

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

/* A stream can be asked about from any device, and without making a context on the current one. */
static cudaError_t find(const char *call, cudaStream_t *stream) {
    int gpu = NO_GPU;
    TRY(is_built_in(*stream) ? simulated_context(&gpu) : simulated_sticky_error());
    return stream_find(call, gpu, stream);
}

cudaError_t cudaStreamGetFlags(cudaStream_t hStream, unsigned int *flags) {
    ENTER();
    REQUIRE(flags, "the result is NULL");
    TRY(find(__func__, &hStream));
    *flags = hStream->flags;
    return cudaSuccess;
}

cudaError_t cudaStreamGetPriority(cudaStream_t hStream, int *priority) {
    ENTER();
    REQUIRE(priority, "the result is NULL");
    TRY(find(__func__, &hStream));
    *priority = hStream->priority;
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    ENTER();
    TRY(find(__func__, &stream));
    bool finished = simulated_poll(simulated_stream_end(stream));
    TRY(simulated_sticky_error());
    return finished ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    ENTER();
    TRY(find(__func__, &stream));
    simulated_count(COUNT_SYNCHRONIZATIONS);
    return remember(simulated_wait(simulated_stream_end(stream)));
}

/* Work already queued still runs. */
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    ENTER();
    if (is_built_in(stream))
        return remember(
            REFUSE(cudaErrorInvalidResourceHandle, "%s: a default stream cannot be destroyed", __func__));
    TRY(find(__func__, &stream));
    stream->destroyed = true;
    return cudaSuccess;
}
