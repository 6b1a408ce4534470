/* What a capture recorded: the host's calls in their order, each in the lane of the stream that took it.
 * A step follows the earlier steps of its lane, and a wait also follows one step of another. */
#ifndef SIMULATED_GRAPH_H
#define SIMULATED_GRAPH_H

#include "device/queue.h"

enum { MAX_LANES = 64 };

/* Work with its arguments frozen, which is either queued at once or kept as a graph's node. */
struct task {
    /* Queues the work and takes the payload. Each launch of a graph gives it a new copy. */
    void (*issue)(cudaStream_t stream, void *payload);
    void *payload;
    size_t bytes;
    void (*release)(const void *payload); /* if any, called when no graph has the node any more */
};

enum step_kind { STEP_NODE, STEP_MARK, STEP_WAIT };

struct step {
    enum step_kind kind;
    int lane;
    struct task task; /* of a node */
    size_t after;     /* the mark that a wait follows */
};

struct graph {
    int references;
    int lane_count, gpus[MAX_LANES]; /* lane 0 is the stream on which the capture began */
    size_t step_count, step_room;
    struct step *steps;
    struct memory_use *uses;
};

struct graph *graph_create(void);
void graph_release(struct graph *graph);
/* Returns the step's index. */
size_t graph_add(struct graph *graph, struct step step);
/* Whether the end of lane 0 follows every node, and something in every lane. */
bool graph_is_joined(const struct graph *graph);

/* Remembers the allocation that holds the address, if one does. `call` must outlive the graph. */
void graph_note_use(struct graph *graph, const char *call, const void *address);
/* The first call that was given memory which has been freed since, or NULL. */
const char *graph_user_of_freed_memory(const struct graph *graph);

#endif
