/* The kernel table: all the arithmetic that a back end provides.
 *
 * Kernels are queued on the compute stream. Every pointer is to the device's memory, aligned to its element
 * at least; any count may be zero; an element-wise kernel may write over one of its inputs. The same call
 * on the same device gives the same bits.
 *
 * A void pointer is to elements of the call's type: PT_F32, PT_BF16 or PT_F16. The arithmetic is in fp32 or
 * better, whichever it is. A kernel that does the work of several rounds wherever they would, and so gives
 * their bits. */
#pragma once

#include "runtime/kernels/attention.h"
#include "runtime/kernels/images.h"
#include "runtime/kernels/learning.h"
#include "runtime/kernels/normalisation.h"

/* Each has its type, pt_NAME_kernel, in one of the headers above. */
/* clang-format off */
#define PT_FOR_EACH_KERNEL(X) \
    X(convert) X(copy_rows) X(transpose) X(fill) X(dequantise) X(add) X(add_row) X(scale) X(combine) X(multiply) \
    X(activate) X(activate_backward) X(dropout) X(embed) X(embed_backward) \
    X(matmul) X(sum_columns) X(attend) X(softmax) X(rotate) \
    X(convolve) X(pool) X(pool_backward) \
    X(layer_norm) X(sum_channels) X(batch_norm) X(scale_channels) \
    X(cross_entropy) X(pointwise_loss) X(sum_squares) X(begin_update) X(update)
/* clang-format on */

#define PT_KERNEL_ENTRY(name)                                                                                \
    pt_##name##_kernel *name; /* NOLINT(bugprone-macro-parentheses): a declaration */

typedef struct {
    PT_FOR_EACH_KERNEL(PT_KERNEL_ENTRY)
} pt_kernels;

/* These may need scratch memory. A back end states its size beforehand, so that it can be planned, and finds
 * it in the device's `scratch` when the kernel runs. */
/* clang-format off */
#define PT_FOR_EACH_KERNEL_WITH_SCRATCH(X) \
    X(matmul, pt_matmul) X(softmax, pt_softmax) X(convolve, pt_convolution) X(layer_norm, pt_layer_norm) \
    X(cross_entropy, pt_cross_entropy) X(attend, pt_attention)
/* clang-format on */

#define PT_SCRATCH_ENTRY(name, call_type)                                                                    \
    pt_status (*(name))(pt_device * device, const call_type *call, int64_t *bytes);

/* Each may be NULL, or leave `*bytes` at 0. */
typedef struct {
    PT_FOR_EACH_KERNEL_WITH_SCRATCH(PT_SCRATCH_ENTRY)
} pt_scratch_sizes;
