#include "device/queue.h"

#include "device/clock.h"

#include <limits.h>
#include <stdlib.h>

/* How much work a blocked launch runs before it looks for room again. */
enum { ROUND_WHILE_FULL = 32 };

struct work {
    struct work *next;
    struct point after;
    work_function *run;
    void *payload;
    bool takes_room, takes_time;
};

static cudaStream_t streams;
static cudaStream_t default_streams[MAX_GPUS];
static unsigned pending[MAX_GPUS];

cudaStream_t stream_create(int gpu, unsigned flags, int priority) {
    cudaStream_t stream = simulated_allocate(sizeof *stream);
    *stream = (struct CUstream_st){.next = streams, .gpu = gpu, .flags = flags, .priority = priority};
    streams = stream;
    return stream;
}

static cudaStream_t default_stream(int gpu) {
    if (!default_streams[gpu])
        default_streams[gpu] = stream_create(gpu, cudaStreamDefault, 0);
    return default_streams[gpu];
}

bool stream_is_legacy(cudaStream_t stream) {
    return stream == default_streams[stream->gpu];
}

cudaError_t stream_find(const char *call, int gpu, cudaStream_t *stream) {
    static _Thread_local cudaStream_t of_thread[MAX_GPUS];
    if (!*stream || *stream == cudaStreamLegacy) {
        *stream = default_stream(gpu);
    } else if (*stream == cudaStreamPerThread) {
        if (!of_thread[gpu])
            of_thread[gpu] = stream_create(gpu, cudaStreamDefault, 0);
        *stream = of_thread[gpu];
    }
    for (cudaStream_t known = streams; known; known = known->next)
        if (known == *stream && !known->destroyed)
            return cudaSuccess;
    return REFUSE(cudaErrorInvalidResourceHandle, "%s: the stream was destroyed or never made", call);
}

cudaError_t simulated_stream_on(const char *call, int gpu, cudaStream_t *stream) {
    cudaError_t error = stream_find(call, gpu, stream);
    if (!error && (*stream)->gpu != gpu)
        return REFUSE(cudaErrorInvalidResourceHandle, "%s: the stream belongs to another device", call);
    return error;
}

bool simulated_reached(struct point point) {
    return !point.stream || point.stream->finished >= point.count;
}

static bool can_run(cudaStream_t stream) {
    return stream->head && stream->luck && simulated_reached(stream->head->after);
}

/* The stream that holds up the goal, if it can run. */
static cudaStream_t needed_stream(struct point goal) {
    cudaStream_t stream = goal.stream;
    while (!simulated_reached(stream->head->after))
        stream = stream->head->after.stream;
    return can_run(stream) ? stream : NULL;
}

static cudaStream_t luckiest_stream(void) {
    cudaStream_t best = NULL;
    for (cudaStream_t stream = streams; stream; stream = stream->next)
        if (can_run(stream) && (!best || stream->luck > best->luck))
            best = stream;
    return best;
}

static enum progress run_head(cudaStream_t stream) {
    struct work *work = stream->head;
    uint64_t start = clock_read(stream->gpu);
    enum progress progress = work->run ? work->run(work->payload) : WORK_DONE;
    if (progress != WORK_DONE) {
        stream->luck = 0;
        return progress;
    }
    if (work->takes_time)
        clock_charge(stream->gpu, start);
    stream->head = work->next;
    stream->finished++;
    pending[stream->gpu] -= work->takes_room;
    free(work->payload);
    free(work);
    return WORK_DONE;
}

/* One round, which ends at the goal if there is one. Either the goal's own work goes first, so that a
 * producer nobody waited for is left behind, or the streams race in a drawn order, so that a writer may
 * overtake a reader. Returns whether anything moved. */
static bool run_round(struct point goal, unsigned budget) {
    for (cudaStream_t stream = streams; stream; stream = stream->next)
        if (stream->head)
            stream->luck = 1 + simulated_choose(1U << 20);
    bool only_needed = goal.stream && simulated_choose(2);
    bool moved = false;
    for (; budget && !simulated_sticky_error() && !(goal.stream && simulated_reached(goal)); budget--) {
        cudaStream_t stream = only_needed ? needed_stream(goal) : NULL;
        if (!stream)
            stream = luckiest_stream();
        if (!stream)
            break;
        moved |= run_head(stream) != WORK_BLOCKED;
    }
    return moved;
}

static void append(cudaStream_t stream, struct work content) {
    struct work *work = simulated_allocate(sizeof *work);
    *work = content;
    *(stream->head ? &stream->tail->next : &stream->head) = work;
    stream->tail = work;
    stream->queued++;
}

static void follow(cudaStream_t stream, cudaStream_t leader, uint64_t *seen) {
    if (leader->head && *seen < leader->queued)
        append(stream, (struct work){.after = {leader, leader->queued}});
    *seen = leader->queued;
}

/* The default stream and the streams made without cudaStreamNonBlocking wait for each other. */
struct point simulated_stream_end(cudaStream_t stream) {
    cudaStream_t legacy = default_stream(stream->gpu);
    if (stream == legacy) {
        for (cudaStream_t other = streams; other; other = other->next)
            if (other != legacy && other->gpu == stream->gpu && !(other->flags & cudaStreamNonBlocking))
                follow(legacy, other, &other->seen_by_default_stream);
    } else if (!(stream->flags & cudaStreamNonBlocking)) {
        follow(stream, legacy, &stream->seen_of_default_stream);
    }
    return (struct point){stream, stream->queued};
}

void stream_check_unpromised(cudaStream_t stream) {
    if (stream->promised_launches)
        simulated_stick(REFUSE(cudaErrorLaunchFailure, "a stream was used while an NCCL call on it was still "
                                                       "ncclInProgress; poll ncclCommGetAsyncError first"));
}

static struct point enqueue(cudaStream_t stream, struct work work) {
    stream_check_unpromised(stream);
    simulated_stream_end(stream);
    append(stream, work);
    return (struct point){stream, stream->queued};
}

bool simulated_queue_has_room(int gpu) {
    /* After a sticky error nothing runs, and calls fail instead of blocking. */
    return pending[gpu] < simulated_settings()->queue_depth || simulated_sticky_error();
}

static struct point enqueue_when_room(cudaStream_t stream, struct work work) {
    if (stream->in_graph)
        return enqueue(stream, work);
    unsigned fruitless = 0;
    while (!simulated_queue_has_room(stream->gpu)) {
        if (run_round((struct point){0}, ROUND_WHILE_FULL))
            fruitless = 0;
        else
            simulated_pause(fruitless++);
    }
    pending[stream->gpu]++;
    work.takes_room = true;
    return enqueue(stream, work);
}

struct point simulated_enqueue(cudaStream_t stream, work_function *run, void *payload) {
    return enqueue_when_room(stream, (struct work){.run = run, .payload = payload, .takes_time = true});
}

struct point simulated_enqueue_untimed(cudaStream_t stream, work_function *run, void *payload) {
    return enqueue_when_room(stream, (struct work){.run = run, .payload = payload});
}

void queue_event_wait(cudaStream_t stream, struct point point) {
    enqueue_when_room(stream, (struct work){.after = point});
}

void simulated_enqueue_wait(cudaStream_t stream, struct point point) {
    enqueue(stream, (struct work){.after = point});
}

bool simulated_poll(struct point point) {
    /* Even a poll for something finished moves other work: a peer may be waiting for it. */
    bool reached = simulated_reached(point);
    unsigned effort = simulated_choose(3);
    if (effort == 0)
        return reached;
    unsigned budget = effort == 1 || reached ? 1 + simulated_choose(16) : UINT_MAX;
    if (!run_round(reached ? (struct point){0} : point, budget) && !reached)
        simulated_pause(0);
    return simulated_reached(point);
}

cudaError_t simulated_wait(struct point point) {
    unsigned fruitless = 0;
    while (!simulated_reached(point) && !simulated_sticky_error()) {
        if (run_round(point, UINT_MAX))
            fruitless = 0;
        else
            simulated_pause(fruitless++);
    }
    return simulated_sticky_error();
}

cudaError_t queue_drain(int gpu) {
    /* Each stream is the goal in turn, from a drawn start, or the newest would always be favoured. */
    for (cudaStream_t stream = streams; stream; stream = stream->next)
        if (stream->gpu == gpu && stream->head && simulated_choose(2))
            simulated_wait((struct point){stream, stream->queued});
    for (cudaStream_t stream = streams; stream; stream = stream->next)
        if (stream->gpu == gpu)
            simulated_wait((struct point){stream, stream->queued});
    return simulated_sticky_error();
}
