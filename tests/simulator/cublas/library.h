/* What cuBLAS and cuBLASLt have in common besides the product: handles, workspaces, statuses and versions. */
#ifndef SIMULATED_CUBLAS_LIBRARY_H
#define SIMULATED_CUBLAS_LIBRARY_H

#include "device/process.h"

#include <cublas_v2.h>

#define TRY(step)                                                                                            \
    do {                                                                                                     \
        cublasStatus_t failure = (step);                                                                     \
        if (failure)                                                                                         \
            return failure;                                                                                  \
    } while (0)

#define REQUIRE(condition, rule)                                                                             \
    do {                                                                                                     \
        if (!(condition))                                                                                    \
            return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "%s: %s", __func__, rule);                            \
    } while (0)

/* The start of either library's handle. Each library knows only its own. */
struct handle {
    struct handle *next;
    int gpu;
};

/* A zeroed handle of `bytes` on the current device, or NULL if that has no context to give. */
void *handle_create(size_t bytes);
cublasStatus_t handle_destroy(const char *call, void *handle);
/* The handle must be live and its device current. */
cublasStatus_t handle_check(const char *call, const void *handle);

cublasStatus_t workspace_check(const char *call, int gpu, const void *workspace, size_t bytes);

const char *status_name(cublasStatus_t status);
const char *status_text(cublasStatus_t status);
cublasStatus_t version_property(libraryPropertyType type, int *value);

#endif
