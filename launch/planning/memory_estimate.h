/* A run's memory, known beforehand: the real executor goes through every kind of step that the run has, on a
 * device that only counts. */
#pragma once

#include "launch/planning/plan.h"
#include "runtime/device/meter.h"
#include "runtime/memory/inventory.h"

/* `programs` may be for another layout, batch or graph than the plan's. `peak` may be NULL. */
pt_status pt_estimate_memory(const pt_plan *plan, const pt_programs *programs, int rank,
                             pt_memory_counters *memory, pt_inventory *peak);
pt_status pt_estimate_all_memory(const pt_plan *plan, const pt_programs *programs,
                                 pt_memory_counters *by_rank);

/* Adds up one training step's kernels on a whole batch. The meter's roofline may be set. */
pt_status pt_estimate_work(const pt_plan *plan, int rank, pt_meter *meter);

/* Settings under which the plan's job might run instead. */
typedef struct {
    pt_layout_options layout;
    int64_t batch_size;
    const pt_graph *graph;
} pt_proposal;

pt_proposal pt_proposal_of(const pt_plan *plan); /* its own */

/* Whether every worker fits; false too for a layout that can't be. `*suspect` is the rank to try first,
 * and becomes one that doesn't. */
bool pt_proposal_fits(const pt_plan *plan, const pt_proposal *proposal, int *suspect);
/* Gives it the fewest micro-batches that fit, of twice as many as the plan has, four times, and so on; if any
 * do. */
bool pt_proposal_accumulate(const pt_plan *plan, pt_proposal *proposal, int *suspect);
/* A batch that fits while the next larger doesn't, or else all of the data; 0 if there is none. */
int64_t pt_proposal_largest_batch(const pt_plan *plan, pt_proposal proposal, int suspect);
