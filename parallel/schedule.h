/* A schedule is the order in which a stage does its forward and backward work, and nothing more. */
#pragma once

#include "runtime/basics.h"

typedef enum { PT_SCHEDULE_1F1B, PT_SCHEDULE_GPIPE } pt_schedule;

typedef struct {
    bool backward;
    int micro_batch;
} pt_task;

/* The task at `index`, from 0 to twice the micro-batches. */
pt_task pt_schedule_task(pt_schedule schedule, int stages, int micro_batches, int stage, int index);
