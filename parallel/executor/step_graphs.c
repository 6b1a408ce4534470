/* Replays steady training steps as CUDA graphs, one for each set of step buffers.
 *
 * A graph has its tensors' addresses frozen, so it holds for as long as the allocator is as it was. The batch
 * and the step's scalars are uploaded before it. The first step in any such state runs plainly, which also
 * lets the libraries choose their algorithms and take their memory. */
#include "parallel/executor/interpreter.h"

#include <string.h>

static bool is_steady(const pt_executor *executor, const pt_step_buffers *buffers) {
    const pt_device *device = executor->device;
    bool is_watched = executor->watcher.ended || executor->inspector.look || device->meter ||
                      (executor->trace && executor->trace->takes_all);
    return executor->spec.graphs != PT_NO_GRAPHS && device->backend->begin_capture && buffers->training &&
           !is_watched && buffers->batch.step > 0 &&
           buffers->batch.places.count == executor->spec.layout->batch_size;
}

static pt_status upload_scalars(const pt_executor *executor, pt_step_buffers *buffers) {
    pt_step_totals *tally = memset(buffers->tally.host, 0, (size_t)pt_tensor_bytes(&buffers->tally.tensor));
    pt_loss_input input = {.batch_weight = pt_executor_batch_weight(executor, buffers)};
    tally->scalars = (pt_step_scalars){(uint64_t)buffers->batch.step, (float)buffers->learning_rate,
                                       pt_loss_gradient_scale(&input)};
    return pt_mirror_copy(&buffers->tally, executor->device, PT_STREAM_COMPUTE, PT_TO_DEVICE,
                          (pt_range){0, 1});
}

/* After an upload, or a capture that has failed. */
static pt_status rewind_step(pt_executor *executor, pt_step_buffers *buffers, int timer_count) {
    buffers->loaded_inputs = buffers->loaded_labels = 0;
    buffers->timer.count = timer_count;
    PT_FOR_EACH_SLICE (own, executor)
        PT_TRY(pt_stage_begin_step(&own->stage));
    return PT_OK;
}

/* Leaves the graph NULL, and the reason as the error, if only the capture has failed. */
static pt_status capture(pt_executor *executor, const pt_program *program, pt_step_buffers *buffers) {
    pt_device *device = executor->device;
    pt_step_graph *graph = &buffers->graph;
    if (device->backend->begin_capture(device) != PT_OK)
        return PT_OK;
    device->captured_scalars = &((const pt_step_totals *)buffers->tally.tensor.data)->scalars;
    pt_status status = pt_executor_interpret(executor, program, buffers);
    pt_phrase error = pt_phrase_of("%s", pt_error_message());
    graph->captured = device->backend->end_capture(device);
    device->captured_scalars = NULL;
    if (status != PT_OK) {
        pt_step_buffers_drop_graph(buffers);
        pt_error_set("%s", error.text);
        return status;
    }
    graph->entry_count = buffers->timer.count;
    PT_NEW(graph->entries, graph->entry_count);
    memcpy(graph->entries, buffers->timer.entries, (size_t)graph->entry_count * sizeof *graph->entries);
    return PT_OK;
}

static pt_status queue_as_graph(pt_executor *executor, const pt_program *program, pt_step_buffers *buffers) {
    pt_step_graph *graph = &buffers->graph;
    pt_step_timer *timer = &buffers->timer;
    PT_TRY(pt_executor_upload(executor, program, buffers));
    PT_TRY(upload_scalars(executor, buffers));

    int uploading = timer->count;
    if (!graph->captured) {
        PT_TRY(rewind_step(executor, buffers, uploading));
        PT_TRY(capture(executor, program, buffers));
    }
    if (!graph->captured && executor->spec.graphs == PT_GRAPHS)
        return PT_FAIL("%s; set device.graphs = false", pt_error_message());
    if (!graph->captured) {
        executor->spec.graphs = PT_NO_GRAPHS;
        executor->graph_failure = pt_phrase_of("%s", pt_error_message());
        PT_TRY(rewind_step(executor, buffers, uploading));
        return pt_executor_interpret(executor, program, buffers);
    }
    for (timer->count = uploading; timer->count < graph->entry_count; timer->count++)
        timer->entries[timer->count] = graph->entries[timer->count];
    return executor->device->backend->replay(executor->device, graph->captured);
}

pt_status pt_executor_queue_program(pt_executor *executor, const pt_program *program,
                                    pt_step_buffers *buffers) {
    pt_device *device = executor->device;
    if (is_steady(executor, buffers)) {
        uint64_t signature = pt_allocator_signature(device);
        if (signature == buffers->graph.signature)
            return queue_as_graph(executor, program, buffers);
        pt_step_buffers_drop_graph(buffers);
        buffers->graph.signature = signature;
    }
    PT_TRY(
        device->backend->zero(device, buffers->tally.tensor.data, pt_tensor_bytes(&buffers->tally.tensor)));
    return pt_executor_interpret(executor, program, buffers);
}
