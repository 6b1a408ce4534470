#include "cublas/library.h"

#include "device/contexts.h"
#include "device/memory.h"
#include "graph/rules.h"

#include <stdlib.h>

static struct handle *handles;

void *handle_create(size_t bytes) {
    int gpu;
    if (simulated_context(&gpu) || simulated_check_unsafe("making a cuBLAS handle"))
        return NULL;
    struct handle *handle = simulated_allocate(bytes);
    *handle = (struct handle){handles, gpu};
    handles = handle;
    return handle;
}

static struct handle **find(const char *call, const void *handle) {
    for (struct handle **link = &handles; *link; link = &(*link)->next)
        if (*link == handle)
            return link;
    simulated_report("%s: the handle was destroyed or never made", call);
    return NULL;
}

cublasStatus_t handle_check(const char *call, const void *handle) {
    struct handle **link = find(call, handle);
    if (!link)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    int gpu;
    if (simulated_context(&gpu))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    if (gpu != (*link)->gpu) {
        simulated_stick(REFUSE(cudaErrorIllegalAddress, "%s: the handle belongs to another device", call));
        return CUBLAS_STATUS_EXECUTION_FAILED;
    }
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t handle_destroy(const char *call, void *handle) {
    struct handle **link = find(call, handle);
    if (!link)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if (simulated_check_unsafe(call))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    cublasStatus_t status = simulated_sticky_error() ? CUBLAS_STATUS_SUCCESS : handle_check(call, handle);
    *link = (*link)->next;
    free(handle);
    return status;
}

cublasStatus_t workspace_check(const char *call, int gpu, const void *workspace, size_t bytes) {
    if ((uintptr_t)workspace % 256)
        return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "%s: the workspace is not aligned to 256 bytes", call);
    const char *reason = bytes ? simulated_unreachable(gpu, workspace, bytes) : NULL;
    return reason ? REFUSE(CUBLAS_STATUS_INVALID_VALUE, "%s: the workspace %s", call, reason)
                  : CUBLAS_STATUS_SUCCESS;
}

#define DESCRIBE(status, text) [status] = {#status, text}

static const char *const descriptions[][2] = {
    DESCRIBE(CUBLAS_STATUS_SUCCESS, "success"),
    DESCRIBE(CUBLAS_STATUS_NOT_INITIALIZED, "the library was not initialized"),
    DESCRIBE(CUBLAS_STATUS_ALLOC_FAILED, "the resource allocation failed"),
    DESCRIBE(CUBLAS_STATUS_INVALID_VALUE, "an unsupported value or parameter was passed to the function"),
    DESCRIBE(CUBLAS_STATUS_ARCH_MISMATCH,
             "the function requires an architectural feature absent from the device"),
    DESCRIBE(CUBLAS_STATUS_MAPPING_ERROR, "an access to GPU memory space failed"),
    DESCRIBE(CUBLAS_STATUS_EXECUTION_FAILED, "the function failed to launch on the GPU"),
    DESCRIBE(CUBLAS_STATUS_INTERNAL_ERROR, "an internal operation failed"),
    DESCRIBE(CUBLAS_STATUS_NOT_SUPPORTED, "the requested functionality is not supported"),
    DESCRIBE(CUBLAS_STATUS_LICENSE_ERROR, "the license check failed"),
};

static const char *describe(cublasStatus_t status, int part) {
    bool known = (size_t)status < sizeof descriptions / sizeof *descriptions && descriptions[status][part];
    return known ? descriptions[status][part] : "unknown status";
}

const char *status_name(cublasStatus_t status) {
    return describe(status, 0);
}

const char *status_text(cublasStatus_t status) {
    return describe(status, 1);
}

cublasStatus_t version_property(libraryPropertyType type, int *value) {
    static const int parts[] = {[MAJOR_VERSION] = CUBLAS_VER_MAJOR,
                                [MINOR_VERSION] = CUBLAS_VER_MINOR,
                                [PATCH_LEVEL] = CUBLAS_VER_PATCH};
    if (!value || (unsigned)type > PATCH_LEVEL)
        return CUBLAS_STATUS_INVALID_VALUE;
    *value = parts[type];
    return CUBLAS_STATUS_SUCCESS;
}
