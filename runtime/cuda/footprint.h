/* What the CUDA back end takes of a GPU's memory beside the tensors, and where it needs further kernels.
 * Every build has this, so that a run on GPUs can be planned anywhere. */
#pragma once

#include "runtime/kernels/kernels.h"

/* The device's workspace is taken at the start and never moves, as cuBLAS keeps its address. Our sums use it
 * too, since all run on the compute stream: each block of a kernel has a part of it. It ends in their
 * tickets. */
enum { PT_CUDA_MOST_BLOCKS = 4096, PT_CUDA_PART_BYTES = 1024 };
#define PT_CUDA_TICKET_BYTES (PT_CUDA_MOST_BLOCKS * (int64_t)sizeof(unsigned))
/* No algorithm of cuDNN's gets more, unless it has no other. */
#define PT_CUDNN_MOST_WORKSPACE (256 * PT_MIB)

/* `major` is of the compute capability; 0 if that isn't known. */
int64_t pt_cuda_workspace_bytes(int major);

/* The product with as much of its bias and ReLU as cuBLASLt is asked to apply. The rest takes a kernel. */
pt_matmul pt_cuda_fused_part(const pt_matmul *product);

/* Fused attention's backward keeps a float for each query. */
pt_status pt_cuda_attend_scratch(pt_device *device, const pt_attention *attention, int64_t *bytes);

/* cuDNN gets a copy of the input and the weights where their channels must be padded for the tensor cores,
 * and writes a 16-bit weight gradient to a copy, too. The copies come first in the kernel's scratch. */
typedef struct {
    int64_t channels;
    int64_t most_samples;              /* of one call, whose sizes have 32 bits; 0 if one is too many */
    int64_t input_bytes, weight_bytes; /* 0 where there is no copy */
} pt_cudnn_fitting;

pt_cudnn_fitting pt_cudnn_fit(const pt_convolution *convolution);
/* A convolution's scratch where cuDNN can't be asked: a likely size, or else the most that it may choose. */
int64_t pt_cudnn_guess_scratch(const pt_convolution *convolution, bool at_most);
