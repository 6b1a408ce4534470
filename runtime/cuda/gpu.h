/* The CUDA back end, as the rest of ptrain sees it: no CUDA type appears here. A build without CUDA has the
 * same functions, and finds no usable GPU. */
#pragma once

#include "runtime/device/platform.h"

void pt_cuda_discover(pt_gpu_list *list);
bool pt_cuda_can_access(int gpu, int peer);

const pt_backend *pt_cuda_backend(void);
pt_phrase pt_cuda_describe_build(void);     /* "CUDA 13.0 for sm_90" */
pt_phrase pt_cuda_describe_libraries(void); /* of the driver, cuBLAS and cuDNN, which it loads */

/* For NCCL, which queues work itself. Makes the device the calling thread's, and gives a cudaStream_t. */
pt_status pt_gpu_native_stream(pt_device *device, pt_stream stream, void **native);
/* Fails if any queued work has. */
pt_status pt_gpu_check_health(pt_device *device);
