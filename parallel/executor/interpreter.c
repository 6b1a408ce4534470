#include "parallel/executor/interpreter.h"

#include "models/fused_linear_loss.h"
#include "parallel/executor/matrix_ops.h"

bool pt_executor_is_primary(const pt_executor *executor) {
    return pt_layout_has_primary(executor->spec.layout) && executor->replica == 0;
}

bool pt_executor_shares_loss(const pt_executor *executor, bool training) {
    const pt_step_program *step =
        training ? &executor->spec.programs->training : &executor->spec.programs->inference;
    return pt_graph_slices_classes(step->graph) && pt_step_program_head(step) < step->graph->node_count;
}

bool pt_executor_counts_loss(const pt_executor *executor, bool training) {
    return executor->slice == 0 || pt_executor_shares_loss(executor, training);
}

/* MPI moves data only while it is called, so this follows every layer. */
static pt_status tend_transfers(const pt_executor *executor) {
    pt_communicator *communicator = executor->spec.communicator;
    return communicator->needs_host ? communicator->transport->progress(communicator, &(bool){false}) : PT_OK;
}

/* An instruction as it runs. */
typedef struct {
    pt_executor *executor;
    const pt_instruction *instruction;
    pt_step_buffers *buffers;
    pt_pass *pass;
    int node;
} call;

/* The gradient of a value that all slices hold is the sum of theirs. */
double pt_executor_batch_weight(const pt_executor *executor, const pt_step_buffers *buffers) {
    int holders = pt_executor_shares_loss(executor, buffers->training) ? 1 : executor->spec.graph->slices;
    return holders * buffers->label_totals.weight;
}

static pt_loss_input loss_input_of(const call *call) {
    pt_step_totals *tally = call->buffers->tally.tensor.data;
    const pt_layout *layout = call->executor->spec.layout;
    bool has_piece = layout->pieces > 0 && call->pass->piece >= 0 &&
                     pt_executor_counts_loss(call->executor, call->buffers->training);
    return (pt_loss_input){call->pass->labels.data, pt_executor_batch_weight(call->executor, call->buffers),
                           pt_optimizer_loss_scale(&call->executor->optimizer),
                           has_piece
                               ? &tally->by_piece[call->pass->piece * layout->slices + call->executor->slice]
                               : &tally->totals,
                           call->buffers->training};
}

/* Kernels and libraries choose their path by alignment, which for a piece mustn't depend on those before it.
 */
static pt_status align_piece(const call *call, const char *name, pt_tensor *borrowed) {
    pt_device *device = call->executor->device;
    pt_tensor from = *borrowed;
    if (call->executor->spec.layout->pieces == 0)
        return PT_OK;
    PT_TRY(pt_tensor_take(device, borrowed->type, borrowed->shape, (pt_label){PT_FOR_BATCHES, name, "piece"},
                          borrowed));
    return pt_tensor_copy(device, borrowed->data, &from);
}

static void share_load(const call *call, int part) {
    ptrdiff_t index = call->pass - pt_executor_visit(call->executor, call->instruction)->passes;
    const pt_pass *loaded = &pt_executor_visit(call->executor->first_slice, call->instruction)->passes[index];
    call->pass->labels = pt_tensor_share(&loaded->labels);
    if (part == 0)
        pt_pass_at(call->pass, 0)->value = pt_tensor_share(&pt_pass_at(loaded, 0)->value);
}

/* What a LOAD takes of the batch for one pass. The tensors stay absent where it takes nothing. */
static pt_status load_rows(const call *call, pt_tensor *inputs, pt_tensor *labels) {
    pt_executor *executor = call->executor;
    const pt_layout *layout = executor->spec.layout;
    int part = pt_layout_part(layout, executor->stage_index, call->instruction->chunk);
    labels = executor->spec.purpose == PT_TO_PREDICT ? NULL : labels;
    if (pt_layout_has_primary(layout) && executor->replica > 0)
        return PT_OK;
    if (part == 0 && call->instruction->micro_batch == 0 && !call->pass->leader &&
        !call->buffers->is_uploaded) {
        PT_TRY(pt_step_timer_switch(&call->buffers->timer, executor->spec.communicator, PT_AWAITING_DATA));
        PT_TRY(pt_prefetcher_fill(&executor->prefetcher, call->buffers));
        PT_TRY(pt_step_timer_switch(&call->buffers->timer, executor->spec.communicator, PT_COMPUTING));
    }
    if (pt_executor_is_primary(executor))
        return pt_step_buffers_load(call->buffers, (pt_range){0, call->buffers->batch.places.count}, inputs,
                                    labels);
    return pt_step_buffers_load(call->buffers, call->pass->rows, part == 0 ? inputs : NULL,
                                part == pt_layout_part_count(layout) - 1 ? labels : NULL);
}

static pt_status run_load(const call *call) {
    pt_executor *executor = call->executor;
    int part = pt_layout_part(executor->spec.layout, executor->stage_index, call->instruction->chunk);
    if (executor != executor->first_slice) {
        share_load(call, part);
        return PT_OK;
    }
    if (pt_layout_has_primary(executor->spec.layout))
        return load_rows(call, &executor->whole_batch.value, &call->pass->labels);
    pt_tensor *inputs = part == 0 ? &pt_pass_at(call->pass, 0)->value : NULL;
    PT_TRY(load_rows(call, inputs, &call->pass->labels));
    return inputs ? align_piece(call, "inputs", inputs) : PT_OK;
}

pt_status pt_executor_upload(pt_executor *executor, const pt_program *program, pt_step_buffers *buffers) {
    for (const pt_instruction *next = program->instructions; next < program->instructions + program->count;
         next++) {
        const pt_visit *visit = next->operation == PT_LOAD ? pt_executor_visit(executor, next) : NULL;
        for (int i = 0; visit && i < visit->count; i++)
            PT_TRY(load_rows(&(call){executor, next, buffers, &visit->passes[i]}, &(pt_tensor){0},
                             &(pt_tensor){0}));
    }
    buffers->is_uploaded = true;
    return PT_OK;
}

static pt_status run_keep_inputs(const call *call) {
    pt_pass_keep_inputs(call->pass, call->node, call->instruction->end_node);
    return PT_OK;
}

static unsigned next_follows(const call *call) {
    return call->node + 1 == call->instruction->end_node || call->executor->first_slice->inspector.look
               ? 0
               : PT_NEXT_FOLLOWS;
}

/* A model that generates needs the scores after its last token only, so its head skips the others. */
static pt_status run_forward(const call *call) {
    const pt_graph *graph = call->executor->spec.graph;
    if (graph->cached_positions > 0 && call->node == graph->node_count - 1 &&
        graph->nodes[call->node].type == &pt_linear_layer)
        pt_pass_keep_last_row(call->pass);
    bool saves = call->pass->training && !call->instruction->forgets;
    return pt_pass_forward(call->pass, call->node,
                           next_follows(call) | PT_MAKES_OUTPUT | (saves ? PT_SAVES : 0));
}

static pt_status run_recompute(const call *call) {
    int node = call->node, end = call->instruction->segment_end;
    if (node == call->instruction->segment_first)
        pt_pass_restore_inputs(call->pass, node, end);
    PT_TRY(
        pt_pass_forward(call->pass, node,
                        next_follows(call) | PT_REPEATS | PT_SAVES | (node + 1 < end ? PT_MAKES_OUTPUT : 0)));
    if (node + 1 == end)
        pt_pass_drop_values(call->pass, end);
    return PT_OK;
}

static pt_status run_bn_stats(const call *call) {
    return pt_pass_take_sums(call->pass, call->node, call->instruction->gradients, &call->executor->sums);
}

static pt_status run_logits(const call *call) {
    pt_executor *executor = call->executor;
    pt_loss_input input = loss_input_of(call);
    return pt_linear_loss_summarise(call->pass, &executor->loss, &input, call->instruction->loss_chunk,
                                    executor->spec.layout->loss_chunks);
}

static pt_status run_linear_loss(const call *call) {
    const pt_executor *executor = call->executor;
    pt_loss_input input = loss_input_of(call);
    return pt_graph_slices_classes(executor->spec.graph)
               ? pt_linear_loss_finish(call->pass, &executor->loss, &input, call->instruction->loss_chunk,
                                       executor->spec.layout->loss_chunks)
               : pt_linear_loss_run(call->pass, &executor->loss, &input);
}

/* Takes the loss of the model's outputs, or stores them, or both. */
static pt_status run_outputs(const call *call) {
    pt_executor *executor = call->executor;
    pt_pass_slot *slot = pt_pass_at(call->pass, executor->spec.graph->node_count);
    if (pt_executor_is_primary(executor))
        slot = &executor->whole_batch;
    else if (pt_layout_has_primary(executor->spec.layout))
        return PT_OK;
    if (executor->spec.graph->cached_positions > 0)
        pt_pass_keep_last_row(call->pass);
    if (call->pass->training)
        PT_TRY_AT(pt_tensor_take(executor->device, slot->value.type, slot->value.shape,
                                 (pt_label){PT_FOR_ACTIVATIONS, "the loss's gradient"}, &slot->gradient),
                  "the loss");
    if (call->pass->labels.data && call->pass->labels.type == PT_F32)
        PT_TRY(align_piece(call, "labels", &call->pass->labels));
    pt_loss_input input = loss_input_of(call);
    bool stores = call->instruction->operation == PT_STORE ||
                  (!call->pass->training && executor->spec.graph->shows_outputs);
    if (stores && executor == executor->first_slice)
        PT_TRY(pt_step_buffers_store(call->buffers, &slot->value));
    if (call->instruction->operation == PT_LOSS)
        PT_TRY(pt_loss_run(&executor->loss, &slot->value, &slot->gradient, &input));
    pt_tensor_release(&call->pass->labels);
    pt_tensor_release(&slot->value);
    return PT_OK;
}

static pt_status run_input_grad(const call *call) {
    return pt_pass_backward_input(call->pass, call->node);
}

static pt_status run_weight_grad(const call *call) {
    return pt_pass_backward_weight(call->pass, call->node);
}

/* Where two parts in a row share a stage, what would be sent just changes its owner. */
static pt_status run_hand_over(const call *call) {
    const pt_executor_spec *spec = &call->executor->spec;
    int cut = pt_instruction_cut(call->instruction, spec->layout, call->executor->stage_index);
    const pt_visit *visit = pt_executor_visit(call->executor, call->instruction);
    pt_pass *heir = &visit[call->instruction->gradients ? -1 : 1].passes[call->pass - visit->passes];
    for (int value = (int)call->pass->values.first; value <= cut; value++) {
        if (!pt_graph_crosses(spec->graph, value, cut))
            continue;
        pt_pass_slot *own = pt_pass_at(call->pass, value);
        if (call->instruction->gradients)
            pt_pass_at(heir, value)->gradient = pt_tensor_move(&own->gradient);
        else
            pt_pass_at(heir, value)->value = pt_tensor_move(&own->value);
    }
    return PT_OK;
}

static pt_status run_open_bucket(const call *call) {
    if (call->executor->spec.layout->pieces > 0)
        return pt_piece_sums_open_bucket(&call->executor->piece_sums, call->instruction);
    return pt_stage_open_bucket(&call->executor->stage, call->instruction->bucket);
}

static pt_status run_close_bucket(const call *call) {
    if (call->executor->spec.layout->pieces > 0)
        return pt_piece_sums_close_bucket(&call->executor->piece_sums, call->instruction);
    return pt_stage_close_bucket(&call->executor->stage, call->instruction->bucket,
                                 call->instruction->micro_batch > 0);
}

static pt_status run_add_tied(const call *call) {
    if (call->executor->spec.layout->pieces > 0)
        return pt_piece_sums_add_tied(&call->executor->piece_sums, call->instruction->bucket);
    pt_device *device = call->executor->device;
    pt_tensor *addend = &call->executor->tied_addend;
    float *sum = call->executor->stage.bucket_gradients[call->instruction->bucket].data;
    PT_TRY(device->kernels->add(device, PT_F32, pt_tensor_count(addend), sum, addend->data, sum));
    pt_tensor_release(addend);
    return PT_OK;
}

static pt_status run_norm(const call *call) {
    return pt_optimizer_measure(&call->executor->optimizer,
                                !pt_layout_reduces_norm(call->executor->spec.layout));
}

static pt_status run_begin_update(const call *call) {
    return pt_optimizer_begin_step(&call->executor->optimizer);
}

static void announce_update(const call *call) {
    const pt_executor *executor = call->executor->first_slice;
    if (executor->before_update)
        executor->before_update(executor->update_context);
}

static pt_status run_momentum(const call *call) {
    announce_update(call);
    return pt_optimizer_find_directions(&call->executor->optimizer);
}

static pt_status run_orthogonalise(const call *call) {
    return call->executor == call->executor->first_slice
               ? pt_matrix_op_orthogonalise(call->executor, call->instruction->round)
               : PT_OK;
}

static pt_status end_update(const call *call) {
    pt_range buckets = {call->instruction->bucket, call->instruction->bucket_count};
    PT_TRY(pt_optimizer_average(&call->executor->optimizer, buckets, call->buffers->batch.step == 0));
    return tend_transfers(call->executor);
}

static pt_status run_update(const call *call) {
    announce_update(call);
    pt_range buckets = {call->instruction->bucket, call->instruction->bucket_count};
    PT_TRY(pt_optimizer_update(&call->executor->optimizer, buckets, call->buffers->learning_rate));
    return end_update(call);
}

static pt_status run_offload(const call *call) {
    announce_update(call);
    return pt_offload_begin(&call->executor->offload, &call->executor->optimizer);
}

static pt_status await_gradients(void *context, pt_event *event) {
    const pt_executor *executor = context;
    return pt_host_await(executor->world, executor->device, event, "gradients on their way to the host");
}

static pt_status run_host_update(const call *call) {
    pt_executor *executor = call->executor;
    PT_TRY(pt_offload_update(&executor->offload, &executor->optimizer, call->instruction->bucket,
                             call->buffers->learning_rate, (pt_host_waiter){await_gradients, executor}));
    return end_update(call);
}

static pt_status run_dequantise(const call *call) {
    return pt_stage_dequantise(&call->executor->stage, call->instruction->bucket);
}

static pt_status run_free_params(const call *call) {
    pt_stage_free_operands(&call->executor->stage, call->instruction->bucket);
    return PT_OK;
}

static pt_status run_cast_params(const call *call) {
    return pt_stage_cast_weights(&call->executor->stage, call->instruction->bucket);
}

#define ROW(name, on, phase, runs, check, run, time) [PT_##name] = {run_##run, on, runs},

static const struct {
    pt_status (*run)(const call *call);
    enum { STEP, PASS, BUCKET } on;
    enum { ONCE, EACH_NODE } runs;
} instructions[] = {PT_FOR_EACH_COMPUTE_INSTRUCTION(ROW)};

static pt_status run_node(const call *call) {
    pt_executor *executor = call->executor;
    pt_operation operation = call->instruction->operation;
    int micro_batch = call->instruction->micro_batch;
    bool sums_pieces = executor->spec.layout->pieces > 0 && call->pass->training &&
                       (operation == PT_BACKWARD_WEIGHT || operation == PT_LINEAR_LOSS);
    if (sums_pieces)
        PT_TRY(pt_piece_sums_begin_piece(&executor->piece_sums, micro_batch, call->pass, call->node));
    pt_device_begin_range(executor->device, executor->spec.graph->nodes[call->node].name);
    pt_status status = instructions[operation].run(call);
    pt_device_end_range(executor->device);
    PT_TRY(status);
    const pt_inspector *inspector = &executor->first_slice->inspector;
    if (inspector->look)
        PT_TRY(inspector->look(inspector->context, call->pass, operation, call->node));
    return sums_pieces ? pt_piece_sums_end_piece(&executor->piece_sums, micro_batch, call->pass, call->node)
                       : PT_OK;
}

static pt_status compute(pt_executor *executor, const pt_instruction *instruction, pt_step_buffers *buffers) {
    pt_operation operation = instruction->operation;
    const pt_visit *visit = pt_executor_visit(executor, instruction);
    const pt_pass *end = visit->passes + (instructions[operation].on == PASS ? visit->count : 1);
    call call = {executor, instruction, buffers, visit->passes, instruction->first_node};
    for (; instructions[operation].runs == ONCE && call.pass < end; call.pass++)
        PT_TRY(instructions[operation].run(&call));
    for (; instructions[operation].runs == EACH_NODE && call.node < instruction->end_node; call.node++)
        for (call.pass = visit->passes; call.pass < end; call.pass++) {
            PT_TRY_AT(run_node(&call), "layer %s", executor->spec.graph->nodes[call.node].name);
            PT_TRY(tend_transfers(executor));
        }
    return PT_OK;
}

static pt_status run_instruction(pt_executor *executor, const pt_instruction *instruction,
                                 pt_step_buffers *buffers) {
    if (instruction->operation == PT_WAIT)
        return pt_executor_wait(executor, instruction->group, buffers);
    if (pt_instruction_is_transfer(instruction))
        return pt_executor_post(executor, instruction);
    PT_TRY(pt_step_timer_switch(&buffers->timer, executor->spec.communicator, PT_COMPUTING));
    PT_FOR_EACH_SLICE (own, executor)
        PT_TRY(compute(own, instruction, buffers));
    return PT_OK;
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
