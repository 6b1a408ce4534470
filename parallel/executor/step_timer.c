#include "parallel/executor/step_timer.h"

#include "runtime/base/clock.h"

pt_status pt_step_timer_switch(pt_step_timer *timer, pt_device *device, pt_activity activity) {
    pt_step_timer_entry last = timer->count > 0 ? timer->entries[timer->count - 1]
                                                : (pt_step_timer_entry){.activity = PT_ACTIVITY_COUNT};
    pt_phase phase = timer->place.phase;
    if (last.activity == activity && (pt_phase_equal(last.place.phase, phase) || activity != PT_COMPUTING ||
                                      !(timer->is_detailed || phase.kind == PT_PHASE_UPDATE)))
        return PT_OK;
    if (timer->count == timer->event_count) {
        PT_GROW(timer->entries, timer->event_count);
        PT_TRY(device->backend->create_event(device, true, &timer->entries[timer->event_count].event));
        timer->event_count++;
    }
    pt_step_timer_entry *entry = &timer->entries[timer->count++];
    entry->activity = activity;
    entry->place = timer->place;
    entry->deducted_seconds = 0;
    entry->wall = timer->is_detailed ? pt_clock_wall() : 0;
    return device->backend->record_event(device, entry->event, PT_STREAM_COMPUTE);
}

void pt_step_timer_deduct(pt_step_timer *timer, double seconds) {
    if (timer->count > 0)
        timer->entries[timer->count - 1].deducted_seconds += seconds;
}

pt_status pt_step_timer_settle(pt_step_timer *timer, pt_device *device, double seconds[PT_ACTIVITY_COUNT],
                               double *row_seconds) {
    for (int i = 0; i + 1 < timer->count; i++) {
        double length = 0;
        if (timer->entries[i].activity != PT_OTHERWISE)
            PT_TRY(device->backend->time_events(device, timer->entries[i].event, timer->entries[i + 1].event,
                                                &length));
        seconds[timer->entries[i].activity] += length - timer->entries[i].deducted_seconds;
        if (timer->entries[i].place.phase.kind != PT_PHASE_UPDATE)
            *row_seconds = seconds[PT_COMPUTING];
    }
    timer->count = 0;
    return PT_OK;
}

/* The copy stream is idle but for a moment, so an event on it is reached just between its recording and its
 * sighting. */
static pt_status date_by(pt_step_timer *timer, pt_world *world, pt_device *device, pt_event *anchor) {
    const double close_enough = 50e-6;
    double now = 0, doubt = 1;
    for (int tries = 0; tries < 8 && doubt > close_enough; tries++) {
        double before = pt_clock_wall();
        PT_TRY(device->backend->record_event(device, anchor, PT_STREAM_COPY));
        PT_TRY(pt_host_await(world, device, anchor, "the device's clock"));
        doubt = (pt_clock_wall() - before) / 2;
        now = before + doubt;
    }
    for (pt_step_timer_entry *entry = timer->entries; entry < timer->entries + timer->count; entry++) {
        double age;
        PT_TRY(device->backend->time_events(device, entry->event, anchor, &age));
        entry->wall = now - age;
    }
    return PT_OK;
}

pt_status pt_step_timer_date(pt_step_timer *timer, pt_world *world, pt_device *device) {
    if (device->backend->is_synchronous)
        return PT_OK; /* which works as it queues */
    pt_event *anchor;
    PT_TRY(device->backend->create_event(device, true, &anchor));
    pt_status status = date_by(timer, world, device, anchor);
    pt_device_destroy_event(device, &anchor);
    return status;
}

void pt_step_timer_destroy(pt_step_timer *timer, pt_device *device) {
    for (int i = 0; i < timer->event_count; i++)
        pt_device_destroy_event(device, &timer->entries[i].event);
    free(timer->entries);
    *timer = (pt_step_timer){0};
}
