/* What a worker's device did during some steps, and when, on worker 0's clock. */
#pragma once

#include "parallel/executor/step_timer.h"

typedef struct {
    double start, seconds;
    int64_t step; /* from 0; of a test batch, unless it is training */
    bool is_training;
    pt_activity activity;
    pt_phase phase;
} pt_trace_event;

typedef struct {
    int64_t only_step; /* the training step to record, or -1 for all steps until it is full */
    double origin;     /* this worker's wall clock when worker 0 opened its trace buffer */
    pt_trace_event *events;
    int count;
} pt_trace_buffer;

/* Every worker calls it, to compare their clocks. */
pt_status pt_trace_buffer_open(pt_trace_buffer *trace, pt_world *world, int64_t only_step);
void pt_trace_buffer_close(pt_trace_buffer *trace);

bool pt_trace_buffer_is_full(const pt_trace_buffer *trace);
bool pt_trace_buffer_wants(const pt_trace_buffer *trace, int64_t step, bool is_training);
/* From a dated timer. */
pt_status pt_trace_buffer_add(pt_trace_buffer *trace, const pt_step_timer *timer, int64_t step,
                              bool is_training);

const char *pt_trace_event_name(const pt_trace_event *event); /* its phase's, "communication" or "idle" */
