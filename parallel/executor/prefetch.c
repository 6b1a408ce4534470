#include "parallel/executor/prefetch.h"

#include "runtime/base/clock.h"

pt_status pt_feed_open(pt_feed *feed, const pt_frame *frame, const pt_layout *layout, int replica,
                       int threads) {
    *feed = (pt_feed){layout, replica};
    PT_NEW(feed->parts, layout->micro_batches);
    PT_TRY(pt_mirror_open_spare(&feed->spare, frame->device, &frame->inputs,
                                (pt_label){PT_FOR_BATCHES, "inputs"}));
    return pt_loader_open(&feed->loader, frame->device->backend->only_counts ? 0 : threads,
                          layout->micro_batches);
}

void pt_feed_close(pt_feed *feed, pt_device *device) {
    pt_loader_close(&feed->loader);
    pt_mirror_close(&feed->spare, device);
    free(feed->parts);
    *feed = (pt_feed){0};
}

static void begin(pt_feed *feed, const pt_batch *batch) {
    const pt_layout *layout = feed->layout;
    for (int i = 0; i < layout->micro_batches; i++)
        feed->parts[i] = pt_layout_has_primary(layout)
                             ? (pt_range){0, batch->places.count}
                             : pt_layout_rows(layout, batch->places.count, i, feed->replica);
    if (!pt_loader_has_begun(&feed->loader, batch, feed->parts))
        pt_loader_begin(&feed->loader, batch, feed->parts, feed->spare.host);
}

pt_status pt_feed_fill(pt_feed *feed, pt_frame *frame) {
    const pt_batch *batch = &frame->batch;
    if (frame->device->backend->only_counts)
        return PT_OK;
    double start = pt_clock_wall();
    begin(feed, batch);
    PT_TRY(pt_loader_finish(&feed->loader));
    frame->batch_wait_seconds = pt_clock_wall() - start;
    pt_mirror_swap_hosts(&frame->inputs, &feed->spare);
    if (!batch->sampler->is_one_batch &&
        (frame->training || batch->step + 1 < pt_sampler_steps_per_epoch(batch->sampler))) {
        pt_batch next = pt_sampler_batch(batch->sampler, batch->step + 1);
        begin(feed, &next);
    }
    return PT_OK;
}
