#include "parallel/executor/step_timer.h"

#include "runtime/base/clock.h"

#include <math.h>

pt_status pt_step_timer_switch(pt_step_timer *timer, const pt_communicator *communicator,
                               pt_activity activity) {
    pt_device *device = communicator->device;
    if (timer->count > 0 && timer->place.instruction) {
        const pt_step_timer_entry *last = &timer->entries[timer->count - 1];
        if (last->activity == activity &&
            (activity != PT_COMPUTING || pt_phase_equal(last->place.phase, timer->place.phase)))
            return PT_OK;
    }
    if (timer->count == timer->event_count) {
        PT_GROW(timer->entries, timer->event_count);
        PT_TRY(device->backend->create_event(device, true, &timer->entries[timer->event_count].event));
        timer->event_count++;
    }
    pt_step_timer_entry *entry = &timer->entries[timer->count++];
    *entry = (pt_step_timer_entry){entry->event, timer->place, activity, pt_clock_wall(),
                                   communicator->host_seconds};
    return device->captured_scalars ? device->backend->record_in_replays(device, entry->event)
                                    : device->backend->record_event(device, entry->event, PT_STREAM_COMPUTE);
}

/* On a CPU, communication is its own copying and reducing, and the rest of a wait is idle. Its events count
 * only the time that it ran, where it shares its cores. */
static void divide_on_host(pt_step_timer_entry *entry, double timed) {
    double *seconds = entry->seconds, length = entry[1].wall - entry->wall;
    seconds[PT_COMMUNICATING] = fmin(entry[1].copied - entry->copied, length);
    double rest = length - seconds[PT_COMMUNICATING];
    if (entry->activity == PT_COMPUTING)
        seconds[PT_COMPUTING] = fmin(fmax(timed - seconds[PT_COMMUNICATING], 0), rest);
    if (entry->activity == PT_AWAITING_DATA)
        seconds[PT_AWAITING_DATA] = rest;
    seconds[PT_IDLING] = rest - seconds[PT_COMPUTING] - seconds[PT_AWAITING_DATA];
}

pt_status pt_step_timer_settle(pt_step_timer *timer, pt_device *device) {
    for (pt_step_timer_entry *entry = timer->entries; entry + 1 < timer->entries + timer->count; entry++) {
        double timed;
        PT_TRY(device->backend->time_events(device, entry->event, entry[1].event, &timed));
        if (device->backend->is_synchronous)
            divide_on_host(entry, timed);
        else
            entry->seconds[entry->activity] = timed;
    }
    return PT_OK;
}

double pt_step_timer_total(const pt_step_timer *timer, pt_activity activity, bool with_update) {
    double total = 0;
    for (const pt_step_timer_entry *entry = timer->entries; entry < timer->entries + timer->count; entry++)
        if (with_update || entry->place.phase.kind != PT_PHASE_UPDATE)
            total += entry->seconds[activity];
    return total;
}

void pt_step_timer_discount(pt_step_timer *timer, double share) {
    for (pt_step_timer_entry *entry = timer->entries; entry < timer->entries + timer->count; entry++) {
        entry->seconds[PT_IDLING] += (1 - share) * entry->seconds[PT_COMMUNICATING];
        entry->seconds[PT_COMMUNICATING] *= share;
    }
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
