#include "parallel/program/stage_builder.h"

#include "parallel/program/unpacking.h"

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
    PT_TRY(pt_program_emit(builder->program, sums));
    sums.operation = PT_REDUCE_BN_STATS;
    return builder->step->layout->mesh.replicas > 1 ? pt_program_post_and_wait(builder->program, sums)
                                                    : PT_OK;
}

static pt_instruction exchange_of(const pt_stage_builder *builder, pt_task task, int node, bool goes_back) {
    bool reduces = pt_node_exchanges_first(&builder->step->graph->nodes[node], goes_back);
    pt_instruction exchange = on_nodes(reduces ? PT_REDUCE_SCATTER : PT_ALL_GATHER, task, node, node + 1);
    exchange.gradients = goes_back;
    exchange.dim = PT_MESH_TENSOR;
    return exchange;
}

/* A forward or a recompute is one instruction, unless collectives interrupt it. The last node of a recompute
 * makes no output. */
static pt_status emit_run(pt_stage_builder *builder, pt_task task, pt_instruction run) {
    const pt_node *nodes = builder->step->graph->nodes;
    bool is_first_time = run.operation == PT_FORWARD;
    for (int node = run.first_node + 1, end = run.end_node; node <= end; node++) {
        int first = run.first_node;
        bool gathers = nodes[node - 1].type == &pt_gather_rows_layer;
        if (node < end && !gathers && !pt_node_exchanges(&nodes[node]) &&
            !(is_first_time && nodes[node].sum_count > 0))
            continue;
        if (is_first_time)
            PT_TRY(emit_sums(builder, task, first));
        if (nodes[first].type == &pt_scatter_rows_layer && first + 1 != run.segment_end)
            PT_TRY(pt_program_post_and_wait(builder->program, exchange_of(builder, task, first, false)));
        run.end_node = node;
        PT_TRY(pt_program_emit(builder->program, run));
        if (gathers && node != run.segment_end)
            PT_TRY(pt_program_post_and_wait(builder->program, exchange_of(builder, task, node - 1, false)));
        run.first_node = node;
    }
    return PT_OK;
}

static pt_status emit_forward_run(pt_stage_builder *builder, pt_task task, int first, int end, bool forgets) {
    pt_instruction forward = on_nodes(PT_FORWARD, task, first, end);
    forward.forgets = forgets;
    if (forgets)
        PT_TRY(pt_program_emit(builder->program, on_nodes(PT_KEEP_INPUTS, task, first, end)));
    return emit_run(builder, task, forward);
}

static pt_status emit_recompute(pt_stage_builder *builder, pt_task task, int first, int end) {
    pt_instruction recompute = on_nodes(PT_RECOMPUTE, task, first, end);
    recompute.segment_first = first;
    recompute.segment_end = end;
    return emit_run(builder, task, recompute);
}

static pt_status emit_linear_loss(pt_stage_builder *builder, pt_task task, int head) {
    for (int chunk = 0; chunk < builder->step->layout->loss_chunks; chunk++) {
        pt_instruction work = on_nodes(PT_LOGITS, task, head, head + 1);
        work.loss_chunk = chunk;
        if (pt_graph_slices_classes(builder->step->graph)) {
            PT_TRY(pt_program_emit(builder->program, work));
            PT_TRY(pt_program_post_and_wait(
                builder->program,
                (pt_instruction){PT_GATHER_SUMMARIES, task.micro_batch, task.chunk, .dim = PT_MESH_TENSOR}));
        }
        work.operation = PT_LINEAR_LOSS;
        PT_TRY(pt_program_emit(builder->program, work));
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
        PT_TRY(pt_program_emit(builder->program, (pt_instruction){PT_LOAD, task.micro_batch, task.chunk}));
    if (has_primary)
        PT_TRY(pt_program_post_and_wait(builder->program, (pt_instruction){PT_SCATTER}));
    PT_TRY(pt_program_wait(builder->program, &builder->arrivals[pt_task_number(step->layout, task)]));
    PT_TRY(emit_forward_nodes(builder, index));
    if (has_primary)
        PT_TRY(pt_program_post_and_wait(builder->program, (pt_instruction){PT_GATHER}));
    int head = pt_step_program_head(step);
    if (!is_last ||
        (head < step->graph->node_count && pt_step_program_trains(step))) /* that head waits for backward */
        return PT_OK;
    if (head < step->graph->node_count)
        return emit_linear_loss(builder, task, head);
    if (pt_graph_slices_classes(step->graph))
        PT_TRY(
            pt_program_post_and_wait(builder->program, (pt_instruction){PT_GATHER_OUTPUTS, task.micro_batch,
                                                                        task.chunk, .dim = PT_MESH_TENSOR}));
    return pt_program_emit(builder->program, (pt_instruction){step->kind == PT_PREDICT ? PT_STORE : PT_LOSS,
                                                              task.micro_batch, task.chunk});
}

static pt_status emit_backward_weight(pt_stage_builder *builder, pt_task task, int node) {
    bool is_head = node == pt_step_program_head(builder->step);
    if (!is_head && !pt_node_is_trainable(&builder->step->graph->nodes[node]))
        return PT_OK;
    PT_TRY(pt_gradient_sync_before(&builder->sync, task, node));
    PT_TRY(is_head ? emit_linear_loss(builder, task, node)
                   : pt_program_emit(builder->program, on_nodes(PT_BACKWARD_WEIGHT, task, node, node + 1)));
    return pt_gradient_sync_after(&builder->sync, task, node);
}

/* A gathered value's gradient is reduced as soon as its first reader has added to it, beside that one's
 * weight gradient. */
static pt_status emit_backward_input(pt_stage_builder *builder, pt_task task, int index) {
    const pt_graph *graph = builder->step->graph;
    const pt_node *node = &graph->nodes[index];
    if (!graph->values[index + 1].needs_gradient || index == pt_step_program_head(builder->step))
        return PT_OK;
    if (node->type == &pt_gather_rows_layer && builder->reducing == PT_NO_GROUP)
        PT_TRY(
            pt_program_post(builder->program, exchange_of(builder, task, index, true), &builder->reducing));
    PT_TRY(pt_program_wait(builder->program, &builder->reducing));
    PT_TRY(pt_program_emit(builder->program, on_nodes(PT_BACKWARD_INPUT, task, index, index + 1)));
    if (node->type == &pt_scatter_rows_layer)
        PT_TRY(pt_program_post_and_wait(builder->program, exchange_of(builder, task, index, true)));
    return node->continues && node[-1].type == &pt_gather_rows_layer && graph->values[index].needs_gradient
               ? pt_program_post(builder->program, exchange_of(builder, task, index - 1, true),
                                 &builder->reducing)
               : PT_OK;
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
        PT_TRY(pt_program_post_and_wait(builder->program, (pt_instruction){PT_SCATTER, .gradients = true}));
    for (int node = cuts[1] - 1; node >= cuts[0]; node--) {
        if (forgotten.count > 0 && forgotten.cuts[forgotten.count] == node + 1)
            PT_TRY(emit_recompute(builder, task, forgotten.cuts[--forgotten.count], node + 1));
        PT_TRY(pt_program_wait(
            builder->program, &builder->arrivals[pt_task_number(layout, task)])); /* recomputing needs none */
        PT_TRY(emit_sums(builder, task, node));
        PT_TRY(emit_backward_input(builder, task, node));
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
        return pt_program_emit(builder->program, transfer_for(PT_HAND_OVER, task, peer));
    PT_TRY(pt_program_wait(builder->program,
                           &builder->sending)); /* it has had a whole task's time, and holds memory */
    return pt_program_post(builder->program, transfer_for(PT_SEND, task, peer), &builder->sending);
}

pt_status pt_stage_builder_add_receive(pt_stage_builder *builder, pt_task task, int peer) {
    return pt_program_post(builder->program, transfer_for(PT_RECEIVE, task, peer),
                           &builder->arrivals[pt_task_number(builder->step->layout, task)]);
}

pt_status pt_stage_builder_add_ending(pt_stage_builder *builder) {
    /* Before the updates, so that the stage before isn't kept waiting for the rest of a message. */
    PT_TRY(pt_program_wait(builder->program, &builder->sending));
    if (pt_step_program_trains(builder->step))
        PT_TRY(pt_gradient_sync_end(&builder->sync));
    return pt_program_add_unpacking(builder->program, builder->step->graph);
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
    *builder = (pt_stage_builder){.step = step,
                                  .stage = stage,
                                  .program = &step->stages[stage],
                                  .sending = PT_NO_GROUP,
                                  .reducing = PT_NO_GROUP};
    pt_portion portion = pt_layout_portion(layout, stage, 0);
    int visits = layout->micro_batches * layout->chunks;
    PT_TRY(pt_flat_params_plan(&builder->program->flat, step->graph, &portion));
    PT_TRY(pt_groups_new(&builder->arrivals, 2 * visits));
    PT_TRY(pt_gradient_sync_open(&builder->sync, step, stage));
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
    pt_gradient_sync_close(&builder->sync);
}
