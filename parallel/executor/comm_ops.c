/* The tensors that each transfer instruction moves. */
#include "parallel/executor/interpreter.h"
#include "parallel/executor/matrix_ops.h"
#include "parallel/executor/slice_ops.h"

static pt_status hold_until_sent(pt_pending_op *op, pt_tensor *tensor) {
    PT_GROW(op->sent, op->sent_count);
    op->sent[op->sent_count++] = pt_tensor_move(tensor);
    return PT_OK;
}

static int peer_of(const pt_executor *executor, const pt_instruction *transfer) {
    return pt_mesh_rank(executor->spec.layout->mesh, transfer->peer, executor->replica,
                        pt_mesh_slice(executor->spec.layout->mesh, executor->world->rank));
}

/* For what pieces never meet. */
static pt_pass *only_pass(const pt_executor *executor, const pt_instruction *instruction) {
    return pt_executor_visit(executor, instruction)->passes;
}

/* A transfer for each value that crosses the cut, or for its gradient. */
static pt_status list_border(const pt_executor *executor, pt_pending_op *op, pt_pass *pass,
                             pt_transfer *transfers, int *count) {
    const pt_graph *graph = executor->spec.graph;
    const pt_instruction *instruction = op->instruction;
    bool sends = instruction->operation == PT_SEND;
    int peer = peer_of(executor, instruction),
        cut = pt_instruction_cut(instruction, executor->spec.layout, executor->stage_index);
    for (int value = (int)pass->values.first; value <= cut; value++) {
        if (!pt_graph_crosses(graph, value, cut) ||
            (instruction->gradients && !graph->values[value].needs_gradient))
            continue;
        pt_tensor *tensor =
            instruction->gradients ? &pt_pass_at(pass, value)->gradient : &pt_pass_at(pass, value)->value;
        if (!sends)
            PT_TRY(pt_pass_take(pass, value, instruction->gradients, tensor));
        transfers[(*count)++] = pt_transfer_of(sends ? PT_TRANSFER_SEND : PT_TRANSFER_RECEIVE, peer, tensor);
        if (sends)
            PT_TRY(hold_until_sent(op, tensor));
    }
    return PT_OK;
}

static pt_status post_piece_sums(pt_executor *executor, pt_pending_op *op) {
    pt_piece_transfers list = {.sent = op->sent};
    pt_status status = (op->instruction->tied ? pt_piece_sums_move_tied : pt_piece_sums_exchange)(
        &executor->piece_sums, op->instruction, &list);
    op->sent = list.sent;
    op->sent_count = list.sent_count;
    for (int i = 0; i < list.count; i++)
        list.transfers[i].is_of_pieces = !op->instruction->tied;
    if (status == PT_OK)
        status = pt_communicator_post(executor->spec.communicator, list.transfers, list.count, &op->group);
    free(list.transfers);
    return status;
}

/* The original's stage receives beside its own gradient, to add to it; a copy's stage, over its own. */
static pt_status post_tied(pt_executor *executor, pt_pending_op *op) {
    const pt_instruction *instruction = op->instruction;
    const pt_flat_params *flat = &executor->stage.flat;
    bool sends = instruction->operation == PT_SEND;
    if (executor->spec.layout->pieces > 0 && sends == pt_flat_params_is_copy(flat, instruction->bucket))
        return post_piece_sums(executor, op);
    pt_tensor moved = pt_tensor_rows(&executor->stage.bucket_gradients[instruction->bucket],
                                     pt_instruction_tied_elements(instruction, flat));
    if (!sends && !pt_flat_params_is_copy(flat, instruction->bucket)) {
        PT_TRY(pt_tensor_take(executor->device, PT_F32, moved.shape,
                              (pt_label){PT_FOR_COMMUNICATION, "a tied copy's gradient"}, &op->buffer));
        moved.data = op->buffer.data;
    }
    pt_transfer transfer = pt_transfer_of(sends ? PT_TRANSFER_SEND : PT_TRANSFER_RECEIVE,
                                          peer_of(executor, instruction), &moved);
    return pt_communicator_post(executor->spec.communicator, &transfer, 1, &op->group);
}

static pt_status post_to_stage(pt_executor *executor, pt_pending_op *op) {
    if (op->instruction->tied)
        return post_tied(executor, op);
    const pt_visit *visit = pt_executor_visit(executor, op->instruction);
    pt_transfer *transfers;
    PT_NEW(transfers, visit->count * visit->passes->values.count);
    int count = 0;
    pt_status status = PT_OK;
    for (int i = 0; i < visit->count && status == PT_OK; i++)
        status = list_border(executor, op, &visit->passes[i], transfers, &count);
    if (status == PT_OK)
        status = pt_communicator_post(executor->spec.communicator, transfers, count, &op->group);
    free(transfers);
    return status;
}

static pt_status post_scatter(pt_executor *executor, pt_pending_op *op) {
    pt_pass *pass = only_pass(executor, op->instruction);
    bool gradients = op->instruction->gradients;
    int value = gradients ? executor->spec.graph->node_count : 0;
    pt_tensor *whole = gradients ? &executor->whole_batch.gradient : &executor->whole_batch.value;
    pt_tensor *part = gradients ? &pt_pass_at(pass, value)->gradient : &pt_pass_at(pass, value)->value;
    PT_TRY(pt_pass_take(pass, value, gradients, part));
    PT_TRY(pt_scatter(executor->spec.communicator, executor->spec.layout->shares, pass->summed_rows, whole,
                      part, &op->group));
    return hold_until_sent(op, whole);
}

static pt_status post_gather(pt_executor *executor, pt_pending_op *op) {
    const pt_graph *graph = executor->spec.graph;
    pt_tensor *whole = &executor->whole_batch.value;
    pt_pass *pass = only_pass(executor, op->instruction);
    pt_tensor *part = &pt_pass_at(pass, graph->node_count)->value;
    if (pt_executor_is_primary(executor))
        PT_TRY_AT(pt_tensor_take(executor->device, graph->type,
                                 pt_shape_of_batch(pass->summed_rows, pt_graph_output(graph)),
                                 (pt_label){PT_FOR_ACTIVATIONS, "the whole batch's outputs"}, whole),
                  "the whole batch's outputs");
    PT_TRY(pt_gather(executor->spec.communicator, executor->spec.layout->shares, pass->summed_rows, part,
                     whole, &op->group));
    return hold_until_sent(op, part);
}

static pt_status post_collective(pt_executor *executor, pt_pending_op *op, pt_transfer_kind kind,
                                 pt_tensor tensor) {
    pt_transfer transfer = pt_transfer_of(kind, 0, &tensor);
    transfer.dim = op->instruction->dim;
    transfer.is_urgent = pt_instruction_queue(op->instruction) == PT_QUEUE_URGENT;
    return pt_communicator_post(executor->spec.communicator, &transfer, 1, &op->group);
}

static pt_status post_bn_stats(pt_executor *executor, pt_pending_op *op) {
    return post_collective(executor, op, PT_TRANSFER_ALL_REDUCE, executor->sums);
}

static pt_status post_norm(pt_executor *executor, pt_pending_op *op) {
    return post_collective(executor, op, PT_TRANSFER_ALL_REDUCE,
                           pt_optimizer_squared_norm(&executor->optimizer));
}

static pt_status post_reduce_grads(pt_executor *executor, pt_pending_op *op) {
    if (executor->spec.layout->pieces > 0)
        return post_piece_sums(executor, op);
    pt_device *device = executor->device;
    pt_tensor gradients = executor->stage.bucket_gradients[op->instruction->bucket];
    if (executor->spec.layout->reduce == PT_REDUCE_BF16) {
        PT_TRY(pt_tensor_take(device, PT_BF16, gradients.shape,
                              (pt_label){PT_FOR_COMMUNICATION, "gradients in bf16"}, &op->buffer));
        PT_TRY(device->kernels->convert(device, pt_tensor_count(&gradients), PT_F32, gradients.data, PT_BF16,
                                        op->buffer.data));
        gradients = op->buffer;
    }
    return post_collective(executor, op,
                           executor->spec.layout->sharding != PT_SHARD_NONE ? PT_TRANSFER_REDUCE_SCATTER
                                                                            : PT_TRANSFER_ALL_REDUCE,
                           gradients);
}

static pt_status widen_gradients(const pt_executor *executor, pt_pending_op *op) {
    pt_range shard = pt_flat_params_shard(&executor->stage.flat, op->instruction->bucket);
    PT_TRY(executor->device->kernels->convert(
        executor->device, shard.count, PT_BF16, pt_tensor_rows(&op->buffer, shard).data, PT_F32,
        pt_tensor_rows(&executor->stage.bucket_gradients[op->instruction->bucket], shard).data));
    pt_tensor_release(&op->buffer);
    return PT_OK;
}

static pt_status post_all_gather(pt_executor *executor, pt_pending_op *op) {
    const pt_bucket *bucket = &executor->stage.flat.buckets[op->instruction->bucket];
    return post_collective(executor, op, PT_TRANSFER_ALL_GATHER,
                           pt_stage_elements(&executor->stage, op->instruction->bucket, bucket->source,
                                             (pt_range){0, bucket->count}));
}

static pt_status post_unshard(pt_executor *executor, pt_pending_op *op) {
    PT_TRY(pt_stage_unshard(&executor->stage, op->instruction->bucket));
    return post_collective(executor, op, PT_TRANSFER_ALL_GATHER,
                           executor->stage.unpacked[op->instruction->bucket]);
}

/* Replaces this replica's rows with room for every replica's, in equal parts that end in zeros. */
static pt_status make_room_for_replicas(const pt_executor *executor, int64_t most_rows, pt_tensor *rows) {
    pt_device *device = executor->device;
    pt_tensor all;
    PT_TRY(pt_tensor_zeros(
        device, rows->type,
        pt_shape_of_batch(executor->spec.layout->mesh.replicas * most_rows, pt_shape_of_sample(rows->shape)),
        (pt_label){PT_FOR_COMMUNICATION, "all replicas' tokens"}, &all));
    pt_status status =
        pt_tensor_copy(device, pt_tensor_rows(&all, (pt_range){executor->replica * most_rows, 0}).data, rows);
    pt_tensor_release(rows);
    *rows = all;
    return status;
}

/* The embedding's backward then finds all replicas' tokens and gradients in place of its own. */
static pt_status post_tokens(pt_executor *executor, pt_pending_op *op) {
    const pt_pass *pass = only_pass(executor, op->instruction);
    pt_tensor *both[] = {pt_pass_at(pass, 0)->inputs, &pt_pass_at(pass, 0)->output_gradient};
    pt_transfer transfers[2];
    for (int i = 0; i < 2; i++) {
        PT_TRY(make_room_for_replicas(
            executor, pt_divide_up(pass->summed_rows, executor->spec.layout->mesh.replicas), both[i]));
        transfers[i] = pt_transfer_of(PT_TRANSFER_ALL_GATHER, 0, both[i]);
    }
    return pt_communicator_post(executor->spec.communicator, transfers, 2, &op->group);
}

static pt_status post_among_slices(pt_executor *executor, pt_pending_op *op) {
    return pt_slice_op_post(executor, op);
}

static pt_status post_matrices(pt_executor *executor, pt_pending_op *op) {
    return pt_matrix_op_post(executor, op);
}

#define ROW(name, on, check, post, time, awaited) [PT_##name] = {post_##post, awaited},

static const struct {
    pt_status (*post)(pt_executor *executor, pt_pending_op *op);
    const char *awaited;
} instructions[] = {PT_FOR_EACH_TRANSFER_INSTRUCTION(ROW)};

/* The norm's digits and Muon's matrices, like all that is among slices, are the whole worker's. */
static pt_executor *next_to_post(const pt_executor *executor, const pt_instruction *transfer) {
    return transfer->dim == PT_MESH_TENSOR || transfer->operation == PT_REDUCE_NORM ||
                   transfer->operation == PT_GATHER_MATRICES || transfer->operation == PT_SCATTER_MATRICES
               ? NULL
               : executor->next_slice;
}

pt_status pt_executor_post(pt_executor *executor, const pt_instruction *instruction) {
    for (pt_executor *own = executor; own; own = next_to_post(own, instruction)) {
        own->pending_ops[instruction->group].instruction = instruction;
        PT_TRY(instructions[instruction->operation].post(own, &own->pending_ops[instruction->group]));
    }
    return PT_OK;
}

const char *pt_transfer_awaited_thing(const pt_instruction *transfer) {
    const char *awaited =
        transfer->tied ? "the gradient of a tied weight" : instructions[transfer->operation].awaited;
    bool is_backward = (transfer->operation == PT_SEND) == transfer->gradients;
    return awaited ? awaited : is_backward ? "the stage before this one" : "the stage after this one";
}

/* On a GPU a wait within a stage is communication, until their records show who came last. One for another
 * stage, or for the primary's loss, is idle time. */
static pt_activity activity_while_awaiting(const pt_executor *executor, const pt_instruction *transfer) {
    bool is_among_equals = transfer->operation == PT_SCATTER
                               ? pt_executor_is_primary(executor)
                               : transfer->operation != PT_SEND && transfer->operation != PT_RECEIVE &&
                                     transfer->dim != PT_MESH_PIPELINE;
    return is_among_equals ? PT_COMMUNICATING : PT_IDLING;
}

static pt_status finish(pt_executor *executor, pt_pending_op *op) {
    PT_TRY(pt_communicator_wait(executor->spec.communicator, op->group,
                                pt_transfer_awaited_thing(op->instruction)));
    while (op->sent_count > 0)
        pt_tensor_release(&op->sent[--op->sent_count]);
    if (op->instruction->operation == PT_SCATTER_MATRICES)
        pt_matrix_op_release(executor);
    if (op->operands)
        return pt_slice_op_finish(executor, op);
    if (op->instruction->tied)
        executor->tied_addend = pt_tensor_move(&op->buffer);
    return op->buffer.data ? widen_gradients(executor, op) : PT_OK;
}

pt_status pt_executor_wait(pt_executor *executor, int group, pt_step_buffers *buffers) {
    const pt_instruction *transfer = executor->pending_ops[group].instruction;
    PT_TRY(pt_step_timer_switch(&buffers->timer, executor->spec.communicator,
                                activity_while_awaiting(executor, transfer)));
    for (pt_executor *own = executor; own; own = next_to_post(own, transfer))
        PT_TRY(finish(own, &own->pending_ops[group]));
    return PT_OK;
}
