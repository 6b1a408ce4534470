/* Follows the workers' records from step to step: their times, their GPUs, the straggler, and the two steps
 * that are worth a timeline. Every worker has one, and comes to the same choices. */
#pragma once

#include "launch/train/session.h"
#include "parallel/planner/straggler.h"

typedef struct {
    float *step_seconds; /* in no order */
    int64_t steps, warm_up_steps;
    float *shared_seconds; /* the longest record of each step after those, which all workers know */
    int64_t sorted;        /* of these, for the median */
    double median, kept_seconds[PT_KEPT_STEPS];
    pt_straggler_search search;
    /* Since pt_load_monitor_begin_interval. */
    pt_time_breakdown *workers;
    double interval_seconds;
} pt_load_monitor;

/* The first steps build kernels, and so say nothing of the workers. */
pt_status pt_load_monitor_open(pt_load_monitor *monitor, const pt_session *session, int warm_up_steps);
void pt_load_monitor_close(pt_load_monitor *monitor);

/* For a training step that was just collected. */
pt_status pt_load_monitor_add(pt_load_monitor *monitor, pt_session *session, const pt_step_result *result);
void pt_load_monitor_begin_interval(pt_load_monitor *monitor);

pt_straggler pt_load_monitor_straggler(const pt_load_monitor *monitor, const pt_session *session);
