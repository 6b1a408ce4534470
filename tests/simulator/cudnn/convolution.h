/* y = x * w and its two gradients: each pass computes one of the three tensors from the other two. */
#ifndef SIMULATED_CUDNN_CONVOLUTION_H
#define SIMULATED_CUDNN_CONVOLUTION_H

#include "cudnn/descriptors.h"

enum pass { FORWARD, BACKWARD_DATA, BACKWARD_FILTER };

/* The arguments that every call about a convolution has. A gradient goes by the name of its tensor. */
struct request {
    const char *call;
    enum pass pass;
    cudnnHandle_t handle;
    cudnnTensorDescriptor_t x;
    cudnnFilterDescriptor_t w;
    cudnnTensorDescriptor_t y;
    cudnnConvolutionDescriptor_t window;
};

struct buffers {
    const void *x, *w, *y;
    void *workspace;
    size_t workspace_bytes;
};

struct convolution {
    int gpu;
    enum pass pass;
    struct tensor x, w, y;
    struct window window;
    bool channels_last;
    float alpha, beta;
    uint64_t order; /* picks the term at which each sum starts, and so its rounding */
    bool races;     /* whether partial sums meet in the output, as with atomic additions */
    bool trial;     /* a search's run, which leaves NaN in the output */
    char *workspace;
    size_t used_workspace_bytes;
};

static inline size_t element_bytes(const struct tensor *tensor) {
    return tensor->type == CUDNN_DATA_FLOAT ? 4 : 2;
}

static inline size_t span_bytes(const struct tensor *tensor) {
    return (size_t)element_span(tensor) * element_bytes(tensor);
}

static inline const struct tensor *output_of(const struct convolution *convolution) {
    enum pass pass = convolution->pass;
    return pass == FORWARD ? &convolution->y : pass == BACKWARD_DATA ? &convolution->x : &convolution->w;
}

/* Checks the handle, shapes, types and layouts, and fills in all that the descriptors say. */
cudnnStatus_t convolution_describe(const struct request *request, struct convolution *convolution);
/* Legal, but off the tensor cores' fast path. */
bool convolution_is_short_and_unaligned(const struct convolution *convolution);
/* Checks the pointers and queues the convolution on the handle's stream. */
cudnnStatus_t convolution_start(const struct request *request, struct convolution *convolution,
                                const struct buffers *buffers);
/* On the host, with the GPU's memory open. */
void convolution_compute(const struct convolution *convolution);

#endif
