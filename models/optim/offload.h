/* The optimizer on the host. Gradients come down a piece at a time, while the piece before is updated and its
 * new weights go up. */
#pragma once

#include "models/optim/optimizer.h"
#include "runtime/device/meta_device.h"

enum { PT_OFFLOAD_SLOTS = 2 };

/* It must stay where it is. */
typedef struct {
    pt_device *device, *host;
    pt_device cpu;
    pt_meta_device meta; /* in its place, for a device that only counts */
    void *pinned;
    int64_t piece_count; /* elements */
    pt_event *arrived[PT_OFFLOAD_SLOTS], *handed_over;
    int slot; /* of the piece that is on its way down */
} pt_offload;

/* Opens the host, for a stage and an optimizer to keep their state on. Close it after them. */
pt_status pt_offload_open(pt_offload *offload, pt_device *device, const pt_backend *host, int threads);
/* Once they have: it takes its own buffers, and enters what the host holds in the device's counters. */
pt_status pt_offload_prepare(pt_offload *offload, const pt_stage *stage);
void pt_offload_close(pt_offload *offload);

/* How the caller waits on the host until the device has reached an event. */
typedef struct {
    pt_status (*await)(void *context, pt_event *event);
    void *context;
} pt_host_waiter;

/* A step calls the first once its update has begun, and then the second for each trained bucket in turn. That
 * leaves this worker's shard of the bucket's source up to date. */
pt_status pt_offload_begin(pt_offload *offload, const pt_optimizer *optimizer);
pt_status pt_offload_update(pt_offload *offload, const pt_optimizer *optimizer, int bucket,
                            double learning_rate, pt_host_waiter waiter);
