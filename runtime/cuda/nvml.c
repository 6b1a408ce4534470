#include "runtime/cuda/nvml.h"

#include "runtime/base/shared_library.h"

#include <stdio.h>
#include <string.h>

/* Not every toolkit has NVML's header, so what is needed of its stable interface stands here. */
typedef struct nvml_device *nvml_device;

typedef struct {
    unsigned long long total, free, used;
} nvml_memory;

typedef struct {
    unsigned gpu, memory;
} nvml_utilisation;

typedef struct {
    unsigned id;
    unsigned long long bytes;
    unsigned gpu_instance, compute_instance;
} nvml_process;

enum { NVML_SUCCESS = 0, MOST_PROCESSES = 1024 };

/* clang-format off */
#define FOR_EACH_FUNCTION(X) \
    X(nvmlInit_v2, void) \
    X(nvmlShutdown, void) \
    X(nvmlSystemGetDriverVersion, char *version, unsigned length) \
    X(nvmlSystemGetProcessName, unsigned id, char *name, unsigned length) \
    X(nvmlDeviceGetHandleByIndex_v2, unsigned index, nvml_device *device) \
    X(nvmlDeviceGetHandleByUUID, const char *uuid, nvml_device *device) \
    X(nvmlDeviceGetHandleByPciBusId_v2, const char *bus_id, nvml_device *device) \
    X(nvmlDeviceGetIndex, nvml_device device, unsigned *index) \
    X(nvmlDeviceGetName, nvml_device device, char *name, unsigned length) \
    X(nvmlDeviceGetMemoryInfo, nvml_device device, nvml_memory *memory) \
    X(nvmlDeviceGetUtilizationRates, nvml_device device, nvml_utilisation *utilisation) \
    X(nvmlDeviceGetComputeRunningProcesses_v3, nvml_device device, unsigned *count, nvml_process *processes)
/* clang-format on */

#define MEMBER(name, ...) int (*(name))(__VA_ARGS__);
#define SYMBOL(name, ...) {#name, &nvml->name},

typedef struct {
    FOR_EACH_FUNCTION(MEMBER)
} library;

static bool start(library *nvml) {
    const pt_symbol symbols[] = {FOR_EACH_FUNCTION(SYMBOL)};
    return pt_shared_library_load("libnvidia-ml.so.1", symbols, PT_LENGTH(symbols)) == PT_OK &&
           nvml->nvmlInit_v2() == NVML_SUCCESS;
}

static void list_processes(const library *nvml, nvml_device device, pt_gpu_usage *usage) {
    nvml_process found[MOST_PROCESSES];
    unsigned count = MOST_PROCESSES;
    if (nvml->nvmlDeviceGetComputeRunningProcesses_v3(device, &count, found) != NVML_SUCCESS)
        return;
    for (unsigned i = 0; i < count && i < PT_MAX_GPU_PROCESSES; i++) {
        pt_gpu_process *process = &usage->processes[usage->process_count++];
        *process = (pt_gpu_process){.id = (int)found[i].id,
                                    .bytes = (int64_t)found[i].bytes}; /* unknown is all ones: -1 */
        char path[512] = "";
        nvml->nvmlSystemGetProcessName(found[i].id, path, sizeof path - 1);
        snprintf(process->name, sizeof process->name, "%.63s",
                 strrchr(path, '/') ? strrchr(path, '/') + 1 : path);
        for (char *next = process->name; *next; next++) /* another user chose it */
            if (*next < ' ' || *next > '~')
                *next = '?';
    }
}

static void read_usage(const library *nvml, nvml_device device, pt_gpu_usage *usage) {
    unsigned index;
    nvml_memory memory;
    nvml_utilisation utilisation;
    if (nvml->nvmlDeviceGetIndex(device, &index) == NVML_SUCCESS)
        usage->smi_index = (int)index;
    if (nvml->nvmlDeviceGetMemoryInfo(device, &memory) == NVML_SUCCESS) {
        usage->used_bytes = (int64_t)memory.used;
        usage->free_bytes = (int64_t)memory.free;
    }
    if (nvml->nvmlDeviceGetUtilizationRates(device, &utilisation) == NVML_SUCCESS)
        usage->utilisation = (int)utilisation.gpu;
    list_processes(nvml, device, usage);
}

pt_gpu_usage pt_nvml_usage(const pt_gpu *gpu) {
    pt_gpu_usage usage = {.smi_index = -1, .used_bytes = -1, .free_bytes = -1, .utilisation = -1};
    library nvml;
    if (!start(&nvml))
        return usage;
    nvml_device device;
    pt_phrase instance = pt_phrase_of("MIG-%s", gpu->uuid + strlen("GPU-"));
    if (nvml.nvmlDeviceGetHandleByUUID(gpu->uuid, &device) == NVML_SUCCESS ||
        nvml.nvmlDeviceGetHandleByUUID(instance.text, &device) == NVML_SUCCESS ||
        nvml.nvmlDeviceGetHandleByPciBusId_v2(gpu->bus_id, &device) == NVML_SUCCESS)
        read_usage(&nvml, device, &usage);
    nvml.nvmlShutdown();
    return usage;
}

pt_phrase pt_nvml_first_gpu_name(void) {
    pt_phrase name = {""};
    library nvml;
    nvml_device device;
    if (!start(&nvml))
        return name;
    if (nvml.nvmlDeviceGetHandleByIndex_v2(0, &device) == NVML_SUCCESS)
        nvml.nvmlDeviceGetName(device, name.text, sizeof name.text - 1);
    nvml.nvmlShutdown();
    return name;
}

pt_phrase pt_nvml_driver_version(void) {
    pt_phrase version = {""};
    library nvml;
    if (start(&nvml)) {
        nvml.nvmlSystemGetDriverVersion(version.text, sizeof version.text - 1);
        nvml.nvmlShutdown();
    }
    return version;
}
