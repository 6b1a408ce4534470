#include "parallel/timesheet.h"

pt_status pt_timesheet_switch(pt_timesheet *sheet, pt_device *device, pt_activity activity) {
    if (sheet->count > 0 && sheet->entries[sheet->count - 1].activity == activity)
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
    return device->backend->record_event(device, entry->event, PT_STREAM_COMPUTE);
}

void pt_timesheet_deduct(pt_timesheet *sheet, double seconds) {
    if (sheet->count > 0)
        sheet->entries[sheet->count - 1].deducted_seconds += seconds;
}

pt_status pt_timesheet_settle(pt_timesheet *sheet, pt_device *device, double seconds[PT_ACTIVITY_COUNT]) {
    for (int i = 0; i + 1 < sheet->count; i++) {
        double length = 0;
        if (sheet->entries[i].activity != PT_OTHERWISE)
            PT_TRY(device->backend->time_events(device, sheet->entries[i].event, sheet->entries[i + 1].event,
                                                &length));
        seconds[sheet->entries[i].activity] += length - sheet->entries[i].deducted_seconds;
    }
    sheet->count = 0;
    return PT_OK;
}

void pt_timesheet_destroy(pt_timesheet *sheet, pt_device *device) {
    for (int i = 0; i < sheet->event_count; i++)
        pt_device_destroy_event(device, &sheet->entries[i].event);
    free(sheet->entries);
    *sheet = (pt_timesheet){0};
}
