#include "runtime/cuda/internal.h"
#include "runtime/cuda/nvml.h"

#include <stdio.h>
#include <unistd.h>

static pt_phrase version_text(int version) {
    return pt_phrase_of("%d.%d", version / 1000, version % 1000 / 10);
}

static int driver_version(void) {
    int version = 0;
    return cudaDriverGetVersion(&version) == cudaSuccess ? version : 0;
}

static void explain_absence(pt_gpu_list *list, cudaError_t error) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    bool has_driver = error != cudaErrorStubLibrary && driver_version() > 0;
    bool hides_all = visible && (!visible[0] || visible[0] == '-');
    if (hides_all || (error == cudaErrorNoDevice && visible)) {
        list->absence = pt_phrase_of("CUDA_VISIBLE_DEVICES='%s' leaves no GPU", visible);
    } else if (error == cudaErrorNoDevice || error == cudaSuccess) {
        list->absence = pt_phrase_of("the NVIDIA driver sees no GPU");
    } else if (!has_driver) {
        list->is_broken = access("/dev/nvidia0", F_OK) == 0;
        list->absence = pt_phrase_of(
            "%s", list->is_broken ? "there is a GPU, but the driver's libcuda.so.1 can't be loaded"
                                  : "there is no NVIDIA driver");
    } else if (error == cudaErrorInsufficientDriver) {
        list->is_broken = true;
        list->absence =
            pt_phrase_of("the NVIDIA driver supports CUDA %s, and this ptrain was built for %s; update the "
                         "driver, or rebuild with scripts/setup --cuda",
                         version_text(driver_version()).text, version_text(CUDART_VERSION).text);
    } else {
        list->is_broken = true;
        list->absence = pt_phrase_of(
            "CUDA can't start: %s (%s)%s", cudaGetErrorString(error), cudaGetErrorName(error),
            error == cudaErrorSystemDriverMismatch ? "; after a driver update, restart the machine"
            : error == cudaErrorSystemNotReady     ? "; is NVIDIA's fabric manager running?"
                                                   : "");
    }
}

static cudaError_t describe(int index, pt_gpu *gpu) {
    struct cudaDeviceProp properties;
    int mode = cudaComputeModeDefault;
    cudaError_t error = cudaGetDeviceProperties(&properties, index);
    if (error == cudaSuccess)
        error = cudaDeviceGetAttribute(&mode, cudaDevAttrComputeMode, index);
    if (error != cudaSuccess)
        return error;
    *gpu = (pt_gpu){.major = properties.major,
                    .minor = properties.minor,
                    .total_bytes = (int64_t)properties.totalGlobalMem,
                    .is_exclusive = mode == cudaComputeModeExclusiveProcess};
    snprintf(gpu->name, sizeof gpu->name, "%s", properties.name);
    pt_phrase uuid = {"GPU"};
    for (int byte = 0; byte < 16; byte++)
        pt_phrase_append(&uuid, "%s%02x", byte == 0 || (byte >= 4 && byte <= 10 && byte % 2 == 0) ? "-" : "",
                         (unsigned char)properties.uuid.bytes[byte]);
    snprintf(gpu->uuid, sizeof gpu->uuid, "%.40s", uuid.text);
    return cudaDeviceGetPCIBusId(gpu->bus_id, sizeof gpu->bus_id, index);
}

void pt_cuda_discover(pt_gpu_list *list) {
    *list = (pt_gpu_list){0};
    int count = 0; /* a failed call leaves it unwritten */
    cudaError_t error = cudaGetDeviceCount(&count);
    count = (int)pt_min(count, PT_MAX_GPUS);
    for (int index = 0; index < count && error == cudaSuccess; index++)
        error = describe(index, &list->gpus[index]);
    if (error == cudaSuccess && count > 0)
        list->count = count;
    else
        explain_absence(list, error);
}

int64_t pt_cuda_own_bytes(int index) {
    pt_gpu gpu;
    if (describe(index, &gpu) != cudaSuccess)
        return -1;
    pt_gpu_usage usage = pt_nvml_usage(&gpu);
    for (int i = 0; i < usage.process_count; i++)
        if (usage.processes[i].id == getpid())
            return usage.processes[i].bytes;
    return -1;
}

bool pt_cuda_can_access(int gpu, int peer) {
    int can = 0;
    return cudaDeviceCanAccessPeer(&can, gpu, peer) == cudaSuccess && can;
}

pt_phrase pt_cuda_describe_build(void) {
    return pt_phrase_of("CUDA %s for %s", version_text(CUDART_VERSION).text, PTRAIN_CUDA_TARGETS);
}

pt_phrase pt_cuda_describe_libraries(void) {
    if (driver_version() == 0)
        return (pt_phrase){"no driver"};
    pt_phrase driver = pt_nvml_driver_version();
    return pt_phrase_of("driver %s%sfor CUDA %s, %s, %s", driver.text, driver.text[0] ? " " : "",
                        version_text(driver_version()).text, pt_cuda_blas_version().text,
                        pt_cuda_cudnn_version().text);
}
