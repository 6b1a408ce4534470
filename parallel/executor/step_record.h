/* What a worker tells the others of each step. One all-gather of these is the hosts' only meeting in a step.
 */
#pragma once

#include "parallel/executor/step_timer.h"
#include "runtime/device/sensors.h"

/* Clocks and signals differ between workers, so these travel with each step's loss. */
typedef struct {
    bool to_stop, to_save;
    bool defers_snapshot;
} pt_control_flags;

typedef struct {
    pt_loss_totals totals;
    pt_control_flags flags;
    bool has_fault;
    int64_t samples;
    double seconds; /* until it wrote this */
    double compute_seconds, communication_seconds, batch_wait_seconds;
    double sample_seconds; /* the compute before the update, which grows with the samples */
    double paused_seconds; /* in which its host's thread was held up; they lie within any of the others */
    pt_gpu_reading gpu;
} pt_step_record;

/* A worker's records added up. */
typedef struct {
    int64_t samples;
    double compute_seconds, communication_seconds, batch_wait_seconds, paused_seconds;
    int64_t steps;
    pt_gpu_tally gpu;
} pt_time_breakdown;

void pt_time_breakdown_add(pt_time_breakdown *times, const pt_step_record *record);

/* It runs while this thread neither runs nor sleeps in a wait: when it is stopped, swapped out or blocked, or
 * another program has its core. Taking turns with the other workers doesn't count. It may be NaN. */
double pt_paused_clock(const pt_world *world);

/* A GPU can't tell a collective from the wait for its last member. That one has waited for nobody, so what
 * any other took beyond its time was idle. */
void pt_step_records_discount(pt_step_record *records, pt_mesh mesh);
