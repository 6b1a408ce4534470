#include "parallel/program/stage_builder.h"

#include <string.h>

enum { NO_GROUP = -1 };

static pt_status emit(pt_stage_builder *builder, pt_instruction instruction) {
    pt_program *program = builder->program;
    PT_GROW(program->instructions, program->count);
    program->instructions[program->count++] = instruction;
    return PT_OK;
}

static pt_status emit_transfer(pt_stage_builder *builder, pt_instruction instruction, int *group) {
    *group = instruction.group = builder->program->group_count++;
    return emit(builder, instruction);
}

static pt_status emit_wait(pt_stage_builder *builder, int *group) {
    pt_instruction wait = {PT_WAIT, .group = *group};
    *group = NO_GROUP;
    return wait.group == NO_GROUP ? PT_OK : emit(builder, wait);
}

static pt_status emit_awaited(pt_stage_builder *builder, pt_instruction transfer) {
    int group;
    PT_TRY(emit_transfer(builder, transfer, &group));
    return emit_wait(builder, &group);
}

static pt_instruction on_nodes(pt_operation operation, pt_task task, int first_node, int end_node) {
    return (pt_instruction){operation, task.micro_batch, task.chunk, first_node, end_node};
}

static int part_of(const pt_stage_builder *builder, pt_task task) {
    return pt_layout_part(builder->step->layout, builder->stage, task.chunk);
}

int pt_task_number(const pt_layout *layout, pt_task task) {
    return 2 * (task.micro_batch * layout->chunks + task.chunk) + (task.kind != PT_TASK_FORWARD);
}

/* The segments that the forward task at `index` forgets: all, but for the last if its backward is next. */
static pt_segments forgotten_by(const pt_stage_builder *builder, int index) {
    const pt_task *task = &builder->tasks[index];
    pt_segments segments = builder->segments[task->chunk];
    if (segments.count > 0 && task[1].kind == PT_TASK_BACKWARD && task[1].micro_batch == task->micro_batch &&
        task[1].chunk == task->chunk)
        segments.count--;
    return segments;
}

static pt_status emit_sums(pt_stage_builder *builder, pt_task task, int node) {
    if (builder->step->graph->nodes[node].sum_count == 0 || !pt_step_program_trains(builder->step))
        return PT_OK;
    pt_instruction sums = on_nodes(PT_BN_STATS, task, node, node + 1);
    sums.gradients = task.kind != PT_TASK_FORWARD;
    PT_TRY(emit(builder, sums));
    sums.operation = PT_REDUCE_BN_STATS;
    return builder->step->layout->mesh.replicas > 1 ? emit_awaited(builder, sums) : PT_OK;
}

/* One instruction, unless nodes that take sums interrupt it. */
static pt_status emit_forward_run(pt_stage_builder *builder, pt_task task, int first, int end, bool forgets) {
    if (forgets)
        PT_TRY(emit(builder, on_nodes(PT_KEEP_INPUTS, task, first, end)));
    for (int node = first + 1; node <= end; node++)
        if (node == end || builder->step->graph->nodes[node].sum_count > 0) {
            pt_instruction forward = on_nodes(PT_FORWARD, task, first, node);
            forward.forgets = forgets;
            PT_TRY(emit_sums(builder, task, first));
            PT_TRY(emit(builder, forward));
            first = node;
        }
    return PT_OK;
}

static pt_status emit_forward_nodes(pt_stage_builder *builder, int index) {
    pt_task task = builder->tasks[index];
    const int *cuts = &builder->step->layout->cuts[part_of(builder, task)];
    pt_segments forgotten = forgotten_by(builder, index);
    int node = cuts[0];
    for (int segment = 0; segment < forgotten.count; node = forgotten.cuts[++segment]) {
        PT_TRY(emit_forward_run(builder, task, node, forgotten.cuts[segment], false));
        PT_TRY(emit_forward_run(builder, task, forgotten.cuts[segment], forgotten.cuts[segment + 1], true));
    }
    return emit_forward_run(builder, task, node, (int)pt_min(cuts[1], pt_step_program_head(builder->step)),
                            false);
}

static pt_status emit_forward(pt_stage_builder *builder, int index) {
    const pt_step_program *step = builder->step;
    pt_task task = builder->tasks[index];
    bool has_primary = pt_layout_has_primary(step->layout);
    bool is_last = part_of(builder, task) == pt_layout_part_count(step->layout) - 1;
    if (part_of(builder, task) == 0 || (is_last && step->kind != PT_PREDICT))
        PT_TRY(emit(builder, (pt_instruction){PT_LOAD, task.micro_batch, task.chunk}));
    if (has_primary)
        PT_TRY(emit_awaited(builder, (pt_instruction){PT_SCATTER}));
    PT_TRY(emit_wait(builder, &builder->arrivals[pt_task_number(step->layout, task)]));
    PT_TRY(emit_forward_nodes(builder, index));
    if (has_primary)
        PT_TRY(emit_awaited(builder, (pt_instruction){PT_GATHER}));
    int head = pt_step_program_head(step);
    if (!is_last ||
        (head < step->graph->node_count && pt_step_program_trains(step))) /* that head waits for backward */
        return PT_OK;
    return emit(builder, head < step->graph->node_count
                             ? on_nodes(PT_LINEAR_LOSS, task, head, head + 1)
                             : (pt_instruction){step->kind == PT_PREDICT ? PT_STORE : PT_LOSS,
                                                task.micro_batch, task.chunk});
}

static pt_status close_oldest_bucket(pt_stage_builder *builder) {
    pt_instruction closing = builder->closings[0];
    memmove(builder->closings, builder->closings + 1, (size_t)--builder->closing_count * sizeof closing);
    PT_TRY(emit_wait(builder, &builder->bucket_groups[closing.bucket]));
    return emit(builder, closing);
}

static pt_status open_bucket(pt_stage_builder *builder, pt_task task, int bucket) {
    while (builder->closing_count == PT_MAX_OPEN_BUCKETS || builder->bucket_groups[bucket] != NO_GROUP)
        PT_TRY(close_oldest_bucket(builder));
    builder->closings[builder->closing_count++] =
        (pt_instruction){PT_CLOSE_BUCKET, task.micro_batch, .bucket = bucket};
    return emit(builder, (pt_instruction){PT_OPEN_BUCKET, task.micro_batch, .bucket = bucket});
}

/* A bucket's sum starts as soon as backward has completed it: for the last micro-batch, or for each where
 * whole gradients aren't kept. */
static pt_status emit_backward_weight(pt_stage_builder *builder, pt_task task, int node) {
    const pt_layout *layout = builder->step->layout;
    int index = builder->program->flat.places[node].bucket;
    bool is_head = node == pt_step_program_head(builder->step);
    pt_instruction work = on_nodes(is_head ? PT_LINEAR_LOSS : PT_BACKWARD_WEIGHT, task, node, node + 1);
    if (index < 0)
        return is_head || pt_node_is_trainable(&builder->step->graph->nodes[node]) ? emit(builder, work)
                                                                                   : PT_OK;
    const pt_bucket *bucket = &builder->program->flat.buckets[index];
    bool is_sharded = layout->sharding == PT_SHARD_GRADIENTS;
    if (is_sharded && node == bucket->last_node)
        PT_TRY(open_bucket(builder, task, index));
    PT_TRY(emit(builder, work));
    if (node != bucket->first_node || layout->mesh.replicas == 1 ||
        !(is_sharded || task.micro_batch == layout->micro_batches - 1))
        return PT_OK;
    return emit_transfer(builder, (pt_instruction){PT_REDUCE_GRADS, task.micro_batch, .bucket = index},
                         &builder->bucket_groups[index]);
}

/* The weight gradients of the nodes before this one are left until the input's gradient is on its way. Zero
 * bubble leaves all. The others leave one layer's, which hides the transfer and holds little memory. */
static int end_of_late_weights(const pt_stage_builder *builder, pt_task task) {
    const int *cuts = &builder->step->layout->cuts[part_of(builder, task)];
    int end = (int)pt_min(cuts[1], pt_step_program_head(builder->step));
    for (int node = cuts[0]; node < end && !pt_schedules[builder->step->layout->schedule].defers_weights;
         node++)
        if (pt_node_is_trainable(&builder->step->graph->nodes[node]))
            return node + 1;
    return end;
}

static pt_status emit_backward(pt_stage_builder *builder, int index) {
    const pt_layout *layout = builder->step->layout;
    pt_task task = builder->tasks[index];
    const int *cuts = &layout->cuts[part_of(builder, task)];
    int late_end = end_of_late_weights(builder, task);
    pt_task before = builder->tasks[index - 1];
    pt_segments forgotten = before.kind == PT_TASK_FORWARD && before.chunk == task.chunk
                                ? forgotten_by(builder, index - 1)
                                : builder->segments[task.chunk];
    if (pt_layout_has_primary(layout))
        PT_TRY(emit_awaited(builder, (pt_instruction){PT_SCATTER, .gradients = true}));
    for (int node = cuts[1] - 1; node >= cuts[0]; node--) {
        if (forgotten.count > 0 && forgotten.cuts[forgotten.count] == node + 1)
            PT_TRY(emit(builder, on_nodes(PT_RECOMPUTE, task, forgotten.cuts[--forgotten.count], node + 1)));
        PT_TRY(emit_wait(builder,
                         &builder->arrivals[pt_task_number(layout, task)])); /* recomputing needs none */
        PT_TRY(emit_sums(builder, task, node));
        if (builder->step->graph->values[node + 1].needs_gradient &&
            node != pt_step_program_head(builder->step))
            PT_TRY(emit(builder, on_nodes(PT_BACKWARD_INPUT, task, node, node + 1)));
        if (node >= late_end)
            PT_TRY(emit_backward_weight(builder, task, node));
    }
    return PT_OK;
}

static pt_status emit_late_weights(pt_stage_builder *builder, int index) {
    pt_task task = builder->tasks[index];
    int first = builder->step->layout->cuts[part_of(builder, task)];
    for (int node = end_of_late_weights(builder, task) - 1; node >= first; node--)
        PT_TRY(emit_backward_weight(builder, task, node));
    return PT_OK;
}

pt_status pt_stage_builder_add_next_task(pt_stage_builder *builder) {
    static pt_status (*const emitters[])(pt_stage_builder *, int) = {[PT_TASK_FORWARD] = emit_forward,
                                                                     [PT_TASK_BACKWARD] = emit_backward,
                                                                     [PT_TASK_WEIGHTS] = emit_late_weights};
    int index = builder->next_task++;
    return emitters[builder->tasks[index].kind](builder, index);
}

static pt_instruction transfer_for(pt_operation operation, pt_task task, int peer) {
    return (pt_instruction){operation, task.micro_batch, task.chunk,
                            .gradients = task.kind != PT_TASK_FORWARD, .peer = peer};
}

pt_status pt_stage_builder_add_send(pt_stage_builder *builder, pt_task task, int peer) {
    if (peer == builder->stage)
        return emit(builder, transfer_for(PT_HAND_OVER, task, peer));
    PT_TRY(emit_wait(builder, &builder->sending)); /* it has had a whole task's time, and holds memory */
    return emit_transfer(builder, transfer_for(PT_SEND, task, peer), &builder->sending);
}

pt_status pt_stage_builder_add_receive(pt_stage_builder *builder, pt_task task, int peer) {
    return emit_transfer(builder, transfer_for(PT_RECEIVE, task, peer),
                         &builder->arrivals[pt_task_number(builder->step->layout, task)]);
}

/* The stage that has the original adds up its copies' gradients and sends the sum back, so all get the same
 * bits. */
static pt_status emit_tie(pt_stage_builder *builder, int bucket) {
    const pt_step_program *step = builder->step;
    int tie = builder->program->flat.buckets[bucket].tie, keeper = pt_layout_stage_of(step->layout, tie);
    if (step->layout->mesh.replicas > 1)
        PT_TRY(emit_awaited(
            builder, (pt_instruction){PT_REDUCE_GRADS, step->layout->micro_batches - 1, .bucket = bucket}));
    for (int is_return = 0; is_return < 2; is_return++)
        for (int stage = 0; stage < step->stage_count; stage++) {
            bool is_keeper = builder->stage == keeper;
            if (!(is_keeper || builder->stage == stage) || !pt_step_program_copies_tie(step, stage, tie))
                continue;
            PT_TRY(emit_awaited(builder,
                                (pt_instruction){is_keeper == is_return ? PT_SEND : PT_RECEIVE,
                                                 .gradients = true, .tied = true,
                                                 .peer = is_keeper ? stage : keeper, .bucket = bucket}));
            if (is_keeper && !is_return)
                PT_TRY(emit(builder, (pt_instruction){PT_ADD_TIED, .bucket = bucket}));
        }
    return PT_OK;
}

/* In the order of their originals, which all stages agree on. */
static pt_status emit_ties(pt_stage_builder *builder) {
    const pt_flat_params *flat = &builder->program->flat;
    for (int tie = 0; tie < builder->step->graph->node_count; tie++)
        for (int bucket = 0; bucket < flat->bucket_count && builder->step->graph->nodes[tie].tie == tie;
             bucket++)
            if (flat->buckets[bucket].tie == tie)
                PT_TRY(emit_tie(builder, bucket));
    return PT_OK;
}

/* Clipping and loss scaling need it, and it keeps a gradient that isn't finite from every weight. */
static pt_status emit_norm(pt_stage_builder *builder) {
    const pt_layout *layout = builder->step->layout;
    for (int bucket = 0; bucket < builder->program->flat.bucket_count; bucket++)
        PT_TRY(emit_wait(builder, &builder->bucket_groups[bucket]));
    PT_TRY(emit(builder, (pt_instruction){PT_MEASURE_NORM}));
    if (layout->sharding != PT_SHARD_NONE)
        PT_TRY(emit_awaited(builder, (pt_instruction){PT_REDUCE_NORM, .dim = PT_MESH_DATA}));
    if (layout->mesh.stages > 1)
        PT_TRY(emit_awaited(builder, (pt_instruction){PT_REDUCE_NORM, .dim = PT_MESH_PIPELINE}));
    return pt_layout_reduces_norm(layout) ? emit(builder, (pt_instruction){PT_BEGIN_UPDATE}) : PT_OK;
}

/* Each bucket is on its way while the next is updated. */
static pt_status emit_sharded_updates(pt_stage_builder *builder) {
    int buckets = builder->program->flat.bucket_count;
    for (int bucket = 0; bucket < buckets; bucket++) {
        PT_TRY(emit(builder, (pt_instruction){PT_UPDATE, .bucket = bucket, .bucket_count = 1}));
        PT_TRY(emit_transfer(builder, (pt_instruction){PT_ALL_GATHER_PARAMS, .bucket = bucket},
                             &builder->bucket_groups[bucket]));
    }
    for (int bucket = 0; bucket < buckets; bucket++) {
        PT_TRY(emit_wait(builder, &builder->bucket_groups[bucket]));
        if (builder->step->graph->type != PT_F32)
            PT_TRY(emit(builder, (pt_instruction){PT_CAST_PARAMS, .bucket = bucket}));
    }
    return PT_OK;
}

pt_status pt_stage_builder_add_ending(pt_stage_builder *builder) {
    /* Before the updates, so that the stage before isn't kept waiting for the rest of a message. */
    PT_TRY(emit_wait(builder, &builder->sending));
    if (!pt_step_program_trains(builder->step))
        return PT_OK;
    while (builder->closing_count > 0)
        PT_TRY(close_oldest_bucket(builder));
    PT_TRY(emit_ties(builder));
    PT_TRY(emit_norm(builder));
    if (builder->step->layout->sharding != PT_SHARD_NONE)
        return emit_sharded_updates(builder);
    return emit(builder, (pt_instruction){PT_UPDATE, .bucket_count = builder->program->flat.bucket_count});
}

static pt_status new_groups(int **groups, int count) {
    PT_NEW(*groups, count);
    for (int i = 0; i < count; i++)
        (*groups)[i] = NO_GROUP;
    return PT_OK;
}

static int most_awaiting_backward(const pt_stage_builder *builder) {
    int awaiting = 0, most = 0;
    for (const pt_task *task = builder->tasks; task < builder->tasks + builder->task_count; task++) {
        awaiting += (task->kind == PT_TASK_FORWARD) - (task->kind == PT_TASK_BACKWARD);
        most = (int)pt_max(most, awaiting);
    }
    return most;
}

pt_status pt_stage_builder_open(pt_stage_builder *builder, const pt_step_program *step, int stage) {
    const pt_layout *layout = step->layout;
    *builder = (pt_stage_builder){
        .step = step, .stage = stage, .program = &step->stages[stage], .sending = NO_GROUP};
    pt_portion portion = pt_layout_portion(layout, stage, 0);
    int visits = layout->micro_batches * layout->chunks;
    PT_TRY(pt_flat_params_plan(&builder->program->flat, step->graph, &portion));
    PT_TRY(new_groups(&builder->arrivals, 2 * visits));
    PT_TRY(new_groups(&builder->bucket_groups, builder->program->flat.bucket_count));
    PT_NEW(builder->tasks, PT_TASK_KINDS * visits);
    pt_pipeline pipeline = {layout->schedule, layout->mesh.stages, layout->chunks, layout->micro_batches};
    builder->task_count = pt_schedule_order(pipeline, stage, !pt_step_program_trains(step), builder->tasks);
    for (int chunk = 0; chunk < layout->chunks && layout->recompute && pt_step_program_trains(step);
         chunk++) {
        pt_range nodes = portion.chunks[chunk];
        nodes.count = pt_min(nodes.count, pt_step_program_head(step) - nodes.first);
        PT_TRY(
            pt_segments_plan(&builder->segments[chunk], step->graph, nodes, most_awaiting_backward(builder)));
    }
    return PT_OK;
}

void pt_stage_builder_close(pt_stage_builder *builder) {
    for (int chunk = 0; chunk < PT_MAX_CHUNKS; chunk++)
        pt_segments_destroy(&builder->segments[chunk]);
    free(builder->tasks);
    free(builder->arrivals);
    free(builder->bucket_groups);
}
