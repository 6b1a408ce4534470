/* Spells out one stage's tasks as instructions. program.c decides when each is written. */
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
} pt_program_writer;

pt_status pt_program_writer_open(pt_program_writer *writer, const pt_step_program *step, int stage);
void pt_program_writer_close(pt_program_writer *writer);

/* A number for each forward and backward task of a stage, below twice its chunks times the micro-batches. */
int pt_task_number(const pt_layout *layout, pt_task task);

pt_status pt_program_write_next_task(pt_program_writer *writer);
/* What `task` has made, and what it needs. */
pt_status pt_program_write_send(pt_program_writer *writer, pt_task task, int peer);
pt_status pt_program_write_receive(pt_program_writer *writer, pt_task task, int peer);
pt_status pt_program_write_ending(pt_program_writer *writer);
