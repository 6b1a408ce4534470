/* NVML sees every GPU, in bus order. On each it shows this process, if that has a context there, and one
 * invented process that holds the GPU's share of SIMULATED_USED_MEMORY. Under MIG, indices and bus ids
 * lead to cards, and only a UUID to a slice. */
#include "device/contexts.h"
#include "device/identity.h"
#include "device/memory.h"
#include "nvml/nvml_interface.h"
#include "nvml/sensors.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Above any id that Linux gives out. */
enum { FIRST_INVENTED_PID = 5000000 };

#define TRY(step)                                                                                            \
    do {                                                                                                     \
        nvmlReturn_t failure = (step);                                                                       \
        if (failure)                                                                                         \
            return failure;                                                                                  \
    } while (0)

struct nvmlDevice_st {
    int gpu; /* for a card, its first slice */
    bool is_sliced_card;
};

static struct nvmlDevice_st devices[MAX_GPUS], sliced_cards[MAX_GPUS];
static unsigned users;

static nvmlReturn_t check(const char *call, bool arguments_given) {
    if (!users)
        return REFUSE(NVML_ERROR_UNINITIALIZED, "%s: NVML is not initialised", call);
    return arguments_given ? NVML_SUCCESS
                           : REFUSE(NVML_ERROR_INVALID_ARGUMENT, "%s: an argument is not valid", call);
}

static nvmlReturn_t check_device(const char *call, nvmlDevice_t device, const void *result) {
    bool known = false;
    for (int gpu = 0; gpu < simulated_settings()->gpus; gpu++)
        known |= device == &devices[gpu] || device == &sliced_cards[gpu];
    return check(call, known && result);
}

static nvmlDevice_t card_of(int gpu) {
    return is_sliced() ? &sliced_cards[gpu - simulated_identity(gpu).slice] : &devices[gpu];
}

/* Only a privileged user may see what all of a card's slices hold. */
static nvmlReturn_t check_permission(nvmlDevice_t device) {
    return device->is_sliced_card ? NVML_ERROR_NO_PERMISSION : NVML_SUCCESS;
}

static nvmlReturn_t give_text(char *buffer, unsigned length, const char *text) {
    if (strlen(text) >= length)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    memcpy(buffer, text, strlen(text) + 1);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInit_v2(void) {
    ENTER();
    if (simulated_settings()->no_nvml || simulated_settings()->driver == DRIVER_NONE)
        return NVML_ERROR_DRIVER_NOT_LOADED;
    if (simulated_settings()->driver == DRIVER_MISMATCH)
        return NVML_ERROR_LIB_RM_VERSION_MISMATCH;
    for (int gpu = 0; gpu < MAX_GPUS; gpu++) {
        devices[gpu] = (struct nvmlDevice_st){gpu, false};
        sliced_cards[gpu] = (struct nvmlDevice_st){gpu, true};
    }
    users++;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown(void) {
    ENTER();
    TRY(check(__func__, true));
    users--;
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result) {
    static const char *const texts[] = {
        [NVML_SUCCESS] = "Success",
        [NVML_ERROR_UNINITIALIZED] = "Uninitialized",
        [NVML_ERROR_INVALID_ARGUMENT] = "Invalid Argument",
        [NVML_ERROR_NOT_SUPPORTED] = "Not Supported",
        [NVML_ERROR_NO_PERMISSION] = "Insufficient Permissions",
        [NVML_ERROR_NOT_FOUND] = "Not Found",
        [NVML_ERROR_INSUFFICIENT_SIZE] = "Insufficient Size",
        [NVML_ERROR_DRIVER_NOT_LOADED] = "Driver Not Loaded",
        [NVML_ERROR_LIB_RM_VERSION_MISMATCH] = "Driver/library version mismatch",
    };
    return (size_t)result < sizeof texts / sizeof *texts && texts[result] ? texts[result] : "Unknown Error";
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length) {
    ENTER();
    TRY(check(__func__, version));
    const char *previous = CUDART_VERSION >= 13000 ? "535.104.05" : "470.82.01";
    return give_text(version, length, simulated_settings()->driver == DRIVER_OLD ? previous : "580.65.06");
}

/* Unlike the other texts, a name is cropped to fit. */
nvmlReturn_t nvmlSystemGetProcessName(unsigned pid, char *name, unsigned length) {
    ENTER();
    TRY(check(__func__, name && length));
    bool invented =
        pid - FIRST_INVENTED_PID < MAX_GPUS && simulated_settings()->used_memory[pid - FIRST_INVENTED_PID];
    if (!invented && pid != (unsigned)getpid())
        return NVML_ERROR_NOT_FOUND;
    snprintf(name, length, "%s", invented ? "other-process" : program_invocation_name);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    ENTER();
    TRY(check(__func__, count));
    *count = (unsigned)simulated_card_count();
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    ENTER();
    TRY(check(__func__, device && index < (unsigned)simulated_card_count()));
    for (int gpu = 0; gpu < simulated_settings()->gpus; gpu++)
        if ((unsigned)simulated_identity(gpu).bus_index == index)
            *device = card_of(gpu);
    return NVML_SUCCESS;
}

/* domain:bus:device.function in hexadecimal, each with any number of digits. */
static bool parse_bus_id(const char *text, unsigned long parts[4]) {
    for (int part = 0; part < 4; part++) {
        char *end;
        parts[part] = strtoul(text, &end, 16);
        if (end == text || *end != "::."[part])
            return false;
        text = end + 1;
    }
    return true;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, nvmlDevice_t *device) {
    ENTER();
    unsigned long parts[4] = {0};
    TRY(check(__func__, device && bus_id && parse_bus_id(bus_id, parts)));
    for (int gpu = 0; gpu < simulated_settings()->gpus; gpu++) {
        if (!parts[0] && parts[1] == simulated_identity(gpu).bus && !parts[2] && !parts[3]) {
            *device = card_of(gpu);
            return NVML_SUCCESS;
        }
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    ENTER();
    TRY(check(__func__, device && uuid));
    for (int gpu = 0; gpu < simulated_settings()->gpus; gpu++) {
        struct identity identity = simulated_identity(gpu);
        bool names_card = strcmp(uuid, identity.card_uuid_text) == 0;
        if (names_card || strcmp(uuid, identity.uuid_text) == 0) {
            *device = names_card ? card_of(gpu) : &devices[gpu];
            return NVML_SUCCESS;
        }
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index) {
    ENTER();
    TRY(check_device(__func__, device, index));
    struct identity identity = simulated_identity(device->gpu);
    *index = (unsigned)(device == card_of(device->gpu) ? identity.bus_index : identity.slice);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) {
    ENTER();
    TRY(check_device(__func__, device, name));
    struct identity identity = simulated_identity(device->gpu);
    return give_text(name, length, device->is_sliced_card ? simulated_settings()->name : identity.name);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length) {
    ENTER();
    TRY(check_device(__func__, device, uuid));
    struct identity identity = simulated_identity(device->gpu);
    return give_text(uuid, length, device->is_sliced_card ? identity.card_uuid_text : identity.uuid_text);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    ENTER();
    TRY(check_device(__func__, device, memory));
    TRY(check_permission(device));
    uint64_t total = simulated_settings()->memory, unused = simulated_memory_free(device->gpu);
    *memory = (nvmlMemory_t){.total = total, .free = unused, .used = total - unused};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *utilization) {
    ENTER();
    TRY(check_device(__func__, device, utilization));
    if (is_sliced())
        return NVML_ERROR_NOT_SUPPORTED;
    bool busy = simulated_settings()->used_memory[device->gpu];
    *utilization = (nvmlUtilization_t){.gpu = busy ? 90 : 0, .memory = busy ? 40 : 0};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t *mode) {
    ENTER();
    TRY(check_device(__func__, device, mode));
    *mode = simulated_settings()->exclusive ? NVML_COMPUTEMODE_EXCLUSIVE_PROCESS : NVML_COMPUTEMODE_DEFAULT;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                     nvmlProcessInfo_t *processes) {
    ENTER();
    TRY(check_device(__func__, device, count));
    TRY(check(__func__, processes || !*count));
    TRY(check_permission(device));
    nvmlProcessInfo_t running[2];
    unsigned found = 0, room = *count;
    uint64_t others = simulated_settings()->used_memory[device->gpu];
    if (others)
        running[found++] = (nvmlProcessInfo_t){FIRST_INVENTED_PID + device->gpu, others, UINT_MAX, UINT_MAX};
    if (simulated_has_context(device->gpu))
        running[found++] =
            (nvmlProcessInfo_t){getpid(), simulated_memory_held(device->gpu), UINT_MAX, UINT_MAX};
    *count = found;
    if (found > room)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned index = 0; index < found; index++)
        processes[index] = running[index];
    return NVML_SUCCESS;
}

/* Reports no broken rule for a card: asking is one way to learn that a handle is not a slice's. */
nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t slice, nvmlDevice_t *card) {
    ENTER();
    TRY(check_device(__func__, slice, card));
    if (slice == card_of(slice->gpu))
        return NVML_ERROR_INVALID_ARGUMENT;
    *card = card_of(slice->gpu);
    return NVML_SUCCESS;
}

/* Sensors belong to cards. A caller may try a slice first, so that breaks no rule. */
static nvmlReturn_t check_sensors(const char *call, nvmlDevice_t device, const void *result) {
    TRY(check_device(call, device, result));
    if (device != card_of(device->gpu))
        return NVML_ERROR_INVALID_ARGUMENT;
    return simulated_settings()->no_sensors ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *megahertz) {
    ENTER();
    TRY(check(__func__, (unsigned)type < NVML_CLOCK_COUNT));
    TRY(check_sensors(__func__, device, megahertz));
    *megahertz = sensors_read(device->gpu).megahertz[type];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *megahertz) {
    ENTER();
    TRY(check(__func__, (unsigned)type < NVML_CLOCK_COUNT));
    TRY(check_sensors(__func__, device, megahertz));
    *megahertz = sensors_read(device->gpu).max_megahertz[type];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts) {
    ENTER();
    TRY(check_sensors(__func__, device, milliwatts));
    *milliwatts = sensors_read(device->gpu).milliwatts;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned *milliwatts) {
    ENTER();
    TRY(check_sensors(__func__, device, milliwatts));
    *milliwatts = sensors_read(device->gpu).limit_milliwatts;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor,
                                      unsigned *celsius) {
    ENTER();
    TRY(check(__func__, sensor == NVML_TEMPERATURE_GPU));
    TRY(check_sensors(__func__, device, celsius));
    *celsius = sensors_read(device->gpu).celsius;
    return NVML_SUCCESS;
}

static nvmlReturn_t give_reasons(const char *call, nvmlDevice_t device, unsigned long long *reasons) {
    TRY(check_sensors(call, device, reasons));
    *reasons = sensors_read(device->gpu).reasons;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long *reasons) {
    ENTER();
    return give_reasons(__func__, device, reasons);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long *reasons) {
    ENTER();
    return give_reasons(__func__, device, reasons);
}
