#include "parallel/executor/interpreter.h"

#include "models/fused_linear_loss.h"

pt_pass *pt_executor_pass(const pt_executor *executor, const pt_instruction *instruction) {
    return &executor->passes[instruction->micro_batch * executor->spec.layout->chunks + instruction->chunk];
}

bool pt_executor_is_primary(const pt_executor *executor) {
    return pt_layout_has_primary(executor->spec.layout) && executor->replica == 0;
}

/* Posts a transfer, if there is one, and gives MPI a turn: it moves data only while it is called, so this
 * follows every layer. The time that a CPU spends on it is the communicator's to count. */
static pt_status tend_transfers(pt_executor *executor, const pt_instruction *transfer,
                                pt_step_buffers *buffers) {
    pt_communicator *communicator = executor->spec.communicator;
    double before = communicator->host_seconds;
    if (transfer)
        PT_TRY(pt_executor_post(executor, transfer, buffers));
    else if (communicator->needs_host)
        PT_TRY(communicator->transport->progress(communicator, &(bool){false}));
    pt_step_timer_deduct(&buffers->timer, communicator->host_seconds - before);
    return PT_OK;
}

static pt_loss_input loss_input_of(const pt_executor *executor, const pt_instruction *instruction,
                                   const pt_step_buffers *buffers) {
    return (pt_loss_input){executor->labels[instruction->micro_batch].data, buffers->label_totals.weight,
                           pt_optimizer_loss_scale(&executor->optimizer),
                           &((pt_step_totals *)buffers->tally.tensor.data)->totals};
}

static pt_status run_node(pt_executor *executor, const pt_instruction *instruction, int node,
                          const pt_step_buffers *buffers) {
    pt_pass *pass = pt_executor_pass(executor, instruction);
    bool is_last = node + 1 == instruction->end_node;
    unsigned next = is_last || executor->inspector.look ? 0 : PT_NEXT_FOLLOWS;
    switch (instruction->operation) {
    case PT_FORWARD:
        return pt_pass_forward(
            pass, node, next | PT_MAKES_OUTPUT | (pass->training && !instruction->forgets ? PT_SAVES : 0));
    case PT_RECOMPUTE:
        return pt_pass_forward(pass, node, next | PT_REPEATS | PT_SAVES | (is_last ? 0 : PT_MAKES_OUTPUT));
    case PT_BN_STATS:
        return pt_pass_take_sums(pass, node, instruction->gradients, &executor->sums);
    case PT_LINEAR_LOSS: {
        pt_loss_input input = loss_input_of(executor, instruction, buffers);
        return pt_linear_loss_run(pass, &executor->loss, &input);
    }
    case PT_BACKWARD_INPUT:
        return pt_pass_backward_input(pass, node);
    default:
        return pt_pass_backward_weight(pass, node);
    }
}

/* A backward instruction has one node. */
static pt_status run_nodes(pt_executor *executor, const pt_instruction *instruction,
                           pt_step_buffers *buffers) {
    pt_pass *pass = pt_executor_pass(executor, instruction);
    if (instruction->operation == PT_RECOMPUTE)
        pt_pass_restore_inputs(pass, instruction->first_node, instruction->end_node);
    for (int node = instruction->first_node; node < instruction->end_node; node++) {
        const char *name = executor->spec.graph->nodes[node].name;
        pt_device_begin_range(executor->device, name);
        pt_status status = run_node(executor, instruction, node, buffers);
        pt_device_end_range(executor->device);
        PT_TRY_AT(status, "layer %s", name);
        if (executor->inspector.look)
            PT_TRY(executor->inspector.look(executor->inspector.context, pass, instruction->operation, node));
        PT_TRY(tend_transfers(executor, NULL, buffers));
    }
    if (instruction->operation == PT_RECOMPUTE)
        pt_pass_drop_values(pass, instruction->end_node);
    return PT_OK;
}

static pt_status run_load(pt_executor *executor, const pt_instruction *instruction,
                          pt_step_buffers *buffers) {
    const pt_layout *layout = executor->spec.layout;
    pt_pass *pass = pt_executor_pass(executor, instruction);
    pt_tensor *labels =
        executor->spec.purpose == PT_TO_PREDICT ? NULL : &executor->labels[instruction->micro_batch];
    int part = pt_layout_part(layout, executor->stage_index, instruction->chunk);
    if (pt_layout_has_primary(layout) && executor->replica > 0)
        return PT_OK;
    if (part == 0 && instruction->micro_batch == 0)
        PT_TRY(pt_prefetcher_fill(&executor->prefetcher, buffers));
    if (pt_executor_is_primary(executor))
        return pt_step_buffers_load(buffers, (pt_range){0, buffers->batch.places.count},
                                    &executor->whole_batch.value, labels);
    return pt_step_buffers_load(buffers, pass->rows, part == 0 ? &pt_pass_at(pass, 0)->value : NULL,
                                part == pt_layout_part_count(layout) - 1 ? labels : NULL);
}

/* Takes the loss of the model's outputs, or stores them, or both. */
static pt_status use_outputs(pt_executor *executor, const pt_instruction *instruction,
                             pt_step_buffers *buffers) {
    pt_pass_slot *slot =
        pt_pass_at(pt_executor_pass(executor, instruction), executor->spec.graph->node_count);
    if (pt_executor_is_primary(executor))
        slot = &executor->whole_batch;
    else if (pt_layout_has_primary(executor->spec.layout))
        return PT_OK;
    if (buffers->training)
        PT_TRY_AT(pt_tensor_take(executor->device, slot->value.type, slot->value.shape,
                                 (pt_label){PT_FOR_ACTIVATIONS, "the loss's gradient"}, &slot->gradient),
                  "the loss");
    pt_loss_input input = loss_input_of(executor, instruction, buffers);
    if (instruction->operation == PT_STORE || (!buffers->training && executor->spec.graph->shows_outputs))
        PT_TRY(pt_step_buffers_store(buffers, &slot->value));
    if (instruction->operation == PT_LOSS)
        PT_TRY(pt_loss_run(&executor->loss, &slot->value, &slot->gradient, &input));
    pt_tensor_release(&slot->value);
    return PT_OK;
}

static pt_status add_tied(pt_executor *executor, int bucket) {
    pt_tensor *addend = &executor->tied_addend;
    float *sum = pt_stage_shard_gradients(&executor->stage, bucket);
    PT_TRY(executor->device->kernels->add(executor->device, PT_F32, pt_tensor_count(addend), sum,
                                          addend->data, sum));
    pt_tensor_release(addend);
    return PT_OK;
}

static pt_status run_instruction(pt_executor *executor, const pt_instruction *instruction,
                                 pt_step_buffers *buffers) {
    if (instruction->operation == PT_WAIT)
        return pt_executor_wait(executor, instruction->group, buffers);
    if (pt_instruction_is_transfer(instruction))
        return tend_transfers(executor, instruction, buffers);
    PT_TRY(pt_step_timer_switch(&buffers->timer, executor->device, PT_COMPUTING));
    switch (instruction->operation) {
    case PT_LOAD:
        return run_load(executor, instruction, buffers);
    case PT_KEEP_INPUTS:
        pt_pass_keep_inputs(pt_executor_pass(executor, instruction), instruction->first_node,
                            instruction->end_node);
        return PT_OK;
    case PT_LOSS:
    case PT_STORE:
        return use_outputs(executor, instruction, buffers);
    case PT_ADD_TIED:
        return add_tied(executor, instruction->bucket);
    case PT_CAST_PARAMS:
        return pt_stage_cast_weights(&executor->stage,
                                     executor->stage.flat.buckets[instruction->bucket].elements);
    case PT_OPEN_BUCKET:
        return pt_stage_open_bucket(&executor->stage, instruction->bucket);
    case PT_CLOSE_BUCKET:
        return pt_stage_close_bucket(&executor->stage, instruction->bucket, instruction->micro_batch > 0);
    case PT_MEASURE_NORM:
        return pt_optimizer_measure(&executor->optimizer, !pt_layout_reduces_norm(executor->spec.layout));
    case PT_BEGIN_UPDATE:
        return pt_optimizer_begin_step(&executor->optimizer);
    case PT_UPDATE:
        PT_TRY(pt_optimizer_update(&executor->optimizer,
                                   (pt_range){instruction->bucket, instruction->bucket_count},
                                   buffers->learning_rate));
        return tend_transfers(executor, NULL, buffers);
    default:
        return run_nodes(executor, instruction, buffers);
    }
}

static pt_status tell_of_end(const pt_executor *executor, const pt_step_buffers *buffers, pt_phase phase) {
    const pt_phase_watcher *watcher = &executor->watcher;
    return watcher->ended ? watcher->ended(watcher->context, buffers, phase) : PT_OK;
}

pt_status pt_executor_interpret(pt_executor *executor, const pt_program *program, pt_step_buffers *buffers) {
    pt_phase phase = {PT_PHASE_NONE};
    for (const pt_instruction *next = program->instructions; next < program->instructions + program->count;
         next++) {
        pt_phase before = phase;
        phase = pt_phase_after(before, next);
        if (before.kind != PT_PHASE_NONE && !pt_phase_equal(before, phase))
            PT_TRY(tell_of_end(executor, buffers, before));
        buffers->timer.place = (pt_step_place){next, phase};
        PT_TRY(run_instruction(executor, next, buffers));
    }
    buffers->timer.place = (pt_step_place){0};
    if (phase.kind != PT_PHASE_NONE)
        PT_TRY(tell_of_end(executor, buffers, phase));
    return tell_of_end(executor, buffers, (pt_phase){PT_PHASE_NONE});
}
