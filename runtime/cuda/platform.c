#include "runtime/cuda/footprint.h"
#include "runtime/cuda/nvml.h"

const pt_platform pt_cuda_platform = {"cuda",
                                      "CUDA",
                                      true,
                                      pt_cuda_backend,
                                      pt_cuda_discover,
                                      pt_nvml_usage,
                                      pt_nvml_open_sensors,
                                      pt_nvml_read_sensors,
                                      pt_nvml_close_sensors,
                                      pt_cuda_can_access,
                                      pt_cuda_describe_build,
                                      pt_cuda_describe_libraries,
                                      pt_cuda_workspace_bytes,
                                      pt_cudnn_guess_scratch,
                                      pt_cuda_attend_scratch};
