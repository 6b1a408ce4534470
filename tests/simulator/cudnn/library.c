#include "cudnn/library.h"

#include "device/contexts.h"
#include "device/queue.h"
#include "graph/rules.h"

#include <stdlib.h>

static const char *const kind_names[] = {"the handle", "a tensor descriptor", "the filter descriptor",
                                         "the convolution descriptor"};
static struct object *objects;

void *object_create(enum kind kind, size_t bytes) {
    struct object *object = simulated_allocate(bytes);
    *object = (struct object){.next = objects, .kind = kind};
    objects = object;
    return object;
}

static struct object **find(const char *call, enum kind kind, const void *object) {
    for (struct object **link = &objects; *link; link = &(*link)->next)
        if (*link == object && (*link)->kind == kind)
            return link;
    simulated_report("%s: %s was destroyed or never made", call, kind_names[kind]);
    return NULL;
}

cudnnStatus_t object_destroy(const char *call, enum kind kind, void *object) {
    if (!object)
        return CUDNN_STATUS_SUCCESS;
    struct object **link = find(call, kind, object);
    if (!link)
        return CUDNN_STATUS_BAD_PARAM;
    *link = (*link)->next;
    free(object);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t object_check(const char *call, enum kind kind, const void *object) {
    return find(call, kind, object) ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

cudnnStatus_t object_check_set(const char *call, enum kind kind, const void *object) {
    TRY(object_check(call, kind, object));
    if (!((const struct object *)object)->set)
        return REFUSE(CUDNN_STATUS_BAD_PARAM, "%s: %s was never set", call, kind_names[kind]);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t handle_check(const char *call, cudnnHandle_t handle) {
    TRY(object_check(call, KIND_HANDLE, handle));
    int gpu;
    if (simulated_context(&gpu))
        return CUDNN_STATUS_EXECUTION_FAILED;
    if (gpu != handle->gpu) {
        simulated_stick(REFUSE(cudaErrorIllegalAddress, "%s: the handle belongs to another device", call));
        return CUDNN_STATUS_EXECUTION_FAILED;
    }
    return CUDNN_STATUS_SUCCESS;
}

size_t cudnnGetVersion(void) {
    return CUDNN_VERSION;
}

#define NAME(status)                                                                                         \
    case status:                                                                                             \
        return #status

const char *cudnnGetErrorString(cudnnStatus_t status) {
    switch (status) {
        NAME(CUDNN_STATUS_SUCCESS);
        NAME(CUDNN_STATUS_NOT_INITIALIZED);
        NAME(CUDNN_STATUS_BAD_PARAM);
        NAME(CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
        NAME(CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER);
        NAME(CUDNN_STATUS_BAD_PARAM_SIZE_INSUFFICIENT);
        NAME(CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH);
        NAME(CUDNN_STATUS_BAD_PARAM_SHAPE_MISMATCH);
        NAME(CUDNN_STATUS_NOT_SUPPORTED);
        NAME(CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH);
        NAME(CUDNN_STATUS_INTERNAL_ERROR);
        NAME(CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED);
        NAME(CUDNN_STATUS_EXECUTION_FAILED);
    default:
        return "CUDNN_UNKNOWN_STATUS";
    }
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    ENTER();
    const char *call = __func__;
    REQUIRE(handle, "the result is NULL");
    *handle = NULL;
    int gpu;
    if (simulated_settings()->no_cudnn || simulated_context(&gpu) || simulated_check_unsafe(call))
        return CUDNN_STATUS_NOT_INITIALIZED;
    *handle = object_create(KIND_HANDLE, sizeof **handle);
    (*handle)->gpu = gpu;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    ENTER();
    TRY(object_check(__func__, KIND_HANDLE, handle));
    if (simulated_check_unsafe(__func__))
        return CUDNN_STATUS_EXECUTION_FAILED;
    cudnnStatus_t status = simulated_sticky_error() ? CUDNN_STATUS_SUCCESS : handle_check(__func__, handle);
    TRY(object_destroy(__func__, KIND_HANDLE, handle));
    return status;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
    ENTER();
    TRY(handle_check(__func__, handle));
    cudaStream_t found = streamId;
    if (simulated_stream_on(__func__, handle->gpu, &found))
        return CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH;
    handle->stream = streamId;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t *streamId) {
    ENTER();
    const char *call = __func__;
    TRY(handle_check(call, handle));
    REQUIRE(streamId, "the result is NULL");
    *streamId = handle->stream;
    return CUDNN_STATUS_SUCCESS;
}
