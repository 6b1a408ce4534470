#include "parallel/planner/stopwatch.h"

#include <math.h>

pt_status pt_stopwatch_open(pt_stopwatch *watch, pt_world *world, pt_device *device) {
    *watch = (pt_stopwatch){world, device};
    PT_TRY(device->backend->create_event(device, true, &watch->start));
    return device->backend->create_event(device, true, &watch->end);
}

void pt_stopwatch_close(pt_stopwatch *watch) {
    pt_device_destroy_event(watch->device, &watch->start);
    pt_device_destroy_event(watch->device, &watch->end);
}

pt_status pt_stopwatch_start(const pt_stopwatch *watch) {
    return watch->device->backend->record_event(watch->device, watch->start, PT_STREAM_COMPUTE);
}

pt_status pt_stopwatch_stop(const pt_stopwatch *watch, double *seconds) {
    const double shortest = 1e-8; /* a coarse clock may see none */
    pt_device *device = watch->device;
    PT_TRY(device->backend->record_event(device, watch->end, PT_STREAM_COMPUTE));
    PT_TRY(pt_host_await(watch->world, device, watch->end, "a measurement"));
    PT_TRY(device->backend->time_events(device, watch->start, watch->end, seconds));
    *seconds = fmax(*seconds, shortest);
    return PT_OK;
}
