/* What the descriptors hold. Calls copy it, so a descriptor may change while its work is still queued. */
#ifndef SIMULATED_CUDNN_DESCRIPTORS_H
#define SIMULATED_CUDNN_DESCRIPTORS_H

#include "cudnn/library.h"

/* For a filter, N counts the output channels and C the input channels of one group. */
enum axis { N, C, H, W, AXES };

struct tensor {
    const void *data; /* NULL in a descriptor */
    cudnnDataType_t type;
    int64_t sizes[AXES], strides[AXES];
};

/* Each pair is the height's and then the width's. */
struct window {
    int padding[2], stride[2], dilation[2];
    int groups;
    cudnnConvolutionMode_t mode;
    cudnnDataType_t compute;
    cudnnMathType_t math;
};

struct cudnnTensorStruct {
    struct object base;
    struct tensor tensor;
};

struct cudnnFilterStruct {
    struct object base;
    struct tensor tensor;
    cudnnTensorFormat_t format;
};

struct cudnnConvolutionStruct {
    struct object base;
    struct window window;
};

/* These two are doubles, which cannot overflow and are exact for any size that is accepted. */
static inline double element_count(const struct tensor *tensor) {
    return (double)(tensor->sizes[N] * tensor->sizes[C]) * (double)(tensor->sizes[H] * tensor->sizes[W]);
}

/* From the lowest element to the highest. */
double element_span(const struct tensor *tensor);

/* Checks the three descriptors, and gives the sizes of the forward output. */
cudnnStatus_t output_sizes(const char *call, cudnnConvolutionDescriptor_t convolution,
                           cudnnTensorDescriptor_t input, cudnnFilterDescriptor_t filter,
                           int64_t sizes[AXES]);

#endif
