#include "runtime/base/thread.h"

#include "runtime/base/linux.h"

#include <math.h>
#include <signal.h>

int pt_thread_start(pthread_t *thread, void *(*run)(void *context), void *context) {
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    int error = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

int pt_thread_count_cores(void) {
    bool cores[PT_MAX_CORES] = {0};
    pt_linux_affinity(cores);
    int count = 0;
    for (int core = 0; core < PT_MAX_CORES; core++)
        count += cores[core];
    return (int)fmax(fmin(count, ceil(pt_linux_core_quota())), 1);
}
