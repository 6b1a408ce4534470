/* Spells out one stage's tasks as instructions. builder.c decides when each is written. */
#pragma once

#include "models/segments.h"
#include "parallel/program/program.h"

enum { PT_MAX_OPEN_BUCKETS = 2 }; /* backward fills one while the other is summed */

/* Groups are -1 where there is none to wait for. */
typedef struct {
    const pt_step_program *step;
    int stage;
    pt_program *program;
    pt_task *tasks;
    int task_count, next_task;
    pt_segments segments[PT_MAX_CHUNKS];
    int *arrivals; /* the group that brings each task's input */
    int sending;
    int *bucket_groups;
    pt_instruction closings[PT_MAX_OPEN_BUCKETS]; /* still to be written, oldest first */
    int closing_count;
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
