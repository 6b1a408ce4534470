#include "scale.h"

static __global__ void multiply(float *value, float factor) {
    *value *= factor;
}

cudaError_t scale(float *value, float factor, cudaStream_t stream) {
    cudaLaunchConfig_t config = {};
    config.gridDim = config.blockDim = dim3(1);
    config.stream = stream;
    return cudaLaunchKernelEx(&config, multiply, value, factor);
}
