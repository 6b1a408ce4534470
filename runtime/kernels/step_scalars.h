/* The numbers that differ from one step to the next. A captured step reads them from the device's memory,
 * since its kernels' arguments are frozen. */
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t step;
    float learning_rate, gradient_scale;
} pt_step_scalars;
