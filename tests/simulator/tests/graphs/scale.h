/* A kernel with an argument by value, on any stream. */
#ifndef SIMULATOR_SCALE_H
#define SIMULATOR_SCALE_H

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

cudaError_t scale(float *value, float factor, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
