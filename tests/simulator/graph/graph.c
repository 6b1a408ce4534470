#include "graph/graph.h"

#include "device/memory.h"

#include <stdlib.h>
#include <string.h>

/* By serial number, since a later allocation may have the same address. */
struct memory_use {
    struct memory_use *next;
    const char *call;
    const void *address;
    uint64_t serial;
};

struct graph *graph_create(void) {
    struct graph *graph = simulated_allocate(sizeof *graph);
    graph->references = 1;
    return graph;
}

void graph_release(struct graph *graph) {
    if (--graph->references)
        return;
    for (size_t index = 0; index < graph->step_count; index++) {
        const struct task *task = &graph->steps[index].task;
        if (task->release)
            task->release(task->payload);
        free(task->payload);
    }
    while (graph->uses) {
        struct memory_use *use = graph->uses;
        graph->uses = use->next;
        free(use);
    }
    free(graph->steps);
    free(graph);
}

size_t graph_add(struct graph *graph, struct step step) {
    if (graph->step_count == graph->step_room) {
        graph->step_room = 2 * graph->step_room + 16;
        struct step *steps = simulated_allocate(graph->step_room * sizeof *steps);
        if (graph->steps)
            memcpy(steps, graph->steps, graph->step_count * sizeof *steps);
        free(graph->steps);
        graph->steps = steps;
    }
    graph->steps[graph->step_count] = step;
    return graph->step_count++;
}

bool graph_is_joined(const struct graph *graph) {
    /* Backwards, so that a lane's count is final by the time its steps are looked at. */
    size_t followed[MAX_LANES] = {SIZE_MAX};
    for (size_t index = graph->step_count; index--;) {
        const struct step *step = &graph->steps[index];
        if (index >= followed[step->lane]) {
            if (step->kind == STEP_NODE)
                return false;
        } else if (step->kind == STEP_WAIT && followed[graph->steps[step->after].lane] <= step->after) {
            followed[graph->steps[step->after].lane] = step->after + 1;
        }
    }
    for (int lane = 0; lane < graph->lane_count; lane++)
        if (!followed[lane])
            return false;
    return true;
}

void graph_note_use(struct graph *graph, const char *call, const void *address) {
    const struct allocation *allocation = address ? memory_find(address) : NULL;
    if (!allocation)
        return;
    struct memory_use **link = &graph->uses;
    for (; *link; link = &(*link)->next)
        if ((*link)->serial == allocation->serial)
            return;
    *link = simulated_allocate(sizeof **link);
    **link = (struct memory_use){NULL, call, address, allocation->serial};
}

const char *graph_user_of_freed_memory(const struct graph *graph) {
    for (const struct memory_use *use = graph->uses; use; use = use->next) {
        const struct allocation *allocation = memory_find(use->address);
        if (!allocation || allocation->freed || allocation->serial != use->serial)
            return use->call;
    }
    return NULL;
}
