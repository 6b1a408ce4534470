#include "cudart/graphs.h"

#include "cudart/errors.h"
#include "graph/capture.h"
#include "graph/replay.h"
#include "graph/rules.h"

/* Both are kept, emptied, after they are destroyed, so that a stale handle never names a newer graph. */
struct CUgraph_st {
    struct CUgraph_st *next;
    struct graph *graph;
};

struct CUgraphExec_st {
    struct CUgraphExec_st *next;
    struct replay *replay;
};

static cudaGraph_t graphs;
static cudaGraphExec_t executables;

cudaGraph_t graph_handle_create(struct graph *graph) {
    cudaGraph_t handle = simulated_allocate(sizeof *handle);
    *handle = (struct CUgraph_st){graphs, graph};
    graphs = handle;
    return handle;
}

static cudaError_t check_graph(const char *call, cudaGraph_t handle) {
    for (cudaGraph_t known = graphs; known; known = known->next)
        if (known == handle && known->graph)
            return cudaSuccess;
    return REFUSE(cudaErrorInvalidValue, "%s: the graph was destroyed or never made", call);
}

static cudaError_t check_executable(const char *call, cudaGraphExec_t handle) {
    for (cudaGraphExec_t known = executables; known; known = known->next)
        if (known == handle && known->replay)
            return cudaSuccess;
    return REFUSE(cudaErrorInvalidValue, "%s: the executable graph was destroyed or never made", call);
}

static cudaError_t check_memory(const char *call, const struct graph *graph, cudaError_t error) {
    const char *user = graph_user_of_freed_memory(graph);
    return user ? REFUSE(error, "%s: the graph uses memory that was freed, in %s", call, user) : cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph, unsigned long long flags) {
    ENTER();
    REQUIRE(pGraphExec, "the result is NULL");
    TRY(simulated_sticky_error());
    TRY(check_graph(__func__, graph));
    if (flags & cudaGraphInstantiateFlagDeviceLaunch)
        return remember(REFUSE(cudaErrorNotSupported, "%s: device launch is not simulated", __func__));
    /* Neither has an effect: there are no allocation nodes, and priorities promise no order. */
    unsigned long long valid =
        cudaGraphInstantiateFlagAutoFreeOnLaunch | cudaGraphInstantiateFlagUseNodePriority;
    REQUIRE(!(flags & ~valid), "the flags are not valid");
    TRY(simulated_check_unsafe(__func__));
    TRY(check_memory(__func__, graph->graph, cudaErrorInvalidValue));
    if (capture_fails_at(GRAPHS_FAIL_TO_INSTANTIATE, graph->graph->gpus[0]))
        return remember(cudaErrorNotSupported);
    *pGraphExec = simulated_allocate(sizeof **pGraphExec);
    **pGraphExec = (struct CUgraphExec_st){executables, replay_create(graph->graph)};
    executables = *pGraphExec;
    simulated_count(COUNT_GRAPH_INSTANTIATIONS);
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                          unsigned long long flags) {
    return cudaGraphInstantiate(pGraphExec, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
    ENTER();
    int gpu;
    TRY(simulated_context(&gpu));
    TRY(simulated_stream_on(__func__, gpu, &stream));
    TRY(simulated_check_work(__func__, stream));
    if (stream->capture)
        return remember(
            capture_invalidate(stream->capture, REFUSE(cudaErrorStreamCaptureUnsupported,
                                                       "%s: a graph's launch cannot be captured", __func__)));
    /* The launch's place in the queue comes first, as other threads run while this one waits for it. */
    queue_event_wait(stream, (struct point){0});
    TRY(check_executable(__func__, graphExec));
    const struct graph *graph = graphExec->replay->graph;
    REQUIRE(graph->gpus[0] == gpu, "the graph was captured on another device");
    /* The real runtime would launch regardless, so this error is sticky. */
    TRY(simulated_stick(check_memory(__func__, graph, cudaErrorIllegalAddress)));
    simulated_count(COUNT_GRAPH_LAUNCHES);
    replay_launch(graphExec->replay, stream);
    return remember(simulated_sticky_error());
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    ENTER();
    TRY(check_graph(__func__, graph));
    graph_release(graph->graph);
    graph->graph = NULL;
    return remember(simulated_sticky_error());
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
    ENTER();
    TRY(check_executable(__func__, graphExec));
    TRY(simulated_check_unsafe(__func__));
    replay_destroy(graphExec->replay);
    graphExec->replay = NULL;
    return remember(simulated_sticky_error());
}
