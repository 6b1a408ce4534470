#include "parallel/executor/interpreter.h"

pt_status pt_executor_open(pt_executor *executor, const pt_job *job) {
    const pt_layout *layout = job->layout;
    pt_world *world = job->communicator->world;
    pt_device *device = job->communicator->device;
    *executor = (pt_executor){.job = *job,
                              .world = world,
                              .device = device,
                              .stage_index = pt_grid_stage(layout->grid, world->rank),
                              .replica = pt_grid_replica(layout->grid, world->rank),
                              .frame_count = device->backend->is_host ? 1 : PT_MAX_FRAMES};
    world->locate = pt_executor_locate;
    world->locate_context = executor;
    int groups = job->programs->inference.stages[executor->stage_index].group_count;
    if (job->purpose == PT_TO_TRAIN)
        groups = (int)pt_max(groups, job->programs->training.stages[executor->stage_index].group_count);
    PT_NEW(executor->postings, groups);
    executor->posting_count = groups;

    PT_TRY(pt_loss_open(&executor->loss, device, job->loss, pt_graph_output(job->graph)));
    pt_portion portion = pt_layout_portion_of(layout, world->rank);
    PT_TRY(pt_stage_open(&executor->stage, device, job->graph, &portion, job->seed));
    PT_TRY(pt_optimizer_open(&executor->optimizer, &executor->stage, job->optimizer));
    PT_NEW(executor->labels, layout->micro_batches);
    PT_NEW(executor->passes, layout->micro_batches * layout->chunks);
    for (; executor->pass_count < layout->micro_batches * layout->chunks; executor->pass_count++)
        PT_TRY(pt_pass_open(&executor->passes[executor->pass_count], &executor->stage,
                            portion.chunks[executor->pass_count % layout->chunks]));
    for (int i = 0; i < executor->frame_count; i++)
        PT_TRY_AT(pt_frame_open(&executor->frames[i], device, job->dataset, layout, world->rank, job->purpose,
                                job->graph->shows_outputs),
                  "batches");
    if (executor->stage_index == 0)
        PT_TRY_AT(
            pt_feed_open(&executor->feed, executor->frames, layout, executor->replica, job->loader_threads),
            "batches");
    return PT_OK;
}

void pt_executor_close(pt_executor *executor) {
    if (executor->world)
        executor->world->locate = NULL;
    if (executor->feed.layout)
        pt_feed_close(&executor->feed, executor->device);
    for (int i = 0; i < executor->frame_count; i++)
        pt_frame_close(&executor->frames[i]);
    for (int i = 0; i < executor->pass_count; i++)
        pt_pass_close(&executor->passes[i]);
    for (int i = 0; i < executor->posting_count; i++)
        free(executor->postings[i].sent);
    free(executor->passes);
    free(executor->labels);
    free(executor->postings);
    pt_optimizer_close(&executor->optimizer);
    pt_stage_close(&executor->stage);
    pt_loss_close(&executor->loss);
    *executor = (pt_executor){0};
}

static pt_status queue(pt_executor *executor, const pt_batch *batch, bool training, double learning_rate) {
    pt_device *device = executor->device;
    const pt_job *job = &executor->job;
    pt_frame *frame = &executor->frames[executor->queued++ % executor->frame_count];
    frame->batch = *batch;
    if (job->purpose != PT_TO_PREDICT && !device->backend->only_counts)
        frame->census = pt_batch_count_labels(batch, pt_loss_class_weights(job->loss));
    frame->training = training;
    frame->timesheet.is_detailed =
        executor->recording && pt_recording_wants(executor->recording, batch->step, training);
    frame->learning_rate = learning_rate;
    frame->loaded_inputs = frame->loaded_labels = frame->stored_outputs = 0;
    frame->batch_wait_seconds = 0;
    PT_TRY(pt_stage_begin_step(&executor->stage));
    for (int i = 0; i < executor->pass_count; i++) {
        pt_pass *pass = &executor->passes[i];
        pass->rows =
            pt_layout_rows(job->layout, batch->places.count, i / job->layout->chunks, executor->replica);
        pass->summed_rows =
            pt_range_piece(batch->places.count, job->layout->micro_batches, i / job->layout->chunks).count;
        pass->step = (uint64_t)batch->step;
        pass->training = training;
    }

    double communication_before = job->communicator->host_seconds;
    pt_frame_tally *tally = frame->tally.tensor.data;
    PT_TRY(device->backend->zero(device, tally, sizeof *tally));
    const pt_program *program =
        &(training ? &job->programs->training : &job->programs->inference)->stages[executor->stage_index];
    PT_TRY(pt_executor_interpret(executor, program, frame));
    PT_TRY(pt_timesheet_switch(&frame->timesheet, device, PT_OTHERWISE));
    frame->host_communication_seconds = job->communicator->host_seconds - communication_before;
    if (training)
        PT_TRY(device->backend->copy(device, PT_STREAM_COMPUTE, PT_WITHIN_DEVICE, &tally->update,
                                     executor->optimizer.state.data, sizeof tally->update));
    PT_TRY(pt_mirror_copy(&frame->tally, device, PT_STREAM_COMPUTE, PT_TO_HOST, (pt_range){0, 1}));
    return device->backend->record_event(device, frame->finished, PT_STREAM_COMPUTE);
}

pt_status pt_executor_queue_training(pt_executor *executor, const pt_batch *batch, double learning_rate) {
    return queue(executor, batch, true, learning_rate);
}

pt_status pt_executor_queue_inference(pt_executor *executor, const pt_batch *batch) {
    return queue(executor, batch, false, 0);
}

static pt_status account(pt_executor *executor, pt_frame *frame, double *row_seconds) {
    double seconds[PT_ACTIVITY_COUNT] = {0};
    if (frame->timesheet.is_detailed) {
        PT_TRY(pt_timesheet_date(&frame->timesheet, executor->world, executor->device));
        PT_TRY(pt_recording_add(executor->recording, &frame->timesheet, frame->batch.step, frame->training));
    }
    PT_TRY(pt_timesheet_settle(&frame->timesheet, executor->device, seconds, row_seconds));
    if (!frame->training)
        return PT_OK;
    pt_effort *effort = &executor->effort;
    effort->samples +=
        pt_layout_replica_rows(executor->job.layout, frame->batch.places.count, executor->replica);
    effort->batch_wait_seconds += frame->batch_wait_seconds;
    effort->compute_seconds += seconds[PT_COMPUTING];
    effort->communication_seconds +=
        executor->device->backend->is_host ? frame->host_communication_seconds : seconds[PT_COMMUNICATING];
    return PT_OK;
}

pt_status pt_executor_collect(pt_executor *executor, pt_step_result *result) {
    pt_frame *frame = &executor->frames[executor->collected % executor->frame_count];
    PT_TRY(pt_host_await(executor->world, executor->device, frame->finished, "the device to finish a step"));
    double row_seconds = 0;
    PT_TRY(account(executor, frame, &row_seconds));
    const pt_frame_tally *own = frame->tally.host;
    double sums[] = {own->totals.loss,           own->totals.correct,
                     own->totals.absolute_error, executor->wishes.to_stop,
                     executor->wishes.to_save,   pt_fault_raise(executor->fault) != PT_OK};
    PT_TRY(pt_world_sum(executor->world, sums, PT_LENGTH(sums)));
    executor->collected++;
    if (sums[5] > 0)
        PT_TRY(pt_world_agree(executor->world, pt_fault_raise(executor->fault)));
    *result = (pt_step_result){.batch = frame->batch,
                               .learning_rate = frame->learning_rate,
                               .totals = {sums[0], sums[1], sums[2]},
                               .census = frame->census,
                               .update = own->update,
                               .row_seconds = row_seconds,
                               .wishes = {sums[3] > 0, sums[4] > 0},
                               .outputs = frame->outputs.host};
    return PT_OK;
}

bool pt_executor_is_full(const pt_executor *executor) {
    return executor->queued - executor->collected == executor->frame_count;
}

bool pt_executor_is_empty(const pt_executor *executor) {
    return executor->queued == executor->collected;
}
