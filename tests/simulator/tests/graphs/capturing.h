/* What the tests of graphs share. */
#ifndef SIMULATOR_CAPTURING_H
#define SIMULATOR_CAPTURING_H

#include "../harness.h"

static inline void begin(cudaStream_t origin) {
    OK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
}

/* Ends the capture, and keeps only the executable graph. */
static inline cudaGraphExec_t finish(cudaStream_t origin) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamEndCapture(origin, &graph));
    OK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cudaGraphDestroy(graph));
    return executable;
}

static inline void expect_no_graph(cudaStream_t origin, cudaError_t expected) {
    cudaGraph_t graph = (void *)&graph;
    assert_int_equal(cudaStreamEndCapture(origin, &graph), expected);
    assert_null(graph);
}

static inline void order(cudaStream_t first, cudaStream_t second) {
    cudaEvent_t event = mark(first);
    OK(cudaStreamWaitEvent(second, event, 0));
    OK(cudaEventDestroy(event));
}

#endif
