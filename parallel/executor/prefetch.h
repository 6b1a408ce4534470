/* Keeps a first stage supplied: while one step runs, the inputs of the next are read into a spare buffer. */
#pragma once

#include "parallel/executor/step_buffers.h"
#include "runtime/data/loader.h"

/* It must stay where it is. */
typedef struct {
    const pt_layout *layout;
    int replica;
    pt_loader loader;
    pt_mirror spare;
    pt_range *parts;
} pt_prefetcher;

pt_status pt_prefetcher_open(pt_prefetcher *prefetcher, const pt_step_buffers *buffers,
                             const pt_layout *layout, int replica, int threads);
void pt_prefetcher_close(pt_prefetcher *prefetcher, pt_device *device);

/* Puts this worker's rows of the step's batch on its host side, and begins on the batch that follows. */
pt_status pt_prefetcher_fill(pt_prefetcher *prefetcher, pt_step_buffers *buffers);
