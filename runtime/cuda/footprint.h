/* What the CUDA back end takes of a GPU's memory beside the tensors. Every build has this, so that a run on
 * GPUs can be planned anywhere. */
#pragma once

#include "runtime/kernels.h"

/* The device's workspace is taken at the start and never moves, as cuBLAS keeps its address. It is at least
 * this large, and serves our reductions too: all run on the compute stream. */
#define PT_CUDA_LEAST_WORKSPACE (4 * PT_MIB)
/* No algorithm of cuDNN's gets more, unless it has no other. */
#define PT_CUDNN_MOST_WORKSPACE (256 * PT_MIB)

/* `major` is of the compute capability; 0 if that isn't known. */
int64_t pt_cuda_workspace_bytes(int major);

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
