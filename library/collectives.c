/* A program's tensors between workers. They travel between the workers' CPUs, so each worker may keep its own
 * on any device. Whatever one worker can get wrong is agreed on before anything moves. */
#include "library/handles.h"

#include "parallel/comm/scatter.h"

/* This worker's arguments, unchecked. */
typedef struct {
    bool sends;
    const ptrain_tensor *given;
    ptrain_device *device; /* this and the name are the result's */
    const char *name;
    ptrain_tensor **result;
} request;

/* What the others need to know of a tensor. */
typedef struct {
    pt_type type;
    pt_shape shape;
} form;

typedef struct {
    ptrain_context *context;
    pt_tensor given, result; /* on the CPU */
    form *forms;             /* by rank */
    double *rows;            /* likewise */
} exchange;

static pt_status agree(const exchange *exchange, pt_status status) {
    pt_status agreed = pt_world_agree(&exchange->context->world, status);
    return agreed != PT_OK ? agreed : status; /* which tells the analyser that a failure stays one */
}

static pt_status prepare(exchange *exchange, const request *request) {
    ptrain_context *context = exchange->context;
    if (request->sends && !request->given)
        return PT_REFUSE("the tensor to send is NULL");
    if (!request->device || !request->result)
        return PT_REFUSE("the %s for the result is NULL", request->device ? "place" : "device");
    PT_TRY(pt_handle_use_device(request->device, context));
    PT_TRY(pt_handle_open_device(&context->cpu));
    PT_NEW(exchange->forms, context->world.size);
    PT_NEW(exchange->rows, context->world.size);
    if (!request->sends)
        return PT_OK;
    PT_TRY(pt_handle_use_device(request->given->device, context));
    exchange->given = pt_tensor_share(&request->given->elements);
    return pt_tensor_relocate(&context->world, &exchange->given, context->cpu.open);
}

static pt_status begin(exchange *exchange, const request *request) {
    ptrain_context *context = exchange->context;
    pt_world *world = &context->world;
    world->failed_together = false;
    PT_TRY(agree(exchange, prepare(exchange, request)));
    if (!context->communicator.world)
        PT_TRY(pt_communicator_open(&context->communicator, &pt_mpi_transport, world, context->cpu.open,
                                    pt_mesh_of_replicas(world->size), (pt_transfer_needs){0}));
    return pt_world_all_gather(world, &(form){exchange->given.type, exchange->given.shape}, sizeof(form),
                               exchange->forms);
}

static pt_status take_result(exchange *exchange, pt_type type, pt_shape shape) {
    return pt_handle_take(&exchange->context->cpu, type, shape, &exchange->result);
}

static pt_status wait_for(const exchange *exchange, pt_group *group) {
    return pt_communicator_wait(&exchange->context->communicator, group, "the other workers' rows");
}

static pt_status check_rows(const form *form) {
    return form->shape.rank > 0 ? PT_OK : PT_REFUSE("a tensor of the shape () has no rows");
}

/* Every worker comes to the same verdict. */
static pt_status check_alike(const exchange *exchange, bool may_differ_in_rows) {
    const form *first = exchange->forms;
    for (int rank = 1; rank < exchange->context->world.size; rank++) {
        form theirs = exchange->forms[rank];
        if (may_differ_in_rows)
            theirs.shape.size[0] = first->shape.size[0];
        if (theirs.type != first->type || !pt_shape_equal(theirs.shape, first->shape))
            return PT_REFUSE("worker 0 has %s %s, but worker %d has %s %s", pt_handle_type_name(first->type),
                             pt_shape_text(first->shape).text, rank, pt_handle_type_name(theirs.type),
                             pt_shape_text(exchange->forms[rank].shape).text);
    }
    return PT_OK;
}

static pt_status scatter(exchange *exchange) {
    const pt_world *world = &exchange->context->world;
    form whole = exchange->forms[0], own = whole;
    pt_shares shares = {world->size};
    own.shape.size[0] = pt_share_of(shares, whole.shape.size[0], world->rank).count;
    PT_TRY(agree(exchange,
                 check_rows(&whole) == PT_OK ? take_result(exchange, own.type, own.shape) : PT_REFUSED));
    pt_group *group;
    PT_TRY(pt_scatter(&exchange->context->communicator, shares, whole.shape.size[0], &exchange->given,
                      &exchange->result, &group));
    return wait_for(exchange, group);
}

static pt_status gather(exchange *exchange) {
    const pt_world *world = &exchange->context->world;
    form whole = exchange->forms[0];
    PT_TRY(agree(exchange, check_rows(&whole) == PT_OK ? check_alike(exchange, true) : PT_REFUSED));
    whole.shape.size[0] = 0;
    for (int rank = 0; rank < world->size; rank++) {
        exchange->rows[rank] = (double)exchange->forms[rank].shape.size[0];
        whole.shape.size[0] += exchange->forms[rank].shape.size[0];
    }
    PT_TRY(agree(exchange, world->rank == 0 ? take_result(exchange, whole.type, whole.shape) : PT_OK));
    pt_shares shares = {world->size, whole.shape.size[0] > 0 ? exchange->rows : NULL};
    pt_group *group;
    PT_TRY(pt_gather(&exchange->context->communicator, shares, whole.shape.size[0], &exchange->given,
                     &exchange->result, &group));
    return wait_for(exchange, group);
}

/* The result starts as a copy of what this worker has given, if anything. */
static pt_status take_copy(exchange *exchange, pt_type type) {
    const pt_tensor *given = &exchange->given;
    PT_TRY(take_result(exchange, type, exchange->forms[0].shape));
    if (given->data)
        pt_convert_on_host(pt_tensor_count(given), given->type, given->data, type, exchange->result.data);
    return PT_OK;
}

static pt_status broadcast(exchange *exchange) {
    PT_TRY(agree(exchange, take_copy(exchange, exchange->forms[0].type)));
    return pt_replicate(&exchange->context->communicator, PT_MESH_DATA, &exchange->result);
}

static pt_status add_up(exchange *exchange) {
    PT_TRY(agree(exchange, check_alike(exchange, false) == PT_OK ? take_copy(exchange, PT_F32) : PT_REFUSED));
    pt_transfer transfer = pt_transfer_of(PT_TRANSFER_ALL_REDUCE, 0, &exchange->result);
    transfer.dim = PT_MESH_DATA;
    return pt_communicator_run(&exchange->context->communicator, &transfer, 1, "an all-reduce");
}

static pt_status hand_over(exchange *exchange, const request *request, ptrain_tensor **made) {
    if (!exchange->result.data)
        return PT_OK;
    PT_TRY(pt_tensor_relocate(&exchange->context->world, &exchange->result, request->device->open));
    return pt_handle_wrap(PT_OK, request->device, &exchange->result, request->name, made);
}

static pt_status run(ptrain_context *context, pt_status (*move)(exchange *exchange), request request) {
    exchange exchange = {context};
    ptrain_tensor *made = NULL;
    if (request.result)
        *request.result = NULL;
    if (!context)
        return PT_REFUSE("the context is NULL");
    PT_TRY(pt_context_check_company(context));
    pt_status status = begin(&exchange, &request);
    if (status == PT_OK)
        status = move(&exchange);
    if (status == PT_OK)
        status = agree(&exchange, hand_over(&exchange, &request, &made));
    if (status == PT_OK && request.result)
        *request.result = made;
    else
        ptrain_tensor_free(made);
    pt_tensor_release(&exchange.given);
    pt_tensor_release(&exchange.result);
    free(exchange.forms);
    free(exchange.rows);
    return pt_context_judge(context, &context->world, status);
}

ptrain_status ptrain_scatter(ptrain_context *context, const ptrain_tensor *whole, ptrain_device *device,
                             ptrain_tensor **share) {
    return run(context, scatter, (request){ptrain_worker(context) == 0, whole, device, "share", share});
}

ptrain_status ptrain_broadcast(ptrain_context *context, const ptrain_tensor *whole, ptrain_device *device,
                               ptrain_tensor **copy) {
    return run(context, broadcast, (request){ptrain_worker(context) == 0, whole, device, "copy", copy});
}

ptrain_status ptrain_gather(ptrain_context *context, const ptrain_tensor *share, ptrain_tensor **whole) {
    return run(context, gather, (request){true, share, ptrain_tensor_device(share), "whole", whole});
}

ptrain_status ptrain_sum(ptrain_context *context, const ptrain_tensor *addend, ptrain_tensor **sum) {
    return run(context, add_up, (request){true, addend, ptrain_tensor_device(addend), "sum", sum});
}
