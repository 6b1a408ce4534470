#include "runtime/device/watchdog.h"

#include "runtime/base/ticker.h"

#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

struct pt_watchdog {
    pt_deadline deadline;
    char device[16];
    atomic_uint beats;
    const char *_Atomic library;
    pt_ticker *ticker;
    unsigned last_beats;
    double silence; /* counted in ticks, so that a suspension adds nothing */
};

static void watch(void *context) {
    pt_watchdog *watchdog = context;
    const pt_deadline *deadline = &watchdog->deadline;
    const char *library = watchdog->library;
    unsigned beats = watchdog->beats;
    watchdog->silence = library && beats == watchdog->last_beats ? watchdog->silence + PT_TICK_SECONDS : 0;
    watchdog->last_beats = beats;
    if (watchdog->silence < deadline->seconds)
        return;
    dprintf(STDERR_FILENO,
            "ptrain: error: %sno progress in %g s: a call to %s hasn't returned, so %s is stuck or waits "
            "for another worker. If a step really takes that long, raise device.timeout\n",
            deadline->who, deadline->seconds, library, watchdog->device);
    _exit(deadline->exit_status); /* exit handlers would wait for the device */
}

pt_status pt_watchdog_start(pt_watchdog **watchdog, const pt_deadline *deadline, const char *device) {
    if (deadline->seconds <= 0)
        return PT_OK;
    PT_NEW(*watchdog, 1);
    (*watchdog)->deadline = *deadline;
    snprintf((*watchdog)->device, sizeof(*watchdog)->device, "%s", device);
    return PT_AT(pt_ticker_start(&(*watchdog)->ticker, watch, *watchdog), "watching %s", device);
}

void pt_watchdog_stop(pt_watchdog **watchdog) {
    if (*watchdog)
        pt_ticker_stop(&(*watchdog)->ticker);
    free(*watchdog);
    *watchdog = NULL;
}

void pt_watchdog_beat(pt_watchdog *watchdog, const char *library) {
    if (!watchdog)
        return;
    atomic_fetch_add_explicit(&watchdog->beats, 1, memory_order_relaxed);
    atomic_store_explicit(&watchdog->library, library, memory_order_relaxed);
}
