#include "runtime/device/watchdog.h"

#include <pthread.h>

#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { TICKS_A_SECOND = 4, NANOSECONDS = 1000000000 };

struct pt_watchdog {
    pt_deadline deadline;
    char device[16];
    atomic_uint beats;
    const char *_Atomic library;
    pthread_mutex_t lock; /* that the thread holds but for its sleep */
    pthread_cond_t wake;
    bool is_stopping;
    pthread_t thread;
};

static bool sleep_a_tick(pt_watchdog *watchdog) {
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    end.tv_nsec += NANOSECONDS / TICKS_A_SECOND;
    end = (struct timespec){end.tv_sec + end.tv_nsec / NANOSECONDS, end.tv_nsec % NANOSECONDS};
    if (!watchdog->is_stopping)
        pthread_cond_timedwait(&watchdog->wake, &watchdog->lock, &end);
    return !watchdog->is_stopping;
}

/* It counts ticks, not the clock's time, so that a job that was suspended hasn't stalled. */
static void *watch(void *context) {
    pt_watchdog *watchdog = context;
    const pt_deadline *deadline = &watchdog->deadline;
    unsigned last_beats = 0;
    pthread_mutex_lock(&watchdog->lock);
    for (double silence = 0; sleep_a_tick(watchdog);) {
        const char *library = watchdog->library;
        unsigned beats = watchdog->beats;
        silence = library && beats == last_beats ? silence + 1.0 / TICKS_A_SECOND : 0;
        last_beats = beats;
        if (silence < deadline->seconds)
            continue;
        dprintf(STDERR_FILENO,
                "ptrain: error: %sno progress in %g s: a call to %s hasn't returned, so %s is stuck or waits "
                "for another worker. If a step really takes that long, raise device.timeout\n",
                deadline->who, deadline->seconds, library, watchdog->device);
        _exit(deadline->exit_status); /* exit handlers would wait for the device */
    }
    pthread_mutex_unlock(&watchdog->lock);
    return NULL;
}

pt_status pt_watchdog_start(pt_watchdog **watchdog, const pt_deadline *deadline, const char *device) {
    if (deadline->seconds <= 0)
        return PT_OK;
    pt_watchdog *fresh;
    PT_NEW(fresh, 1);
    fresh->deadline = *deadline;
    snprintf(fresh->device, sizeof fresh->device, "%s", device);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&fresh->wake, &monotonic);
    pthread_mutex_init(&fresh->lock, NULL);
    sigset_t all, before; /* signals are for the program's own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&fresh->thread, NULL, watch, fresh);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) {
        free(fresh);
        return PT_FAIL("can't start a thread to watch %s: %s", device, strerror(error));
    }
    *watchdog = fresh;
    return PT_OK;
}

void pt_watchdog_stop(pt_watchdog **watchdog) {
    if (!*watchdog)
        return;
    pthread_mutex_lock(&(*watchdog)->lock);
    (*watchdog)->is_stopping = true;
    pthread_cond_signal(&(*watchdog)->wake);
    pthread_mutex_unlock(&(*watchdog)->lock);
    pthread_join((*watchdog)->thread, NULL);
    free(*watchdog);
    *watchdog = NULL;
}

void pt_watchdog_beat(pt_watchdog *watchdog, const char *library) {
    if (!watchdog)
        return;
    atomic_fetch_add_explicit(&watchdog->beats, 1, memory_order_relaxed);
    atomic_store_explicit(&watchdog->library, library, memory_order_relaxed);
}
