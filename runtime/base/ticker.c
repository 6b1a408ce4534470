#include "runtime/base/ticker.h"

#include "runtime/base/thread.h"

#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>

enum { NANOSECONDS = 1000000000 };

struct pt_ticker {
    void (*tick)(void *context);
    void *context;
    pthread_mutex_t lock; /* that the thread holds but for its sleep */
    pthread_cond_t wake;
    bool is_stopping;
    pthread_t thread;
};

static bool sleep_a_tick(pt_ticker *ticker) {
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    end.tv_nsec += (long)(PT_TICK_SECONDS * NANOSECONDS);
    end = (struct timespec){end.tv_sec + end.tv_nsec / NANOSECONDS, end.tv_nsec % NANOSECONDS};
    if (!ticker->is_stopping)
        pthread_cond_timedwait(&ticker->wake, &ticker->lock, &end);
    return !ticker->is_stopping;
}

static void *run(void *context) {
    pt_ticker *ticker = context;
    pthread_mutex_lock(&ticker->lock);
    while (sleep_a_tick(ticker))
        ticker->tick(ticker->context);
    pthread_mutex_unlock(&ticker->lock);
    return NULL;
}

pt_status pt_ticker_start(pt_ticker **ticker, void (*tick)(void *context), void *context) {
    pt_ticker *fresh;
    PT_NEW(fresh, 1);
    fresh->tick = tick;
    fresh->context = context;
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&fresh->wake, &monotonic);
    pthread_mutex_init(&fresh->lock, NULL);
    int error = pt_thread_start(&fresh->thread, run, fresh);
    if (error) {
        free(fresh);
        return PT_FAIL("can't start a thread: %s", strerror(error));
    }
    *ticker = fresh;
    return PT_OK;
}

void pt_ticker_stop(pt_ticker **ticker) {
    if (!*ticker)
        return;
    pthread_mutex_lock(&(*ticker)->lock);
    (*ticker)->is_stopping = true;
    pthread_cond_signal(&(*ticker)->wake);
    pthread_mutex_unlock(&(*ticker)->lock);
    pthread_join((*ticker)->thread, NULL);
    free(*ticker);
    *ticker = NULL;
}
