#include "parallel/executor/slice_ops.h"

#include "models/fused_linear_loss.h"

/* Each slice's classes stand among zeros, since slices may differ in size. */
static pt_status spread_outputs(pt_pass *pass, pt_tensor *operand) {
    const pt_graph *graph = pass->stage->graph;
    pt_layer_call head = pt_pass_call(pass, graph->node_count - 1);
    pt_tensor *outputs = &pt_pass_at(pass, graph->node_count)->value, whole;
    PT_TRY(pt_tensor_take(head.device, graph->type,
                          pt_shape_of_batch(pass->rows.count, pt_graph_output(graph->whole)),
                          (pt_label){PT_FOR_ACTIVATIONS, head.node->name, "all slices' outputs"}, &whole));
    pt_status status = pt_take_features_layer.backward_input(&head, NULL, outputs, &whole);
    pt_tensor_release(outputs);
    *outputs = whole;
    *operand = (pt_tensor){whole.data, whole.shape, whole.type};
    return status;
}

/* A copy of a tied weight gets its sum from the original. */
static pt_tensor replicated_gradients(const pt_stage *stage, int bucket) {
    pt_range elements = pt_flat_params_replicated(&stage->flat, bucket);
    if (elements.count == 0 || pt_flat_params_is_copy(&stage->flat, bucket))
        return (pt_tensor){.shape = PT_SHAPE(0), .type = PT_F32};
    return (pt_tensor){pt_stage_shard_gradients(stage, bucket) +
                           (elements.first - pt_flat_params_shard(&stage->flat, bucket).first),
                       PT_SHAPE(elements.count), PT_F32};
}

/* `item` is a bucket or a pass. */
static pt_status find_operand(const pt_executor *executor, const pt_instruction *instruction, int item,
                              pt_tensor *operand) {
    if (instruction->operation == PT_REDUCE_REPLICATED) {
        *operand = replicated_gradients(&executor->stage, item);
        return PT_OK;
    }
    pt_pass *pass = &pt_executor_visit(executor, instruction)->passes[item];
    if (instruction->operation == PT_GATHER_SUMMARIES) {
        *operand = pt_linear_loss_summaries(pass);
        return PT_OK;
    }
    return instruction->operation == PT_GATHER_OUTPUTS
               ? spread_outputs(pass, operand)
               : pt_pass_prepare_exchange(pass, instruction->first_node, instruction->gradients, operand);
}

/* One collective, on a tensor of each of this worker's slices. */
typedef struct {
    pt_device *device;
    pt_transfer_kind kind;
    bool adds_in_order;
    pt_process_group members;
    int slices; /* of a member */
    pt_tensor *operands;
    char *arrivals; /* the other members' slices' terms, in their order */
} collective;

static collective collective_of(const pt_executor *executor, const pt_pending_op *op) {
    pt_operation operation = op->instruction->operation;
    bool sums = operation == PT_REDUCE_SCATTER || operation == PT_REDUCE_REPLICATED;
    return (collective){executor->device,
                        operation == PT_REDUCE_SCATTER           ? PT_TRANSFER_REDUCE_SCATTER
                        : sums || operation == PT_GATHER_OUTPUTS ? PT_TRANSFER_ALL_REDUCE
                                                                 : PT_TRANSFER_ALL_GATHER,
                        sums && executor->spec.layout->pieces > 0,
                        pt_communicator_group(executor->spec.communicator, PT_MESH_TENSOR),
                        pt_layout_own_slices(executor->spec.layout),
                        op->operands,
                        op->buffer.data};
}

/* The elements of one of this worker's operands for which a member answers. */
static pt_tensor part_of(const collective *call, int operand, int member) {
    const pt_tensor *whole = &call->operands[operand];
    pt_tensor flat = {whole->data, PT_SHAPE(pt_tensor_count(whole)), whole->type};
    return call->kind == PT_TRANSFER_ALL_REDUCE
               ? flat
               : pt_tensor_rows(&flat, pt_range_piece(flat.shape.size[0], call->members.size, member));
}

static int64_t arriving_bytes(const collective *call) {
    pt_tensor own = part_of(call, 0, call->members.own);
    return (int64_t)(call->members.size - 1) * call->slices *
           pt_round_up(pt_tensor_bytes(&own), PT_ALIGNMENT);
}

static void go_to_next(collective *call) {
    if (call->arrivals)
        call->arrivals += arriving_bytes(call);
    call->operands += call->slices;
}

/* A member's slice's, for this member's part. */
static pt_tensor terms_of(const collective *call, int member, int slice) {
    pt_tensor terms = part_of(call, slice, call->members.own);
    if (member != call->members.own)
        terms.data = call->arrivals + ((member - (member > call->members.own)) * call->slices + slice) *
                                          pt_round_up(pt_tensor_bytes(&terms), PT_ALIGNMENT);
    return terms;
}

/* A step of the ring at a time, as for the pieces' sums. */
static void list_exchange(const collective *call, pt_transfer *transfers, int *count) {
    pt_process_group members = call->members;
    for (int step = 1; step < members.size; step++)
        for (int slice = 0; slice < call->slices; slice++) {
            int from = (members.own + members.size - step) % members.size,
                to = (members.own + step) % members.size;
            pt_tensor theirs = terms_of(call, from, slice), ours = part_of(call, slice, to);
            transfers[(*count)++] =
                pt_transfer_of(PT_TRANSFER_RECEIVE, pt_process_group_rank(members, from), &theirs);
            transfers[(*count)++] =
                pt_transfer_of(PT_TRANSFER_SEND, pt_process_group_rank(members, to), &ours);
        }
}

/* The first operand takes what the others bring, and stands for the worker. */
static pt_status join_operands(const collective *call) {
    pt_tensor first = part_of(call, 0, call->members.own);
    for (int slice = 1; slice < call->slices; slice++) {
        pt_tensor other = part_of(call, slice, call->members.own);
        pt_range own = pt_range_piece(pt_tensor_count(&other), call->slices, slice);
        pt_tensor brought = pt_tensor_rows(&other, own);
        PT_TRY(call->kind == PT_TRANSFER_ALL_GATHER
                   ? pt_tensor_copy(call->device, pt_tensor_rows(&first, own).data, &brought)
                   : call->device->kernels->add(call->device, first.type, pt_tensor_count(&first), first.data,
                                                other.data, first.data));
    }
    return PT_OK;
}

static pt_status list_transfers(const pt_executor *executor, pt_pending_op *op, pt_transfer *transfers,
                                int *count) {
    const pt_tensor *end = op->operands + op->operand_count;
    int64_t bytes = 0;
    for (collective call = collective_of(executor, op); call.adds_in_order && call.operands < end;
         go_to_next(&call))
        bytes += arriving_bytes(&call);
    if (bytes > 0)
        PT_TRY(pt_tensor_take(executor->device, PT_U8, PT_SHAPE(bytes),
                              (pt_label){PT_FOR_COMMUNICATION, "the other slices' terms"}, &op->buffer));
    for (collective call = collective_of(executor, op); call.operands < end; go_to_next(&call)) {
        if (pt_tensor_count(call.operands) == 0)
            continue;
        if (call.adds_in_order) {
            list_exchange(&call, transfers, count);
            continue;
        }
        PT_TRY(join_operands(&call));
        transfers[*count] = pt_transfer_of(call.kind, 0, call.operands);
        transfers[(*count)++].dim = PT_MESH_TENSOR;
    }
    return PT_OK;
}

pt_status pt_slice_op_post(pt_executor *executor, pt_pending_op *op) {
    const pt_layout *layout = executor->spec.layout;
    int items = op->instruction->operation == PT_REDUCE_REPLICATED
                    ? executor->stage.flat.trained_count
                    : pt_executor_visit(executor, op->instruction)->count;
    PT_NEW(op->operands, items * pt_layout_own_slices(layout));
    op->operand_count = 0;
    for (int item = 0; item < items; item++)
        PT_FOR_EACH_SLICE (own, executor)
            PT_TRY(find_operand(own, op->instruction, item, &op->operands[op->operand_count++]));
    pt_transfer *transfers;
    PT_NEW(transfers, 2 * items * layout->slices);
    int count = 0;
    pt_status status = list_transfers(executor, op, transfers, &count);
    if (status == PT_OK)
        status = pt_communicator_post(executor->spec.communicator, transfers, count, &op->group);
    free(transfers);
    return status;
}

/* `floats` has a row for the sum, and in 16 bits one for a term. */
static pt_status add_in_order(const collective *call, const pt_tensor *floats) {
    pt_device *device = call->device;
    pt_type type = call->operands->type;
    int64_t count = floats->shape.size[1];
    float *sum = floats->data, *widened = sum + count;
    for (int slice = 0; slice < call->members.size * call->slices; slice++) {
        const void *terms = terms_of(call, slice / call->slices, slice % call->slices).data;
        if (slice == 0 || type != PT_F32)
            PT_TRY(device->kernels->convert(device, count, type, terms, PT_F32, slice == 0 ? sum : widened));
        if (slice > 0)
            PT_TRY(device->kernels->add(device, PT_F32, count, sum, type == PT_F32 ? terms : widened, sum));
    }
    for (int slice = 0; slice < call->slices; slice++) {
        pt_tensor part = part_of(call, slice, call->members.own);
        pt_range own = call->kind == PT_TRANSFER_ALL_REDUCE ? (pt_range){0, count}
                                                            : pt_range_piece(count, call->slices, slice);
        PT_TRY(device->kernels->convert(device, own.count, PT_F32, sum + own.first, type,
                                        pt_tensor_rows(&part, own).data));
    }
    return PT_OK;
}

static pt_status finish(const collective *call) {
    for (int slice = 1; slice < call->slices && !call->adds_in_order; slice++)
        PT_TRY(pt_tensor_copy(call->device, call->operands[slice].data, call->operands));
    if (!call->adds_in_order)
        return PT_OK;
    pt_tensor own = part_of(call, 0, call->members.own), floats;
    PT_TRY(pt_tensor_take(call->device, PT_F32, PT_SHAPE(own.type == PT_F32 ? 1 : 2, pt_tensor_count(&own)),
                          (pt_label){PT_FOR_COMMUNICATION, "the slices' sum"}, &floats));
    pt_status status = add_in_order(call, &floats);
    pt_tensor_release(&floats);
    return status;
}

pt_status pt_slice_op_finish(pt_executor *executor, pt_pending_op *op) {
    for (collective call = collective_of(executor, op); call.operands < op->operands + op->operand_count;
         go_to_next(&call))
        if (pt_tensor_count(call.operands) > 0)
            PT_TRY(finish(&call));
    pt_tensor_release(&op->buffer);
    free(op->operands);
    op->operands = NULL;
    return PT_OK;
}
