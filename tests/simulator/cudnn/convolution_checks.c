/* The rules that hold for every pass and algorithm. */
#include "cudnn/convolution.h"
#include "device/memory.h"
#include "graph/capture.h"

#include <string.h>

enum { POINTER_ALIGNMENT = 16, MOST_SCRIBBLED_BYTES = 64 << 10 };

/* Whether each image is dense, with its axes in this order from the inside. A size of 1 fits any stride. */
static bool is_packed(const struct tensor *tensor, enum axis first, enum axis second, enum axis third) {
    const enum axis axes[] = {first, second, third};
    int64_t stride = 1;
    for (int place = 0; place < 3; place++) {
        if (tensor->sizes[axes[place]] > 1 && tensor->strides[axes[place]] != stride)
            return false;
        stride *= tensor->sizes[axes[place]];
    }
    return true;
}

static bool is_nhwc(const struct tensor *tensor) {
    return is_packed(tensor, C, W, H);
}

static bool is_nchw(const struct tensor *tensor) {
    return is_packed(tensor, W, H, C);
}

/* Each axis must step over all the axes inside it, so that no two elements share a place. */
static bool strides_nest(const struct tensor *tensor) {
    for (int axis = 0; axis < AXES; axis++) {
        int64_t inside = 0;
        for (int other = 0; other < AXES; other++)
            if (other != axis && tensor->strides[other] <= tensor->strides[axis])
                inside += (tensor->sizes[other] - 1) * tensor->strides[other];
        if (tensor->strides[axis] < 0 || (tensor->sizes[axis] > 1 && tensor->strides[axis] <= inside))
            return false;
    }
    return true;
}

static cudnnStatus_t check_types(const char *call, const struct convolution *convolution) {
    cudnnDataType_t type = convolution->x.type, compute = convolution->window.compute;
    REQUIRE(convolution->w.type == type && convolution->y.type == type,
            "the tensors and the filter differ in type");
    SUPPORT(type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_HALF || type == CUDNN_DATA_BFLOAT16,
            "only float, half and bfloat16 are simulated");
    SUPPORT(compute == CUDNN_DATA_FLOAT || (compute == CUDNN_DATA_HALF && type == CUDNN_DATA_HALF),
            "the compute type does not fit the data type");
    REFUSE_UNLESS(type != CUDNN_DATA_BFLOAT16 || has_bfloat_and_tf32(),
                  CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH, "bfloat16 needs compute capability 8.0");
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t convolution_describe(const struct request *request, struct convolution *convolution) {
    const char *call = request->call;
    int64_t sizes[AXES];
    TRY(handle_check(call, request->handle));
    TRY(output_sizes(call, request->window, request->x, request->w, sizes));
    TRY(object_check_set(call, KIND_TENSOR, request->y));
    const struct tensor *x = &request->x->tensor, *w = &request->w->tensor, *y = &request->y->tensor;
    bool nhwc_filter = request->w->format == CUDNN_TENSOR_NHWC;
    *convolution = (struct convolution){.gpu = request->handle->gpu,
                                        .pass = request->pass,
                                        .x = *x,
                                        .w = *w,
                                        .y = *y,
                                        .window = request->window->window,
                                        .channels_last = nhwc_filter || (is_nhwc(x) && !is_nchw(x))};
    if (memcmp(sizes, y->sizes, sizeof sizes) != 0)
        return REFUSE(CUDNN_STATUS_BAD_PARAM, "%s: y or dy must have the shape %d x %d x %d x %d", call,
                      (int)sizes[N], (int)sizes[C], (int)sizes[H], (int)sizes[W]);
    REQUIRE(w->sizes[N] % convolution->window.groups == 0,
            "the output channels are no multiple of the group count");
    SUPPORT(element_count(w) < 0x1p31, "the filter has 2^31 elements or more");
    SUPPORT(strides_nest(x) && strides_nest(y), "a tensor's strides are negative or overlap");
    SUPPORT(!nhwc_filter || (is_nhwc(x) && is_nhwc(y)), "an NHWC filter needs packed NHWC images");
    SUPPORT(request->pass == FORWARD || is_nhwc(y) || is_nchw(y), "the images of dy must be packed");
    return check_types(call, convolution);
}

bool convolution_is_short_and_unaligned(const struct convolution *convolution) {
    return convolution->x.type != CUDNN_DATA_FLOAT && convolution->channels_last &&
           convolution->window.groups == 1 && (convolution->x.sizes[C] % 8 || convolution->y.sizes[C] % 8);
}

/* Tensors with gaps may interleave, so for them only a common start is certain to be an overlap. */
static bool surely_overlap(const struct tensor *first, const struct tensor *second) {
    if (element_span(first) != element_count(first) || element_span(second) != element_count(second))
        return first->data == second->data;
    return ranges_overlap(first->data, span_bytes(first), second->data, span_bytes(second));
}

/* The real library would launch regardless, so these errors are sticky. */
static cudaError_t check_memory(const char *call, const struct convolution *convolution,
                                size_t workspace_bytes) {
    static const char *const names[][3] = {[FORWARD] = {"x", "w", "y"},
                                           [BACKWARD_DATA] = {"dx", "w", "dy"},
                                           [BACKWARD_FILTER] = {"x", "dw", "dy"}};
    const struct tensor *tensors[] = {&convolution->x, &convolution->w, &convolution->y};
    const char *reason =
        workspace_bytes ? simulated_unreachable(convolution->gpu, convolution->workspace, workspace_bytes)
                        : NULL;
    if (reason)
        return REFUSE(cudaErrorIllegalAddress, "%s: the workspace %s", call, reason);
    for (int index = 0; index < 3; index++) {
        const struct tensor *tensor = tensors[index];
        const char *name = names[convolution->pass][index];
        reason = simulated_unreachable(convolution->gpu, tensor->data, span_bytes(tensor));
        if (reason)
            return REFUSE(cudaErrorIllegalAddress, "%s: %s %s", call, name, reason);
        if (tensor != output_of(convolution) && surely_overlap(tensor, output_of(convolution)))
            return REFUSE(cudaErrorLaunchFailure, "%s: %s overlaps the output", call, name);
        if (ranges_overlap(tensor->data, span_bytes(tensor), convolution->workspace, workspace_bytes))
            return REFUSE(cudaErrorLaunchFailure, "%s: %s overlaps the workspace", call, name);
    }
    return cudaSuccess;
}

static enum progress run_convolution(void *payload) {
    const struct convolution *convolution = payload;
    simulated_memory_open(convolution->gpu);
    /* Only the two ends, so that a huge workspace costs the host nothing. */
    size_t used = convolution->used_workspace_bytes,
           bytes = used < MOST_SCRIBBLED_BYTES ? used : MOST_SCRIBBLED_BYTES;
    if (bytes) {
        memset(convolution->workspace, POISON_BYTE, bytes);
        memset(convolution->workspace + used - bytes, POISON_BYTE, bytes);
    }
    convolution_compute(convolution);
    return WORK_DONE;
}

static void issue_convolution(cudaStream_t stream, void *payload) {
    static uint64_t replays;
    struct convolution *convolution = payload;
    /* A graph freezes the algorithm, but not the order in which its atomic additions land. */
    if (stream->in_graph && convolution->races)
        convolution->order = mix(convolution->order, ++replays);
    simulated_enqueue(stream, run_convolution, convolution);
}

cudnnStatus_t convolution_start(const struct request *request, struct convolution *convolution,
                                const struct buffers *buffers) {
    const char *call = request->call;
    REQUIRE(buffers->x && buffers->w && buffers->y, "a tensor's pointer is NULL");
    REQUIRE(buffers->workspace || !buffers->workspace_bytes, "the workspace has a size, but is NULL");
    REFUSE_UNLESS(
        ((uintptr_t)buffers->x | (uintptr_t)buffers->w | (uintptr_t)buffers->y) % POINTER_ALIGNMENT == 0,
        CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER, "a tensor or the filter is not aligned to 16 bytes");
    REFUSE_UNLESS((uintptr_t)buffers->workspace % POINTER_ALIGNMENT == 0,
                  CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER, "the workspace is not aligned to 16 bytes");
    convolution->x.data = buffers->x;
    convolution->w.data = buffers->w;
    convolution->y.data = buffers->y;
    convolution->workspace = buffers->workspace;
    cudaStream_t stream = request->handle->stream;
    if (simulated_stream_on(call, convolution->gpu, &stream) ||
        simulated_stick(check_memory(call, convolution, buffers->workspace_bytes)))
        return CUDNN_STATUS_EXECUTION_FAILED;
    struct convolution *queued = simulated_allocate(sizeof *queued);
    *queued = *convolution;
    const void *addresses[] = {buffers->x, buffers->w, buffers->y,
                               convolution->used_workspace_bytes ? buffers->workspace : NULL};
    if (simulated_submit(call, stream, (struct task){issue_convolution, queued, sizeof *queued, NULL},
                         addresses, sizeof addresses / sizeof *addresses))
        return CUDNN_STATUS_EXECUTION_FAILED;
    return simulated_sticky_error() ? CUDNN_STATUS_EXECUTION_FAILED : CUDNN_STATUS_SUCCESS;
}
