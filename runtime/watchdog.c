#include "runtime/watchdog.h"

#include <pthread.h>
#include <semaphore.h>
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
    sem_t stop;
    pthread_t thread;
};

static bool sleep_a_tick(pt_watchdog *watchdog) {
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    end.tv_nsec += NANOSECONDS / TICKS_A_SECOND;
    end = (struct timespec){end.tv_sec + end.tv_nsec / NANOSECONDS, end.tv_nsec % NANOSECONDS};
    return sem_clockwait(&watchdog->stop, CLOCK_MONOTONIC, &end) != 0;
}

/* It counts ticks, not the clock's time, so that a job that was suspended hasn't stalled. */
static void *watch(void *context) {
    pt_watchdog *watchdog = context;
    const pt_deadline *deadline = &watchdog->deadline;
    unsigned last_beats = 0;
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
    return NULL;
}

pt_status pt_watchdog_start(pt_watchdog **watchdog, const pt_deadline *deadline, const char *device) {
    if (deadline->seconds <= 0)
        return PT_OK;
    pt_watchdog *fresh;
    PT_NEW(fresh, 1);
    fresh->deadline = *deadline;
    snprintf(fresh->device, sizeof fresh->device, "%s", device);
    sem_init(&fresh->stop, 0, 0);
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
    sem_post(&(*watchdog)->stop);
    pthread_join((*watchdog)->thread, NULL);
    sem_destroy(&(*watchdog)->stop);
    free(*watchdog);
    *watchdog = NULL;
}

void pt_watchdog_beat(pt_watchdog *watchdog, const char *library) {
    if (!watchdog)
        return;
    atomic_fetch_add_explicit(&watchdog->beats, 1, memory_order_relaxed);
    atomic_store_explicit(&watchdog->library, library, memory_order_relaxed);
}
