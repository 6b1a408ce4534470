/* Turns a schedule into programs. The stages are played in ticks: in each, every stage does its next task if
 * that task's input has arrived, and then all post, as one group each, the transfers that the tick produced.
 * Both ends of a transfer thus post it at the same tick, and no wait can form a cycle. */
#include "parallel/program.h"

#include "models/packing.h"

enum { NO_GROUP = -1 };

typedef struct {
    pt_program *program;
    pt_packing packing;
    int next_task, task_count;
    bool is_busy; /* in this tick, with `task` */
    pt_task task;
    int *arrivals[2];   /* by direction and micro-batch: the group that brings a task's input */
    int *bucket_groups; /* that sum each bucket */
    bool *is_awaited;   /* by group */
    int sending_group;  /* one without receives, which no task will wait for */
} player;

typedef struct {
    const pt_layout *layout;
    const pt_graph *graph;
    pt_step_kind kind;
    player *players;
} builder;

static pt_status emit(player *player, pt_instruction instruction) {
    pt_program *program = player->program;
    PT_GROW(program->instructions, program->count);
    program->instructions[program->count++] = instruction;
    return PT_OK;
}

static pt_status emit_wait(player *player, int group) {
    if (group == NO_GROUP || player->is_awaited[group])
        return PT_OK;
    player->is_awaited[group] = true;
    return emit(player, (pt_instruction){PT_WAIT, .group = group});
}

/* The stage that a task's input comes from, or -1. */
static int source_of(const builder *builder, int stage, bool backward) {
    const pt_layout *layout = builder->layout;
    if (!backward)
        return stage - 1;
    return stage + 1 < layout->grid.stages &&
                   pt_graph_gradient_crosses(builder->graph, layout->cuts[stage + 1])
               ? stage + 1
               : -1;
}

static pt_status emit_forward(const builder *builder, int stage, int micro_batch) {
    player *player = &builder->players[stage];
    const int *cuts = builder->layout->cuts;
    bool is_last = stage == builder->layout->grid.stages - 1;
    if (stage == 0 || is_last)
        PT_TRY(emit(player, (pt_instruction){PT_LOAD, micro_batch}));
    PT_TRY(emit_wait(player, player->arrivals[false][micro_batch]));
    PT_TRY(emit(player, (pt_instruction){PT_FORWARD, micro_batch, cuts[stage], cuts[stage + 1]}));
    return is_last ? emit(player, (pt_instruction){PT_LOSS, micro_batch}) : PT_OK;
}

/* A bucket's sum starts as soon as the last micro-batch has completed it. */
static pt_status emit_backward_weight(const builder *builder, player *player, int micro_batch, int node) {
    if (!pt_node_is_trainable(&builder->graph->nodes[node]))
        return PT_OK;
    PT_TRY(emit(player, (pt_instruction){PT_BACKWARD_WEIGHT, micro_batch, node, node + 1}));
    if (micro_batch < builder->layout->micro_batches - 1 || builder->layout->grid.replicas == 1)
        return PT_OK;
    for (int bucket = 0; bucket < player->packing.bucket_count; bucket++)
        if (player->packing.buckets[bucket].first_node == node) {
            player->bucket_groups[bucket] = player->program->group_count++;
            PT_TRY(emit(player, (pt_instruction){PT_REDUCE, .bucket = bucket,
                                                 .group = player->bucket_groups[bucket]}));
        }
    return PT_OK;
}

/* The first node's weight gradient is left until the tick's transfers are posted: the stage before is
 * waiting. */
static pt_status emit_backward(const builder *builder, int stage, int micro_batch) {
    player *player = &builder->players[stage];
    const int *cuts = builder->layout->cuts;
    PT_TRY(emit_wait(player, player->arrivals[true][micro_batch]));
    for (int node = cuts[stage + 1] - 1; node >= cuts[stage]; node--) {
        if (builder->graph->values[node + 1].needs_gradient)
            PT_TRY(emit(player, (pt_instruction){PT_BACKWARD_INPUT, micro_batch, node, node + 1}));
        if (node > cuts[stage])
            PT_TRY(emit_backward_weight(builder, player, micro_batch, node));
    }
    return PT_OK;
}

static pt_status play_task(const builder *builder, int stage) {
    const pt_layout *layout = builder->layout;
    player *player = &builder->players[stage];
    player->is_busy = false;
    if (player->next_task == player->task_count)
        return PT_OK;
    pt_task task = builder->kind == PT_EVALUATE
                       ? (pt_task){false, player->next_task}
                       : pt_schedule_task(layout->schedule, layout->grid.stages, layout->micro_batches, stage,
                                          player->next_task);
    if (source_of(builder, stage, task.backward) >= 0 &&
        player->arrivals[task.backward][task.micro_batch] == NO_GROUP)
        return PT_OK;
    player->is_busy = true;
    player->task = task;
    player->next_task++;
    PT_TRY((task.backward ? emit_backward : emit_forward)(builder, stage, task.micro_batch));
    return emit_wait(player, player->sending_group); /* it has had a whole task's time, and holds memory */
}

/* Whether stage `from` has just made something for its neighbour `to`. */
static bool hands_over(const builder *builder, int from, int to) {
    int stages = builder->layout->grid.stages;
    if (from < 0 || from >= stages || to < 0 || to >= stages || !builder->players[from].is_busy)
        return false;
    return source_of(builder, to, builder->players[from].task.backward) == from;
}

static pt_status play_transfers(const builder *builder, int stage) {
    player *player = &builder->players[stage];
    int group = player->program->group_count;
    bool sends = false, receives = false;
    for (int peer = stage - 1; peer <= stage + 1; peer += 2) {
        if (hands_over(builder, stage, peer)) {
            PT_TRY(emit(player,
                        (pt_instruction){PT_SEND, player->task.micro_batch, .peer = peer, .group = group}));
            sends = true;
        }
        if (hands_over(builder, peer, stage)) {
            pt_task task = builder->players[peer].task;
            PT_TRY(
                emit(player, (pt_instruction){PT_RECEIVE, task.micro_batch, .peer = peer, .group = group}));
            player->arrivals[task.backward][task.micro_batch] = group;
            receives = true;
        }
    }
    player->program->group_count += sends || receives;
    if (sends && !receives)
        player->sending_group = group;
    if (player->is_busy && player->task.backward)
        return emit_backward_weight(builder, player, player->task.micro_batch, builder->layout->cuts[stage]);
    return PT_OK;
}

static pt_status emit_updates(const builder *builder, player *player) {
    int buckets = player->packing.bucket_count;
    if (builder->kind == PT_TRAIN_CLIPPED) {
        for (int bucket = 0; bucket < buckets; bucket++)
            PT_TRY(emit_wait(player, player->bucket_groups[bucket]));
        PT_TRY(emit(player, (pt_instruction){PT_MEASURE_NORM}));
    }
    if (builder->kind == PT_TRAIN_CLIPPED && builder->layout->grid.stages > 1) {
        int group = player->program->group_count++;
        PT_TRY(emit(player, (pt_instruction){PT_REDUCE_NORM, .group = group}));
        PT_TRY(emit_wait(player, group));
    }
    PT_TRY(emit(player, (pt_instruction){PT_BEGIN_UPDATE}));
    for (int bucket = 0; bucket < buckets; bucket++) {
        PT_TRY(emit_wait(player, player->bucket_groups[bucket]));
        PT_TRY(emit(player, (pt_instruction){PT_UPDATE, .bucket = bucket}));
    }
    return PT_OK;
}

static pt_status new_filled(int **array, int count, int value) {
    PT_NEW(*array, count);
    for (int i = 0; i < count; i++)
        (*array)[i] = value;
    return PT_OK;
}

static pt_status seat_player(const builder *builder, int stage, pt_program *program) {
    const pt_layout *layout = builder->layout;
    player *player = &builder->players[stage];
    player->program = program;
    player->task_count = layout->micro_batches * (builder->kind == PT_EVALUATE ? 1 : 2);
    player->sending_group = NO_GROUP;
    PT_TRY(pt_packing_plan(&player->packing, builder->graph, pt_layout_nodes(layout, stage),
                           layout->bucket_bytes));
    PT_TRY(new_filled(&player->arrivals[false], layout->micro_batches, NO_GROUP));
    PT_TRY(new_filled(&player->arrivals[true], layout->micro_batches, NO_GROUP));
    PT_TRY(new_filled(&player->bucket_groups, player->packing.bucket_count, NO_GROUP));
    /* At most: a send and a receive each way for each micro-batch, the buckets, and the norm. */
    PT_NEW(player->is_awaited, 4 * layout->micro_batches + player->packing.bucket_count + 1);
    return PT_OK;
}

static pt_status play(const builder *builder, pt_step_program *step) {
    for (int stage = 0; stage < step->stage_count; stage++)
        PT_TRY(seat_player(builder, stage, &step->stages[stage]));
    for (bool anyone_is_busy = true; anyone_is_busy;) {
        anyone_is_busy = false;
        for (int stage = 0; stage < step->stage_count; stage++) {
            PT_TRY(play_task(builder, stage));
            anyone_is_busy |= builder->players[stage].is_busy;
        }
        for (int stage = 0; stage < step->stage_count; stage++)
            PT_TRY(play_transfers(builder, stage));
    }
    for (int stage = 0; stage < step->stage_count; stage++) {
        player *player = &builder->players[stage];
        if (player->next_task < player->task_count)
            return PT_FAIL("the schedule leaves stage %d waiting for ever", stage);
        /* Before the updates, so that the stage before isn't kept waiting for the rest of a message. */
        PT_TRY(emit_wait(player, player->sending_group));
        if (builder->kind != PT_EVALUATE)
            PT_TRY(emit_updates(builder, player));
    }
    return PT_OK;
}

pt_status pt_step_program_build(pt_step_program *step, const pt_layout *layout, const pt_graph *graph,
                                pt_step_kind kind) {
    builder builder = {.layout = layout, .graph = graph, .kind = kind};
    PT_NEW(step->stages, layout->grid.stages);
    step->stage_count = layout->grid.stages;
    step->micro_batches = layout->micro_batches;
    PT_NEW(builder.players, step->stage_count);
    pt_status status = play(&builder, step);
    for (player *player = builder.players; player < builder.players + step->stage_count; player++) {
        pt_packing_destroy(&player->packing);
        free(player->arrivals[false]);
        free(player->arrivals[true]);
        free(player->bucket_groups);
        free(player->is_awaited);
    }
    free(builder.players);
    return status;
}

void pt_step_program_destroy(pt_step_program *step) {
    for (int stage = 0; stage < step->stage_count; stage++)
        free(step->stages[stage].instructions);
    free(step->stages);
    *step = (pt_step_program){0};
}

bool pt_instruction_is_transfer(const pt_instruction *instruction) {
    pt_operation operation = instruction->operation;
    return operation == PT_SEND || operation == PT_RECEIVE || operation == PT_REDUCE ||
           operation == PT_REDUCE_NORM;
}

bool pt_instruction_carries_gradients(const pt_instruction *instruction, int stage) {
    return (instruction->operation == PT_SEND) == (instruction->peer < stage);
}

int pt_program_group_end(const pt_program *program, int first) {
    int end = first;
    while (end < program->count && pt_instruction_is_transfer(&program->instructions[end]) &&
           program->instructions[end].group == program->instructions[first].group)
        end++;
    return end;
}
