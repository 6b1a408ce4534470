#include "parallel/program/gradient_sync.h"

#include <string.h>

pt_status pt_gradient_sync_open(pt_gradient_sync *sync, const pt_step_program *step, int stage) {
    *sync = (pt_gradient_sync){step, stage, &step->stages[stage]};
    const pt_flat_params *flat = &sync->program->flat;
    PT_TRY(pt_groups_new(&sync->groups, flat->trained_count));
    PT_NEW(sync->uses_left, flat->trained_count);
    for (int node = 0; node < step->graph->node_count; node++)
        if (pt_flat_params_tied_bucket(&sync->program->flat, node) >= 0)
            sync->uses_left[pt_flat_params_tied_bucket(&sync->program->flat, node)] +=
                step->layout->micro_batches;
    return PT_OK;
}

void pt_gradient_sync_close(pt_gradient_sync *sync) {
    free(sync->groups);
    free(sync->uses_left);
    free(sync->arrivals);
}

/* The first round of its sum is under way, and has the most bytes by far. */
static pt_status close_bucket(pt_gradient_sync *sync, pt_instruction closing) {
    PT_TRY(pt_program_wait(sync->program, &sync->groups[closing.bucket]));
    pt_instruction later = closing;
    later.operation = PT_REDUCE_GRADS;
    for (later.round = 1; later.round < pt_step_program_rounds(sync->step); later.round++)
        PT_TRY(pt_program_post_and_wait(sync->program, later));
    return pt_program_emit(sync->program, closing);
}

static pt_status close_oldest_bucket(pt_gradient_sync *sync) {
    pt_instruction closing = sync->closings[0];
    memmove(sync->closings, sync->closings + 1, (size_t)--sync->closing_count * sizeof closing);
    return close_bucket(sync, closing);
}

static bool awaits_closing(const pt_gradient_sync *sync, int bucket) {
    for (int i = 0; i < sync->closing_count; i++)
        if (sync->closings[i].bucket == bucket)
            return true;
    return false;
}

static pt_status open_bucket(pt_gradient_sync *sync, pt_task task, int bucket) {
    while (sync->closing_count == PT_MAX_OPEN_BUCKETS || awaits_closing(sync, bucket))
        PT_TRY(close_oldest_bucket(sync));
    return pt_program_emit(sync->program,
                           (pt_instruction){PT_OPEN_BUCKET, task.micro_batch, .bucket = bucket});
}

/* The buckets of norms may have been open all the while. */
static pt_status close_later(pt_gradient_sync *sync, pt_task task, int bucket) {
    if (sync->closing_count == PT_MAX_OPEN_BUCKETS)
        PT_TRY(close_oldest_bucket(sync));
    sync->closings[sync->closing_count++] =
        (pt_instruction){PT_CLOSE_BUCKET, task.micro_batch, .bucket = bucket};
    return PT_OK;
}

/* In pieces, each user of a tied weight has a sum of its own, since the users may be on any stages. */
static pt_instruction on_tied_use(pt_operation operation, pt_task task, int node, int bucket) {
    return (pt_instruction){operation, task.micro_batch, .first_node = node, .end_node = node + 1,
                            .bucket = bucket};
}

static pt_status sum_tied_use(pt_gradient_sync *sync, pt_task task, int node, int bucket) {
    if (sync->step->layout->mesh.replicas > 1)
        PT_TRY(pt_program_post(sync->program, on_tied_use(PT_REDUCE_GRADS, task, node, bucket),
                               &sync->groups[bucket]));
    return close_bucket(sync, on_tied_use(PT_CLOSE_BUCKET, task, node, bucket));
}

static pt_status reduce(pt_gradient_sync *sync, int micro_batch, int bucket) {
    const pt_layout *layout = sync->step->layout;
    if (layout->reduce != PT_REDUCE_FP32 && !pt_flat_params_is_transient(&sync->program->flat, bucket)) {
        int *oldest = &sync->reduced[sync->reduced_count % PT_MAX_NARROWED_BUCKETS];
        if (sync->reduced_count++ >= PT_MAX_NARROWED_BUCKETS)
            PT_TRY(pt_program_wait(sync->program, &sync->groups[*oldest]));
        *oldest = bucket;
    }
    return layout->mesh.replicas > 1
               ? pt_program_post(sync->program,
                                 (pt_instruction){PT_REDUCE_GRADS, micro_batch, .bucket = bucket},
                                 &sync->groups[bucket])
               : PT_OK;
}

pt_status pt_gradient_sync_before(pt_gradient_sync *sync, pt_task task, int node) {
    const pt_flat_params *flat = &sync->program->flat;
    int bucket = flat->places[node].bucket, tied = pt_flat_params_tied_bucket(&sync->program->flat, node);
    if (node == 0 && sync->step->layout->gathers_embedding && sync->uses_left[tied] == 1) {
        PT_TRY(pt_program_post_and_wait(sync->program,
                                        (pt_instruction){PT_GATHER_TOKENS, task.micro_batch, task.chunk}));
        return pt_program_wait(sync->program, &sync->groups[tied]);
    }
    if (tied >= 0 && sync->step->layout->pieces > 0)
        PT_TRY(pt_program_emit(sync->program, on_tied_use(PT_OPEN_BUCKET, task, node, tied)));
    return bucket >= 0 && pt_step_program_opens(sync->step, flat, bucket) &&
                   node == flat->buckets[bucket].last_node
               ? open_bucket(sync, task, bucket)
               : PT_OK;
}

/* A bucket's sum starts as soon as backward has completed it: for the last micro-batch, or for each where
 * whole gradients aren't kept. In a pipeline a tied one waits for its copies. */
pt_status pt_gradient_sync_after(pt_gradient_sync *sync, pt_task task, int node) {
    const pt_layout *layout = sync->step->layout;
    const pt_flat_params *flat = &sync->program->flat;
    int bucket = flat->places[node].bucket, tied = pt_flat_params_tied_bucket(&sync->program->flat, node);
    /* The embedding's last use adds gathered rows to the finished sum, so that needn't wait for it. */
    int later_uses = tied >= 0 && flat->buckets[tied].tie == 0 && layout->gathers_embedding ? 1 : 0;
    if (tied >= 0)
        sync->uses_left[tied]--;
    if (tied >= 0 && layout->pieces > 0)
        PT_TRY(sum_tied_use(sync, task, node, tied));
    else if (tied >= 0 && sync->uses_left[tied] == later_uses && layout->mesh.stages == 1)
        PT_TRY(reduce(sync, task.micro_batch, tied));
    if (bucket < 0 || node != flat->buckets[bucket].first_node)
        return PT_OK;
    if (!pt_step_program_opens(sync->step, flat, bucket))
        return task.micro_batch == layout->micro_batches - 1 ? reduce(sync, task.micro_batch, bucket) : PT_OK;
    PT_TRY(reduce(sync, task.micro_batch, bucket));
    return close_later(sync, task, bucket);
}

int pt_gradient_sync_finished_copy(const pt_gradient_sync *sync) {
    for (int bucket = 0; bucket < sync->program->flat.trained_count; bucket++)
        if (pt_flat_params_is_copy(&sync->program->flat, bucket) && sync->uses_left[bucket] == 0)
            return bucket;
    return -1;
}

static pt_instruction tied_transfer(pt_operation operation, int peer, int bucket) {
    return (pt_instruction){operation, .gradients = true, .tied = true, .peer = peer, .bucket = bucket};
}

pt_status pt_gradient_sync_send_copy(pt_gradient_sync *sync, int bucket, pt_gradient_sync *keeper) {
    sync->uses_left[bucket] = -1;
    PT_TRY(
        pt_program_post(sync->program, tied_transfer(PT_SEND, keeper->stage, bucket), &sync->groups[bucket]));
    PT_GROW(keeper->arrivals, keeper->arrival_count);
    pt_instruction *arrival = &keeper->arrivals[keeper->arrival_count++];
    *arrival = tied_transfer(
        PT_RECEIVE, sync->stage,
        pt_flat_params_tied_bucket(&keeper->program->flat, sync->program->flat.buckets[bucket].tie));
    return pt_program_post(keeper->program, *arrival, &arrival->group);
}

static pt_status sum_ties(pt_gradient_sync *sync) {
    const pt_layout *layout = sync->step->layout;
    const pt_flat_params *flat = &sync->program->flat;
    for (pt_instruction *arrival = sync->arrivals; arrival < sync->arrivals + sync->arrival_count;
         arrival++) {
        PT_TRY(pt_program_wait(sync->program, &arrival->group));
        if (layout->pieces == 0)
            PT_TRY(pt_program_emit(sync->program, (pt_instruction){PT_ADD_TIED, .bucket = arrival->bucket}));
    }
    for (int bucket = 0; bucket < flat->trained_count; bucket++) {
        if (flat->buckets[bucket].tie < 0 || pt_flat_params_is_copy(flat, bucket))
            continue;
        if (layout->pieces > 0) /* all users' sums at once, in the model's order */
            PT_TRY(pt_program_emit(sync->program, (pt_instruction){PT_ADD_TIED, .bucket = bucket}));
        else if (layout->mesh.stages > 1)
            PT_TRY(reduce(sync, layout->micro_batches - 1, bucket));
    }
    return PT_OK;
}

/* Copies get the original's sum, and so its bits. They go in the order of their originals, which all stages
 * agree on. */
static pt_status return_ties(pt_gradient_sync *sync) {
    const pt_step_program *step = sync->step;
    const pt_flat_params *flat = &sync->program->flat;
    for (int tie = 0; tie < step->graph->node_count; tie++) {
        int user =
            step->graph->nodes[tie].tie == tie ? pt_portion_find_tie(&flat->portion, step->graph, tie) : -1;
        int bucket = user >= 0 ? pt_flat_params_tied_bucket(&sync->program->flat, user) : -1;
        if (bucket >= 0 && user != tie)
            PT_TRY(pt_program_post_and_wait(
                sync->program, tied_transfer(PT_RECEIVE, pt_layout_stage_of(step->layout, tie), bucket)));
        for (int stage = 0; stage < step->stage_count && bucket >= 0 && user == tie; stage++)
            if (pt_step_program_copies_tie(step, stage, tie))
                PT_TRY(pt_program_post_and_wait(sync->program, tied_transfer(PT_SEND, stage, bucket)));
    }
    return PT_OK;
}

/* Clipping and loss scaling need it, and it keeps a gradient that isn't finite from every weight. */
static pt_status measure_norm(pt_gradient_sync *sync) {
    const pt_layout *layout = sync->step->layout;
    PT_TRY(pt_program_emit(sync->program, (pt_instruction){PT_MEASURE_NORM}));
    for (pt_mesh_dim dim = 0; dim < PT_MESH_DIMS; dim++)
        if (pt_layout_reduces_norm_over(layout, dim))
            PT_TRY(pt_program_post_and_wait(sync->program, (pt_instruction){PT_REDUCE_NORM, .dim = dim}));
    return pt_layout_reduces_norm(layout) ? pt_program_emit(sync->program, (pt_instruction){PT_BEGIN_UPDATE})
                                          : PT_OK;
}

static pt_status orthogonalise(pt_gradient_sync *sync) {
    pt_program *program = sync->program;
    PT_TRY(pt_matrix_owners_choose(&program->owners, sync->step->layout, &program->flat));
    if (program->owners.count > 0)
        PT_TRY(pt_program_emit(program, (pt_instruction){PT_MOMENTUM}));
    for (int round = 0; round < program->owners.rounds; round++) {
        PT_TRY(pt_program_post_and_wait(program, (pt_instruction){PT_GATHER_MATRICES, .round = round}));
        PT_TRY(pt_program_emit(program, (pt_instruction){PT_ORTHOGONALISE, .round = round}));
        PT_TRY(pt_program_post_and_wait(program, (pt_instruction){PT_SCATTER_MATRICES, .round = round}));
    }
    return PT_OK;
}

/* Each bucket is on its way while the next is updated. */
static pt_status update_in_turn(pt_gradient_sync *sync) {
    const pt_layout *layout = sync->step->layout;
    pt_program *program = sync->program;
    const pt_flat_params *flat = &program->flat;
    if (layout->offloads && flat->trained_count > 0)
        PT_TRY(pt_program_emit(program, (pt_instruction){PT_OFFLOAD}));
    for (int bucket = 0; bucket < flat->trained_count; bucket++) {
        PT_TRY(pt_program_emit(program, (pt_instruction){layout->offloads ? PT_HOST_UPDATE : PT_UPDATE,
                                                         .bucket = bucket, .bucket_count = 1}));
        if (layout->sharding != PT_SHARD_NONE && !pt_flat_params_is_packed(flat, bucket))
            PT_TRY(pt_program_post(program, (pt_instruction){PT_ALL_GATHER_PARAMS, .bucket = bucket},
                                   &sync->groups[bucket]));
    }
    for (int bucket = 0; bucket < flat->trained_count; bucket++) {
        PT_TRY(pt_program_wait(program, &sync->groups[bucket]));
        if (flat->type != PT_F32 && flat->buckets[bucket].source == PT_FLOATS)
            PT_TRY(pt_program_emit(program, (pt_instruction){PT_CAST_PARAMS, .bucket = bucket}));
    }
    return PT_OK;
}

pt_status pt_gradient_sync_end(pt_gradient_sync *sync) {
    const pt_layout *layout = sync->step->layout;
    pt_program *program = sync->program;
    PT_TRY(sum_ties(sync));
    while (sync->closing_count > 0)
        PT_TRY(close_oldest_bucket(sync));
    for (int bucket = 0; bucket < program->flat.trained_count; bucket++)
        PT_TRY(pt_program_wait(program, &sync->groups[bucket]));
    if (layout->slices > 1)
        PT_TRY(
            pt_program_post_and_wait(program, (pt_instruction){PT_REDUCE_REPLICATED, .dim = PT_MESH_TENSOR}));
    PT_TRY(return_ties(sync));
    PT_TRY(measure_norm(sync));
    PT_TRY(orthogonalise(sync));
    if (layout->sharding != PT_SHARD_NONE || layout->offloads)
        return update_in_turn(sync);
    return pt_program_emit(program, (pt_instruction){PT_UPDATE, .bucket_count = program->flat.trained_count});
}
