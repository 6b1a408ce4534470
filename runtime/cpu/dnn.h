/* oneDNN 2.6 or 3: what differs between them, and a cache of primitives. */
#pragma once

#include "runtime/cpu/tiles.h"

#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>

#define TRY_DNNL(call)                                                                                       \
    do {                                                                                                     \
        dnnl_status_t result = (call);                                                                       \
        if (result != dnnl_success)                                                                          \
            return PT_FAIL("oneDNN: %s in %s", dnnl_status2str(result), #call);                              \
    } while (0)

/* In the order of a primitive's arguments, whichever of them it writes. */
enum { PT_DNN_SOURCE, PT_DNN_WEIGHTS, PT_DNN_DESTINATION, PT_DNN_BIAS, PT_DNN_OPERANDS };

typedef struct {
    pt_type type;
    int rank; /* 0: there is no such operand */
    dnnl_dims_t sizes, strides;
} pt_dnn_tensor;

/* A matrix product, or else a convolution, whose weights are repacked as its primitive likes them. */
typedef struct {
    pt_plan_key key;
    const pt_convolution *convolution;
    pt_dnn_tensor operands[PT_DNN_OPERANDS];
    bool relu, accumulate;
    int threads;
} pt_dnn_request;

/* Raises `*bytes` to the scratch that running the request takes. */
pt_status pt_dnn_scratch(pt_device *device, const pt_dnn_request *request, int64_t *bytes);
pt_status pt_dnn_run(pt_device *device, const pt_dnn_request *request,
                     const void *const data[PT_DNN_OPERANDS], void *scratch);

bool pt_dnn_has_avx512(void);

/* Of floats, without batches, a bias or a relu. Within a parallel region it runs on the calling thread. */
pt_status pt_dnn_sgemm(const pt_matmul *product);

enum { PT_CACHE_LINE_FLOATS = 16 };

/* A stride for rows of our own: an odd number of cache lines, so that rows spread over all cache sets. */
PT_INLINE int64_t pt_cpu_spaced(int64_t width) {
    return (pt_divide_up(width, PT_CACHE_LINE_FLOATS) | 1) * PT_CACHE_LINE_FLOATS;
}

/* Whether products of this type go to oneDNN as they are, rather than widened. */
bool pt_dnn_takes(const pt_device *device, pt_type type);
