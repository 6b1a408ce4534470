/* A kind of GPU: how its devices are found, and what can be planned for without one. A new platform is a
 * folder beside cuda/ that defines pt_NAME_platform, and its name in the list. */
#pragma once

#include "runtime/device/device.h"

#define PT_FOR_EACH_PLATFORM(X) X(cuda)

/* device.type: one for each platform follows these. */
typedef enum { PT_DEVICE_AUTO, PT_DEVICE_CPU, PT_DEVICE_FIRST_GPU } pt_device_type;

typedef struct pt_platform pt_platform;

enum { PT_MAX_GPUS = 64, PT_MAX_GPU_PROCESSES = 32, PT_UUID_SIZE = 48 };

typedef struct {
    char name[256];
    char uuid[PT_UUID_SIZE]; /* "GPU-..." */
    char bus_id[32];
    int major, minor; /* of its compute capability */
    int64_t total_bytes;
    bool is_exclusive; /* it takes one process at a time */
} pt_gpu;

/* The GPUs that this process may use, in its platform's order. Taking it makes no context on any of them. */
typedef struct {
    int count;
    pt_gpu gpus[PT_MAX_GPUS];
    pt_phrase absence; /* why there is none */
    bool is_broken;    /* there are GPUs, and this build should be able to use them, but can't */
    const pt_platform *platform;
} pt_gpu_list;

/* What isn't known is -1, or empty. */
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

typedef enum {
    PT_UTILISATION, /* per cent */
    PT_MEMORY_USED, /* bytes, by every process */
    PT_SM_CLOCK,    /* MHz, as is the next */
    PT_MEMORY_CLOCK,
    PT_POWER,       /* W */
    PT_TEMPERATURE, /* degrees Celsius */
    PT_SENSOR_COUNT
} pt_sensor;

/* Why a GPU's clock is held down. */
typedef enum {
    PT_POWER_CAP,
    PT_THERMAL,
    PT_POWER_BRAKE,
    PT_HARDWARE_SLOWDOWN,

    PT_SYNC_BOOST,
    PT_THROTTLE_REASONS
} pt_throttle_reason;

typedef struct {
    float values[PT_SENSOR_COUNT]; /* NaN for what isn't known */
    unsigned throttle_reasons;     /* a bit for each */
} pt_gpu_reading;

struct pt_platform {
    const char *name, *title;
    bool has_nccl; /* without it, tensors go through MPI */
    const pt_backend *(*backend)(void);
    void (*discover)(pt_gpu_list *list);
    pt_gpu_usage (*usage)(const pt_gpu *gpu);
    void *(*open_sensors)(const pt_gpu *gpu);                     /* or NULL, if they can't be read */
    void (*read_sensors)(void *sensors, pt_gpu_reading *reading); /* it leaves what it can't tell */
    void (*close_sensors)(void *sensors);
    bool (*can_access)(int gpu, int peer);
    pt_phrase (*describe_build)(void), (*describe_libraries)(void);
    /* For plans, so these work in a build without its toolkit too. `major` is 0 where it isn't known. */
    int64_t (*workspace_bytes)(int major);
    int64_t (*guess_convolution_scratch)(const pt_convolution *convolution, bool at_most);
    pt_status (*attention_scratch)(pt_device *device, const pt_attention *attention, int64_t *bytes);
};

const pt_platform *pt_platform_of(pt_device_type type); /* the first, unless the type names another */
/* Under PT_DEVICE_AUTO, those of the first platform that has any. */
void pt_gpus_find(pt_device_type type, pt_gpu_list *list);
