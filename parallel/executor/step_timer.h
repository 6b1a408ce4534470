/* What a device's compute stream spent one step on, measured by events, so that the host never waits. Every
 * figure, bar and timeline of a worker's time comes from these entries. */
#pragma once

#include "parallel/comm/communicator.h"
#include "parallel/program/phase.h"

typedef enum { PT_COMPUTING, PT_COMMUNICATING, PT_AWAITING_DATA, PT_IDLING, PT_ACTIVITY_COUNT } pt_activity;

typedef struct {
    const pt_instruction *instruction; /* NULL after the last */
    pt_phase phase;
} pt_step_place;

typedef struct {
    pt_event *event;
    pt_step_place place;
    pt_activity activity; /* from this event to the next */
    double wall;          /* when it began; see pt_step_timer_date */
    double copied;        /* the communicator's host_seconds then */
    /* Once it is settled: how its length divides. A CPU copies for transfers in the midst of anything, and
     * may have to share its core. */
    double seconds[PT_ACTIVITY_COUNT];
} pt_step_timer_entry;

typedef struct {
    pt_step_timer_entry *entries; /* their events are kept for the next step; the last has no length */
    int count, event_count;
    pt_step_place place; /* that the host has come to; its owner sets this */
} pt_step_timer;

pt_status pt_step_timer_switch(pt_step_timer *timer, const pt_communicator *communicator,
                               pt_activity activity);
/* These are for entries that the stream has passed. */
pt_status pt_step_timer_settle(pt_step_timer *timer, pt_device *device);
double pt_step_timer_total(const pt_step_timer *timer, pt_activity activity, bool with_update);
/* Only this share of its communication was that; the rest was waiting for a peer to arrive. */
void pt_step_timer_discount(pt_step_timer *timer, double share);
/* Puts them on the host's wall clock. */
pt_status pt_step_timer_date(pt_step_timer *timer, pt_world *world, pt_device *device);
void pt_step_timer_destroy(pt_step_timer *timer, pt_device *device);
