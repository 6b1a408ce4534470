#include "launch/train/load_monitor.h"

#include "runtime/base/math/statistics.h"

#include <math.h>
#include <string.h>

pt_status pt_load_monitor_open(pt_load_monitor *monitor, const pt_session *session, int warm_up_steps) {
    *monitor = (pt_load_monitor){.warm_up_steps = warm_up_steps};
    PT_NEW(monitor->workers, session->world->size);
    return pt_straggler_search_open(&monitor->search, &session->plan.layout,
                                    session->cluster.device.backend->is_cpu);
}

void pt_load_monitor_close(pt_load_monitor *monitor) {
    free(monitor->step_seconds);
    free(monitor->shared_seconds);
    free(monitor->workers);
    pt_straggler_search_close(&monitor->search);
    *monitor = (pt_load_monitor){0};
}

/* The typical step is one near the median so far, which is found anew as the count grows by an eighth. A step
 * of the warm-up is kept only until another comes. */
static pt_status keep_timelines(pt_load_monitor *monitor, pt_executor *executor, double seconds) {
    const double near_enough = 0.02;
    int64_t counted = pt_max(monitor->steps - monitor->warm_up_steps, 1);
    PT_GROW(monitor->shared_seconds, counted - 1);
    monitor->shared_seconds[counted - 1] = (float)seconds;
    if (counted == 1 || counted > monitor->sorted + monitor->sorted / 8)
        monitor->median = pt_quantile(monitor->shared_seconds, monitor->sorted = counted, 0.5);
    double *kept = monitor->kept_seconds, distance = fabs(kept[PT_TYPICAL_STEP] - monitor->median);
    const bool replaces[] = {[PT_TYPICAL_STEP] = distance > near_enough * monitor->median &&
                                                 fabs(seconds - monitor->median) < distance,
                             [PT_SLOWEST_STEP] = seconds > kept[PT_SLOWEST_STEP]};
    for (pt_kept_step kind = 0; kind < PT_KEPT_STEPS; kind++)
        if (replaces[kind] || counted == 1)
            PT_TRY(pt_executor_keep_timeline(executor, kind, kept[kind] = seconds));
    return PT_OK;
}

pt_status pt_load_monitor_add(pt_load_monitor *monitor, pt_session *session, const pt_step_result *result) {
    PT_GROW(monitor->step_seconds, monitor->steps);
    monitor->step_seconds[monitor->steps++] = (float)result->seconds;
    monitor->interval_seconds += result->seconds;
    double longest = 0; /* unlike the result's own time, the same on every worker */
    for (int rank = 0; rank < session->world->size; rank++) {
        pt_time_breakdown_add(&monitor->workers[rank], &result->records[rank]);
        longest = fmax(longest, result->records[rank].seconds);
    }
    if (monitor->steps > monitor->warm_up_steps)
        pt_straggler_search_add(&monitor->search, session->plan.layout.mesh, result->records, longest);
    return keep_timelines(monitor, &session->executor, longest);
}

void pt_load_monitor_begin_interval(pt_load_monitor *monitor) {
    memset(monitor->workers, 0, (size_t)monitor->search.worker_count * sizeof *monitor->workers);
    monitor->interval_seconds = 0;
}

pt_straggler pt_load_monitor_straggler(const pt_load_monitor *monitor, const pt_session *session) {
    return pt_straggler_find(&monitor->search, &session->plan.layout, session->cluster.costs.workers);
}
