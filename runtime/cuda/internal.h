/* What the CUDA back end's files share. Every entry of the back end starts with pt_cuda_enter, so it doesn't
 * matter which thread calls it, or which GPU that thread used before. */
#pragma once

#include "runtime/cuda/footprint.h"
#include "runtime/cuda/gpu.h"

#include <cuda_runtime_api.h>

typedef struct {
    cudaStream_t streams[PT_STREAM_COUNT];
    int multiprocessors;
    int64_t shared_workspace_bytes; /* at the start of the device's, for cuBLAS and our sums in turn */
    unsigned *tickets;              /* after those */
    struct pt_blas *blas;
    struct pt_cudnn *cudnn; /* NULL until a model needs it */
    bool capture_has_failed;
    pt_phrase capture_error; /* the first */
} pt_cuda;

pt_status pt_cuda_defer_if_capturing(const pt_device *device, pt_status status);
pt_status pt_cuda_begin_capture(pt_device *device);
pt_captured *pt_cuda_end_capture(pt_device *device);
pt_status pt_cuda_replay(pt_device *device, pt_captured *captured);
void pt_cuda_destroy_captured(pt_device *device, pt_captured *captured);
pt_status pt_cuda_record_in_replays(pt_device *device, pt_event *event);

pt_status pt_cuda_enter(const pt_device *device);
pt_status pt_cuda_check(const pt_device *device, cudaError_t error, const char *doing);

pt_status pt_cuda_blas_open(pt_device *device);
void pt_cuda_blas_close(pt_device *device);
pt_phrase pt_cuda_blas_version(void);

pt_status pt_cuda_cudnn_open(pt_device *device);
void pt_cuda_cudnn_close(pt_device *device);
pt_phrase pt_cuda_cudnn_version(void);
pt_status pt_cuda_convolve_scratch(pt_device *device, const pt_convolution *convolution, int64_t *bytes);

bool pt_cuda_can_fuse_attention(int capability); /* times ten */

/* What the driver counts for this process on one GPU, or -1. */
int64_t pt_cuda_own_bytes(int index);

#define PT_DECLARE_CUDA_KERNEL(name) pt_##name##_kernel pt_cuda_##name;
PT_FOR_EACH_KERNEL(PT_DECLARE_CUDA_KERNEL)

/* A bias and a ReLU, where a library can't apply them. */
typedef struct {
    pt_type type, row_type;
    int64_t rows, columns, stride;
    const void *matrix;
    const void *row; /* added to each of the matrix's, or NULL */
    bool relu;
    void *result;
} pt_cuda_ending;

pt_status pt_cuda_finish_rows(pt_device *device, const pt_cuda_ending *ending);

/* Copies rows into wider ones, filled up with zeros, or into narrower ones. */
typedef struct {
    int64_t rows;
    pt_type from_type, to_type;
    int64_t from_width, to_width;
    const void *from;
    void *to;
    bool accumulate;
} pt_cuda_refit;

pt_status pt_cuda_refit_rows(pt_device *device, const pt_cuda_refit *refit);
