/* The tensors that each transfer instruction moves. */
#include "parallel/executor/interpreter.h"

static pt_status hold_until_sent(pt_posting *posting, pt_tensor *tensor) {
    PT_GROW(posting->sent, posting->sent_count);
    posting->sent[posting->sent_count++] = pt_tensor_move(tensor);
    return PT_OK;
}

/* A transfer for each value that crosses the cut, or for its gradient. */
static pt_status post_border(const pt_executor *executor, pt_posting *posting, int cut,
                             pt_transfer *transfers) {
    const pt_graph *graph = executor->job.graph;
    const pt_instruction *instruction = posting->instruction;
    pt_pass *pass = pt_executor_pass(executor, instruction);
    bool sends = instruction->operation == PT_SEND;
    int peer = pt_grid_rank(executor->job.layout->grid, instruction->peer, executor->replica), count = 0;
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
            PT_TRY(hold_until_sent(posting, tensor));
    }
    return pt_communicator_post(executor->job.communicator, transfers, count, &posting->group);
}

static pt_status post_to_neighbour(const pt_executor *executor, pt_posting *posting) {
    int cut = pt_instruction_cut(posting->instruction, executor->job.layout, executor->stage_index);
    pt_transfer *transfers;
    PT_NEW(transfers, pt_executor_pass(executor, posting->instruction)->values.count);
    pt_status status = post_border(executor, posting, cut, transfers);
    free(transfers);
    return status;
}

/* The original's stage receives beside its own gradient, to add to it; a copy's stage, over its own. */
static pt_status post_tied(pt_executor *executor, pt_posting *posting) {
    const pt_instruction *instruction = posting->instruction;
    const pt_packing *packing = &executor->stage.packing;
    bool sends = instruction->operation == PT_SEND;
    pt_tensor shard = {pt_stage_shard_gradients(&executor->stage, instruction->bucket),
                       PT_SHAPE(pt_packing_shard(packing, instruction->bucket).count), PT_F32};
    if (!sends && pt_portion_holds(&packing->portion, packing->buckets[instruction->bucket].tie)) {
        PT_TRY(pt_tensor_take(executor->device, PT_F32, shard.shape,
                              (pt_label){PT_FOR_COMMUNICATION, "a tied copy's gradient"},
                              &executor->tied_addend));
        shard.data = executor->tied_addend.data;
    }
    pt_transfer transfer = pt_transfer_of(
        sends ? PT_TRANSFER_SEND : PT_TRANSFER_RECEIVE,
        pt_grid_rank(executor->job.layout->grid, instruction->peer, executor->replica), &shard);
    return pt_communicator_post(executor->job.communicator, &transfer, 1, &posting->group);
}

static pt_status post_scatter(pt_executor *executor, pt_posting *posting, int64_t batch_rows) {
    pt_pass *pass = pt_executor_pass(executor, posting->instruction);
    bool gradients = posting->instruction->gradients;
    int value = gradients ? executor->job.graph->node_count : 0;
    pt_tensor *whole = gradients ? &executor->whole_batch.gradient : &executor->whole_batch.value;
    pt_tensor *part = gradients ? &pt_pass_at(pass, value)->gradient : &pt_pass_at(pass, value)->value;
    PT_TRY(pt_pass_take(pass, value, gradients, part));
    PT_TRY(pt_scatter(executor->job.communicator, executor->job.layout->shares, batch_rows, whole, part,
                      &posting->group));
    return hold_until_sent(posting, whole);
}

static pt_status post_gather(pt_executor *executor, pt_posting *posting, int64_t batch_rows) {
    const pt_graph *graph = executor->job.graph;
    pt_tensor *whole = &executor->whole_batch.value;
    pt_tensor *part = &pt_pass_at(pt_executor_pass(executor, posting->instruction), graph->node_count)->value;
    if (pt_executor_is_primary(executor))
        PT_TRY_AT(pt_tensor_take(executor->device, graph->type,
                                 pt_shape_of_batch(batch_rows, pt_graph_output(graph)),
                                 (pt_label){PT_FOR_ACTIVATIONS, "the whole batch's outputs"}, whole),
                  "the whole batch's outputs");
    PT_TRY(pt_gather(executor->job.communicator, executor->job.layout->shares, batch_rows, part, whole,
                     &posting->group));
    return hold_until_sent(posting, part);
}

static pt_transfer team_transfer(const pt_executor *executor, const pt_instruction *instruction) {
    const pt_stage *stage = &executor->stage;
    if (instruction->operation == PT_REDUCE_SUMS)
        return (pt_transfer){.kind = PT_TRANSFER_SUM,
                             .team = PT_TEAM_REPLICAS,
                             .data = executor->sums.data,
                             .count = pt_tensor_count(&executor->sums),
                             .type = PT_F64};
    if (instruction->operation == PT_REDUCE_NORM)
        return (pt_transfer){.kind = PT_TRANSFER_SUM,
                             .team = instruction->team,
                             .data = pt_optimizer_squared_norm(&executor->optimizer),
                             .count = 1,
                             .type = PT_F64};
    pt_range elements = stage->packing.buckets[instruction->bucket].elements;
    pt_transfer transfer = {.team = PT_TEAM_REPLICAS, .count = elements.count, .type = PT_F32};
    if (instruction->operation == PT_SHARE_WEIGHTS) {
        transfer.kind = PT_TRANSFER_SHARE_PARTS;
        transfer.data = pt_tensor_rows(&stage->weights, elements).data;
    } else {
        transfer.kind =
            executor->job.layout->sharding == PT_SHARD_NONE ? PT_TRANSFER_SUM : PT_TRANSFER_SUM_PARTS;
        transfer.data = stage->bucket_gradients[instruction->bucket].data;
    }
    return transfer;
}

pt_status pt_executor_post(pt_executor *executor, const pt_instruction *instruction, const pt_frame *frame) {
    pt_posting *posting = &executor->postings[instruction->group];
    posting->instruction = instruction;
    if (instruction->tied)
        return post_tied(executor, posting);
    if (instruction->operation == PT_SEND || instruction->operation == PT_RECEIVE)
        return post_to_neighbour(executor, posting);
    if (instruction->operation == PT_SCATTER)
        return post_scatter(executor, posting, frame->batch.places.count);
    if (instruction->operation == PT_GATHER)
        return post_gather(executor, posting, frame->batch.places.count);
    pt_transfer transfer = team_transfer(executor, instruction);
    return pt_communicator_post(executor->job.communicator, &transfer, 1, &posting->group);
}

const char *pt_transfer_awaited_thing(const pt_instruction *transfer) {
    if (transfer->tied)
        return "the gradient of a tied weight";
    switch (transfer->operation) {
    case PT_SCATTER:
        return "the primary's scatter";
    case PT_GATHER:
        return "the primary's gather";
    case PT_REDUCE:
        return "the other replicas' gradients";
    case PT_REDUCE_SUMS:
        return "the other replicas' batch-norm sums";
    case PT_REDUCE_NORM:
        return "the other workers' gradient norms";
    case PT_SHARE_WEIGHTS:
        return "the other replicas' weights";
    default:
        return (transfer->operation == PT_SEND) == transfer->gradients ? "the stage before this one"
                                                                       : "the stage after this one";
    }
}

/* A GPU's events can't tell a transfer from the wait for its peer. Replicas do the same work, so a wait among
 * them counts as communication; one for another stage, or for the primary's loss, as idle time. */
static pt_activity activity_while_awaiting(const pt_executor *executor, const pt_instruction *transfer) {
    bool is_among_equals = transfer->operation == PT_SCATTER
                               ? pt_executor_is_primary(executor)
                               : transfer->operation != PT_SEND && transfer->operation != PT_RECEIVE &&
                                     transfer->team == PT_TEAM_REPLICAS;
    return is_among_equals ? PT_COMMUNICATING : PT_OTHERWISE;
}

pt_status pt_executor_wait(pt_executor *executor, int group, pt_frame *frame) {
    pt_posting *posting = &executor->postings[group];
    PT_TRY(pt_timesheet_switch(&frame->timesheet, executor->device,
                               activity_while_awaiting(executor, posting->instruction)));
    PT_TRY(pt_communicator_wait(executor->job.communicator, posting->group,
                                pt_transfer_awaited_thing(posting->instruction)));
    while (posting->sent_count > 0)
        pt_tensor_release(&posting->sent[--posting->sent_count]);
    return PT_OK;
}
