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

enum { NVML_SUCCESS = 0, NVML_CLOCK_SM = 1, NVML_CLOCK_MEM = 2, NVML_TEMPERATURE_GPU = 0 };
enum { MOST_PROCESSES = 1024 };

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
    X(nvmlDeviceGetClockInfo, nvml_device device, int clock, unsigned *megahertz) \
    X(nvmlDeviceGetPowerUsage, nvml_device device, unsigned *milliwatts) \
    X(nvmlDeviceGetTemperature, nvml_device device, int sensor, unsigned *celsius) \
    X(nvmlDeviceGetCurrentClocksThrottleReasons, nvml_device device, unsigned long long *reasons) \
    X(nvmlDeviceGetDeviceHandleFromMigDeviceHandle, nvml_device slice, nvml_device *card) \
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

static bool find_device(const library *nvml, const pt_gpu *gpu, nvml_device *device) {
    pt_phrase instance = pt_phrase_of("MIG-%s", gpu->uuid + strlen("GPU-"));
    return nvml->nvmlDeviceGetHandleByUUID(gpu->uuid, device) == NVML_SUCCESS ||
           nvml->nvmlDeviceGetHandleByUUID(instance.text, device) == NVML_SUCCESS ||
           nvml->nvmlDeviceGetHandleByPciBusId_v2(gpu->bus_id, device) == NVML_SUCCESS;
}

pt_gpu_usage pt_nvml_usage(const pt_gpu *gpu) {
    pt_gpu_usage usage = {.smi_index = -1, .used_bytes = -1, .free_bytes = -1, .utilisation = -1};
    library nvml;
    nvml_device device;
    if (!start(&nvml))
        return usage;
    if (find_device(&nvml, gpu, &device))
        read_usage(&nvml, device, &usage);
    nvml.nvmlShutdown();
    return usage;
}

/* A MIG slice has its own memory, and its card's clocks, power and temperature. */
typedef struct {
    library nvml;
    nvml_device device, card;
} sensors;

void *pt_nvml_open_sensors(const pt_gpu *gpu) {
    sensors *opened = malloc(sizeof *opened);
    if (!opened || !start(&opened->nvml)) {
        free(opened);
        return NULL;
    }
    if (!find_device(&opened->nvml, gpu, &opened->device)) {
        pt_nvml_close_sensors(opened);
        return NULL;
    }
    if (opened->nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(opened->device, &opened->card) !=
        NVML_SUCCESS)
        opened->card = opened->device;
    return opened;
}

void pt_nvml_read_sensors(void *state, pt_gpu_reading *reading) {
    /* NVML's bits. Idleness, 0x1, holds nothing back, and healthy cards report their application clocks, 0x2.
     */
    static const unsigned bits[PT_THROTTLE_REASONS] = {[PT_POWER_CAP] = 0x4,
                                                       [PT_THERMAL] = 0x20 | 0x40,
                                                       [PT_POWER_BRAKE] = 0x80,
                                                       [PT_HARDWARE_SLOWDOWN] = 0x8,
                                                       [PT_SYNC_BOOST] = 0x10};
    const sensors *gpu = state;
    const library *nvml = &gpu->nvml;
    nvml_memory memory;
    nvml_utilisation utilisation;
    unsigned value;
    unsigned long long reasons;
    if (nvml->nvmlDeviceGetUtilizationRates(gpu->device, &utilisation) == NVML_SUCCESS)
        reading->values[PT_UTILISATION] = (float)utilisation.gpu;
    if (nvml->nvmlDeviceGetMemoryInfo(gpu->device, &memory) == NVML_SUCCESS)
        reading->values[PT_MEMORY_USED] = (float)memory.used;
    if (nvml->nvmlDeviceGetClockInfo(gpu->card, NVML_CLOCK_SM, &value) == NVML_SUCCESS)
        reading->values[PT_SM_CLOCK] = (float)value;
    if (nvml->nvmlDeviceGetClockInfo(gpu->card, NVML_CLOCK_MEM, &value) == NVML_SUCCESS)
        reading->values[PT_MEMORY_CLOCK] = (float)value;
    if (nvml->nvmlDeviceGetPowerUsage(gpu->card, &value) == NVML_SUCCESS)
        reading->values[PT_POWER] = (float)value / 1000;
    if (nvml->nvmlDeviceGetTemperature(gpu->card, NVML_TEMPERATURE_GPU, &value) == NVML_SUCCESS)
        reading->values[PT_TEMPERATURE] = (float)value;
    if (nvml->nvmlDeviceGetCurrentClocksThrottleReasons(gpu->card, &reasons) == NVML_SUCCESS)
        for (int reason = 0; reason < PT_THROTTLE_REASONS; reason++)
            reading->throttle_reasons |= reasons & bits[reason] ? 1U << reason : 0;
}

void pt_nvml_close_sensors(void *state) {
    ((sensors *)state)->nvml.nvmlShutdown();
    free(state);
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
