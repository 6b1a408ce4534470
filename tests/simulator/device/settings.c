#include "device/settings.h"

#include <ctype.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct settings settings = {
    .broken_mma_gpu = NO_GPU, .graph_failure_gpu = NO_GPU, .throttled_gpu = NO_GPU};

static _Noreturn void refuse(const char *name) {
    fprintf(stderr, "simulator: %s has a value that is not understood\n", name);
    _exit(2);
}

static const char *variable(const char *name) {
    const char *text = getenv(name);
    return text && *text ? text : NULL;
}

/* Reads a number that ends the text or is followed by the separator, and moves past both. */
static uint64_t take_number(const char *name, const char **text, char separator) {
    char *end;
    errno = 0;
    uint64_t value = strtoull(*text, &end, 10);
    if (!isdigit((unsigned char)**text) || errno || (*end && *end != separator))
        refuse(name);
    *text = *end ? end + 1 : end;
    return value;
}

static uint64_t read_number(const char *name, uint64_t fallback, uint64_t least, uint64_t most) {
    const char *text = variable(name);
    uint64_t value = text ? take_number(name, &text, '\0') : fallback;
    if (value < least || value > most)
        refuse(name);
    return value;
}

/* The index of the word that the text holds up to any colon. Moves past both. */
static int take_word(const char *name, const char **text, const char *const *words) {
    const char *word = *text;
    size_t length = strcspn(word, ":");
    *text += length + (word[length] == ':');
    for (int index = 0; words[index]; index++)
        if (strlen(words[index]) == length && strncmp(words[index], word, length) == 0)
            return index;
    refuse(name);
}

/* 0 when the variable is unset. */
static int read_word(const char *name, const char *const *words) {
    const char *text = variable(name);
    return text ? take_word(name, &text, words) : 0;
}

static void read_name(void) {
    const char *name = "SIMULATED_NAME";
    const char *text = variable(name);
    if (snprintf(settings.name, sizeof settings.name, "%s", text ? text : "Simulated GPU") >=
        (int)sizeof settings.name)
        refuse(name);
}

static void read_used_memory(void) {
    const char *name = "SIMULATED_USED_MEMORY";
    const char *text = variable(name);
    for (int gpu = 0; text && *text; gpu++) {
        uint64_t bytes = take_number(name, &text, ',');
        if (gpu == MAX_GPUS || bytes > settings.memory)
            refuse(name);
        settings.used_memory[gpu] = bytes;
    }
}

static void read_nccl_memory(void) {
    const char *name = "SIMULATED_NCCL_MEMORY";
    const char *text = variable(name);
    if (!text)
        return;
    settings.nccl_ring_bytes = take_number(name, &text, ',');
    settings.nccl_peer_bytes = take_number(name, &text, '\0');
}

static void read_fault(void) {
    const char *name = "SIMULATED_FAULT";
    const char *text = variable(name);
    settings.fault =
        read_word(name, (const char *[]){"none", "malloc", "kernel", "collective", "stall", "full", NULL});
    if (!text || settings.fault == FAULT_NONE)
        return;
    text = strchr(text, ':');
    if (!text)
        refuse(name);
    text++;
    uint64_t gpu = take_number(name, &text, ':');
    settings.fault_ordinal = take_number(name, &text, '\0');
    if (gpu >= (uint64_t)settings.gpus || settings.fault_ordinal == 0)
        refuse(name);
    settings.fault_gpu = (int)gpu;
}

static void read_graph_failure(void) {
    const char *name = "SIMULATED_GRAPH_FAILURE";
    const char *text = variable(name);
    if (!text)
        return;
    settings.graph_failure =
        take_word(name, &text, (const char *[]){"none", "begin", "midway", "end", "instantiate", NULL});
    if (!*text)
        return;
    uint64_t gpu = take_number(name, &text, '\0');
    if (gpu >= (uint64_t)settings.gpus)
        refuse(name);
    settings.graph_failure_gpu = (int)gpu;
}

static void read_throttle(void) {
    const char *name = "SIMULATED_THROTTLE";
    const char *text = variable(name);
    if (!text)
        return;
    uint64_t gpu = take_number(name, &text, ':');
    settings.throttle =
        take_word(name, &text, (const char *[]){"power", "thermal", "hardware", "brake", NULL});
    uint64_t percent = take_number(name, &text, '\0');
    if (gpu >= (uint64_t)settings.gpus || percent == 0 || percent > 100)
        refuse(name);
    settings.throttled_gpu = (int)gpu;
    settings.throttle_percent = (unsigned)percent;
}

static void read_settings(void) {
    settings.gpus = (int)read_number("SIMULATED_GPUS", 1, 0, MAX_GPUS);
    settings.slices_per_card = (int)read_number("SIMULATED_MIG", 0, 0, 7);
    settings.multiprocessors = (int)read_number("SIMULATED_MULTIPROCESSORS", 2, 1, 1024);
    settings.capability = (int)read_number("SIMULATED_CAPABILITY", 80, 50, 129);
    settings.driver =
        read_word("SIMULATED_DRIVER", (const char *[]){"good", "none", "old", "mismatch", NULL});
    settings.heuristic =
        read_word("SIMULATED_HEURISTIC", (const char *[]){"sometimes", "always", "never", NULL});
    settings.seed = read_number("SIMULATED_SEED", 0, 0, UINT64_MAX);
    settings.queue_depth = (unsigned)read_number("SIMULATED_QUEUE_DEPTH", 1024, 1, UINT32_MAX);
    settings.memory = read_number("SIMULATED_MEMORY", UINT64_C(8) << 30, 1, UINT64_C(1) << 40);
    settings.exclusive = read_number("SIMULATED_EXCLUSIVE", 0, 0, 1);
    settings.cudnn_refusals = (int)read_number("SIMULATED_CUDNN_REFUSES", 0, 0, INT32_MAX);
    settings.no_cudnn = read_number("SIMULATED_NO_CUDNN", 0, 0, 1);
    settings.no_nccl = read_number("SIMULATED_NO_NCCL", 0, 0, 1);
    settings.no_nvml = read_number("SIMULATED_NO_NVML", 0, 0, 1);
    settings.no_sensors = read_number("SIMULATED_NO_SENSORS", 0, 0, 1);
    settings.no_protection_keys = read_number("SIMULATED_NO_PROTECTION_KEYS", 0, 0, 1);
    if (variable("SIMULATED_BROKEN_MMA"))
        settings.broken_mma_gpu = (int)read_number("SIMULATED_BROKEN_MMA", 0, 0, MAX_GPUS - 1);
    if (variable("SIMULATED_NCCL_VERSION"))
        settings.nccl_version = (int)read_number("SIMULATED_NCCL_VERSION", 0, 2000, 99999);
    if (variable("SIMULATED_OPERATION_NS"))
        settings.operation_ns = read_number("SIMULATED_OPERATION_NS", 0, 1, UINT64_C(1000000000000));
    settings.isolated_gpus = read_number("SIMULATED_ISOLATED_GPUS", 0, 0, 1);
    settings.nvswitch = read_number("SIMULATED_NVSWITCH", 0, 0, 1);
    read_name();
    read_used_memory();
    read_nccl_memory();
    read_fault();
    read_graph_failure();
    read_throttle();
}

const struct settings *simulated_settings(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_settings);
    return &settings;
}
