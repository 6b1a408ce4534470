#include "runtime/base/clock.h"

#include "runtime/base/linux.h"

#include <time.h>

static double read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double pt_clock_wall(void) {
    return read_clock(CLOCK_MONOTONIC);
}

double pt_clock_thread(void) {
    return read_clock(CLOCK_THREAD_CPUTIME_ID);
}

double pt_clock_queued(void) {
    return pt_linux_run_queue_seconds();
}

double pt_clock_date(void) {
    return read_clock(CLOCK_REALTIME);
}
