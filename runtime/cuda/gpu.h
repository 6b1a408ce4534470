/* The CUDA back end, as the rest of ptrain sees it: no CUDA type appears here. A build without CUDA has the
 * same functions, and finds no usable GPU. */
#pragma once

#include "runtime/device/device.h"

enum { PT_MAX_GPUS = 64, PT_MAX_GPU_PROCESSES = 32, PT_UUID_SIZE = 48 };

typedef struct {
    char name[256];
    char uuid[PT_UUID_SIZE]; /* "GPU-..." */
    char bus_id[32];
    int major, minor; /* of its compute capability */
    int64_t total_bytes;
    bool is_exclusive; /* it takes one process at a time */
} pt_gpu;

/* The GPUs that this process may use, in CUDA's order. Taking it makes no context on any of them. */
typedef struct {
    int count;
    pt_gpu gpus[PT_MAX_GPUS];
    pt_phrase absence; /* why there is none */
    bool is_broken;    /* there are GPUs, and this build should be able to use them, but can't */
} pt_gpu_survey;

void pt_gpu_survey_take(pt_gpu_survey *survey);
bool pt_gpu_can_access(int gpu, int peer);

const pt_backend *pt_gpu_backend(void);
pt_phrase pt_gpu_build_description(void); /* "CUDA 13.0 for sm_90" */
pt_phrase pt_gpu_library_versions(void);  /* of the driver, cuBLAS and cuDNN, which it loads */

/* For NCCL, which queues work itself. Makes the device the calling thread's, and gives a cudaStream_t. */
pt_status pt_gpu_native_stream(pt_device *device, pt_stream stream, void **native);
/* Fails if any queued work has. */
pt_status pt_gpu_check_health(pt_device *device);
