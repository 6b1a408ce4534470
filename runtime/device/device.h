/* Opening and closing a device, and what every back end has in common. */
#pragma once

#include "runtime/device/tensor.h"

/* The device must stay where it is until it is closed: its blocks point to it. */
pt_status pt_device_open(pt_device *device, const pt_backend *backend, pt_device_request request);
void pt_device_close(pt_device *device);

pt_status pt_device_take_workspace(pt_device *device, int64_t bytes);

pt_type pt_precision_type(pt_precision precision); /* of the activations */

/* These two accept NULL, and leave it behind. */
void pt_device_destroy_event(pt_device *device, pt_event **event);
void pt_device_unpin(pt_device *device, void **data);

void pt_device_begin_range(const pt_device *device, const char *name);
void pt_device_end_range(const pt_device *device);
