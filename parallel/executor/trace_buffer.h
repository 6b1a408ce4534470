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
    pt_trace_event *events;
    int count;
} pt_trace_events;

typedef enum { PT_TYPICAL_STEP, PT_SLOWEST_STEP, PT_KEPT_STEPS } pt_kept_step;

typedef struct {
    bool takes_all; /* steps, until it is full */
    double origin;  /* this worker's wall clock when worker 0 opened its trace buffer */
    pt_trace_events all;
    struct {
        pt_trace_events timeline; /* empty before one is kept */
        int64_t step;
        double seconds;
    } kept[PT_KEPT_STEPS];
} pt_trace_buffer;

/* Every worker calls it, to compare their clocks. */
pt_status pt_trace_buffer_open(pt_trace_buffer *trace, pt_world *world, bool takes_all);
void pt_trace_buffer_close(pt_trace_buffer *trace);

bool pt_trace_buffer_is_full(const pt_trace_buffer *trace);
/* Adds a dated timer's entries to one of its lists. */
pt_status pt_trace_buffer_add(const pt_trace_buffer *trace, pt_trace_events *list, const pt_step_timer *timer,
                              int64_t step, bool is_training);

const char *
pt_trace_event_name(const pt_trace_event *event); /* its phase's, "communication", "data" or "idle" */
