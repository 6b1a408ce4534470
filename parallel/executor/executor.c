#include "parallel/executor/executor.h"

#include "models/tensor_parallel/slicer.h"
#include "parallel/executor/interpreter.h"
#include "runtime/base/clock.h"
#include "runtime/cpu/cpu.h"

#include <math.h>

static pt_status open_stage(pt_executor *executor, pt_portion portion) {
    pt_executor_spec *spec = &executor->spec;
    const pt_graph *whole = pt_graph_whole(spec->graph);
    if (executor->slice > 0) {
        PT_TRY(pt_graph_slice(&executor->sliced, whole, spec->layout->mesh.slices, executor->slice));
        spec->graph = &executor->sliced;
    }
    PT_TRY(pt_loss_open(&executor->loss, executor->device, spec->loss, pt_graph_output(whole)));
    if (portion.offloads)
        PT_TRY(pt_offload_open(&executor->offload, executor->device, &pt_cpu_backend, spec->host_threads));
    portion.host = executor->offload.host;
    PT_TRY(pt_stage_open(&executor->stage, executor->device, spec->graph, &portion, spec->seed));
    PT_TRY(pt_optimizer_open(&executor->optimizer, &executor->stage, spec->optimizer));
    return portion.offloads ? pt_offload_prepare(&executor->offload, &executor->stage) : PT_OK;
}

pt_status pt_executor_open(pt_executor *executor, const pt_executor_spec *spec) {
    const pt_layout *layout = spec->layout;
    pt_world *world = spec->communicator->world;
    pt_device *device = spec->communicator->device;
    *executor = (pt_executor){.spec = *spec,
                              .world = world,
                              .device = device,
                              .stage_index = pt_mesh_stage(layout->mesh, world->rank),
                              .replica = pt_mesh_replica(layout->mesh, world->rank),
                              .slice = pt_mesh_slice(layout->mesh, world->rank),
                              .depth = device->backend->is_synchronous ? 1 : PT_MAX_STEPS_IN_FLIGHT};
    world->locate = pt_executor_locate;
    world->locate_context = executor;
    int groups = spec->programs->inference.stages[executor->stage_index].group_count;
    if (spec->purpose == PT_TO_TRAIN)
        groups = (int)pt_max(groups, spec->programs->training.stages[executor->stage_index].group_count);
    PT_NEW(executor->pending_ops, groups);
    executor->op_count = groups;
    PT_NEW(executor->records, world->size);

    pt_portion portion = pt_layout_portion_of(layout, world->rank);
    PT_TRY(open_stage(executor, portion));
    PT_NEW(executor->labels, layout->micro_batches);
    PT_NEW(executor->passes, layout->micro_batches * layout->chunks);
    for (; executor->pass_count < layout->micro_batches * layout->chunks; executor->pass_count++)
        PT_TRY(pt_pass_open(&executor->passes[executor->pass_count], &executor->stage,
                            portion.chunks[executor->pass_count % layout->chunks]));
    for (int i = 0; i < executor->depth; i++)
        PT_TRY_AT(pt_step_buffers_open(&executor->steps[i], device, spec->dataset, spec->graph, layout,
                                       world->rank, spec->purpose),
                  "batches");
    if (executor->stage_index == 0)
        PT_TRY_AT(pt_prefetcher_open(&executor->prefetcher, executor->steps, layout, executor->replica,
                                     spec->loader_threads),
                  "batches");
    return PT_OK;
}

void pt_executor_close(pt_executor *executor) {
    if (executor->world)
        executor->world->locate = NULL;
    if (executor->prefetcher.layout)
        pt_prefetcher_close(&executor->prefetcher, executor->device);
    for (int i = 0; i < executor->depth; i++)
        pt_step_buffers_close(&executor->steps[i]);
    for (int i = 0; i < executor->pass_count; i++)
        pt_pass_close(&executor->passes[i]);
    for (int i = 0; i < executor->op_count; i++)
        free(executor->pending_ops[i].sent);
    free(executor->passes);
    free(executor->labels);
    free(executor->records);
    free(executor->pending_ops);
    pt_optimizer_close(&executor->optimizer);
    pt_stage_close(&executor->stage);
    pt_offload_close(&executor->offload);
    pt_loss_close(&executor->loss);
    pt_graph_destroy(&executor->sliced);
    *executor = (pt_executor){0};
}

static pt_status queue(pt_executor *executor, const pt_batch *batch, bool training, double learning_rate) {
    pt_device *device = executor->device;
    const pt_executor_spec *spec = &executor->spec;
    pt_step_buffers *buffers = &executor->steps[executor->queued++ % executor->depth];
    buffers->batch = *batch;
    if (spec->purpose != PT_TO_PREDICT && !device->backend->is_meta)
        buffers->label_totals = pt_batch_count_labels(batch, pt_loss_class_weights(spec->loss));
    buffers->training = training;
    buffers->timer.count = 0;
    buffers->learning_rate = learning_rate;
    buffers->loaded_inputs = buffers->loaded_labels = buffers->loaded_documents = buffers->stored_outputs = 0;

    buffers->loader_seconds = 0;
    PT_TRY(pt_stage_begin_step(&executor->stage));
    for (int i = 0; i < executor->pass_count; i++) {
        pt_pass *pass = &executor->passes[i];
        pass->rows =
            pt_layout_rows(spec->layout, batch->places.count, i / spec->layout->chunks, executor->replica);
        pass->summed_rows =
            pt_range_piece(batch->places.count, spec->layout->micro_batches, i / spec->layout->chunks).count;
        pass->step = (uint64_t)batch->step;
        pass->training = training;
        pass->first_position = batch->first_position;
        if (i % spec->layout->chunks == 0)
            PT_TRY(pt_step_buffers_load_documents(buffers, pass->rows, &pass->documents));
        else
            pass->documents = pass[-1].documents;
    }

    pt_step_totals *tally = buffers->tally.tensor.data;
    PT_TRY(device->backend->zero(device, tally, sizeof *tally));
    const pt_program *program =
        &(training ? &spec->programs->training : &spec->programs->inference)->stages[executor->stage_index];
    PT_TRY(pt_executor_interpret(executor, program, buffers));
    PT_TRY(pt_step_timer_switch(&buffers->timer, spec->communicator, PT_IDLING));
    if (training)
        PT_TRY(device->backend->copy(device, PT_STREAM_COMPUTE, PT_WITHIN_DEVICE, &tally->update,
                                     executor->optimizer.state.data, sizeof tally->update));
    PT_TRY(pt_mirror_copy(&buffers->tally, device, PT_STREAM_COMPUTE, PT_TO_HOST, (pt_range){0, 1}));
    return device->backend->record_event(device, buffers->finished, PT_STREAM_COMPUTE);
}

pt_status pt_executor_queue_training(pt_executor *executor, const pt_batch *batch, double learning_rate) {
    return queue(executor, batch, true, learning_rate);
}

pt_status pt_executor_queue_inference(pt_executor *executor, const pt_batch *batch) {
    return queue(executor, batch, false, 0);
}

void pt_executor_restart_clock(pt_executor *executor) {
    executor->step_start = pt_clock_wall();
    executor->paused_before = pt_paused_clock(executor->world);
}

/* A pause counts from record to record: one that begins while the records travel holds up the next step. */
static pt_step_record write_record(pt_executor *executor, const pt_step_buffers *buffers) {
    const pt_step_timer *timer = &buffers->timer;
    double paused = pt_paused_clock(executor->world), before = executor->paused_before;
    executor->paused_before = paused;
    bool counts_loss = executor->slice == 0 || pt_executor_shares_loss(executor, buffers->training);
    return (pt_step_record){
        .totals = counts_loss ? ((const pt_step_totals *)buffers->tally.host)->totals : (pt_loss_totals){0},
        .flags = executor->flags,
        .has_fault = pt_fault_raise(executor->fault) != PT_OK,
        .samples =
            pt_layout_replica_rows(executor->spec.layout, buffers->batch.places.count, executor->replica),
        .seconds = pt_clock_wall() - executor->step_start,
        .compute_seconds = pt_step_timer_total(timer, PT_COMPUTING, true),
        .communication_seconds = pt_step_timer_total(timer, PT_COMMUNICATING, true),
        .batch_wait_seconds = pt_step_timer_total(timer, PT_AWAITING_DATA, true),
        .sample_seconds = pt_step_timer_total(timer, PT_COMPUTING, false),
        .paused_seconds = fmax(paused - before - buffers->loader_seconds, 0),
        .gpu = pt_sensors_latest(executor->sensors)};
}

static pt_status add_to_trace(pt_executor *executor, pt_step_buffers *buffers, pt_trace_events *list) {
    PT_TRY(pt_step_timer_date(&buffers->timer, executor->world, executor->device));
    return pt_trace_buffer_add(executor->trace, list, &buffers->timer, buffers->batch.step,
                               buffers->training);
}

static pt_status exchange_records(pt_executor *executor, pt_step_buffers *buffers) {
    PT_TRY(pt_step_timer_settle(&buffers->timer, executor->device));
    pt_step_record own = write_record(executor, buffers),
                   *settled = &executor->records[executor->world->rank];
    PT_TRY(pt_world_all_gather(executor->world, &own, sizeof own, executor->records));
    if (!executor->device->backend->is_synchronous)
        pt_step_records_discount(executor->records, executor->spec.layout->mesh);
    if (settled->communication_seconds < own.communication_seconds)
        pt_step_timer_discount(&buffers->timer, settled->communication_seconds / own.communication_seconds);
    if (buffers->training)
        pt_time_breakdown_add(&executor->times, settled);
    pt_trace_buffer *trace = executor->trace;
    return trace && trace->takes_all && !pt_trace_buffer_is_full(trace)
               ? add_to_trace(executor, buffers, &trace->all)
               : PT_OK;
}

pt_status pt_executor_collect(pt_executor *executor, pt_step_result *result) {
    pt_step_buffers *buffers = &executor->steps[executor->collected % executor->depth];
    PT_TRY(
        pt_host_await(executor->world, executor->device, buffers->finished, "the device to finish a step"));
    PT_TRY(exchange_records(executor, buffers));
    executor->collected++;
    double now = pt_clock_wall();
    *result = (pt_step_result){.batch = buffers->batch,
                               .learning_rate = buffers->learning_rate,
                               .label_totals = buffers->label_totals,
                               .update = ((const pt_step_totals *)buffers->tally.host)->update,
                               .seconds = now - executor->step_start,
                               .records = executor->records,
                               .outputs = buffers->outputs.host};
    executor->step_start = now;
    bool has_fault = false;
    for (const pt_step_record *record = executor->records; record < executor->records + executor->world->size;
         record++) {
        result->totals.loss += record->totals.loss;
        result->totals.correct += record->totals.correct;
        result->totals.absolute_error += record->totals.absolute_error;
        result->flags.to_stop |= record->flags.to_stop;
        result->flags.to_save |= record->flags.to_save;
        has_fault |= record->has_fault;
    }
    return has_fault ? pt_world_agree(executor->world, pt_fault_raise(executor->fault)) : PT_OK;
}

pt_status pt_executor_keep_timeline(pt_executor *executor, pt_kept_step kind, double seconds) {
    pt_step_buffers *buffers = &executor->steps[(executor->collected - 1) % executor->depth];
    if (!executor->trace)
        return PT_OK;
    executor->trace->kept[kind].timeline.count = 0;
    executor->trace->kept[kind].step = buffers->batch.step;
    executor->trace->kept[kind].seconds = seconds;
    return add_to_trace(executor, buffers, &executor->trace->kept[kind].timeline);
}

bool pt_executor_is_full(const pt_executor *executor) {
    return executor->queued - executor->collected == executor->depth;
}

bool pt_executor_is_empty(const pt_executor *executor) {
    return executor->queued == executor->collected;
}
