/* A schedule is the order in which a stage does its forward and backward work, and nothing more. */
#pragma once

#include "runtime/base/basics.h"

/* clang-format off */
/* A row has a schedule's name in a config, its order in schedule.c, and its traits. */
#define PT_FOR_EACH_SCHEDULE(X) \
    X(1F1B,          "1f1b",          alternate, .chunks = 1) \
    X(GPIPE,         "gpipe",         alternate, .chunks = 1, .runs_forwards_first = true) \
    X(ZERO_BUBBLE,   "zero_bubble",   alternate, .chunks = 1, .defers_weights = true) \
    X(INTERLEAVED,   "interleaved",   alternate, .chunks = 0) \
    X(ZERO_BUBBLE_V, "zero_bubble_v", go_and_return, .chunks = 2, .defers_weights = true, .is_v_shaped = true)

#define PT_SCHEDULE(name, ...) PT_SCHEDULE_##name,
typedef enum { PT_FOR_EACH_SCHEDULE(PT_SCHEDULE) PT_SCHEDULE_COUNT } pt_schedule;
/* clang-format on */

typedef struct {
    int chunks;               /* on each stage; 0: parallel.chunks */
    bool runs_forwards_first; /* which is never faster, so the planner passes it over */
    bool defers_weights;      /* all their gradients wait for a task of their own */
    bool is_v_shaped;         /* the second chunks run back from the last stage to the first */
} pt_schedule_traits;

extern const pt_schedule_traits pt_schedules[PT_SCHEDULE_COUNT];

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
