/* Spells out one stage's tasks as instructions. builder.c decides when each is written. */
#pragma once

#include "models/segments.h"
#include "parallel/program/gradient_sync.h"

typedef struct {
    const pt_step_program *step;
    int stage;
    pt_program *program;
    pt_task *tasks;
    int task_count, next_task;
    pt_segments segments[PT_MAX_CHUNKS];
    int *arrivals; /* the group that brings each task's input */
    int sending,
        reducing; /* groups too: the latest send, and the reduce-scatter of a gathered value's gradient */
    pt_gradient_sync sync;
} pt_stage_builder;

pt_status pt_stage_builder_open(pt_stage_builder *builder, const pt_step_program *step, int stage);
void pt_stage_builder_close(pt_stage_builder *builder);

/* A number for each forward and backward task of a stage, below twice its chunks times the micro-batches. */
int pt_task_number(const pt_layout *layout, pt_task task);

pt_status pt_stage_builder_add_next_task(pt_stage_builder *builder);
/* What `task` has made, and what it needs. */
pt_status pt_stage_builder_add_send(pt_stage_builder *builder, pt_task task, int peer);
pt_status pt_stage_builder_add_receive(pt_stage_builder *builder, pt_task task, int peer);
pt_status pt_stage_builder_add_ending(pt_stage_builder *builder);
