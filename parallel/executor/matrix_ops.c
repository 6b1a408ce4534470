#include "parallel/executor/matrix_ops.h"

#include "models/optim/newton_schulz.h"

static const pt_matrix_owners *owners_of(const pt_executor *executor) {
    return &executor->spec.programs->training.stages[executor->stage_index].owners;
}

static const pt_parameter *parameter_of(const pt_executor *executor, const pt_owned_matrix *matrix) {
    return &executor->spec.graph->nodes[matrix->node].parameters[PT_WEIGHT];
}

static int owner_of(const pt_executor *executor, const pt_owned_matrix *matrix) {
    return pt_mesh_member(executor->spec.layout->mesh, executor->stage_index, matrix->owner);
}

static float *own_piece(const pt_executor *executor, const pt_owned_matrix *matrix, int slice,
                        int64_t first) {
    while (executor->slice != slice)
        executor = executor->next_slice;
    const pt_node_place *place = &executor->stage.flat.places[matrix->node];
    int bucket = place->buckets[PT_WEIGHT];
    return pt_stage_shard_gradients(&executor->stage, bucket) +
           (place->offsets[PT_WEIGHT] + first - pt_flat_params_shard(&executor->stage.flat, bucket).first);
}

static bool is_in_one_piece(const pt_executor *executor) {
    return executor->spec.layout->slices * executor->spec.layout->mesh.replicas == 1;
}

static pt_status take_room(const pt_executor *executor, const pt_parameter *parameter, pt_tensor *room) {
    int64_t count = pt_parameter_whole_count(parameter), padded = pt_round_up(count, PT_SQUARES_BLOCK);
    PT_TRY(pt_tensor_take(executor->device, PT_F32, PT_SHAPE(padded),
                          (pt_label){PT_FOR_OPTIMIZER, parameter->name, "whole direction"}, room));
    return padded > count ? executor->device->backend->zero(executor->device, (float *)room->data + count,
                                                            (padded - count) * (int64_t)sizeof(float))
                          : PT_OK;
}

typedef struct {
    pt_executor *executor;
    bool gathers;
    pt_transfer *items;
    int count;
} transfers;

/* `gathered` is its place on the owner. */
static pt_status move_piece(transfers *list, const pt_owned_matrix *matrix, int slice, int replica,
                            float *gathered) {
    const pt_executor *executor = list->executor;
    const pt_layout *layout = executor->spec.layout;
    int rank = executor->world->rank, owner = owner_of(executor, matrix),
        holder =
            pt_mesh_rank(layout->mesh, executor->stage_index, replica, slice / pt_layout_own_slices(layout));
    pt_range piece = pt_matrix_piece(layout, &executor->stage.flat, matrix->node, slice, replica);
    if (piece.count == 0 || (rank != owner && rank != holder))
        return PT_OK;
    float *places[] = {rank == holder ? own_piece(executor, matrix, slice, piece.first) : NULL,
                       rank == owner ? gathered + piece.first : NULL};
    if (owner == holder)
        return executor->device->backend->copy(executor->device, PT_STREAM_COMPUTE, PT_WITHIN_DEVICE,
                                               places[list->gathers], places[!list->gathers],
                                               piece.count * (int64_t)sizeof(float));
    PT_GROW(list->items, list->count);
    list->items[list->count++] = (pt_transfer){
        (rank == owner) == list->gathers ? PT_TRANSFER_RECEIVE : PT_TRANSFER_SEND,
        rank == owner ? holder : owner, .data = places[rank == owner], .count = piece.count, .type = PT_F32};
    return PT_OK;
}

/* The owner has the slices one after another. What all slices hold comes from the first, and goes to each. */
static pt_status move_matrix(transfers *list, const pt_owned_matrix *matrix) {
    pt_executor *executor = list->executor;
    const pt_layout *layout = executor->spec.layout;
    const pt_parameter *parameter = parameter_of(executor, matrix);
    pt_tensor *room = &executor->matrices[matrix - owners_of(executor)->items];
    bool is_owner = owner_of(executor, matrix) == executor->world->rank,
         is_sliced = parameter->slicing.kind != PT_UNSLICED;
    if (is_owner && list->gathers)
        PT_TRY(take_room(executor, parameter, room));
    int64_t first = 0;
    for (int slice = 0; slice < (is_sliced || !list->gathers ? layout->slices : 1); slice++) {
        for (int replica = 0; replica < layout->mesh.replicas; replica++)
            PT_TRY(move_piece(list, matrix, slice, replica, is_owner ? (float *)room->data + first : NULL));
        first +=
            is_sliced ? pt_parameter_count_before(parameter, slice, pt_parameter_whole_count(parameter)) : 0;
    }
    return PT_OK;
}

pt_status pt_matrix_op_post(pt_executor *executor, pt_pending_op *op) {
    const pt_matrix_owners *owners = owners_of(executor);
    transfers list = {executor, op->instruction->operation == PT_GATHER_MATRICES};
    if (!executor->matrices) {
        PT_NEW(executor->matrices, owners->count);
        executor->matrix_count = owners->count;
    }
    pt_status status = PT_OK;
    for (int i = 0; i < owners->count && status == PT_OK && !is_in_one_piece(executor); i++)
        if (owners->items[i].round == op->instruction->round)
            status = move_matrix(&list, &owners->items[i]);
    if (status == PT_OK)
        status = pt_communicator_post(executor->spec.communicator, list.items, list.count, &op->group);
    free(list.items);
    return status;
}

/* Between the slices, one after another, and the whole matrix. */
static pt_status arrange(const pt_executor *executor, const pt_parameter *parameter, float *slices,
                         float *whole, bool to_whole) {
    pt_shape shape = pt_parameter_whole_shape(parameter);
    int64_t rows = parameter->sliced_dim == 1 ? shape.size[0] : 1,
            each = parameter->sliced_dim == 1 ? 1 : shape.size[1];
    for (int index = 0; index < parameter->slicing.slices; index++) {
        pt_slice slice = pt_slicing_slice(&parameter->slicing, index);
        float *next = slices;
        for (const pt_range *part = slice.parts; part < slice.parts + PT_SLICE_PARTS && part->count > 0;
             part++) {
            float *places[] = {next, whole + part->first * each};
            pt_strides strides[] = {{slice.count * each}, {parameter->slicing.size * each}};
            PT_TRY(executor->device->kernels->copy_rows(
                executor->device,
                &(pt_row_copy){1, rows, part->count * each, PT_F32, PT_F32, places[!to_whole],
                               places[to_whole], strides[!to_whole], strides[to_whole]}));
            next += part->count * each;
        }
        slices += rows * slice.count * each;
    }
    return PT_OK;
}

static pt_status orthogonalise(const pt_executor *executor, const pt_parameter *parameter, float *gathered,
                               pt_tensor *whole) {
    if (parameter->slicing.kind != PT_UNSLICED) {
        PT_TRY(take_room(executor, parameter, whole));
        PT_TRY(arrange(executor, parameter, gathered, whole->data, true));
    }
    PT_TRY(pt_newton_schulz(executor->device, executor->spec.graph->type, parameter->name,
                            pt_parameter_whole_shape(parameter), whole->data ? whole->data : gathered));
    return whole->data ? arrange(executor, parameter, gathered, whole->data, false) : PT_OK;
}

pt_status pt_matrix_op_orthogonalise(pt_executor *executor, int round) {
    const pt_matrix_owners *owners = owners_of(executor);
    for (int i = 0; i < owners->count; i++) {
        const pt_owned_matrix *matrix = &owners->items[i];
        if (matrix->round != round || owner_of(executor, matrix) != executor->world->rank)
            continue;
        pt_tensor whole = {0};
        pt_status status = orthogonalise(executor, parameter_of(executor, matrix),
                                         is_in_one_piece(executor) ? own_piece(executor, matrix, 0, 0)
                                                                   : executor->matrices[i].data,
                                         &whole);
        pt_tensor_release(&whole);
        PT_TRY(status);
    }
    return PT_OK;
}

void pt_matrix_op_release(pt_executor *executor) {
    for (int i = 0; i < executor->matrix_count; i++)
        pt_tensor_release(&executor->matrices[i]);
}
