#include "graph/replay.h"

#include <stdlib.h>
#include <string.h>

/* Lanes are used again, because streams are never freed and each one slows the scheduler. */
static struct spare {
    struct spare *next;
    cudaStream_t lane;
} * spares;

static cudaStream_t take_lane(int gpu) {
    for (struct spare **link = &spares; *link; link = &(*link)->next) {
        struct spare *spare = *link;
        cudaStream_t lane = spare->lane;
        if (lane->gpu == gpu && !lane->head) {
            *link = spare->next;
            free(spare);
            return lane;
        }
    }
    cudaStream_t lane = stream_create(gpu, cudaStreamNonBlocking, 0);
    lane->in_graph = true;
    return lane;
}

struct replay *replay_create(struct graph *graph) {
    struct replay *replay = simulated_allocate(sizeof *replay);
    replay->graph = graph;
    graph->references++;
    for (int lane = 0; lane < graph->lane_count; lane++)
        replay->lanes[lane] = take_lane(graph->gpus[lane]);
    return replay;
}

void replay_destroy(struct replay *replay) {
    for (int lane = 0; lane < replay->graph->lane_count; lane++) {
        struct spare *spare = simulated_allocate(sizeof *spare);
        *spare = (struct spare){spares, replay->lanes[lane]};
        spares = spare;
    }
    graph_release(replay->graph);
    free(replay);
}

void replay_launch(struct replay *replay, cudaStream_t stream) {
    const struct graph *graph = replay->graph;
    /* The other lanes fork from this one and join it, so it also orders one launch after another. */
    cudaStream_t origin = replay->lanes[0];
    simulated_enqueue_wait(origin, simulated_stream_end(stream));

    struct point *marks = simulated_allocate(graph->step_count * sizeof *marks);
    for (size_t index = 0; index < graph->step_count; index++) {
        const struct step *step = &graph->steps[index];
        const struct task *task = &step->task;
        cudaStream_t lane = replay->lanes[step->lane];
        if (step->kind == STEP_NODE)
            task->issue(lane, memcpy(simulated_allocate(task->bytes), task->payload, task->bytes));
        else if (step->kind == STEP_MARK)
            marks[index] = simulated_stream_end(lane);
        else
            simulated_enqueue_wait(lane, marks[step->after]);
    }
    free(marks);
    simulated_enqueue_wait(stream, simulated_stream_end(origin));
}
