/* What a worker's device did during some steps, and when, on worker 0's clock. */
#pragma once

#include "parallel/executor/step_timer.h"

typedef struct {
    double start, seconds;
    int64_t step; /* from 0; of a test batch, unless it is training */
    bool is_training;
    pt_activity activity;
    pt_phase phase;
} pt_stint;

typedef struct {
    int64_t only_step; /* the training step to record, or -1 for all steps until it is full */
    double origin;     /* this worker's wall clock when worker 0 opened its recording */
    pt_stint *stints;
    int count;
} pt_recording;

/* Every worker calls it, to compare their clocks. */
pt_status pt_recording_open(pt_recording *recording, pt_world *world, int64_t only_step);
void pt_recording_close(pt_recording *recording);

bool pt_recording_is_full(const pt_recording *recording);
bool pt_recording_wants(const pt_recording *recording, int64_t step, bool is_training);
/* From a dated sheet. */
pt_status pt_recording_add(pt_recording *recording, const pt_timesheet *sheet, int64_t step,
                           bool is_training);

const char *pt_stint_name(const pt_stint *stint); /* its phase's, "communication" or "idle" */
