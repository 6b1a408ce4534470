/* What the driver knows of the GPUs' other users, through NVML. It comes with the driver and may be missing,
 * so nothing here fails: what isn't known is -1, or empty. */
#pragma once

#include "runtime/cuda/gpu.h"

typedef struct {
    int id;
    int64_t bytes;
    char name[64];
} pt_gpu_process;

typedef struct {
    int smi_index; /* as nvidia-smi numbers it, which need not be as CUDA does */
    int64_t used_bytes, free_bytes;
    int utilisation; /* per cent */
    pt_gpu_process processes[PT_MAX_GPU_PROCESSES];
    int process_count;
} pt_gpu_usage;

pt_gpu_usage pt_nvml_usage(const pt_gpu *gpu);
pt_phrase pt_nvml_first_gpu_name(void);
pt_phrase pt_nvml_driver_version(void);
