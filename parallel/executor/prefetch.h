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
} pt_feed;

pt_status pt_feed_open(pt_feed *feed, const pt_frame *frame, const pt_layout *layout, int replica,
                       int threads);
void pt_feed_close(pt_feed *feed, pt_device *device);

/* Puts this worker's rows of the frame's batch on its host side, and begins on the batch that follows. */
pt_status pt_feed_fill(pt_feed *feed, pt_frame *frame);
