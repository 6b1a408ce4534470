/* Times work on a device's compute stream, by events. */
#pragma once

#include "parallel/comm/communicator.h"

typedef struct {
    pt_world *world;
    pt_device *device;
    pt_event *start, *end;
} pt_stopwatch;

pt_status pt_stopwatch_open(pt_stopwatch *watch, pt_world *world, pt_device *device);
void pt_stopwatch_close(pt_stopwatch *watch);
pt_status pt_stopwatch_start(const pt_stopwatch *watch);
pt_status pt_stopwatch_stop(const pt_stopwatch *watch, double *seconds); /* waits for the work; above 0 */
