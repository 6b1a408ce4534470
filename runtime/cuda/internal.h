/* What the CUDA back end's files share. Every entry of the back end starts with pt_cuda_enter, so it doesn't
 * matter which thread calls it, or which GPU that thread used before. */
#pragma once

#include "runtime/cuda/gpu.h"

#include <cuda_runtime_api.h>

typedef struct {
    cudaStream_t streams[PT_STREAM_COUNT];
    int multiprocessors;
    struct pt_blas *blas;
} pt_cuda;

/* The device's workspace is taken at the start and never moves, as cuBLAS keeps its address. It is at least
 * this large, and serves our reductions too: all run on the compute stream. */
#define PT_CUDA_LEAST_WORKSPACE (4 * PT_MIB)

pt_status pt_cuda_enter(const pt_device *device);
pt_status pt_cuda_check(const pt_device *device, cudaError_t error, const char *doing);

pt_status pt_cuda_blas_open(pt_device *device);
void pt_cuda_blas_close(pt_device *device);
pt_phrase pt_cuda_blas_version(void);

pt_status pt_cuda_matmul(pt_device *device, const pt_matmul *product);
/* Applies a product's bias and ReLU, where cuBLASLt couldn't. */
pt_status pt_cuda_finish_product(pt_device *device, const pt_matmul *product);
pt_status pt_cuda_sum_columns(pt_device *device, int64_t rows, int64_t columns, const float *matrix,
                              bool accumulate, float *sums);
pt_status pt_cuda_activate(pt_device *device, pt_activation activation, int64_t count, const float *input,
                           float *output);
pt_status pt_cuda_activate_backward(pt_device *device, pt_activation activation, int64_t count,
                                    const float *saved, const float *output_gradient, float *input_gradient);
pt_status pt_cuda_dropout(pt_device *device, const pt_dropout *dropout, int64_t count, const float *input,
                          float *output);
pt_status pt_cuda_add(pt_device *device, int64_t count, const float *a, const float *b, float *sum);
pt_status pt_cuda_fill_uniform(pt_device *device, pt_random random, float bound, int64_t count,
                               float *values);
pt_status pt_cuda_cross_entropy(pt_device *device, const pt_cross_entropy *loss);
pt_status pt_cuda_pointwise_loss(pt_device *device, const pt_pointwise_loss *loss);
pt_status pt_cuda_sum_squares(pt_device *device, int64_t count, const float *values, bool accumulate,
                              double *sum);
pt_status pt_cuda_begin_update(pt_device *device, double clip_norm, double beta1, double beta2,
                               pt_update_state *state);
pt_status pt_cuda_update(pt_device *device, const pt_update *update);

/* Adds up `count` rows of `width` doubles, which blocks have left in the workspace, in a fixed order. */
pt_status pt_cuda_add_partials(pt_device *device, int count, int width, bool accumulate, double *totals);
