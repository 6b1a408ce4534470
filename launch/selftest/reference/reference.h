/* The yardstick for kernels: slow, simple, and sharing no formula with a back end. Arrays are of floats. */
#pragma once

#include "runtime/kernels/kernels.h"

#include <math.h>

#define PT_DECLARE_REFERENCE_KERNEL(name) pt_##name##_kernel pt_reference_##name;
PT_FOR_EACH_KERNEL(PT_DECLARE_REFERENCE_KERNEL)

#define FLOATS(pointer) ((float *)(pointer))

PT_INLINE double pt_reference_sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

PT_INLINE void pt_reference_store(pt_gradient gradient, int64_t index, double value) {
    gradient.data[index] = (float)(gradient.accumulate ? gradient.data[index] + value : value);
}
