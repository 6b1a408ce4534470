#include "runtime/cpu/threads.h"

#include "runtime/cpu/internal.h"

#include <omp.h>

int pt_cpu_most_threads(void) {
    return omp_in_parallel() ? 1 : (int)pt_min(omp_get_thread_limit(), PT_CPU_MAX_THREADS);
}

pt_thread_settings pt_threads_fix(int threads) {
    pt_thread_settings before = {omp_get_max_threads(), omp_get_dynamic(), omp_get_max_active_levels()};
    pt_threads_restore((pt_thread_settings){threads, false, (int)pt_max(before.active_levels, 1)});
    return before;
}

void pt_threads_restore(pt_thread_settings before) {
    omp_set_num_threads(before.threads);
    omp_set_dynamic(before.is_dynamic);
    omp_set_max_active_levels(before.active_levels);
}
