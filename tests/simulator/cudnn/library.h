/* What all of cuDNN's entry points need: the handle, and the list of objects that are alive. */
#ifndef SIMULATED_CUDNN_LIBRARY_H
#define SIMULATED_CUDNN_LIBRARY_H

#include "device/process.h"

#include <cudnn.h>

#define TRY(step)                                                                                            \
    do {                                                                                                     \
        cudnnStatus_t failure = (step);                                                                      \
        if (failure)                                                                                         \
            return failure;                                                                                  \
    } while (0)

/* These need the name of the entry point in `call`. */
#define REFUSE_UNLESS(condition, status, rule)                                                               \
    do {                                                                                                     \
        if (!(condition))                                                                                    \
            return REFUSE(status, "%s: %s", call, rule);                                                     \
    } while (0)
#define REQUIRE(condition, rule) REFUSE_UNLESS(condition, CUDNN_STATUS_BAD_PARAM, rule)
#define SUPPORT(condition, rule) REFUSE_UNLESS(condition, CUDNN_STATUS_NOT_SUPPORTED, rule)

enum kind { KIND_HANDLE, KIND_TENSOR, KIND_FILTER, KIND_CONVOLUTION };

/* The start of the handle and of each descriptor. */
struct object {
    struct object *next;
    enum kind kind;
    bool set;
};

struct cudnnContext {
    struct object base;
    int gpu;
    cudaStream_t stream;
};

void *object_create(enum kind kind, size_t bytes);
cudnnStatus_t object_destroy(const char *call, enum kind kind, void *object);
cudnnStatus_t object_check(const char *call, enum kind kind, const void *object);
/* The same, for a descriptor that is about to be read. */
cudnnStatus_t object_check_set(const char *call, enum kind kind, const void *object);
/* The handle must be live and its device current. */
cudnnStatus_t handle_check(const char *call, cudnnHandle_t handle);

#endif
