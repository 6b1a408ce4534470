#include "graph/capture.h"

#include "graph/rules.h"

#include <stdlib.h>

struct capture *captures;

static void add_lane(struct capture *capture, cudaStream_t stream) {
    stream->capture = capture;
    stream->lane = capture->graph->lane_count++;
    capture->streams[stream->lane] = stream;
    capture->graph->gpus[stream->lane] = stream->gpu;
}

void capture_begin(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    static uint64_t begun;
    struct capture *capture = simulated_allocate(sizeof *capture);
    *capture = (struct capture){
        .next = captures, .id = ++begun, .mode = mode, .thread = pthread_self(), .graph = graph_create()};
    captures = capture;
    add_lane(capture, stream);
}

struct graph *capture_end(struct capture *capture) {
    struct graph *graph = capture->graph;
    for (int lane = 0; lane < graph->lane_count; lane++)
        capture->streams[lane]->capture = NULL;
    struct capture **link = &captures;
    while (*link != capture)
        link = &(*link)->next;
    *link = capture->next;
    free(capture);
    return graph;
}

struct capture *capture_find(uint64_t id) {
    struct capture *capture = captures;
    while (capture && capture->id != id)
        capture = capture->next;
    return capture;
}

bool capture_fails_at(enum graph_failure stage, int gpu) {
    const struct settings *settings = simulated_settings();
    return settings->graph_failure == stage &&
           (settings->graph_failure_gpu == NO_GPU || settings->graph_failure_gpu == gpu);
}

static size_t add_step(cudaStream_t stream, struct step step) {
    stream_check_unpromised(stream);
    step.lane = stream->lane;
    return graph_add(stream->capture->graph, step);
}

cudaError_t simulated_submit(const char *call, cudaStream_t stream, struct task task,
                             const void *const *addresses, size_t address_count) {
    struct capture *capture = stream->capture;
    if (capture && ++capture->nodes == 2 && capture_fails_at(GRAPHS_FAIL_MIDWAY, stream->gpu))
        capture->invalidated = true;
    cudaError_t error = simulated_check_work(call, stream);
    if (error) {
        free(task.payload);
        return error;
    }
    if (capture) {
        add_step(stream, (struct step){.kind = STEP_NODE, .task = task});
        for (size_t index = 0; index < address_count; index++)
            graph_note_use(capture->graph, call, addresses[index]);
    } else {
        task.issue(stream, task.payload);
    }
    return cudaSuccess;
}

struct mark simulated_capture_mark(cudaStream_t stream) {
    return (struct mark){stream->capture->id, add_step(stream, (struct step){.kind = STEP_MARK})};
}

static cudaError_t join(const char *call, cudaStream_t stream, struct capture *capture) {
    if (stream->capture) {
        stream->capture->invalidated = true;
        return REFUSE(cudaErrorStreamCaptureMerge, "%s: the wait would merge two captures", call);
    }
    if (stream_is_legacy(stream))
        return REFUSE(cudaErrorStreamCaptureImplicit, "%s: the default stream cannot join a capture", call);
    if (capture->graph->lane_count == MAX_LANES)
        return REFUSE(cudaErrorNotSupported, "%s: a simulated capture has at most 64 streams", call);
    add_lane(capture, stream);
    return cudaSuccess;
}

cudaError_t simulated_capture_wait(const char *call, cudaStream_t stream, struct mark mark) {
    struct capture *capture = capture_find(mark.capture);
    if (capture->invalidated)
        return cudaErrorStreamCaptureInvalidated;
    cudaError_t error = stream->capture == capture ? cudaSuccess : join(call, stream, capture);
    if (error)
        return capture_invalidate(capture, error);
    add_step(stream, (struct step){.kind = STEP_WAIT, .after = mark.step});
    return cudaSuccess;
}
