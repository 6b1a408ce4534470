#include "runtime/cuda/internal.h"

#include <nvtx3/nvToolsExt.h>
#include <stdio.h>

/* Enters the device, and returns from the calling function if that or the call fails. */
#define TRY_ON(device, call, doing)                                                                          \
    do {                                                                                                     \
        PT_TRY(pt_cuda_enter(device));                                                                       \
        PT_TRY(pt_cuda_check((device), PT_WATCHED(device, "CUDA", call), (doing)));                          \
    } while (0)

static pt_status explain(const pt_device *device, cudaError_t error, const char *doing) {
    cudaGetLastError(); /* or cuBLAS would report it again */
    if (error == cudaErrorNoKernelImageForDevice || error == cudaErrorUnsupportedPtxVersion)
        return PT_REFUSE(
            "this ptrain (%s) has no code that runs on %s, the %s; run scripts/setup on this machine",
            pt_cuda_describe_build().text, device->name, device->model);
    if (error == cudaErrorDevicesUnavailable)
        return PT_REFUSE("%s is in exclusive mode and another process has it, or it is barred from use; see "
                         "'ptrain devices', and choose another with device.ids",
                         device->name);
    bool is_from_kernel = error == cudaErrorLaunchFailure || error == cudaErrorIllegalAddress ||
                          error == cudaErrorMisalignedAddress || error == cudaErrorIllegalInstruction ||
                          error == cudaErrorLaunchTimeout || error == cudaErrorECCUncorrectable;
    if (is_from_kernel)
        return PT_FAIL(
            "a kernel failed on %s, at or before this point: %s (%s); 'ptrain doctor' tests the GPU",
            device->name, cudaGetErrorString(error), cudaGetErrorName(error));
    return PT_FAIL("%s failed at %s: %s (%s)", device->name, doing, cudaGetErrorString(error),
                   cudaGetErrorName(error));
}

pt_status pt_cuda_check(const pt_device *device, cudaError_t error, const char *doing) {
    return error == cudaSuccess ? PT_OK : pt_cuda_defer_if_capturing(device, explain(device, error, doing));
}

pt_status pt_cuda_enter(const pt_device *device) {
    return pt_cuda_check(device, cudaSetDevice(device->request.index), "being selected");
}

static cudaStream_t stream_of(const pt_device *device, pt_stream stream) {
    return ((const pt_cuda *)device->state)->streams[stream];
}

static pt_status open_device(pt_device *device) {
    snprintf(device->name, sizeof device->name, "cuda:%d", device->request.index);
    pt_cuda *cuda;
    PT_NEW(cuda, 1);
    device->state = cuda;
    PT_TRY(pt_watchdog_start(&device->watchdog, &device->request.deadline, device->name));
    struct cudaDeviceProp properties;
    TRY_ON(device, cudaGetDeviceProperties(&properties, device->request.index), "describing itself");
    snprintf(device->model, sizeof device->model, "%s", properties.name);
    cuda->multiprocessors = properties.multiProcessorCount;
    device->multiplies_natively[PT_PRECISION_FP32] = device->multiplies_natively[PT_PRECISION_FP16] = true;
    device->multiplies_natively[PT_PRECISION_TF32] = device->multiplies_natively[PT_PRECISION_BF16] =
        properties.major >= 8;
    device->can_fuse_attention = pt_cuda_can_fuse_attention(10 * properties.major + properties.minor);

    /* Transfers go first, so that they overlap with compute rather than queue behind it. */
    int lowest, highest;
    TRY_ON(device, cudaDeviceGetStreamPriorityRange(&lowest, &highest), "making streams");
    for (int stream = 0; stream < PT_STREAM_COUNT; stream++)
        TRY_ON(device,
               cudaStreamCreateWithPriority(&cuda->streams[stream], cudaStreamNonBlocking,
                                            stream == PT_STREAM_COMPUTE ? lowest : highest),
               "making streams");

    PT_TRY(pt_device_take_workspace(device, pt_cuda_workspace_bytes(properties.major)));
    cuda->shared_workspace_bytes = pt_tensor_bytes(&device->workspace) - PT_CUDA_TICKET_BYTES;
    cuda->tickets = pt_element(PT_U8, device->workspace.data, cuda->shared_workspace_bytes);
    /* By a kernel, which fails now if no code suits the GPU. */
    PT_TRY(pt_cuda_fill(device, &(pt_fill){PT_CONSTANT, 0}, PT_CUDA_MOST_BLOCKS, (float *)cuda->tickets));
    return pt_cuda_blas_open(device);
}

static void close_device(pt_device *device) {
    pt_cuda *cuda = device->state;
    if (!cuda)
        return;
    cudaSetDevice(device->request.index);
    pt_cuda_cudnn_close(device);
    pt_cuda_blas_close(device);
    for (int stream = 0; stream < PT_STREAM_COUNT; stream++)
        if (cuda->streams[stream])
            cudaStreamDestroy(cuda->streams[stream]);
    free(cuda);
}

static pt_status reserve(pt_device *device, int64_t bytes, void **data) {
    PT_TRY(pt_cuda_enter(device));
    cudaError_t error = PT_WATCHED(device, "CUDA", cudaMalloc(data, (size_t)bytes));
    if (error != cudaErrorMemoryAllocation)
        return pt_cuda_check(device, error, "reserving memory");
    cudaGetLastError();
    size_t free_bytes = 0, total_bytes = 0;
    cudaMemGetInfo(&free_bytes, &total_bytes);
    return PT_FAIL("out of memory, with %s of %s free", pt_text_bytes((int64_t)free_bytes).text,
                   pt_text_bytes((int64_t)total_bytes).text);
}

/* Functions that give something back leave the last error's message alone. */
static void unreserve(pt_device *device, void *data, int64_t bytes) {
    cudaSetDevice(device->request.index);
    PT_WATCHED(device, "CUDA", cudaFree(data));
}

static pt_status measure(pt_device *device, pt_memory_usage *usage) {
    size_t free_bytes, total_bytes;
    TRY_ON(device, cudaMemGetInfo(&free_bytes, &total_bytes), "measuring its memory");
    *usage = (pt_memory_usage){(int64_t)total_bytes, (int64_t)free_bytes,
                               pt_cuda_own_bytes(device->request.index)};
    return PT_OK;
}

static pt_status pin(pt_device *device, int64_t bytes, void **data) {
    TRY_ON(device, cudaMallocHost(data, (size_t)bytes), "pinning host memory");
    return PT_OK;
}

static void unpin(pt_device *device, void *data) {
    cudaSetDevice(device->request.index);
    PT_WATCHED(device, "CUDA", cudaFreeHost(data));
}

static pt_status copy(pt_device *device, pt_stream stream, pt_direction direction, void *to, const void *from,
                      int64_t bytes) {
    static const enum cudaMemcpyKind kinds[] = {[PT_TO_DEVICE] = cudaMemcpyHostToDevice,
                                                [PT_TO_HOST] = cudaMemcpyDeviceToHost,
                                                [PT_WITHIN_DEVICE] = cudaMemcpyDeviceToDevice};
    if (bytes > 0)
        TRY_ON(device, cudaMemcpyAsync(to, from, (size_t)bytes, kinds[direction], stream_of(device, stream)),
               "a copy");
    return PT_OK;
}

static pt_status zero(pt_device *device, void *data, int64_t bytes) {
    if (bytes > 0)
        TRY_ON(device, cudaMemsetAsync(data, 0, (size_t)bytes, stream_of(device, PT_STREAM_COMPUTE)),
               "clearing memory");
    return PT_OK;
}

static pt_status create_event(pt_device *device, bool timed, pt_event **event) {
    cudaEvent_t created;
    TRY_ON(device, cudaEventCreateWithFlags(&created, timed ? cudaEventDefault : cudaEventDisableTiming),
           "making an event");
    *event = (pt_event *)created;
    return PT_OK;
}

static void destroy_event(pt_device *device, pt_event *event) {
    cudaSetDevice(device->request.index);
    cudaEventDestroy((cudaEvent_t)event);
}

static pt_status record_event(pt_device *device, pt_event *event, pt_stream stream) {
    TRY_ON(device, cudaEventRecord((cudaEvent_t)event, stream_of(device, stream)), "recording an event");
    return PT_OK;
}

static pt_status await_event(pt_device *device, pt_event *event, pt_stream stream) {
    TRY_ON(device, cudaStreamWaitEvent(stream_of(device, stream), (cudaEvent_t)event, 0),
           "joining two streams");
    return PT_OK;
}

static pt_status query_event(pt_device *device, pt_event *event, bool *reached) {
    PT_TRY(pt_cuda_enter(device));
    cudaError_t answer = cudaEventQuery((cudaEvent_t)event);
    *reached = answer == cudaSuccess;
    return answer == cudaErrorNotReady ? PT_OK : pt_cuda_check(device, answer, "its queued work");
}

static pt_status time_events(pt_device *device, pt_event *from, pt_event *to, double *seconds) {
    float milliseconds;
    TRY_ON(device, cudaEventElapsedTime(&milliseconds, (cudaEvent_t)from, (cudaEvent_t)to), "timing a step");
    *seconds = 1e-3 * milliseconds;
    return PT_OK;
}

static void begin_range(const char *name) {
    nvtxRangePushA(name);
}

static void end_range(void) {
    nvtxRangePop();
}

pt_status pt_gpu_native_stream(pt_device *device, pt_stream stream, void **native) {
    *native = stream_of(device, stream);
    return pt_cuda_enter(device);
}

pt_status pt_gpu_check_health(pt_device *device) {
    if (device->captured_scalars) /* a query would invalidate the capture */
        return PT_OK;
    PT_TRY(pt_cuda_enter(device));
    cudaError_t answer = cudaStreamQuery(stream_of(device, PT_STREAM_COMMUNICATION));
    return answer == cudaErrorNotReady ? PT_OK : pt_cuda_check(device, answer, "its queued work");
}

#define ENTRY(name) .name = pt_cuda_##name,

const pt_backend *pt_cuda_backend(void) {
    static const pt_kernels kernels = {PT_FOR_EACH_KERNEL(ENTRY)};
    static const pt_backend backend = {
        .kernels = &kernels,
        .scratch = {.convolve = pt_cuda_convolve_scratch, .attend = pt_cuda_attend_scratch},
        .open = open_device,
        .close = close_device,
        .prepare_convolutions = pt_cuda_cudnn_open,
        .reserve = reserve,
        .unreserve = unreserve,
        .measure = measure,
        .pin = pin,
        .unpin = unpin,
        .copy = copy,
        .zero = zero,
        .lend_stream = pt_gpu_native_stream,
        .create_event = create_event,
        .destroy_event = destroy_event,
        .record_event = record_event,
        .await_event = await_event,
        .query_event = query_event,
        .time_events = time_events,
        .begin_capture = pt_cuda_begin_capture,
        .end_capture = pt_cuda_end_capture,
        .replay = pt_cuda_replay,
        .destroy_captured = pt_cuda_destroy_captured,
        .record_in_replays = pt_cuda_record_in_replays,
        .begin_range = begin_range,
        .end_range = end_range,
    };
    return &backend;
}
