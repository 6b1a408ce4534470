/* What a device's compute stream spent one step on, measured by events, so that the host never waits. */
#pragma once

#include "parallel/program/phase.h"

typedef enum { PT_COMPUTING, PT_COMMUNICATING, PT_OTHERWISE, PT_ACTIVITY_COUNT } pt_activity;

typedef struct {
    const pt_instruction *instruction; /* NULL after the last */
    pt_phase phase;
} pt_step_place;

typedef struct {
    pt_event *event;
    pt_step_place place;
    pt_activity activity; /* from this event to the next */
    double deducted_seconds;
    double wall; /* when it began; see pt_step_timer_date */
} pt_step_timer_entry;

typedef struct {
    pt_step_timer_entry *entries; /* their events are kept for the next step */
    int count, event_count;
    pt_step_place place; /* that the host has come to; its owner sets this */
    bool is_detailed;    /* each phase gets entries of its own; its owner sets this too */
} pt_step_timer;

pt_status pt_step_timer_switch(pt_step_timer *timer, pt_device *device, pt_activity activity);
/* For an interruption that was timed elsewhere, which spares two readings of the clock. */
void pt_step_timer_deduct(pt_step_timer *timer, double seconds);
/* Adds up the entries, which the stream has passed, and clears them. The last one has no length.
 * `row_seconds` is the compute before the update, which grows with the rows. */
pt_status pt_step_timer_settle(pt_step_timer *timer, pt_device *device, double seconds[PT_ACTIVITY_COUNT],
                               double *row_seconds);
/* Puts a detailed timer's entries, which the stream has passed, on the host's wall clock. */
pt_status pt_step_timer_date(pt_step_timer *timer, pt_world *world, pt_device *device);
void pt_step_timer_destroy(pt_step_timer *timer, pt_device *device);
