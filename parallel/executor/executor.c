#include "parallel/executor/executor.h"

#include "models/tensor_parallel/slicer.h"
#include "parallel/executor/interpreter.h"
#include "runtime/base/clock.h"
#include "runtime/cpu/cpu.h"

#include "parallel/executor/matrix_ops.h"
#include <math.h>

static pt_status open_stage(pt_executor *executor, pt_portion portion) {
    pt_executor_spec *spec = &executor->spec;
    const pt_graph *whole = pt_graph_whole(spec->graph);
    if (executor->slice > 0) {
        PT_TRY(pt_graph_slice(&executor->sliced, whole, spec->layout->slices, executor->slice));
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

/* `spec` and `first` are the worker's, and this is its slice with that number. */
static pt_status open_slice(pt_executor *executor, const pt_executor_spec *spec, pt_executor *first,
                            int number) {
    const pt_layout *layout = spec->layout;
    pt_world *world = spec->communicator->world;
    int slices = pt_layout_own_slices(layout);
    *executor = (pt_executor){.spec = *spec,
                              .world = world,
                              .device = spec->communicator->device,
                              .stage_index = pt_mesh_stage(layout->mesh, world->rank),
                              .replica = pt_mesh_replica(layout->mesh, world->rank),
                              .slice = pt_mesh_slice(layout->mesh, world->rank) * slices + number,
                              .first_slice = first};
    int groups = spec->programs->inference.stages[executor->stage_index].group_count;
    if (spec->purpose == PT_TO_TRAIN)
        groups = (int)pt_max(groups, spec->programs->training.stages[executor->stage_index].group_count);
    PT_NEW(executor->pending_ops, groups);
    executor->op_count = groups;
    PT_TRY(open_stage(executor, pt_layout_portion_of(layout, world->rank)));
    PT_NEW(executor->visits, layout->micro_batches * layout->chunks);
    executor->visit_count = layout->micro_batches * layout->chunks;
    if (layout->pieces == 0)
        return PT_OK;
    if (executor == first)
        PT_TRY(pt_tensor_zeros(executor->device, PT_F64, PT_SHAPE(slices, PT_DIGITS),
                               (pt_label){PT_FOR_OPTIMIZER, "the gradients' norm", .lifetime = PT_LASTING},
                               &first->norm_digits));
    executor->optimizer.digits = pt_tensor_rows(&first->norm_digits, (pt_range){0, slices});
    executor->optimizer.own_digits = number;
    return pt_piece_sums_open(&executor->piece_sums, &executor->stage, layout, world->rank);
}

pt_status pt_executor_open(pt_executor *executor, const pt_executor_spec *spec) {
    const pt_layout *layout = spec->layout;
    pt_world *world = spec->communicator->world;
    pt_device *device = spec->communicator->device;
    PT_TRY(open_slice(executor, spec, executor, 0));
    pt_executor *last = executor;
    for (int number = 1; number < pt_layout_own_slices(layout); number++, last = last->next_slice) {
        PT_NEW(last->next_slice, 1);
        PT_TRY(open_slice(last->next_slice, spec, executor, number));
    }
    executor->depth = device->backend->is_synchronous ? 1 : PT_MAX_STEPS_IN_FLIGHT;
    world->locate = pt_executor_locate;
    world->locate_context = executor;
    PT_NEW(executor->records, world->size);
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
    if (executor->next_slice)
        pt_executor_close(executor->next_slice);
    free(executor->next_slice);
    pt_tensor_release(&executor->norm_digits);
    if (executor->world)
        executor->world->locate = NULL;
    if (executor->prefetcher.layout)
        pt_prefetcher_close(&executor->prefetcher, executor->device);
    for (int i = 0; i < executor->depth; i++)
        pt_step_buffers_close(&executor->steps[i]);
    for (pt_visit *visit = executor->visits; visit && visit < executor->visits + executor->visit_count;
         visit++) {
        for (int i = 0; i < visit->opened; i++)
            pt_pass_close(&visit->passes[i]);
        free(visit->passes);
    }
    pt_piece_sums_close(&executor->piece_sums);
    pt_matrix_op_release(executor);
    free(executor->matrices);
    for (int i = 0; i < executor->op_count; i++) {
        free(executor->pending_ops[i].sent);
        free(executor->pending_ops[i].operands);
    }
    free(executor->visits);
    free(executor->records);
    free(executor->pending_ops);
    pt_optimizer_close(&executor->optimizer);
    pt_stage_close(&executor->stage);
    pt_offload_close(&executor->offload);
    pt_loss_close(&executor->loss);
    pt_graph_destroy(&executor->sliced);
    *executor = (pt_executor){0};
}

static void give_piece(const pt_executor *executor, int64_t batch_rows, int micro_batch, pt_visit *visit,
                       int index) {
    const pt_layout *layout = executor->spec.layout;
    pt_range own = pt_layout_pieces(layout, micro_batch, (pt_range){executor->replica, 1}),
             piece = {own.first + index, own.count > 0};
    pt_pass *pass = &visit->passes[index];
    pass->piece = own.count > 0 ? (int)piece.first : -1;
    pass->leader = index > 0 ? visit->passes : NULL;
    pass->summed_pieces = pt_layout_pieces(layout, micro_batch, (pt_range){0, layout->mesh.replicas});
    pass->rows = pt_layout_rows_of_pieces(layout, batch_rows, piece);
    pass->summed_rows = pt_layout_rows_of_pieces(layout, batch_rows, pass->summed_pieces).count;
}

/* A replica without pieces has a pass without rows, in which its batch norms keep up with the others'. */
static pt_status begin_visit(pt_executor *executor, pt_step_buffers *buffers, int micro_batch, int chunk) {
    const pt_layout *layout = executor->spec.layout;
    int64_t batch_rows = buffers->batch.places.count;
    pt_visit *visit = &executor->visits[micro_batch * layout->chunks + chunk];
    visit->count =
        layout->pieces > 0
            ? (int)pt_max(pt_layout_pieces(layout, micro_batch, (pt_range){executor->replica, 1}).count, 1)
            : 1;
    while (visit->opened < visit->count) {
        PT_GROW(visit->passes, visit->opened);
        PT_TRY(pt_pass_open(&visit->passes[visit->opened++], &executor->stage,
                            executor->stage.flat.portion.chunks[chunk]));
    }
    for (int i = 0; i < visit->count; i++) {
        pt_pass *pass = &visit->passes[i];
        if (layout->pieces > 0) {
            give_piece(executor, batch_rows, micro_batch, visit, i);
        } else {
            pass->rows = pt_layout_rows(layout, batch_rows, micro_batch, executor->replica);
            pass->summed_rows = pt_range_piece(batch_rows, layout->micro_batches, micro_batch).count;
        }
        pass->step = (uint64_t)buffers->batch.step;
        pass->training = buffers->training;
        pass->first_position = buffers->batch.first_position;
        if (chunk == 0 && executor == executor->first_slice)
            PT_TRY(pt_step_buffers_load_documents(buffers, pass->rows, &pass->documents));
        else
            pass->documents =
                executor->first_slice->visits[(ptrdiff_t)micro_batch * layout->chunks].passes[i].documents;
    }
    return PT_OK;
}

static pt_status queue(pt_executor *executor, const pt_batch *batch, bool training, double learning_rate) {
    pt_device *device = executor->device;
    const pt_executor_spec *spec = &executor->spec;
    pt_step_buffers *buffers = &executor->steps[executor->queued++ % executor->depth];
    buffers->batch = *batch;
    if (spec->purpose != PT_TO_PREDICT && !device->backend->is_meta)
        buffers->label_totals = pt_batch_count_labels(batch, pt_loss_class_weights(spec->loss));
    buffers->training = training;
    buffers->is_uploaded = false;
    buffers->timer.count = 0;
    buffers->learning_rate = learning_rate;
    buffers->loaded_inputs = buffers->loaded_labels = buffers->loaded_documents = buffers->stored_outputs = 0;

    buffers->loader_seconds = 0;
    PT_FOR_EACH_SLICE (own, executor) {
        PT_TRY(pt_stage_begin_step(&own->stage));
        for (int i = 0; i < own->visit_count; i++)
            PT_TRY(begin_visit(own, buffers, i / spec->layout->chunks, i % spec->layout->chunks));
    }

    pt_step_totals *tally = buffers->tally.tensor.data;

    const pt_program *program =
        &(training ? &spec->programs->training : &spec->programs->inference)->stages[executor->stage_index];
    PT_TRY(pt_executor_queue_program(executor, program, buffers));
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
    bool counts_loss =
        executor->spec.layout->pieces == 0 && pt_executor_counts_loss(executor, buffers->training);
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

/* One worker has each piece's totals and the others zeros, so the all-reduce rounds nothing. */
static pt_status add_up_pieces(const pt_executor *executor, const pt_step_buffers *buffers,
                               pt_loss_totals *totals) {
    pt_loss_totals *by_piece = ((pt_step_totals *)buffers->tally.host)->by_piece;
    int pieces = executor->spec.layout->pieces * executor->spec.layout->slices;
    PT_TRY(pt_world_all_reduce(executor->world, &by_piece->loss,
                               pieces * (int)(sizeof *by_piece / sizeof(double))));
    for (int piece = 0; piece < pieces; piece++)
        pt_loss_totals_add(totals, &by_piece[piece]);
    return PT_OK;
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
    if (executor->spec.layout->pieces > 0)
        PT_TRY(add_up_pieces(executor, buffers, &result->totals));
    bool has_fault = false;
    for (const pt_step_record *record = executor->records; record < executor->records + executor->world->size;
         record++) {
        pt_loss_totals_add(&result->totals, &record->totals);
        result->flags.to_stop |= record->flags.to_stop;
        result->flags.to_save |= record->flags.to_save;
        result->flags.defers_snapshot |= record->flags.defers_snapshot;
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

pt_status pt_executor_draw_weights(pt_executor *executor) {
    PT_FOR_EACH_SLICE (own, executor)
        PT_TRY(pt_stage_draw_weights(&own->stage));
    return PT_OK;
}

bool pt_executor_is_full(const pt_executor *executor) {
    return executor->queued - executor->collected == executor->depth;
}

bool pt_executor_is_empty(const pt_executor *executor) {
    return executor->queued == executor->collected;
}
