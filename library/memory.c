/* A device's counters, its report, and trackers. */
#include "library/handles.h"

#include "runtime/memory/memory_report.h"
#include "runtime/memory/tracker.h"

#include <errno.h>
#include <string.h>

struct ptrain_tracker {
    ptrain_device *device;
    pt_tracker tracker;
};

ptrain_status ptrain_memory_bytes(ptrain_device *device, ptrain_counter counter, int64_t *bytes) {
    PT_NEED(device, bytes);
    if ((unsigned)counter > PTRAIN_TOTAL)
        return PT_REFUSE("%d is no ptrain_counter", (int)counter);
    PT_TRY(pt_handle_open_device(device));
    const pt_memory_counters *counters = &device->open->allocator.counters;
    pt_memory_usage usage = {0};
    if (counter == PTRAIN_FREE || counter == PTRAIN_TOTAL)
        PT_TRY(device->open->backend->measure(device->open, &usage));
    const int64_t figures[] = {
        [PTRAIN_ALLOCATED] = counters->allocated, [PTRAIN_PEAK_ALLOCATED] = counters->peak_allocated,
        [PTRAIN_RESERVED] = counters->reserved,   [PTRAIN_PEAK_RESERVED] = counters->peak_reserved,
        [PTRAIN_FREE] = usage.free_bytes,         [PTRAIN_TOTAL] = usage.total_bytes};
    *bytes = figures[counter];
    return PT_OK;
}

ptrain_status ptrain_memory_reset_peaks(ptrain_device *device) {
    PT_NEED(device);
    if (device->open)
        pt_allocator_reset_peaks(device->open);
    return PT_OK;
}

ptrain_status ptrain_memory_empty_cache(ptrain_device *device) {
    PT_NEED(device);
    if (device->open)
        pt_allocator_empty_cache(device->open);
    return PT_OK;
}

static pt_status flush(FILE *stream) {
    return fflush(stream) == 0 && !ferror(stream) ? PT_OK
                                                  : PT_FAIL("can't write to the stream: %s", strerror(errno));
}

ptrain_status ptrain_memory_report(ptrain_device *device, ptrain_moment moment, FILE *stream) {
    PT_NEED(device, stream);
    if ((unsigned)moment > PTRAIN_AT_PEAK)
        return PT_REFUSE("%d is no ptrain_moment", (int)moment);
    PT_TRY(pt_handle_open_device(device));
    pt_memory_report report;
    pt_status status =
        pt_memory_report_take(&report, device->open, moment == PTRAIN_NOW ? PT_NOW : PT_AT_PEAK);
    if (status == PT_OK)
        pt_memory_report_write(&report, stream);
    pt_memory_report_destroy(&report);
    PT_TRY(status);
    return flush(stream);
}

ptrain_status ptrain_tracker_open(ptrain_device *device, FILE *log, ptrain_tracker **tracker) {
    PT_NEED_OUTPUT(tracker);
    PT_NEED(device, log);
    PT_TRY(pt_handle_open_device(device));
    ptrain_tracker *opened;
    PT_NEW(opened, 1);
    *opened = (ptrain_tracker){device, {device->open, log}};
    pt_context_hold(device->context);
    return PT_HAND_OUT(pt_tracker_mark(&opened->tracker, NULL), opened, tracker, ptrain_tracker_free);
}

void ptrain_tracker_free(ptrain_tracker *tracker) {
    if (!tracker)
        return;
    pt_tracker_destroy(&tracker->tracker);
    ptrain_close(tracker->device->context);
    free(tracker);
}

ptrain_status ptrain_tracker_mark(ptrain_tracker *tracker, const char *file, int line) {
    PT_NEED(tracker, file);
    PT_TRY(pt_handle_open_device(tracker->device));
    PT_TRY(pt_tracker_mark(&tracker->tracker, pt_phrase_of("%s:%d", file, line).text));
    return flush(tracker->tracker.log);
}
