/* Writes what becomes of a stage's gradients: their sums over replicas, stages and slices, their norm, and
 * the update. */
#pragma once

#include "parallel/program/program.h"

enum {
    PT_MAX_OPEN_BUCKETS = 2,    /* backward fills one while the other is summed */
    PT_MAX_NARROWED_BUCKETS = 4 /* whose copies in bf16 are on their way */
};

typedef struct {
    const pt_step_program *step;
    int stage;
    pt_program *program;
    int *groups; /* by trained bucket: its latest transfer */
    int *
        uses_left; /* by tied bucket: backward's visits that are still to add to it; -1 once a copy is sent */
    pt_instruction closings[PT_MAX_OPEN_BUCKETS]; /* still to be written, oldest first */
    int closing_count;
    int reduced[PT_MAX_NARROWED_BUCKETS], reduced_count; /* the latest buckets, in a ring */
    pt_instruction *arrivals;                            /* the receives of copies' gradients */
    int arrival_count;
} pt_gradient_sync;

pt_status pt_gradient_sync_open(pt_gradient_sync *sync, const pt_step_program *step, int stage);
void pt_gradient_sync_close(pt_gradient_sync *sync);

/* These go round the instructions that find a node's weight gradients. */
pt_status pt_gradient_sync_before(pt_gradient_sync *sync, pt_task task, int node);
pt_status pt_gradient_sync_after(pt_gradient_sync *sync, pt_task task, int node);

/* Once backward has finished with a copy of a tied weight, its gradient goes to the stage with the original,
 * while that is still at work. This finds such a bucket, or -1. */
int pt_gradient_sync_finished_copy(const pt_gradient_sync *sync);
pt_status pt_gradient_sync_send_copy(pt_gradient_sync *sync, int bucket, pt_gradient_sync *keeper);

pt_status pt_gradient_sync_end(pt_gradient_sync *sync);
