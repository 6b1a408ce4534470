/* A launch blocks its thread while the GPU's queue is full, and so behind a stall for good. That thread can't
 * meet a deadline, so another one watches it, and ends the process. It makes no CUDA or MPI call. */
#pragma once

#include "runtime/base/status.h"

typedef struct {
    double seconds; /* that one call may take; 0: any number */
    int exit_status;
    char who[96]; /* "worker 3 on HOST: ", or nothing */
} pt_deadline;

typedef struct pt_watchdog pt_watchdog;

/* Without a deadline `*watchdog` stays NULL, which the other functions accept. */
pt_status pt_watchdog_start(pt_watchdog **watchdog, const pt_deadline *deadline, const char *device);
void pt_watchdog_stop(pt_watchdog **watchdog);

/* `library` is a literal that names what is being called, or NULL once that has returned. */
void pt_watchdog_beat(pt_watchdog *watchdog, const char *library);

/* The value of a call that may block. */
#define PT_WATCHED(device, library, call)                                                                    \
    __extension__({                                                                                          \
        pt_watchdog_beat((device)->watchdog, (library));                                                     \
        __typeof__(call) returned = (call);                                                                  \
        pt_watchdog_beat((device)->watchdog, NULL);                                                          \
        returned;                                                                                            \
    })
