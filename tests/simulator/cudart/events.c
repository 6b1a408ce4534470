/* Events. Each is the point in a stream at which it was last recorded. */
#include "cudart/errors.h"
#include "device/clock.h"
#include "device/queue.h"

#include <stdlib.h>

struct CUevent_st {
    struct CUevent_st *next;
    int gpu;
    unsigned flags;
    struct point point;
    uint64_t latest_record;
    uint64_t nanoseconds;
};

static cudaEvent_t events;
static uint64_t records;

static cudaError_t check(const char *call, cudaEvent_t event) {
    TRY(simulated_sticky_error());
    for (cudaEvent_t known = events; known; known = known->next)
        if (known == event)
            return cudaSuccess;
    return REFUSE(cudaErrorInvalidResourceHandle, "%s: the event was destroyed or never made", call);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags) {
    ENTER();
    REQUIRE(event, "the result is NULL");
    REQUIRE(!(flags & ~(unsigned)(cudaEventBlockingSync | cudaEventDisableTiming)),
            "the flags are not valid");
    int gpu;
    TRY(simulated_context(&gpu));
    *event = simulated_allocate(sizeof **event);
    **event = (struct CUevent_st){.next = events, .gpu = gpu, .flags = flags};
    events = *event;
    return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
    return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    ENTER();
    TRY(check(__func__, event));
    cudaEvent_t *link = &events;
    while (*link != event)
        link = &(*link)->next;
    *link = event->next;
    free(event);
    return cudaSuccess;
}

/* Finds its event by number, since that may be destroyed or recorded again by now. */
static enum progress stamp(void *record) {
    for (cudaEvent_t event = events; event; event = event->next)
        if (event->latest_record == *(uint64_t *)record)
            event->nanoseconds = clock_read(event->gpu);
    return WORK_DONE;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    ENTER();
    int gpu;
    TRY(simulated_context(&gpu));
    TRY(simulated_stream_on(__func__, gpu, &stream));
    TRY(check(__func__, event));
    if (event->gpu != gpu)
        return remember(
            REFUSE(cudaErrorInvalidResourceHandle, "%s: the event belongs to another device", __func__));
    uint64_t *record = simulated_allocate(sizeof *record);
    *record = event->latest_record = ++records;
    event->point =
        simulated_enqueue_untimed(stream, event->flags & cudaEventDisableTiming ? NULL : stamp, record);
    return remember(simulated_sticky_error());
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags) {
    ENTER();
    REQUIRE(flags == cudaEventWaitDefault, "the flags are not valid");
    int gpu;
    TRY(simulated_context(&gpu));
    TRY(simulated_stream_on(__func__, gpu, &stream));
    TRY(check(__func__, event));
    queue_event_wait(stream, event->point);
    return remember(simulated_sticky_error());
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    ENTER();
    TRY(check(__func__, event));
    bool finished = simulated_poll(event->point);
    TRY(simulated_sticky_error());
    return finished ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    ENTER();
    TRY(check(__func__, event));
    simulated_count(COUNT_SYNCHRONIZATIONS);
    return remember(simulated_wait(event->point));
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
    ENTER();
    REQUIRE(ms, "the result is NULL");
    TRY(check(__func__, start));
    TRY(check(__func__, end));
    if (!start->latest_record || !end->latest_record ||
        (start->flags | end->flags) & cudaEventDisableTiming || start->gpu != end->gpu)
        return remember(REFUSE(cudaErrorInvalidResourceHandle,
                               "%s: both events must be recorded, with timing, on one device", __func__));
    if (!simulated_reached(start->point) || !simulated_reached(end->point)) {
        simulated_poll(simulated_reached(end->point) ? start->point : end->point);
        return cudaErrorNotReady;
    }
    *ms = (float)((double)(int64_t)(end->nanoseconds - start->nanoseconds) / 1e6);
    return cudaSuccess;
}
