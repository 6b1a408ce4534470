/* Streams, and the scheduler that runs their work: only when the host waits, polls or finds the queue full,
 * and then in a seeded order that respects nothing but the dependencies that CUDA promises. */
#ifndef SIMULATED_QUEUE_H
#define SIMULATED_QUEUE_H

#include "device/process.h"

enum progress { WORK_DONE, WORK_MOVED, WORK_BLOCKED };
typedef enum progress work_function(void *payload);

/* Kept after it is destroyed, since events may still point into it. */
struct CUstream_st {
    struct CUstream_st *next;
    struct work *head, *tail;
    uint64_t queued, finished;
    int gpu;
    unsigned flags;
    int priority;
    bool destroyed;
    int promised_launches; /* NCCL calls that returned ncclInProgress and are not queued yet */
    uint64_t seen_by_default_stream, seen_of_default_stream;
    struct capture *capture; /* that takes its work instead of the queue, or NULL */
    int lane;                /* in that capture */
    bool in_graph;           /* a lane of an executable graph, whose work takes no room */
    unsigned luck;           /* the scheduler's preference in this round; 0 once its work has blocked */
};

/* The moment at which a stream has finished `count` pieces of work. With no stream, it is long past. */
struct point {
    cudaStream_t stream;
    uint64_t count;
};

cudaStream_t stream_create(int gpu, unsigned flags, int priority);
/* Turns a handle into a live stream of any device; the default stream is that of `gpu`. */
cudaError_t stream_find(const char *call, int gpu, cudaStream_t *stream);
/* The same, for a call that queues work, which needs a stream of `gpu`. */
cudaError_t simulated_stream_on(const char *call, int gpu, cudaStream_t *stream);
bool stream_is_legacy(cudaStream_t stream);
/* Sets a sticky error if an NCCL call is yet to reach the stream. */
void stream_check_unpromised(cudaStream_t stream);

bool simulated_queue_has_room(int gpu);
/* Takes the payload, and frees it once `run` has returned WORK_DONE. Until then `run` is called again.
 * Blocks the host, with the lock let go at times, while the GPU's queue is full. */
struct point simulated_enqueue(cudaStream_t stream, work_function *run, void *payload);
/* The same for what is not charged to the GPU's clock: an event's record, or NCCL's waiting for peers. */
struct point simulated_enqueue_untimed(cudaStream_t stream, work_function *run, void *payload);
/* A wait that the program asked for, which takes room like other work. */
void queue_event_wait(cudaStream_t stream, struct point point);
/* A wait that is part of a library's launch, which takes none. */
void simulated_enqueue_wait(cudaStream_t stream, struct point point);
/* The point after all that new work on the stream would have to follow. */
struct point simulated_stream_end(cudaStream_t stream);
bool simulated_reached(struct point point);

/* Runs a seeded amount of work, perhaps none, and says whether the point is reached. */
bool simulated_poll(struct point point);
/* These block the host, and fail only with the sticky error. */
cudaError_t simulated_wait(struct point point);
cudaError_t queue_drain(int gpu);

#endif
