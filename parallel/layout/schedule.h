/* A schedule is the order in which a stage does its forward and backward work, and nothing more. */
#pragma once

#include "runtime/base/basics.h"

typedef enum {
    PT_SCHEDULE_1F1B,
    PT_SCHEDULE_GPIPE,
    PT_SCHEDULE_INTERLEAVED,
    PT_SCHEDULE_ZERO_BUBBLE
} pt_schedule;

typedef struct {
    pt_schedule schedule;
    int stages, chunks, micro_batches;
} pt_pipeline;

typedef enum {
    PT_TASK_FORWARD,
    PT_TASK_BACKWARD, /* as far as the stage before needs it */
    PT_TASK_WEIGHTS,  /* the weight gradients that backward left */
    PT_TASK_KINDS
} pt_task_kind;

typedef struct {
    pt_task_kind kind;
    int micro_batch, chunk;
} pt_task;

/* Fills `tasks` with one of each kind, or with only the forward one, for each micro-batch and chunk. Returns
 * their count. A chunk sees its micro-batches in order. */
int pt_schedule_order(pt_pipeline pipeline, int stage, bool forward_only, pt_task *tasks);
