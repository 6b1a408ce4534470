#include "parallel/executor/step_timer.h"

#include "runtime/base/clock.h"

pt_status pt_timesheet_switch(pt_timesheet *sheet, pt_device *device, pt_activity activity) {
    pt_timesheet_entry last = sheet->count > 0 ? sheet->entries[sheet->count - 1]
                                               : (pt_timesheet_entry){.activity = PT_ACTIVITY_COUNT};
    pt_phase phase = sheet->place.phase;
    if (last.activity == activity && (pt_phase_equal(last.place.phase, phase) || activity != PT_COMPUTING ||
                                      !(sheet->is_detailed || phase.kind == PT_PHASE_UPDATE)))
        return PT_OK;
    if (sheet->count == sheet->event_count) {
        PT_GROW(sheet->entries, sheet->event_count);
        PT_TRY(device->backend->create_event(device, true, &sheet->entries[sheet->event_count].event));
        sheet->event_count++;
    }
    pt_timesheet_entry *entry = &sheet->entries[sheet->count++];
    entry->activity = activity;
    entry->place = sheet->place;
    entry->deducted_seconds = 0;
    entry->wall = sheet->is_detailed ? pt_clock_wall() : 0;
    return device->backend->record_event(device, entry->event, PT_STREAM_COMPUTE);
}

void pt_timesheet_deduct(pt_timesheet *sheet, double seconds) {
    if (sheet->count > 0)
        sheet->entries[sheet->count - 1].deducted_seconds += seconds;
}

pt_status pt_timesheet_settle(pt_timesheet *sheet, pt_device *device, double seconds[PT_ACTIVITY_COUNT],
                              double *row_seconds) {
    for (int i = 0; i + 1 < sheet->count; i++) {
        double length = 0;
        if (sheet->entries[i].activity != PT_OTHERWISE)
            PT_TRY(device->backend->time_events(device, sheet->entries[i].event, sheet->entries[i + 1].event,
                                                &length));
        seconds[sheet->entries[i].activity] += length - sheet->entries[i].deducted_seconds;
        if (sheet->entries[i].place.phase.kind != PT_PHASE_UPDATE)
            *row_seconds = seconds[PT_COMPUTING];
    }
    sheet->count = 0;
    return PT_OK;
}

/* The copy stream is idle but for a moment, so an event on it is reached just between its recording and its
 * sighting. */
static pt_status date_by(pt_timesheet *sheet, pt_world *world, pt_device *device, pt_event *anchor) {
    const double close_enough = 50e-6;
    double now = 0, doubt = 1;
    for (int tries = 0; tries < 8 && doubt > close_enough; tries++) {
        double before = pt_clock_wall();
        PT_TRY(device->backend->record_event(device, anchor, PT_STREAM_COPY));
        PT_TRY(pt_host_await(world, device, anchor, "the device's clock"));
        doubt = (pt_clock_wall() - before) / 2;
        now = before + doubt;
    }
    for (pt_timesheet_entry *entry = sheet->entries; entry < sheet->entries + sheet->count; entry++) {
        double age;
        PT_TRY(device->backend->time_events(device, entry->event, anchor, &age));
        entry->wall = now - age;
    }
    return PT_OK;
}

pt_status pt_timesheet_date(pt_timesheet *sheet, pt_world *world, pt_device *device) {
    if (device->backend->is_host)
        return PT_OK; /* which works as it queues */
    pt_event *anchor;
    PT_TRY(device->backend->create_event(device, true, &anchor));
    pt_status status = date_by(sheet, world, device, anchor);
    pt_device_destroy_event(device, &anchor);
    return status;
}

void pt_timesheet_destroy(pt_timesheet *sheet, pt_device *device) {
    for (int i = 0; i < sheet->event_count; i++)
        pt_device_destroy_event(device, &sheet->entries[i].event);
    free(sheet->entries);
    *sheet = (pt_timesheet){0};
}
