#include "runtime/cpu/threads.h"

#include "runtime/cpu/internal.h"

#include <omp.h>
#include <signal.h>

int pt_cpu_most_threads(void) {
    return omp_in_parallel() ? 1 : (int)pt_min(omp_get_thread_limit(), PT_CPU_MAX_THREADS);
}

static _Thread_local bool holds_signals;
static _Thread_local sigset_t usual_mask;

/* But for those that the thread's own faults raise. */
static void hold_signals(void) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
    sigset_t held;
    sigfillset(&held);
    for (int i = 0; i < PT_LENGTH(faults); i++)
        sigdelset(&held, faults[i]);
    pthread_sigmask(SIG_BLOCK, &held, &usual_mask);
}

pt_thread_settings pt_threads_fix(int threads) {
    pt_thread_settings before = {omp_get_max_threads(), omp_get_dynamic(), omp_get_max_active_levels(),
                                 holds_signals};
    pt_threads_restore((pt_thread_settings){threads, false, (int)pt_max(before.active_levels, 1), true});
    return before;
}

void pt_threads_restore(pt_thread_settings before) {
    omp_set_num_threads(before.threads);
    omp_set_dynamic(before.is_dynamic);
    omp_set_max_active_levels(before.active_levels);
    if (before.holds_signals && !holds_signals)
        hold_signals();
    if (!before.holds_signals && holds_signals)
        pthread_sigmask(SIG_SETMASK, &usual_mask, NULL);
    holds_signals = before.holds_signals;
}

void pt_threads_leave_signals_to_caller(int threads) {
    pt_thread_settings before = pt_threads_fix(threads);
#pragma omp parallel num_threads(threads)
    if (omp_get_thread_num() > 0)
        hold_signals();
    pt_threads_restore(before);
}
