/* Copies and fills. Each waits as little as the documented synchronisation behaviour allows. */
#include "cudart/errors.h"
#include "device/memory.h"
#include "graph/capture.h"
#include "graph/rules.h"

#include <string.h>

enum place { PAGEABLE, PINNED, DEVICE };

struct copy {
    int gpu;
    char *target;
    const char *source;
    size_t target_pitch, source_pitch, width, height;
    char staged[];
};

struct fill {
    int gpu;
    void *target;
    int value;
    size_t bytes;
};

static enum place place_of(const void *pointer) {
    const struct allocation *allocation = memory_find(pointer);
    return !allocation ? PAGEABLE : allocation->gpu == NO_GPU ? PINNED : DEVICE;
}

static enum progress run_copy(void *payload) {
    const struct copy *copy = payload;
    simulated_memory_open(copy->gpu);
    for (size_t row = 0; row < copy->height; row++)
        memcpy(copy->target + row * copy->target_pitch, copy->source + row * copy->source_pitch, copy->width);
    return WORK_DONE;
}

static size_t extent(const struct copy *copy, size_t pitch) {
    size_t bytes;
    if (__builtin_mul_overflow(copy->height - 1, pitch, &bytes) ||
        __builtin_add_overflow(bytes, copy->width, &bytes))
        return SIZE_MAX;
    return bytes;
}

static cudaError_t check_side(const char *call, const char *side, int gpu, const void *start, size_t bytes) {
    const char *reason = start ? NULL : "is NULL";
    if (start && place_of(start) != PAGEABLE)
        reason = simulated_unreachable(gpu, start, bytes);
    return reason ? REFUSE(cudaErrorInvalidValue, "%s: the %s %s", call, side, reason) : cudaSuccess;
}

/* Row by row, since two column ranges of one matrix interleave without sharing a byte. */
static bool overlaps(const struct copy *copy) {
    for (size_t to = 0, from = 0; to < copy->height && from < copy->height;) {
        const char *target = copy->target + to * copy->target_pitch;
        const char *source = copy->source + from * copy->source_pitch;
        if (ranges_overlap(target, copy->width, source, copy->width))
            return true;
        if ((uintptr_t)target < (uintptr_t)source)
            to++;
        else
            from++;
    }
    return false;
}

static cudaError_t check_copy(const char *call, const struct copy *copy, enum cudaMemcpyKind kind) {
    if (copy->width > copy->target_pitch || copy->width > copy->source_pitch)
        return REFUSE(cudaErrorInvalidPitchValue, "%s: the width exceeds a pitch", call);
    TRY(check_side(call, "target", copy->gpu, copy->target, extent(copy, copy->target_pitch)));
    TRY(check_side(call, "source", copy->gpu, copy->source, extent(copy, copy->source_pitch)));
    static const enum cudaMemcpyKind directions[2][2] = {{cudaMemcpyHostToHost, cudaMemcpyHostToDevice},
                                                         {cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice}};
    if ((unsigned)kind > cudaMemcpyDefault)
        return REFUSE(cudaErrorInvalidMemcpyDirection, "%s: there is no such direction", call);
    if (kind != cudaMemcpyDefault &&
        kind != directions[place_of(copy->source) == DEVICE][place_of(copy->target) == DEVICE])
        return REFUSE(cudaErrorInvalidValue, "%s: the direction does not fit the pointers", call);
    if (overlaps(copy))
        return REFUSE(cudaErrorInvalidValue, "%s: the source and the target overlap", call);
    return cudaSuccess;
}

static struct point enqueue_copy(cudaStream_t stream, const struct copy *copy, bool stage) {
    struct copy *queued = simulated_allocate(sizeof *queued + (stage ? copy->width * copy->height : 0));
    *queued = *copy;
    if (stage) {
        for (size_t row = 0; row < copy->height; row++)
            memcpy(queued->staged + row * copy->width, copy->source + row * copy->source_pitch, copy->width);
        queued->source = queued->staged;
        queued->source_pitch = copy->width;
    }
    return simulated_enqueue(stream, run_copy, queued);
}

static void issue_copy(cudaStream_t stream, void *payload) {
    simulated_enqueue(stream, run_copy, payload);
}

/* Even pageable memory is not staged: each launch uses whatever then lies at the address. */
static cudaError_t capture_copy(const char *call, cudaStream_t stream, const struct copy *copy) {
    struct copy *node = simulated_allocate(sizeof *node);
    *node = *copy;
    return simulated_submit(call, stream, (struct task){issue_copy, node, sizeof *node, NULL},
                            (const void *[]){copy->target, copy->source}, 2);
}

static cudaError_t check_captures(const char *call, cudaStream_t stream, bool asynchronous) {
    return asynchronous ? simulated_check_work(call, stream) : simulated_check_stream_query(call, stream);
}

static cudaError_t start_copy(const char *call, struct copy *copy, enum cudaMemcpyKind kind,
                              cudaStream_t stream, bool asynchronous) {
    TRY(simulated_context(&copy->gpu));
    TRY(simulated_stream_on(call, copy->gpu, &stream));
    TRY(check_captures(call, stream, asynchronous));
    if (!copy->width || !copy->height)
        return cudaSuccess;
    TRY(check_copy(call, copy, kind));
    if (stream->capture)
        return capture_copy(call, stream, copy);
    enum place from = place_of(copy->source), to = place_of(copy->target);
    bool host_only = from != DEVICE && to != DEVICE, pageable = from == PAGEABLE || to == PAGEABLE;
    bool may_block = asynchronous ? pageable || host_only : from != DEVICE || to != DEVICE;
    if (may_block)
        simulated_count(COUNT_SYNCHRONIZATIONS);

    /* A plain copy from pageable memory returns once the data is staged, not once it has landed. */
    if (!asynchronous && from == PAGEABLE && to == DEVICE) {
        TRY(simulated_wait(simulated_stream_end(stream)));
        enqueue_copy(stream, copy, true);
        return cudaSuccess;
    }
    struct point end = enqueue_copy(stream, copy, false);
    bool blocks = may_block && (!asynchronous || host_only || simulated_choose(4) == 0);
    return blocks ? simulated_wait(end) : simulated_sticky_error();
}

cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind) {
    ENTER();
    struct copy copy = {NO_GPU, dst, src, count, count, count, 1};
    return remember(start_copy(__func__, &copy, kind, NULL, false));
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    ENTER();
    struct copy copy = {NO_GPU, dst, src, count, count, count, 1};
    return remember(start_copy(__func__, &copy, kind, stream, true));
}

cudaError_t cudaMemcpy2D(void *dst, size_t dpitch, const void *src, size_t spitch, size_t width,
                         size_t height, enum cudaMemcpyKind kind) {
    ENTER();
    struct copy copy = {NO_GPU, dst, src, dpitch, spitch, width, height};
    return remember(start_copy(__func__, &copy, kind, NULL, false));
}

cudaError_t cudaMemcpy2DAsync(void *dst, size_t dpitch, const void *src, size_t spitch, size_t width,
                              size_t height, enum cudaMemcpyKind kind, cudaStream_t stream) {
    ENTER();
    struct copy copy = {NO_GPU, dst, src, dpitch, spitch, width, height};
    return remember(start_copy(__func__, &copy, kind, stream, true));
}

static enum progress run_fill(void *payload) {
    const struct fill *fill = payload;
    simulated_memory_open(fill->gpu);
    memset(fill->target, fill->value, fill->bytes);
    return WORK_DONE;
}

static void issue_fill(cudaStream_t stream, void *payload) {
    simulated_enqueue(stream, run_fill, payload);
}

static cudaError_t start_fill(const char *call, struct fill fill, cudaStream_t stream, bool asynchronous) {
    TRY(simulated_context(&fill.gpu));
    TRY(simulated_stream_on(call, fill.gpu, &stream));
    TRY(check_captures(call, stream, asynchronous));
    if (!fill.bytes)
        return cudaSuccess;
    const char *reason = simulated_unreachable(fill.gpu, fill.target, fill.bytes);
    if (reason)
        return REFUSE(cudaErrorInvalidValue, "%s: the target %s", call, reason);
    struct fill *queued = simulated_allocate(sizeof *queued);
    *queued = fill;
    TRY(simulated_submit(call, stream, (struct task){issue_fill, queued, sizeof fill, NULL},
                         (const void *[]){fill.target}, 1));
    if (asynchronous || place_of(fill.target) == DEVICE)
        return simulated_sticky_error();
    simulated_count(COUNT_SYNCHRONIZATIONS);
    return simulated_wait((struct point){stream, stream->queued});
}

cudaError_t cudaMemset(void *devPtr, int value, size_t count) {
    ENTER();
    return remember(start_fill(__func__, (struct fill){NO_GPU, devPtr, value, count}, NULL, false));
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    ENTER();
    return remember(start_fill(__func__, (struct fill){NO_GPU, devPtr, value, count}, stream, true));
}
