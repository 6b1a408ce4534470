#include "device/clock.h"

#include "device/identity.h"

#include <time.h>

/* All the time there is under SIMULATED_OPERATION_NS; otherwise what a throttle has added to the host's. */
static uint64_t charged[MAX_GPUS];

uint64_t clock_read(int gpu) {
    struct timespec host = {0};
    if (!simulated_settings()->operation_ns)
        clock_gettime(CLOCK_MONOTONIC, &host);
    return (uint64_t)host.tv_sec * 1000000000 + (uint64_t)host.tv_nsec + charged[gpu];
}

void clock_charge(int gpu, uint64_t start) {
    const struct settings *settings = simulated_settings();
    uint64_t passed = clock_read(gpu) - start;
    uint64_t usual = settings->operation_ns ? settings->operation_ns : passed;
    unsigned percent = simulated_is_throttled(gpu) ? settings->throttle_percent : 100;
    charged[gpu] += usual * 100 / percent - passed;
}
