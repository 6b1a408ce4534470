#include "parallel/executor/prefetch.h"

#include "runtime/base/clock.h"

pt_status pt_prefetcher_open(pt_prefetcher *prefetcher, const pt_step_buffers *buffers,
                             const pt_layout *layout, int replica, int threads) {
    *prefetcher = (pt_prefetcher){layout, replica};
    PT_NEW(prefetcher->parts, layout->micro_batches);
    PT_TRY(pt_mirror_open_spare(&prefetcher->spare, buffers->device, &buffers->inputs,
                                (pt_label){PT_FOR_BATCHES, "inputs"}));
    return pt_loader_open(&prefetcher->loader, buffers->device->backend->is_meta ? 0 : threads,
                          layout->micro_batches);
}

void pt_prefetcher_close(pt_prefetcher *prefetcher, pt_device *device) {
    pt_loader_close(&prefetcher->loader);
    pt_mirror_close(&prefetcher->spare, device);
    free(prefetcher->parts);
    *prefetcher = (pt_prefetcher){0};
}

static void begin(pt_prefetcher *prefetcher, const pt_batch *batch) {
    const pt_layout *layout = prefetcher->layout;
    for (int i = 0; i < layout->micro_batches; i++)
        prefetcher->parts[i] = pt_layout_has_primary(layout)
                                   ? (pt_range){0, batch->places.count}
                                   : pt_layout_rows(layout, batch->places.count, i, prefetcher->replica);
    if (!pt_loader_has_begun(&prefetcher->loader, batch, prefetcher->parts))
        pt_loader_begin(&prefetcher->loader, batch, prefetcher->parts, prefetcher->spare.host);
}

pt_status pt_prefetcher_fill(pt_prefetcher *prefetcher, pt_step_buffers *buffers) {
    const pt_batch *batch = &buffers->batch;
    if (buffers->device->backend->is_meta)
        return PT_OK;
    double start = pt_clock_wall();
    begin(prefetcher, batch);
    pt_device *device = buffers->device;
    /* A program's own reader runs on no more threads than it has allowed. */
    if (device->backend->lend_threads && !batch->sampler->dataset->options->supplier)
        device->backend->lend_threads(device, pt_loader_help, &prefetcher->loader);
    PT_TRY(pt_loader_finish(&prefetcher->loader));

    pt_mirror_swap_hosts(&buffers->inputs, &prefetcher->spare);
    if (!batch->sampler->is_one_batch &&
        (buffers->training || batch->step + 1 < pt_sampler_steps_per_epoch(batch->sampler))) {
        pt_batch next = pt_sampler_batch(batch->sampler, batch->step + 1);
        begin(prefetcher, &next);
    }
    buffers->loader_seconds = pt_clock_wall() - start; /* a loader that is woken may take this core */
    return PT_OK;
}
