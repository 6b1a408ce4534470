/* What one call of each kernel does on a GPU: its arithmetic, the bytes that it must read and write if it
 * touches each element once, and its launches. */
#pragma once

#include "runtime/kernels/kernels.h"

typedef struct {
    const char *name; /* of the kernel, and of its task where those differ much */
    double flops;     /* of matrix products, as it computes them */
    double bytes;
    int64_t launches; /* of our kernels, and calls of cuBLAS and cuDNN */
    int64_t
        slow_products; /* in 16 bits, with sizes or strides that keep them off the tensor cores' fast path */
    bool is_attention; /* whose products run at a rate of their own */
} pt_kernel_work;

/* `passes` over so many elements, in one launch unless there are none. */
pt_kernel_work pt_streaming_work(const char *name, pt_type type, int64_t count, double passes);

pt_kernel_work pt_matmul_work(const pt_matmul *call);
pt_kernel_work pt_fused_attention_work(const pt_attention *call, bool is_cpu);
pt_kernel_work pt_softmax_work(const pt_softmax *call);
/* With the copies and the further kernels that cuDNN needs, unless it is `on_host`. */
pt_kernel_work pt_convolution_work(const pt_convolution *call, bool on_host);
pt_kernel_work pt_pooling_work(const pt_pooling *call, bool goes_back);
pt_kernel_work pt_layer_norm_work(const pt_layer_norm *call);
pt_kernel_work pt_update_work(const pt_update *call);
