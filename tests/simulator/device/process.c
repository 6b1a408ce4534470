#include "device/process.h"

#include "device/contexts.h"
#include "device/memory.h"

#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static cudaError_t sticky_error;
static uint64_t counts[COUNTERS];
static char last_report[400];

int simulated_enter(void) {
    return pthread_mutex_lock(&lock);
}

void simulated_leave(const int *entered) {
    (void)entered;
    simulated_memory_open(NO_GPU);
    pthread_mutex_unlock(&lock);
}

void simulated_pause(unsigned rounds) {
    simulated_leave(NULL);
    if (rounds < 200)
        sched_yield();
    else
        usleep(rounds < 2000 ? 100 : 1000);
    simulated_enter();
}

void simulated_report(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_report, sizeof last_report, format, arguments);
    va_end(arguments);
    fprintf(stderr, "simulator: %s\n", last_report);
    simulated_count(COUNT_BROKEN_RULES);
}

void simulated_note(const char *text) {
    snprintf(last_report, sizeof last_report, "%s", text);
}

const char *simulated_last_report(void) {
    return last_report;
}

cudaError_t simulated_stick(cudaError_t error) {
    if (!sticky_error)
        sticky_error = error;
    return sticky_error;
}

cudaError_t simulated_sticky_error(void) {
    return sticky_error;
}

bool simulated_fault_strikes(enum fault_kind kind, int gpu) {
    static uint64_t seen;
    const struct settings *settings = simulated_settings();
    if (kind != settings->fault || gpu != settings->fault_gpu)
        return false;
    return ++seen == settings->fault_ordinal || (kind == FAULT_FULL && seen > settings->fault_ordinal);
}

unsigned simulated_choose(unsigned limit) {
    static uint64_t draws;
    return (unsigned)(mix(simulated_settings()->seed, draws++) % limit);
}

void *simulated_allocate(size_t bytes) {
    void *memory;
    if (posix_memalign(&memory, 64, bytes ? bytes : 1) != 0) {
        fprintf(stderr, "simulator: the host has no room for %zu more bytes\n", bytes);
        abort();
    }
    return memset(memory, 0, bytes);
}

uint64_t simulated_count(enum counter counter) {
    return ++counts[counter];
}

void simulated_count_many(enum counter counter, uint64_t count) {
    counts[counter] += count;
}

__attribute__((destructor)) static void write_log(void) {
    static const char *const names[COUNTERS] = {
        "launches",           "lt_matmuls",           "gemms",
        "convolutions",       "convolution_searches", "unaligned_short_products",
        "nccl_calls",         "nccl_bytes",           "allocations",
        "synchronizations",   "broken_rules",         "graph_instantiations",
        "graph_launches",     "captured_kernels",     "replayed_kernels",
        "replayed_nccl_bytes"};
    const char *folder = getenv("SIMULATED_LOG");
    if (!folder || !*folder)
        return;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%ld.log", folder, (long)getpid());
    FILE *file = fopen(path, "w");
    if (!file) {
        fprintf(stderr, "simulator: cannot write %s\n", path);
        return;
    }
    fputs("contexts", file);
    for (int gpu = 0; gpu < MAX_GPUS; gpu++)
        if (simulated_has_context(gpu))
            fprintf(file, " %d", gpu);
    fputc('\n', file);
    for (int counter = 0; counter < COUNTERS; counter++)
        fprintf(file, "%s %" PRIu64 "\n", names[counter], counts[counter]);
    fclose(file);
}
