/* Runs each case in a process of its own, since settings are read once and errors stick. */
#ifndef SIMULATOR_HARNESS_H
#define SIMULATOR_HARNESS_H

#include "device/process.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <cuda_runtime_api.h>
#include <library_types.h>

struct scenario {
    void (*body)(void);
    const char *environment; /* NAME=value pairs, separated by spaces */
    const char *reports; /* phrases that stderr must hold, separated by |; NULL if it must report nothing */
    bool crashes;
};

void run_scenario(void **state);
#define SCENARIO(function, ...)                                                                              \
    {                                                                                                        \
#function, run_scenario, NULL, NULL, &(struct scenario) {                                            \
            .body = function, __VA_ARGS__                                                                    \
        }                                                                                                    \
    }
#define PLAIN(function) SCENARIO(function, .environment = NULL)

/* Every library's success is 0. */
#define OK(call) assert_int_equal(call, 0)

/* Runs the body in `count` processes at once, and requires that all succeed. */
void in_processes(int count, void (*body)(int index));

/* Runs the body in another thread, and returns once that has gone to sleep many times in a row without
 * `progress` changing. Fails if the body returns. */
void run_until_blocked(void (*body)(void), const _Atomic int *progress);

/* One of the log's counters, as it stands. Reading adds to it, which later readings allow for. */
uint64_t counted(enum counter counter);

cudaStream_t new_stream(void);
/* A new event, recorded on the stream. */
cudaEvent_t mark(cudaStream_t stream);
/* Waits for both events, and gives the milliseconds between them. */
float elapsed(cudaEvent_t start, cudaEvent_t end);
/* A copy on the current device, which has landed; fresh memory if `values` is NULL. */
void *upload(const void *values, size_t bytes);
/* Waits for the whole device first. */
void download(void *values, const void *device, size_t bytes);

/* The same for up to 4096 floats that the device holds in a 32- or 16-bit type. */
void *upload_as(cudaDataType type, const float *values, size_t count);
void download_as(cudaDataType type, float *values, const void *device, size_t count);
/* The device must hold exactly the listed values. */
#define EXPECT(type, device, ...)                                                                            \
    expect_values(type, device, (float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))
void expect_values(cudaDataType type, const void *device, const float *expected, size_t count);

#endif
