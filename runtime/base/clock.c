#include "runtime/base/clock.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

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

/* Its start is the 20th field after its name, in ticks since the boot. */
double pt_clock_process_age(void) {
    char line[1024] = "";
    FILE *file = fopen("/proc/self/stat", "re");
    const char *field = file && fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    if (file)
        fclose(file);
    for (int i = 0; i < 20 && field; i++)
        field = strchr(field + 1, ' ');
    return field ? read_clock(CLOCK_BOOTTIME) - strtod(field, NULL) / (double)sysconf(_SC_CLK_TCK) : NAN;
}
