/* Captures in progress, and the way by which all work reaches either a stream's queue or its capture. */
#ifndef SIMULATED_CAPTURE_H
#define SIMULATED_CAPTURE_H

#include "graph/graph.h"

#include <pthread.h>

struct capture {
    struct capture *next;
    uint64_t id; /* from 1; what outlives a capture knows it by this */
    enum cudaStreamCaptureMode mode;
    pthread_t thread;
    bool invalidated;
    unsigned nodes;
    cudaStream_t streams[MAX_LANES];
    struct graph *graph;
};

/* A place in a capture, which may have ended. */
struct mark {
    uint64_t capture; /* 0 for none */
    size_t step;
};

/* Those in progress, invalidated or not. */
extern struct capture *captures;

void capture_begin(cudaStream_t stream, enum cudaStreamCaptureMode mode);
/* Frees the capture and lets its streams go. Gives the graph to the caller. */
struct graph *capture_end(struct capture *capture);
/* NULL once it has ended. */
struct capture *capture_find(uint64_t id);

static inline cudaError_t capture_invalidate(struct capture *capture, cudaError_t error) {
    capture->invalidated = true;
    return error;
}

/* Whether SIMULATED_GRAPH_FAILURE names this stage on this GPU. */
bool capture_fails_at(enum graph_failure stage, int gpu);

/* Queues the task or captures it, and takes its payload even on failure. `addresses` are those of the
 * memory that it uses; NULL and pageable ones are passed over. */
cudaError_t simulated_submit(const char *call, cudaStream_t stream, struct task task,
                             const void *const *addresses, size_t address_count);

/* The end of a capturing stream. */
struct mark simulated_capture_mark(cudaStream_t stream);
/* Makes the stream follow a mark of a capture in progress, which it joins if need be. */
cudaError_t simulated_capture_wait(const char *call, cudaStream_t stream, struct mark mark);

#endif
