/* What each instruction does. */
#include "parallel/executor.h"

static pt_pass *pass_of(const pt_executor *executor, const pt_instruction *instruction) {
    return &executor->micro_batches[instruction->micro_batch].pass;
}

static pt_status switch_to(const pt_executor *executor, pt_frame *frame, pt_activity activity) {
    return pt_timesheet_switch(&frame->timesheet, executor->device, activity);
}

/* MPI moves data only while it is called, so it gets a turn after every layer. */
static pt_status tend_transfers(const pt_executor *executor, pt_frame *frame) {
    pt_communicator *communicator = executor->job.communicator;
    if (!communicator->needs_host)
        return PT_OK;
    if (executor->device->backend->is_host)
        PT_TRY(switch_to(executor, frame, PT_OTHERWISE));
    return communicator->transport->progress(communicator, &(bool){false});
}

static pt_status run_node(pt_pass *pass, const pt_instruction *instruction, int node) {
    if (instruction->operation == PT_FORWARD)
        return pt_pass_forward(pass, node);
    if (instruction->operation == PT_BACKWARD_INPUT)
        return pt_pass_backward_input(pass, node);
    return pt_pass_backward_weight(pass, node, instruction->micro_batch > 0);
}

static pt_status run_nodes(const pt_executor *executor, const pt_instruction *instruction, pt_frame *frame) {
    int count = instruction->end_node - instruction->first_node;
    for (int i = 0; i < count; i++) {
        int node = instruction->operation == PT_FORWARD ? instruction->first_node + i
                                                        : instruction->end_node - 1 - i;
        const char *name = executor->job.graph->nodes[node].name;
        PT_TRY(switch_to(executor, frame, PT_COMPUTING));
        pt_device_begin_range(executor->device, name);
        pt_status status = run_node(pass_of(executor, instruction), instruction, node);
        pt_device_end_range(executor->device);
        PT_TRY_AT(status, "layer %s", name);
        PT_TRY(tend_transfers(executor, frame));
    }
    return PT_OK;
}

static pt_status run_loss(const pt_executor *executor, const pt_instruction *instruction, pt_frame *frame) {
    pt_micro_batch *micro_batch = &executor->micro_batches[instruction->micro_batch];
    int output = executor->job.graph->node_count;
    pt_pass_slot *slot = &micro_batch->pass.slots[output];
    if (frame->training)
        PT_TRY(pt_pass_take(&micro_batch->pass, output, &slot->gradient));
    PT_TRY(pt_loss_run(&executor->loss, &slot->value, &micro_batch->labels, frame->census.weight,
                       &slot->gradient, frame->totals.tensor.data));
    pt_tensor_release(&slot->value);
    return PT_OK;
}

typedef struct {
    pt_transfer *items;
    int count;
} transfer_list;

static pt_status add_transfer(transfer_list *list, pt_transfer transfer) {
    PT_GROW(list->items, list->count);
    list->items[list->count++] = transfer;
    return PT_OK;
}

/* A transfer for each value that crosses the border with the peer's stage, or for its gradient. */
static pt_status add_boundary(const pt_executor *executor, const pt_instruction *instruction,
                              pt_posting *posting, transfer_list *list) {
    const pt_graph *graph = executor->job.graph;
    const pt_layout *layout = executor->job.layout;
    pt_pass *pass = pass_of(executor, instruction);
    bool sends = instruction->operation == PT_SEND;
    bool gradients = pt_instruction_carries_gradients(instruction, executor->stage_index);
    int cut = layout->cuts[pt_max(instruction->peer, executor->stage_index)];
    for (int value = 0; value <= cut; value++) {
        if (!pt_graph_crosses(graph, value, cut) || (gradients && !graph->values[value].needs_gradient))
            continue;
        pt_tensor *tensor = gradients ? &pass->slots[value].gradient : &pass->slots[value].value;
        if (!sends)
            PT_TRY(pt_pass_take(pass, value, tensor));
        PT_TRY(add_transfer(
            list, (pt_transfer){.kind = sends ? PT_TRANSFER_SEND : PT_TRANSFER_RECEIVE,
                                .peer = pt_grid_rank(layout->grid, instruction->peer, executor->replica),
                                .data = tensor->data,
                                .count = pt_tensor_count(tensor),
                                .type = tensor->type}));
        if (sends) {
            PT_GROW(posting->sent, posting->sent_count);
            posting->sent[posting->sent_count++] = pt_tensor_move(tensor);
        }
    }
    return PT_OK;
}

static pt_status add_transfers(const pt_executor *executor, const pt_instruction *instruction,
                               pt_posting *posting, transfer_list *list) {
    if (instruction->operation == PT_REDUCE_NORM)
        return add_transfer(list, (pt_transfer){.kind = PT_TRANSFER_SUM,
                                                .team = PT_TEAM_PIPELINE,
                                                .data = pt_optimizer_squared_norm(&executor->optimizer),
                                                .count = 1,
                                                .type = PT_F64});
    if (instruction->operation != PT_REDUCE)
        return add_boundary(executor, instruction, posting, list);
    pt_range elements = executor->stage.packing.buckets[instruction->bucket].elements;
    return add_transfer(list, (pt_transfer){.kind = PT_TRANSFER_SUM,
                                            .team = PT_TEAM_REPLICAS,
                                            .data = pt_tensor_rows(&executor->stage.gradients, elements).data,
                                            .count = elements.count,
                                            .type = PT_F32});
}

static pt_status post_group(const pt_executor *executor, const pt_instruction *first, int count,
                            pt_frame *frame) {
    if (executor->device->backend->is_host)
        PT_TRY(switch_to(executor, frame, PT_OTHERWISE));
    pt_posting *posting = &executor->postings[first->group];
    posting->first = first;
    transfer_list list = {0};
    pt_status status = PT_OK;
    for (int i = 0; i < count && status == PT_OK; i++)
        status = add_transfers(executor, first + i, posting, &list);
    if (status == PT_OK)
        status = pt_communicator_post(executor->job.communicator, list.items, list.count, &posting->group);
    free(list.items);
    return status;
}

static pt_status wait_for_group(const pt_executor *executor, pt_posting *posting, pt_frame *frame) {
    const pt_instruction *first = posting->first;
    const char *what = first->operation == PT_REDUCE         ? "the other replicas' gradients"
                       : first->operation == PT_REDUCE_NORM  ? "the other stages' gradient norms"
                       : first->peer < executor->stage_index ? "the stage before this one"
                                                             : "the stage after this one";
    PT_TRY(switch_to(executor, frame, first->operation == PT_REDUCE ? PT_SUMMING : PT_OTHERWISE));
    PT_TRY(pt_communicator_wait(executor->job.communicator, posting->group, what));
    while (posting->sent_count > 0)
        pt_tensor_release(&posting->sent[--posting->sent_count]);
    return PT_OK;
}

static pt_status run_instruction(pt_executor *executor, const pt_instruction *instruction, pt_frame *frame) {
    if (instruction->operation == PT_WAIT)
        return wait_for_group(executor, &executor->postings[instruction->group], frame);
    PT_TRY(switch_to(executor, frame, PT_COMPUTING));
    pt_micro_batch *micro_batch = &executor->micro_batches[instruction->micro_batch];
    switch (instruction->operation) {
    case PT_LOAD:
        return pt_frame_load(frame, micro_batch->pass.rows, &micro_batch->pass.slots[0].value,
                             &micro_batch->labels);
    case PT_LOSS:
        return run_loss(executor, instruction, frame);
    case PT_MEASURE_NORM:
        return pt_optimizer_measure(&executor->optimizer);
    case PT_BEGIN_UPDATE:
        return pt_optimizer_begin_step(&executor->optimizer);
    case PT_UPDATE:
        PT_TRY(pt_optimizer_update(&executor->optimizer, instruction->bucket, frame->learning_rate));
        return tend_transfers(executor, frame);
    default:
        return run_nodes(executor, instruction, frame);
    }
}

pt_status pt_executor_interpret(pt_executor *executor, const pt_program *program, pt_frame *frame) {
    for (int index = 0; index < program->count;) {
        const pt_instruction *instruction = &program->instructions[index];
        int end = pt_instruction_is_transfer(instruction) ? pt_program_group_end(program, index) : index + 1;
        PT_TRY(pt_instruction_is_transfer(instruction) ? post_group(executor, instruction, end - index, frame)
                                                       : run_instruction(executor, instruction, frame));
        index = end;
    }
    return PT_OK;
}
