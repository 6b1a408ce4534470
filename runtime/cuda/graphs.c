/* CUDA graphs, by stream capture. */
#include "runtime/cuda/internal.h"

static pt_cuda *cuda_of(const pt_device *device) {
    return device->state;
}

/* Once a capture is invalid, every call in it fails. The step's bookkeeping must still reach its end, so that
 * the step can be queued again plainly. */
pt_status pt_cuda_defer_if_capturing(const pt_device *device, pt_status status) {
    if (status == PT_OK || !device->captured_scalars)
        return status;
    pt_cuda *cuda = cuda_of(device);
    if (!cuda->capture_has_failed)
        cuda->capture_error = pt_phrase_of("%s", pt_error_message());
    cuda->capture_has_failed = true;
    return PT_OK;
}

/* Relaxed, so that a library's own threads and allocations don't invalidate it. */
pt_status pt_cuda_begin_capture(pt_device *device) {
    pt_cuda *cuda = cuda_of(device);
    cuda->capture_has_failed = false;
    PT_TRY(pt_cuda_enter(device));
    return pt_cuda_check(
        device, cudaStreamBeginCapture(cuda->streams[PT_STREAM_COMPUTE], cudaStreamCaptureModeRelaxed),
        "beginning a graph");
}

pt_captured *pt_cuda_end_capture(pt_device *device) {
    pt_cuda *cuda = cuda_of(device);
    cudaGraph_t graph = NULL;
    cudaGraphExec_t runnable = NULL;
    pt_cuda_enter(device);
    pt_cuda_check(device, cudaStreamEndCapture(cuda->streams[PT_STREAM_COMPUTE], &graph), "ending a graph");
    if (!cuda->capture_has_failed)
        pt_cuda_check(device,
                      PT_WATCHED(device, "CUDA",
                                 cudaGraphInstantiateWithFlags(&runnable, graph,
                                                               cudaGraphInstantiateFlagUseNodePriority)),
                      "instantiating a graph");
    if (graph)
        cudaGraphDestroy(graph);
    if (cuda->capture_has_failed)
        pt_error_set("%s", cuda->capture_error.text);
    return cuda->capture_has_failed ? NULL : (pt_captured *)runnable;
}

pt_status pt_cuda_replay(pt_device *device, pt_captured *captured) {
    PT_TRY(pt_cuda_enter(device));
    cudaStream_t stream = cuda_of(device)->streams[PT_STREAM_COMPUTE];
    return pt_cuda_check(device,
                         PT_WATCHED(device, "CUDA", cudaGraphLaunch((cudaGraphExec_t)captured, stream)),
                         "launching a graph");
}

void pt_cuda_destroy_captured(pt_device *device, pt_captured *captured) {
    cudaSetDevice(device->request.index);
    PT_WATCHED(device, "CUDA", cudaGraphExecDestroy((cudaGraphExec_t)captured));
}

pt_status pt_cuda_record_in_replays(pt_device *device, pt_event *event) {
    PT_TRY(pt_cuda_enter(device));
    cudaStream_t stream = cuda_of(device)->streams[PT_STREAM_COMPUTE];
    return pt_cuda_check(device,
                         cudaEventRecordWithFlags((cudaEvent_t)event, stream, cudaEventRecordExternal),
                         "recording an event");
}
