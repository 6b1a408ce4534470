/* What the CPU back end's files share. */
#pragma once

#include "runtime/base/vectorised.h"
#include "runtime/cpu/cpu.h"

enum { PT_CPU_MAX_THREADS = 1024 };

/* Does one thread's part of a job. `part` counts from 0. */
typedef void pt_cpu_work(const void *job, pt_range range, int part);

/* Cuts 0 .. count - 1 into a range for each thread, of at least `grain` and a multiple of it, and runs them.
 * Returns the number of parts, which depends on nothing but the arguments and the device's thread count. */
int pt_cpu_parallel(const pt_device *device, int64_t count, int64_t grain, pt_cpu_work *work,
                    const void *job);

/* Elements that are worth waking a thread for. */
enum { PT_CPU_GRAIN = 8192 };

pt_status pt_dnn_open(pt_device *device);
void pt_dnn_close(pt_device *device);
void *pt_dnn_state_of_thread(const pt_device *device, int thread);

#define PT_DECLARE_CPU_KERNEL(name) pt_##name##_kernel pt_cpu_##name;
PT_FOR_EACH_KERNEL(PT_DECLARE_CPU_KERNEL)
#define PT_DECLARE_CPU_SCRATCH(name, call_type)                                                              \
    pt_status pt_cpu_##name##_scratch(pt_device *device, const call_type *call, int64_t *bytes);
PT_FOR_EACH_KERNEL_WITH_SCRATCH(PT_DECLARE_CPU_SCRATCH)

/* Layer norm's weight and bias gradients. */
pt_status pt_cpu_sum_normalised(pt_device *device, const pt_layer_norm *norm);
/* One row by the transpose of b, with no default strides. 16 bits need a row of floats as scratch. */
pt_matmul_kernel pt_cpu_multiply_row;
pt_attend_kernel pt_cpu_decode; /* where pt_attention_is_decoding */
pt_attend_kernel pt_cpu_attend_fused;
int64_t pt_fused_attention_scratch_bytes(const pt_device *device, const pt_attention *call);
/* On the calling thread. The rows of each side are so many floats apart. */
void pt_transpose_floats(int64_t rows, int64_t columns, const float *input, int64_t input_row, float *output,
                         int64_t output_row);
