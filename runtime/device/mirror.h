/* A lasting tensor with a twin in pinned host memory, for data that cross between host and device. Where the
 * device is the host, the two are one, and nothing is copied. */
#pragma once

#include "runtime/device/device.h"

typedef struct {
    pt_tensor tensor;
    void *host;
} pt_mirror;

pt_status pt_mirror_open(pt_mirror *mirror, pt_device *device, pt_type type, pt_shape shape, pt_label label);
void pt_mirror_close(pt_mirror *mirror, pt_device *device);

/* Only a host's side, to be filled while another mirror is in use, and then swapped with that one's. */
pt_status pt_mirror_open_spare(pt_mirror *spare, pt_device *device, const pt_mirror *like, pt_label label);
void pt_mirror_swap_hosts(pt_mirror *mirror, pt_mirror *spare);

void *pt_mirror_host_row(const pt_mirror *mirror, int64_t row);
/* Queues a copy of some rows. The host's side is left alone until the stream has passed it. */
pt_status pt_mirror_copy(const pt_mirror *mirror, pt_device *device, pt_stream stream, pt_direction direction,
                         pt_range rows);

/* Host memory that a device's copies reach, for a while. It counts as the device's where the two are one. */
typedef struct {
    pt_tensor tensor;
    void *data;
} pt_host_buffer;

pt_status pt_host_buffer_take(pt_host_buffer *buffer, pt_device *device, int64_t bytes, const char *name);
void pt_host_buffer_release(pt_host_buffer *buffer, pt_device *device);
