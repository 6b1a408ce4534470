/* Simulates a step's programs against given costs, without running them. Replicas run the same program, so
 * their transfers always meet, and one pipeline stands for all.
 *
 * As under NCCL, a queue's groups of transfers run one after another beside the compute, and each starts
 * once its peers have reached it too. */
#pragma once

#include "parallel/program/program.h"

typedef struct {
    double (*of)(void *context, int stage, const pt_instruction *instruction); /* NULL: nothing takes time */
    void *context;
    bool transfers_block; /* their worker, from their posting to their end */
    /* Compute that a transfer takes where it is waited for, as a CPU copies and adds by itself. Or NULL. */
    double (*overhead)(void *context, int stage, const pt_instruction *transfer);
} pt_simulated_costs;

typedef struct {
    double start, end;
} pt_span;

typedef struct {
    pt_span **spans; /* by stage and instruction */
    int stage_count;
    double length;
} pt_timeline;

/* Fails if the step would never finish, or a send meets the wrong receive. */
pt_status pt_simulate(pt_timeline *timeline, const pt_step_program *step, pt_simulated_costs costs);
void pt_timeline_destroy(pt_timeline *timeline);
