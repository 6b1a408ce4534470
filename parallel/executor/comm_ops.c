/* The tensors that each transfer instruction moves. */
#include "parallel/executor/interpreter.h"

static pt_status hold_until_sent(pt_pending_op *op, pt_tensor *tensor) {
    PT_GROW(op->sent, op->sent_count);
    op->sent[op->sent_count++] = pt_tensor_move(tensor);
    return PT_OK;
}

/* A transfer for each value that crosses the cut, or for its gradient. */
static pt_status post_border(const pt_executor *executor, pt_pending_op *op, int cut,
                             pt_transfer *transfers) {
    const pt_graph *graph = executor->spec.graph;
    const pt_instruction *instruction = op->instruction;
    pt_pass *pass = pt_executor_pass(executor, instruction);
    bool sends = instruction->operation == PT_SEND;
    int peer = pt_mesh_rank(executor->spec.layout->mesh, instruction->peer, executor->replica), count = 0;
    for (int value = (int)pass->values.first; value <= cut; value++) {
        if (!pt_graph_crosses(graph, value, cut) ||
            (instruction->gradients && !graph->values[value].needs_gradient))
            continue;
        pt_tensor *tensor =
            instruction->gradients ? &pt_pass_at(pass, value)->gradient : &pt_pass_at(pass, value)->value;
        if (!sends)
            PT_TRY(pt_pass_take(pass, value, instruction->gradients, tensor));
        transfers[count++] = pt_transfer_of(sends ? PT_TRANSFER_SEND : PT_TRANSFER_RECEIVE, peer, tensor);
        if (sends)
            PT_TRY(hold_until_sent(op, tensor));
    }
    return pt_communicator_post(executor->spec.communicator, transfers, count, &op->group);
}

/* The original's stage receives beside its own gradient, to add to it; a copy's stage, over its own. */
static pt_status post_tied(pt_executor *executor, pt_pending_op *op) {
    const pt_instruction *instruction = op->instruction;
    const pt_flat_params *flat = &executor->stage.flat;
    bool sends = instruction->operation == PT_SEND;
    pt_tensor shard = {pt_stage_shard_gradients(&executor->stage, instruction->bucket),
                       PT_SHAPE(pt_flat_params_shard(flat, instruction->bucket).count), PT_F32};
    if (!sends && pt_portion_holds(&flat->portion, flat->buckets[instruction->bucket].tie)) {
        PT_TRY(pt_tensor_take(executor->device, PT_F32, shard.shape,
                              (pt_label){PT_FOR_COMMUNICATION, "a tied copy's gradient"},
                              &executor->tied_addend));
        shard.data = executor->tied_addend.data;
    }
    pt_transfer transfer = pt_transfer_of(
        sends ? PT_TRANSFER_SEND : PT_TRANSFER_RECEIVE,
        pt_mesh_rank(executor->spec.layout->mesh, instruction->peer, executor->replica), &shard);
    return pt_communicator_post(executor->spec.communicator, &transfer, 1, &op->group);
}

static pt_status post_to_stage(pt_executor *executor, pt_pending_op *op) {
    if (op->instruction->tied)
        return post_tied(executor, op);
    int cut = pt_instruction_cut(op->instruction, executor->spec.layout, executor->stage_index);
    pt_transfer *transfers;
    PT_NEW(transfers, pt_executor_pass(executor, op->instruction)->values.count);
    pt_status status = post_border(executor, op, cut, transfers);
    free(transfers);
    return status;
}

static pt_status post_scatter(pt_executor *executor, pt_pending_op *op) {
    pt_pass *pass = pt_executor_pass(executor, op->instruction);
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
    pt_pass *pass = pt_executor_pass(executor, op->instruction);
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
    return pt_communicator_post(executor->spec.communicator, &transfer, 1, &op->group);
}

static pt_status post_bn_stats(pt_executor *executor, pt_pending_op *op) {
    return post_collective(executor, op, PT_TRANSFER_ALL_REDUCE, executor->sums);
}

static pt_status post_norm(pt_executor *executor, pt_pending_op *op) {
    return post_collective(executor, op, PT_TRANSFER_ALL_REDUCE,
                           (pt_tensor){pt_optimizer_squared_norm(&executor->optimizer), PT_SHAPE(1), PT_F64});
}

static pt_status post_reduce_grads(pt_executor *executor, pt_pending_op *op) {
    bool is_sharded = executor->spec.layout->sharding != PT_SHARD_NONE;
    return post_collective(executor, op, is_sharded ? PT_TRANSFER_REDUCE_SCATTER : PT_TRANSFER_ALL_REDUCE,
                           executor->stage.bucket_gradients[op->instruction->bucket]);
}

static pt_status post_all_gather(pt_executor *executor, pt_pending_op *op) {
    pt_range elements = executor->stage.flat.buckets[op->instruction->bucket].elements;
    return post_collective(executor, op, PT_TRANSFER_ALL_GATHER,
                           pt_tensor_rows(&executor->stage.weights, elements));
}

#define ROW(name, on, check, post, time, awaited) [PT_##name] = {post_##post, awaited},

static const struct {
    pt_status (*post)(pt_executor *executor, pt_pending_op *op);
    const char *awaited;
} instructions[] = {PT_FOR_EACH_TRANSFER_INSTRUCTION(ROW)};

pt_status pt_executor_post(pt_executor *executor, const pt_instruction *instruction) {
    executor->pending_ops[instruction->group].instruction = instruction;
    return instructions[instruction->operation].post(executor, &executor->pending_ops[instruction->group]);
}

const char *pt_transfer_awaited_thing(const pt_instruction *transfer) {
    const char *awaited =
        transfer->tied ? "the gradient of a tied weight" : instructions[transfer->operation].awaited;
    bool is_backward = (transfer->operation == PT_SEND) == transfer->gradients;
    return awaited ? awaited : is_backward ? "the stage before this one" : "the stage after this one";
}

/* On a GPU a wait among replicas is communication, until their records show who came last. One for another
 * stage, or for the primary's loss, is idle time. */
static pt_activity activity_while_awaiting(const pt_executor *executor, const pt_instruction *transfer) {
    bool is_among_equals = transfer->operation == PT_SCATTER
                               ? pt_executor_is_primary(executor)
                               : transfer->operation != PT_SEND && transfer->operation != PT_RECEIVE &&
                                     transfer->dim == PT_MESH_DATA;
    return is_among_equals ? PT_COMMUNICATING : PT_IDLING;
}

pt_status pt_executor_wait(pt_executor *executor, int group, pt_step_buffers *buffers) {
    pt_pending_op *op = &executor->pending_ops[group];
    PT_TRY(pt_step_timer_switch(&buffers->timer, executor->spec.communicator,
                                activity_while_awaiting(executor, op->instruction)));
    PT_TRY(pt_communicator_wait(executor->spec.communicator, op->group,
                                pt_transfer_awaited_thing(op->instruction)));
    while (op->sent_count > 0)
        pt_tensor_release(&op->sent[--op->sent_count]);
    return PT_OK;
}
