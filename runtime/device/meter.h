/* Adds up a device's work by kernel, while it stands between the callers and the kernel table. On the
 * meta device that predicts a step's work; on a real device it can time each call too. */
#pragma once

#include "runtime/device/device.h"
#include "runtime/device/kernel_work.h"

/* A second's worth. */
typedef struct {
    double flops, attention_flops, bytes;
} pt_roofline;

typedef struct {
    pt_kernel_work work;
    double least_seconds; /* by the roofline: for each call, the longer of its arithmetic and its bytes */
    double seconds;       /* as timed */
} pt_meter_row;

typedef struct {
    int row;
    pt_event *start, *end;
} pt_meter_span;

/* Its owner sets the first two. It must stay where it is while it is attached. */
typedef struct pt_meter {
    pt_roofline roofline; /* or zeros */
    bool is_timed;
    pt_meter_row *rows;
    int row_count;
    pt_kernels inner;
    pt_meter_span *spans;
    int span_count;
} pt_meter;

void pt_meter_attach(pt_meter *meter, pt_device *device);
/* For a timed one, once the device has finished. The rows stay, with the longest first. */
pt_status pt_meter_detach(pt_meter *meter, pt_device *device);
void pt_meter_destroy(pt_meter *meter);

pt_meter_row pt_meter_total(const pt_meter *meter);
