/* What the driver knows of the GPUs' sensors and other users, through NVML. It comes with the driver and may
 * be missing, so nothing here fails: what isn't known is -1, or empty. */
#pragma once

#include "runtime/cuda/gpu.h"

pt_gpu_usage pt_nvml_usage(const pt_gpu *gpu);
void *pt_nvml_open_sensors(const pt_gpu *gpu);
void pt_nvml_read_sensors(void *state, pt_gpu_reading *reading);
void pt_nvml_close_sensors(void *state);
pt_phrase pt_nvml_first_gpu_name(void);
pt_phrase pt_nvml_driver_version(void);
