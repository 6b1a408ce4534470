#include "device/contexts.h"

#include "device/identity.h"
#include "device/traps.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int visible[MAX_GPUS];
static int visible_count;
static bool has_context[MAX_GPUS];
static _Thread_local int ordinal_of_thread;

static int place_by_bus(int gpu) {
    struct identity identity = simulated_identity(gpu);
    int place = identity.slice;
    for (int other = 0; other < simulated_settings()->gpus; other++)
        place += simulated_identity(other).bus_index < identity.bus_index;
    return place;
}

static int gpu_at_index(long index) {
    const char *order = getenv("CUDA_DEVICE_ORDER");
    bool by_bus = order && strcmp(order, "PCI_BUS_ID") == 0;
    for (int gpu = 0; gpu < simulated_settings()->gpus; gpu++)
        if (index == (by_bus ? place_by_bus(gpu) : gpu))
            return gpu;
    return NO_GPU;
}

/* An entry of CUDA_VISIBLE_DEVICES is an index or a unique prefix of a UUID. A card's means its first slice.
 */
static int gpu_of_entry(const char *entry, size_t length) {
    if (isdigit((unsigned char)*entry))
        return gpu_at_index(strtol(entry, NULL, 10));
    int found = NO_GPU;
    for (int gpu = 0; length > strlen("GPU-") && gpu < simulated_settings()->gpus; gpu++) {
        struct identity identity = simulated_identity(gpu);
        if (strncmp(identity.uuid_text, entry, length) != 0 &&
            (identity.slice || strncmp(identity.card_uuid_text, entry, length) != 0))
            continue;
        if (found != NO_GPU)
            return NO_GPU;
        found = gpu;
    }
    return found;
}

static cudaError_t list_visible_gpus(void) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    for (; !list && visible_count < simulated_settings()->gpus; visible_count++)
        visible[visible_count] = gpu_at_index(visible_count);
    while (list && *list) {
        size_t length = strcspn(list, ",");
        int gpu = gpu_of_entry(list, length);
        if (gpu == NO_GPU)
            break;
        for (int ordinal = 0; ordinal < visible_count; ordinal++)
            if (visible[ordinal] == gpu)
                return cudaErrorInvalidDevice;
        visible[visible_count++] = gpu;
        list += length + (list[length] == ',');
    }
    return visible_count ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t simulated_driver_error(void) {
    static bool started;
    static cudaError_t error;
    if (!started) {
        started = true;
        enum driver_state driver = simulated_settings()->driver;
        if (driver == DRIVER_GOOD)
            error = list_visible_gpus();
        else
            error = driver == DRIVER_MISMATCH ? cudaErrorSystemDriverMismatch : cudaErrorInsufficientDriver;
    }
    return error;
}

int visible_gpu_count(void) {
    return visible_count;
}

cudaError_t gpu_of_ordinal(int ordinal, int *gpu) {
    cudaError_t error = simulated_driver_error();
    if (error)
        return error;
    if (ordinal < 0 || ordinal >= visible_count)
        return REFUSE(cudaErrorInvalidDevice, "device %d is not among the %d visible", ordinal,
                      visible_count);
    *gpu = visible[ordinal];
    return cudaSuccess;
}

int current_ordinal(void) {
    return ordinal_of_thread;
}

/* An abstract socket name is a lock that dies with its process and leaves no file. Nothing connects to it.
 * It holds the parent's id, so that a job's workers compete and tests running side by side do not. */
static bool claim_exclusively(int gpu) {
    if (simulated_settings()->used_memory[gpu])
        return false;
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "simulated-gpu-%ld-%d", (long)getppid(), gpu);
    int claim = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (claim < 0)
        return false;
    if (bind(claim, (struct sockaddr *)&name, sizeof name) == 0)
        return true;
    close(claim);
    return false;
}

static cudaError_t make_context(int ordinal, int *gpu) {
    cudaError_t error = gpu_of_ordinal(ordinal, gpu);
    if (error)
        return error;
    if (!has_context[*gpu]) {
        if (simulated_settings()->exclusive && !claim_exclusively(*gpu))
            return cudaErrorDevicesUnavailable;
        has_context[*gpu] = true;
        traps_install();
    }
    return simulated_sticky_error();
}

cudaError_t select_ordinal(int ordinal) {
    int gpu;
    cudaError_t error = make_context(ordinal, &gpu);
    if (!error)
        ordinal_of_thread = ordinal;
    return error;
}

cudaError_t simulated_context(int *gpu) {
    return make_context(ordinal_of_thread, gpu);
}

bool simulated_has_context(int gpu) {
    return has_context[gpu];
}
