/* Events. Each is the point in a stream, or the mark in a capture, at which it was last recorded. */
#include "cudart/errors.h"
#include "device/clock.h"
#include "graph/capture.h"
#include "graph/rules.h"

#include <stdlib.h>

struct CUevent_st {
    struct CUevent_st *next;
    int gpu;
    unsigned flags;
    struct point point;
    uint64_t latest_record;
    uint64_t nanoseconds;
    uint64_t serial;      /* by which a graph's nodes know it */
    struct mark mark;     /* if the last record was captured; it then replaces the point */
    uint64_t external_in; /* the capture that last made a record node of it */
};

static cudaEvent_t events;
static uint64_t events_made, records;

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
    **event = (struct CUevent_st){.next = events, .gpu = gpu, .flags = flags, .serial = ++events_made};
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

static void enqueue_record(cudaStream_t stream, cudaEvent_t event) {
    uint64_t *record = simulated_allocate(sizeof *record);
    *record = event->latest_record = ++records;
    event->mark = (struct mark){0};
    event->external_in = 0;
    event->point =
        simulated_enqueue_untimed(stream, event->flags & cudaEventDisableTiming ? NULL : stamp, record);
}

/* Takes a node's payload. NULL, with a sticky error, if its event is gone. */
static cudaEvent_t event_of_node(void *payload) {
    uint64_t serial = *(uint64_t *)payload;
    free(payload);
    for (cudaEvent_t event = events; event; event = event->next)
        if (event->serial == serial)
            return event;
    simulated_stick(REFUSE(cudaErrorLaunchFailure, "cudaGraphLaunch: an event of the graph was destroyed"));
    return NULL;
}

static void issue_record(cudaStream_t stream, void *payload) {
    cudaEvent_t event = event_of_node(payload);
    if (event)
        enqueue_record(stream, event);
}

static void issue_wait(cudaStream_t stream, void *payload) {
    cudaEvent_t event = event_of_node(payload);
    if (event)
        queue_event_wait(stream, event->point);
}

static cudaError_t add_node(const char *call, cudaStream_t stream, cudaEvent_t event,
                            void (*issue)(cudaStream_t, void *)) {
    if (!stream->capture)
        return REFUSE(cudaErrorIllegalState, "%s: the external flag needs a stream that is capturing", call);
    uint64_t *serial = simulated_allocate(sizeof *serial);
    *serial = event->serial;
    return simulated_submit(call, stream, (struct task){issue, serial, sizeof *serial, NULL}, NULL, 0);
}

static cudaError_t record_event(const char *call, cudaEvent_t event, cudaStream_t stream, bool external) {
    int gpu;
    TRY(simulated_context(&gpu));
    TRY(simulated_stream_on(call, gpu, &stream));
    TRY(check(call, event));
    if (event->gpu != gpu)
        return REFUSE(cudaErrorInvalidResourceHandle, "%s: the event belongs to another device", call);
    TRY(simulated_check_work(call, stream));
    if (external) {
        TRY(add_node(call, stream, event, issue_record));
        event->external_in = stream->capture->id;
    } else if (stream->capture) {
        event->mark = simulated_capture_mark(stream);
        event->external_in = 0;
    } else {
        enqueue_record(stream, event);
    }
    return simulated_sticky_error();
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    ENTER();
    return remember(record_event(__func__, event, stream, false));
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned int flags) {
    ENTER();
    REQUIRE(flags <= cudaEventRecordExternal, "the flags are not valid");
    return remember(record_event(__func__, event, stream, flags == cudaEventRecordExternal));
}

static cudaError_t refuse_ended_mark(const char *call) {
    return REFUSE(cudaErrorInvalidValue,
                  "%s: the event's last record was in a capture that has ended; record it again", call);
}

/* For a wait that involves a capture, on the stream's side or on the event's. */
static cudaError_t capture_wait(const char *call, cudaStream_t stream, cudaEvent_t event) {
    struct capture *external = capture_find(event->external_in);
    if (!external && capture_find(event->mark.capture))
        return simulated_capture_wait(call, stream, event->mark);
    /* An event that was never recorded stands for no work, so nothing crosses the border. */
    if (!external && !event->mark.capture && !event->latest_record)
        return cudaSuccess;
    if (stream->capture)
        stream->capture->invalidated = true;
    if (external)
        return capture_invalidate(
            external, REFUSE(cudaErrorStreamCaptureIsolation,
                             "%s: an external record cannot order the streams of its capture", call));
    if (event->mark.capture)
        return refuse_ended_mark(call);
    return REFUSE(cudaErrorStreamCaptureIsolation,
                  "%s: a capturing stream needs cudaEventWaitExternal to wait for work outside its capture",
                  call);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags) {
    ENTER();
    REQUIRE(flags <= cudaEventWaitExternal, "the flags are not valid");
    int gpu;
    TRY(simulated_context(&gpu));
    TRY(simulated_stream_on(__func__, gpu, &stream));
    TRY(check(__func__, event));
    TRY(simulated_check_work(__func__, stream));
    if (flags == cudaEventWaitExternal)
        TRY(add_node(__func__, stream, event, issue_wait));
    else if (stream->capture || event->mark.capture || capture_find(event->external_in))
        TRY(capture_wait(__func__, stream, event));
    else
        queue_event_wait(stream, event->point);
    return remember(simulated_sticky_error());
}

static cudaError_t check_query(const char *call, cudaEvent_t event) {
    TRY(check(call, event));
    struct capture *capture = capture_find(event->external_in ? event->external_in : event->mark.capture);
    if (capture)
        return capture_invalidate(
            capture,
            REFUSE(cudaErrorCapturedEvent, "%s: the event was last recorded in a capture in progress", call));
    return event->mark.capture ? refuse_ended_mark(call) : simulated_check_unsafe(call);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    ENTER();
    TRY(check_query(__func__, event));
    bool finished = simulated_poll(event->point);
    TRY(simulated_sticky_error());
    return finished ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    ENTER();
    TRY(check_query(__func__, event));
    simulated_count(COUNT_SYNCHRONIZATIONS);
    return remember(simulated_wait(event->point));
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
    ENTER();
    REQUIRE(ms, "the result is NULL");
    TRY(check_query(__func__, start));
    TRY(check_query(__func__, end));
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
