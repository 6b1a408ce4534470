#include "parallel/program/stage_builder.h"

#include <string.h>

enum { NO_GROUP = -1 };

static pt_status emit(pt_program_writer *writer, pt_instruction instruction) {
    pt_program *program = writer->program;
    PT_GROW(program->instructions, program->count);
    program->instructions[program->count++] = instruction;
    return PT_OK;
}

static pt_status emit_transfer(pt_program_writer *writer, pt_instruction instruction, int *group) {
    *group = instruction.group = writer->program->group_count++;
    return emit(writer, instruction);
}

static pt_status emit_wait(pt_program_writer *writer, int *group) {
    pt_instruction wait = {PT_WAIT, .group = *group};
    *group = NO_GROUP;
    return wait.group == NO_GROUP ? PT_OK : emit(writer, wait);
}

static pt_status emit_awaited(pt_program_writer *writer, pt_instruction transfer) {
    int group;
    PT_TRY(emit_transfer(writer, transfer, &group));
    return emit_wait(writer, &group);
}

static pt_instruction on_nodes(pt_operation operation, pt_task task, int first_node, int end_node) {
    return (pt_instruction){operation, task.micro_batch, task.chunk, first_node, end_node};
}

static int part_of(const pt_program_writer *writer, pt_task task) {
    return pt_layout_part(writer->step->layout, writer->stage, task.chunk);
}

int pt_task_number(const pt_layout *layout, pt_task task) {
    return 2 * (task.micro_batch * layout->chunks + task.chunk) + (task.kind != PT_TASK_FORWARD);
}

/* The segments that the forward task at `index` forgets: all, but for the last if its backward is next. */
static pt_segments forgotten_by(const pt_program_writer *writer, int index) {
    const pt_task *task = &writer->tasks[index];
    pt_segments segments = writer->segments[task->chunk];
    if (segments.count > 0 && task[1].kind == PT_TASK_BACKWARD && task[1].micro_batch == task->micro_batch &&
        task[1].chunk == task->chunk)
        segments.count--;
    return segments;
}

static pt_status emit_sums(pt_program_writer *writer, pt_task task, int node) {
    if (writer->step->graph->nodes[node].sum_count == 0 || !pt_step_program_trains(writer->step))
        return PT_OK;
    pt_instruction sums = on_nodes(PT_TAKE_SUMS, task, node, node + 1);
    sums.gradients = task.kind != PT_TASK_FORWARD;
    PT_TRY(emit(writer, sums));
    sums.operation = PT_REDUCE_SUMS;
    return writer->step->layout->grid.replicas > 1 ? emit_awaited(writer, sums) : PT_OK;
}

/* One instruction, unless nodes that take sums interrupt it. */
static pt_status emit_forward_run(pt_program_writer *writer, pt_task task, int first, int end, bool forgets) {
    if (forgets)
        PT_TRY(emit(writer, on_nodes(PT_KEEP_INPUTS, task, first, end)));
    for (int node = first + 1; node <= end; node++)
        if (node == end || writer->step->graph->nodes[node].sum_count > 0) {
            pt_instruction forward = on_nodes(PT_FORWARD, task, first, node);
            forward.forgets = forgets;
            PT_TRY(emit_sums(writer, task, first));
            PT_TRY(emit(writer, forward));
            first = node;
        }
    return PT_OK;
}

static pt_status emit_forward_nodes(pt_program_writer *writer, int index) {
    pt_task task = writer->tasks[index];
    const int *cuts = &writer->step->layout->cuts[part_of(writer, task)];
    pt_segments forgotten = forgotten_by(writer, index);
    int node = cuts[0];
    for (int segment = 0; segment < forgotten.count; node = forgotten.cuts[++segment]) {
        PT_TRY(emit_forward_run(writer, task, node, forgotten.cuts[segment], false));
        PT_TRY(emit_forward_run(writer, task, forgotten.cuts[segment], forgotten.cuts[segment + 1], true));
    }
    return emit_forward_run(writer, task, node, (int)pt_min(cuts[1], pt_step_program_head(writer->step)),
                            false);
}

static pt_status emit_forward(pt_program_writer *writer, int index) {
    const pt_step_program *step = writer->step;
    pt_task task = writer->tasks[index];
    bool has_primary = pt_layout_has_primary(step->layout);
    bool is_last = part_of(writer, task) == pt_layout_part_count(step->layout) - 1;
    if (part_of(writer, task) == 0 || (is_last && step->kind != PT_PREDICT))
        PT_TRY(emit(writer, (pt_instruction){PT_LOAD, task.micro_batch, task.chunk}));
    if (has_primary)
        PT_TRY(emit_awaited(writer, (pt_instruction){PT_SCATTER}));
    PT_TRY(emit_wait(writer, &writer->arrivals[pt_task_number(step->layout, task)]));
    PT_TRY(emit_forward_nodes(writer, index));
    if (has_primary)
        PT_TRY(emit_awaited(writer, (pt_instruction){PT_GATHER}));
    int head = pt_step_program_head(step);
    if (!is_last ||
        (head < step->graph->node_count && pt_step_program_trains(step))) /* that head waits for backward */
        return PT_OK;
    return emit(writer, head < step->graph->node_count
                            ? on_nodes(PT_HEAD, task, head, head + 1)
                            : (pt_instruction){step->kind == PT_PREDICT ? PT_STORE : PT_LOSS,
                                               task.micro_batch, task.chunk});
}

static pt_status close_oldest_bucket(pt_program_writer *writer) {
    pt_instruction closing = writer->closings[0];
    memmove(writer->closings, writer->closings + 1, (size_t)--writer->closing_count * sizeof closing);
    PT_TRY(emit_wait(writer, &writer->bucket_groups[closing.bucket]));
    return emit(writer, closing);
}

static pt_status open_bucket(pt_program_writer *writer, pt_task task, int bucket) {
    while (writer->closing_count == PT_MAX_OPEN_BUCKETS || writer->bucket_groups[bucket] != NO_GROUP)
        PT_TRY(close_oldest_bucket(writer));
    writer->closings[writer->closing_count++] =
        (pt_instruction){PT_CLOSE_BUCKET, task.micro_batch, .bucket = bucket};
    return emit(writer, (pt_instruction){PT_OPEN_BUCKET, task.micro_batch, .bucket = bucket});
}

/* A bucket's sum starts as soon as backward has completed it: for the last micro-batch, or for each where
 * whole gradients aren't kept. */
static pt_status emit_backward_weight(pt_program_writer *writer, pt_task task, int node) {
    const pt_layout *layout = writer->step->layout;
    int index = writer->program->packing.places[node].bucket;
    bool is_head = node == pt_step_program_head(writer->step);
    pt_instruction work = on_nodes(is_head ? PT_HEAD : PT_BACKWARD_WEIGHT, task, node, node + 1);
    if (index < 0)
        return is_head || pt_node_is_trainable(&writer->step->graph->nodes[node]) ? emit(writer, work)
                                                                                  : PT_OK;
    const pt_bucket *bucket = &writer->program->packing.buckets[index];
    bool is_sharded = layout->sharding == PT_SHARD_GRADIENTS;
    if (is_sharded && node == bucket->last_node)
        PT_TRY(open_bucket(writer, task, index));
    PT_TRY(emit(writer, work));
    if (node != bucket->first_node || layout->grid.replicas == 1 ||
        !(is_sharded || task.micro_batch == layout->micro_batches - 1))
        return PT_OK;
    return emit_transfer(writer, (pt_instruction){PT_REDUCE, task.micro_batch, .bucket = index},
                         &writer->bucket_groups[index]);
}

/* The weight gradients of the nodes before this one are left until the input's gradient is on its way. Zero
 * bubble leaves all. The others leave one layer's, which hides the transfer and holds little memory. */
static int end_of_late_weights(const pt_program_writer *writer, pt_task task) {
    const int *cuts = &writer->step->layout->cuts[part_of(writer, task)];
    int end = (int)pt_min(cuts[1], pt_step_program_head(writer->step));
    for (int node = cuts[0]; node < end && writer->step->layout->schedule != PT_SCHEDULE_ZERO_BUBBLE; node++)
        if (pt_node_is_trainable(&writer->step->graph->nodes[node]))
            return node + 1;
    return end;
}

static pt_status emit_backward(pt_program_writer *writer, int index) {
    const pt_layout *layout = writer->step->layout;
    pt_task task = writer->tasks[index];
    const int *cuts = &layout->cuts[part_of(writer, task)];
    int late_end = end_of_late_weights(writer, task);
    pt_task before = writer->tasks[index - 1];
    pt_segments forgotten = before.kind == PT_TASK_FORWARD && before.chunk == task.chunk
                                ? forgotten_by(writer, index - 1)
                                : writer->segments[task.chunk];
    if (pt_layout_has_primary(layout))
        PT_TRY(emit_awaited(writer, (pt_instruction){PT_SCATTER, .gradients = true}));
    for (int node = cuts[1] - 1; node >= cuts[0]; node--) {
        if (forgotten.count > 0 && forgotten.cuts[forgotten.count] == node + 1)
            PT_TRY(emit(writer, on_nodes(PT_RECOMPUTE, task, forgotten.cuts[--forgotten.count], node + 1)));
        PT_TRY(
            emit_wait(writer, &writer->arrivals[pt_task_number(layout, task)])); /* recomputing needs none */
        PT_TRY(emit_sums(writer, task, node));
        if (writer->step->graph->values[node + 1].needs_gradient &&
            node != pt_step_program_head(writer->step))
            PT_TRY(emit(writer, on_nodes(PT_BACKWARD_INPUT, task, node, node + 1)));
        if (node >= late_end)
            PT_TRY(emit_backward_weight(writer, task, node));
    }
    return PT_OK;
}

static pt_status emit_late_weights(pt_program_writer *writer, int index) {
    pt_task task = writer->tasks[index];
    int first = writer->step->layout->cuts[part_of(writer, task)];
    for (int node = end_of_late_weights(writer, task) - 1; node >= first; node--)
        PT_TRY(emit_backward_weight(writer, task, node));
    return PT_OK;
}

pt_status pt_program_write_next_task(pt_program_writer *writer) {
    static pt_status (*const emitters[])(pt_program_writer *, int) = {[PT_TASK_FORWARD] = emit_forward,
                                                                      [PT_TASK_BACKWARD] = emit_backward,
                                                                      [PT_TASK_WEIGHTS] = emit_late_weights};
    int index = writer->next_task++;
    return emitters[writer->tasks[index].kind](writer, index);
}

static pt_instruction transfer_for(pt_operation operation, pt_task task, int peer) {
    return (pt_instruction){operation, task.micro_batch, task.chunk,
                            .gradients = task.kind != PT_TASK_FORWARD, .peer = peer};
}

pt_status pt_program_write_send(pt_program_writer *writer, pt_task task, int peer) {
    PT_TRY(emit_wait(writer, &writer->sending)); /* it has had a whole task's time, and holds memory */
    return emit_transfer(writer, transfer_for(PT_SEND, task, peer), &writer->sending);
}

pt_status pt_program_write_receive(pt_program_writer *writer, pt_task task, int peer) {
    return emit_transfer(writer, transfer_for(PT_RECEIVE, task, peer),
                         &writer->arrivals[pt_task_number(writer->step->layout, task)]);
}

/* The stage that has the original adds up its copies' gradients and sends the sum back, so all get the same
 * bits. */
static pt_status emit_tie(pt_program_writer *writer, int bucket) {
    const pt_step_program *step = writer->step;
    int tie = writer->program->packing.buckets[bucket].tie, keeper = pt_layout_stage_of(step->layout, tie);
    if (step->layout->grid.replicas > 1)
        PT_TRY(emit_awaited(writer,
                            (pt_instruction){PT_REDUCE, step->layout->micro_batches - 1, .bucket = bucket}));
    for (int is_return = 0; is_return < 2; is_return++)
        for (int stage = 0; stage < step->stage_count; stage++) {
            bool is_keeper = writer->stage == keeper;
            if (!(is_keeper || writer->stage == stage) || !pt_step_program_copies_tie(step, stage, tie))
                continue;
            PT_TRY(
                emit_awaited(writer, (pt_instruction){is_keeper == is_return ? PT_SEND : PT_RECEIVE,
                                                      .gradients = true, .tied = true,
                                                      .peer = is_keeper ? stage : keeper, .bucket = bucket}));
            if (is_keeper && !is_return)
                PT_TRY(emit(writer, (pt_instruction){PT_ADD_TIED, .bucket = bucket}));
        }
    return PT_OK;
}

/* In the order of their originals, which all stages agree on. */
static pt_status emit_ties(pt_program_writer *writer) {
    const pt_packing *packing = &writer->program->packing;
    for (int tie = 0; tie < writer->step->graph->node_count; tie++)
        for (int bucket = 0; bucket < packing->bucket_count && writer->step->graph->nodes[tie].tie == tie;
             bucket++)
            if (packing->buckets[bucket].tie == tie)
                PT_TRY(emit_tie(writer, bucket));
    return PT_OK;
}

/* Clipping and loss scaling need it, and it keeps a gradient that isn't finite from every weight. */
static pt_status emit_norm(pt_program_writer *writer) {
    const pt_layout *layout = writer->step->layout;
    for (int bucket = 0; bucket < writer->program->packing.bucket_count; bucket++)
        PT_TRY(emit_wait(writer, &writer->bucket_groups[bucket]));
    PT_TRY(emit(writer, (pt_instruction){PT_MEASURE_NORM}));
    if (layout->sharding != PT_SHARD_NONE)
        PT_TRY(emit_awaited(writer, (pt_instruction){PT_REDUCE_NORM, .team = PT_TEAM_REPLICAS}));
    if (layout->grid.stages > 1)
        PT_TRY(emit_awaited(writer, (pt_instruction){PT_REDUCE_NORM, .team = PT_TEAM_PIPELINE}));
    return pt_layout_reduces_norm(layout) ? emit(writer, (pt_instruction){PT_BEGIN_UPDATE}) : PT_OK;
}

/* Each bucket is on its way while the next is updated. */
static pt_status emit_sharded_updates(pt_program_writer *writer) {
    int buckets = writer->program->packing.bucket_count;
    for (int bucket = 0; bucket < buckets; bucket++) {
        PT_TRY(emit(writer, (pt_instruction){PT_UPDATE, .bucket = bucket, .bucket_count = 1}));
        PT_TRY(emit_transfer(writer, (pt_instruction){PT_SHARE_WEIGHTS, .bucket = bucket},
                             &writer->bucket_groups[bucket]));
    }
    for (int bucket = 0; bucket < buckets; bucket++) {
        PT_TRY(emit_wait(writer, &writer->bucket_groups[bucket]));
        if (writer->step->graph->type != PT_F32)
            PT_TRY(emit(writer, (pt_instruction){PT_ROUND_WEIGHTS, .bucket = bucket}));
    }
    return PT_OK;
}

pt_status pt_program_write_ending(pt_program_writer *writer) {
    /* Before the updates, so that the stage before isn't kept waiting for the rest of a message. */
    PT_TRY(emit_wait(writer, &writer->sending));
    if (!pt_step_program_trains(writer->step))
        return PT_OK;
    while (writer->closing_count > 0)
        PT_TRY(close_oldest_bucket(writer));
    PT_TRY(emit_ties(writer));

    PT_TRY(emit_norm(writer));
    if (writer->step->layout->sharding != PT_SHARD_NONE)
        return emit_sharded_updates(writer);
    return emit(writer, (pt_instruction){PT_UPDATE, .bucket_count = writer->program->packing.bucket_count});
}

static pt_status new_groups(int **groups, int count) {
    PT_NEW(*groups, count);
    for (int i = 0; i < count; i++)
        (*groups)[i] = NO_GROUP;
    return PT_OK;
}

static int most_awaiting_backward(const pt_program_writer *writer) {
    int awaiting = 0, most = 0;
    for (const pt_task *task = writer->tasks; task < writer->tasks + writer->task_count; task++) {
        awaiting += (task->kind == PT_TASK_FORWARD) - (task->kind == PT_TASK_BACKWARD);
        most = (int)pt_max(most, awaiting);
    }
    return most;
}

pt_status pt_program_writer_open(pt_program_writer *writer, const pt_step_program *step, int stage) {
    const pt_layout *layout = step->layout;
    *writer = (pt_program_writer){
        .step = step, .stage = stage, .program = &step->stages[stage], .sending = NO_GROUP};
    pt_portion portion = pt_layout_portion(layout, stage, 0);
    int visits = layout->micro_batches * layout->chunks;
    PT_TRY(pt_packing_plan(&writer->program->packing, step->graph, &portion));
    PT_TRY(new_groups(&writer->arrivals, 2 * visits));
    PT_TRY(new_groups(&writer->bucket_groups, writer->program->packing.bucket_count));
    PT_NEW(writer->tasks, PT_TASK_KINDS * visits);
    pt_pipeline pipeline = {layout->schedule, layout->grid.stages, layout->chunks, layout->micro_batches};
    writer->task_count = pt_schedule_order(pipeline, stage, !pt_step_program_trains(step), writer->tasks);
    for (int chunk = 0; chunk < layout->chunks && layout->recompute && pt_step_program_trains(step);
         chunk++) {
        pt_range nodes = portion.chunks[chunk];
        nodes.count = pt_min(nodes.count, pt_step_program_head(step) - nodes.first);
        PT_TRY(
            pt_segments_plan(&writer->segments[chunk], step->graph, nodes, most_awaiting_backward(writer)));
    }
    return PT_OK;
}

void pt_program_writer_close(pt_program_writer *writer) {
    for (int chunk = 0; chunk < PT_MAX_CHUNKS; chunk++)
        pt_segments_destroy(&writer->segments[chunk]);
    free(writer->tasks);
    free(writer->arrivals);
    free(writer->bucket_groups);
}
