/* What the CPU back end's files share. */
#pragma once

#include "runtime/cpu/cpu.h"

/* Compiles a function for each vector width and picks one at start-up, so that one binary suits every node.
 */
#if defined(__x86_64__)
#define PT_VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define PT_VECTORISED
#endif

enum { PT_CPU_MAX_THREADS = 1024 };

/* Does one thread's part of a job. `part` counts from 0. */
typedef void pt_cpu_work(const void *job, pt_range range, int part);

/* Cuts 0 .. count - 1 into a range for each thread, of at least `grain` and a multiple of it, and runs them.
 * Returns the number of parts, which depends on nothing but the arguments and the device's thread count. */
int pt_cpu_parallel(const pt_device *device, int64_t count, int64_t grain, pt_cpu_work *work,
                    const void *job);

/* Elements that are worth waking a thread for. */
enum { PT_CPU_GRAIN = 8192 };

pt_status pt_cpu_matmul_open(pt_device *device);
void pt_cpu_matmul_close(pt_device *device);

pt_status pt_cpu_matmul(pt_device *device, const pt_matmul *product);
pt_status pt_cpu_sum_columns(pt_device *device, int64_t rows, int64_t columns, const float *matrix,
                             bool accumulate, float *sums);
pt_status pt_cpu_activate(pt_device *device, pt_activation activation, int64_t count, const float *input,
                          float *output);
pt_status pt_cpu_activate_backward(pt_device *device, pt_activation activation, int64_t count,
                                   const float *saved, const float *output_gradient, float *input_gradient);
pt_status pt_cpu_dropout(pt_device *device, const pt_dropout *dropout, int64_t count, const float *input,
                         float *output);
pt_status pt_cpu_add(pt_device *device, int64_t count, const float *a, const float *b, float *sum);
pt_status pt_cpu_fill_uniform(pt_device *device, pt_random random, float bound, int64_t count, float *values);
pt_status pt_cpu_cross_entropy(pt_device *device, const pt_cross_entropy *loss);
pt_status pt_cpu_pointwise_loss(pt_device *device, const pt_pointwise_loss *loss);
pt_status pt_cpu_sum_squares(pt_device *device, int64_t count, const float *values, bool accumulate,
                             double *sum);
pt_status pt_cpu_begin_update(pt_device *device, double clip_norm, double beta1, double beta2,
                              pt_update_state *state);
pt_status pt_cpu_update(pt_device *device, const pt_update *update);
