/* Follows each program through the states of its nodes, buckets and groups, then simulates them together. */
#include "parallel/program/simulate.h"

typedef enum { UNTOUCHED, FORGOTTEN, SAVED, INPUT_DONE, WEIGHT_DONE } node_state;

/* One micro-batch in one chunk. */
typedef struct {
    bool is_loaded, has_values, is_gathered, has_loss, has_gradients;
    int forward_count;          /* of nodes */
    int kept_end;               /* of the segment whose inputs were kept last */
    const pt_instruction *sums; /* that are ready for their node */
} visit;

typedef struct {
    int filled, summed, closed; /* micro-batches */
    int tie_steps;              /* transfers and additions of a tied gradient */
    bool is_open, is_updated, is_shared, is_rounded, is_in_flight;
} bucket_state;

typedef struct {
    const pt_step_program *step;
    const pt_layout *layout;
    const pt_program *program;
    int stage;
    int64_t weights_left; /* to find a gradient for, by node and micro-batch */
    uint8_t *nodes;       /* a node_state for each micro-batch and node */
    visit *visits;
    bucket_state *buckets;
    const pt_instruction **pending; /* by group */
    bool is_measured, has_begun_update;
    int norm_sums;
    /* Those of the instruction at hand. */
    visit *visit;
    bucket_state *bucket;
    int next_node; /* of its forward */
} inspection;

/* Whether an instruction may run, and if so, what it changes. */
static bool allow(bool is_ready, bool *consequence) {
    *consequence |= is_ready;
    return is_ready;
}

static uint8_t *nodes_of(const inspection *check, int micro_batch) {
    return check->nodes + (ptrdiff_t)micro_batch * check->step->graph->node_count;
}

static visit *visit_of(const inspection *check, const pt_instruction *instruction) {
    return &check->visits[instruction->micro_batch * check->layout->chunks + instruction->chunk];
}

static bool move_nodes(inspection *check, const pt_instruction *instruction, node_state from, node_state to) {
    uint8_t *nodes = nodes_of(check, instruction->micro_batch);
    for (int node = instruction->first_node; node < instruction->end_node; node++) {
        if (nodes[node] != from)
            return false;
        nodes[node] = (uint8_t)to;
    }
    return true;
}

/* Whether backward has reached `node` from its chunk's end. */
static bool has_come_back_to(const inspection *check, const pt_instruction *instruction, int node) {
    pt_range chunk = check->program->flat.portion.chunks[instruction->chunk];
    for (; node < chunk.first + chunk.count; node++)
        if (check->step->graph->values[node + 1].needs_gradient)
            return nodes_of(check, instruction->micro_batch)[node] >= INPUT_DONE;
    return visit_of(check, instruction)->has_gradients;
}

static bool fill_bucket(inspection *check, const pt_instruction *instruction) {
    const pt_flat_params *flat = &check->program->flat;
    int index = flat->places[instruction->first_node].bucket;
    check->weights_left -= pt_node_is_trainable(&check->step->graph->nodes[instruction->first_node]);
    for (int tied = 0; tied < flat->bucket_count && check->weights_left == 0; tied++)
        if (flat->buckets[tied].tie >= 0)
            check->buckets[tied].filled = check->layout->micro_batches;
    if (index < 0)
        return true;
    bucket_state *bucket = &check->buckets[index];
    bool is_in_turn = bucket->filled == instruction->micro_batch;
    bucket->filled += instruction->first_node == flat->buckets[index].first_node;
    return is_in_turn && bucket->is_open == pt_flat_params_is_transient(flat, index);
}

static bool is_summed(const inspection *check, int index) {
    const bucket_state *bucket = &check->buckets[index];
    return check->layout->micro_batches == (pt_flat_params_is_transient(&check->program->flat, index)
                                                ? bucket->closed
                                            : check->layout->mesh.replicas > 1 ? bucket->summed
                                                                               : bucket->filled);
}

/* The original's stage receives, adds and sends for each copy; a copy's sends and receives. */
static bool is_complete(const inspection *check, int index) {
    int tie = check->program->flat.buckets[index].tie, tie_steps = 0;
    for (int stage = 0; stage < check->step->stage_count && tie >= 0; stage++)
        if (pt_step_program_copies_tie(check->step, stage, tie))
            tie_steps += stage == check->stage                                    ? 2
                         : check->stage == pt_layout_stage_of(check->layout, tie) ? 3
                                                                                  : 0;
    return is_summed(check, index) && check->buckets[index].tie_steps == tie_steps;
}

/* Whether a node that takes sums has them. */
static bool use_sums(const inspection *check, const pt_instruction *instruction) {
    visit *visit = visit_of(check, instruction);
    const pt_instruction *sums = visit->sums;
    visit->sums = NULL;
    if (check->step->graph->nodes[instruction->first_node].sum_count == 0 ||
        !pt_step_program_trains(check->step))
        return true;
    return sums && sums->first_node == instruction->first_node &&
           sums->gradients == (instruction->operation != PT_FORWARD) &&
           sums->operation == (check->layout->mesh.replicas > 1 ? PT_REDUCE_BN_STATS : PT_BN_STATS);
}

static bool are_all_complete(const inspection *check) {
    for (int bucket = 0; bucket < check->program->flat.bucket_count; bucket++)
        if (!is_complete(check, bucket))
            return false;
    return true;
}

static bool finish_group(inspection *check, int group) {
    const pt_instruction *transfer = check->pending[group];
    check->pending[group] = NULL;
    if (!transfer)
        return false;
    visit *visit = visit_of(check, transfer);
    if (transfer->tied)
        check->buckets[transfer->bucket].tie_steps++;
    else if (transfer->operation == PT_RECEIVE || transfer->operation == PT_SCATTER)
        *(transfer->gradients ? &visit->has_gradients : &visit->has_values) = true;
    if (transfer->operation == PT_REDUCE_GRADS)
        check->buckets[transfer->bucket].summed = transfer->micro_batch + 1;
    if (transfer->operation == PT_REDUCE_BN_STATS)
        visit->sums = transfer;
    check->buckets[transfer->bucket].is_in_flight &= transfer->operation != PT_ALL_GATHER_PARAMS;
    visit->is_gathered |= transfer->operation == PT_GATHER;
    check->norm_sums += transfer->operation == PT_REDUCE_NORM;
    return true;
}

static bool has_new_weights(const inspection *check, const bucket_state *bucket) {
    return check->layout->sharding == PT_SHARD_NONE ? bucket->is_updated
                                                    : bucket->is_shared && !bucket->is_in_flight;
}

static int count_norm_sums(const pt_layout *layout) {
    return (layout->sharding != PT_SHARD_NONE) + (layout->mesh.stages > 1);
}

/* Each of these says whether an instruction may run, and notes what it changes. */
static bool check_nothing(inspection *check, const pt_instruction *instruction) {
    return true;
}

static bool check_outputs(inspection *check, const pt_instruction *instruction) {
    pt_range chunk = check->program->flat.portion.chunks[instruction->chunk];
    return check->next_node >= pt_min(chunk.first + chunk.count, pt_step_program_head(check->step));
}

static bool check_load(inspection *check, const pt_instruction *instruction) {
    check->visit->has_values |= check->next_node == 0 && !pt_layout_has_primary(check->layout);
    return allow(!check->visit->is_loaded, &check->visit->is_loaded);
}

static bool check_keep_inputs(inspection *check, const pt_instruction *instruction) {
    check->visit->kept_end = instruction->end_node;
    return check->visit->has_values && instruction->first_node == check->next_node;
}

static bool check_bn_stats(inspection *check, const pt_instruction *instruction) {
    check->visit->sums = instruction;
    return instruction->gradients ? has_come_back_to(check, instruction, instruction->end_node)
                                  : check->visit->has_values && instruction->first_node == check->next_node;
}

static bool check_reduce_bn_stats(inspection *check, const pt_instruction *instruction) {
    return check->visit->sums && check->visit->sums->first_node == instruction->first_node;
}

static bool check_linear_loss(inspection *check, const pt_instruction *instruction) {
    return check->visit->is_loaded && check->visit->has_values && check_outputs(check, instruction) &&
           move_nodes(check, instruction, UNTOUCHED, WEIGHT_DONE) &&
           (!pt_step_program_trains(check->step) || fill_bucket(check, instruction));
}

static bool check_forward(inspection *check, const pt_instruction *instruction) {
    check->visit->forward_count += instruction->end_node - instruction->first_node;
    return check->visit->has_values && use_sums(check, instruction) &&
           instruction->first_node == check->next_node &&
           instruction->forgets == (instruction->end_node <= check->visit->kept_end) &&
           move_nodes(check, instruction, UNTOUCHED, instruction->forgets ? FORGOTTEN : SAVED);
}

static bool check_recompute(inspection *check, const pt_instruction *instruction) {
    return check_outputs(check, instruction) && move_nodes(check, instruction, FORGOTTEN, SAVED);
}

static bool check_loss(inspection *check, const pt_instruction *instruction) {
    visit *visit = check->visit;
    bool has_primary = pt_layout_has_primary(check->layout);
    visit->has_gradients |= !has_primary;
    return allow(visit->is_loaded && check_outputs(check, instruction) && visit->is_gathered == has_primary,
                 &visit->has_loss);
}

static bool check_input_grad(inspection *check, const pt_instruction *instruction) {
    return has_come_back_to(check, instruction, instruction->end_node) && use_sums(check, instruction) &&
           move_nodes(check, instruction, SAVED, INPUT_DONE);
}

static bool check_weight_grad(inspection *check, const pt_instruction *instruction) {
    return move_nodes(check, instruction, INPUT_DONE, WEIGHT_DONE) && fill_bucket(check, instruction);
}

static bool check_send(inspection *check, const pt_instruction *instruction) {
    int first = check->next_node - check->visit->forward_count;
    return instruction->gradients ? has_come_back_to(check, instruction, first)
                                  : check_outputs(check, instruction);
}

static bool check_hand_over(inspection *check, const pt_instruction *instruction) {
    bool *has_arrived =
        instruction->gradients ? &check->visit[-1].has_gradients : &check->visit[1].has_values;
    return allow(check_send(check, instruction) && !*has_arrived, has_arrived);
}

static bool check_scatter(inspection *check, const pt_instruction *instruction) {
    return instruction->gradients ? check->visit->has_loss : check->visit->is_loaded;
}

static bool check_open_bucket(inspection *check, const pt_instruction *instruction) {
    return allow(!check->bucket->is_open, &check->bucket->is_open);
}

static bool check_reduce_grads(inspection *check, const pt_instruction *instruction) {
    return check->bucket->filled == instruction->micro_batch + 1;
}

static bool check_close_bucket(inspection *check, const pt_instruction *instruction) {
    check->bucket->is_open = false;
    return ++check->bucket->closed == check->bucket->summed;
}

static bool check_add_tied(inspection *check, const pt_instruction *instruction) {
    return check->bucket->tie_steps++ % 2 == 1;
}

static bool check_norm(inspection *check, const pt_instruction *instruction) {
    check->has_begun_update = count_norm_sums(check->layout) == 0;
    return allow(are_all_complete(check), &check->is_measured);
}

static bool check_reduce_norm(inspection *check, const pt_instruction *instruction) {
    return check->is_measured;
}

static bool check_begin_update(inspection *check, const pt_instruction *instruction) {
    bool is_reduced = check->is_measured && check->norm_sums == count_norm_sums(check->layout);
    return allow(is_reduced && !check->has_begun_update, &check->has_begun_update);
}

static bool check_update(inspection *check, const pt_instruction *instruction) {
    for (int i = instruction->bucket; i < instruction->bucket + instruction->bucket_count; i++)
        if (!allow(is_complete(check, i) && !check->buckets[i].is_updated, &check->buckets[i].is_updated))
            return false;
    return check->has_begun_update;
}

static bool check_all_gather(inspection *check, const pt_instruction *instruction) {
    check->bucket->is_in_flight = true;
    return allow(check->bucket->is_updated, &check->bucket->is_shared);
}

static bool check_cast_params(inspection *check, const pt_instruction *instruction) {
    return allow(has_new_weights(check, check->bucket), &check->bucket->is_rounded);
}

#define COMPUTE(name, on, phase, runs, check, ...) [PT_##name] = check_##check,
#define TRANSFER(name, on, check, ...) [PT_##name] = check_##check,

static bool follow(inspection *check, const pt_instruction *instruction) {
    static bool (*const checks[])(inspection *, const pt_instruction *) = {
        PT_FOR_EACH_COMPUTE_INSTRUCTION(COMPUTE) PT_FOR_EACH_TRANSFER_INSTRUCTION(TRANSFER)};
    if (instruction->operation == PT_WAIT)
        return finish_group(check, instruction->group);
    if (pt_instruction_is_transfer(instruction)) {
        if (check->pending[instruction->group])
            return false;
        check->pending[instruction->group] = instruction;
    }
    check->visit = visit_of(check, instruction);
    check->bucket = &check->buckets[instruction->bucket];
    check->next_node =
        (int)check->program->flat.portion.chunks[instruction->chunk].first + check->visit->forward_count;
    return instruction->tied ? is_summed(check, instruction->bucket)
                             : checks[instruction->operation](check, instruction);
}

static pt_status check_leftovers(const inspection *check) {
    const pt_flat_params *flat = &check->program->flat;
    const pt_graph *graph = check->step->graph;
    bool trains = pt_step_program_trains(check->step);
    for (int group = 0; group < check->program->group_count; group++)
        if (check->pending[group])
            return PT_FAIL("group %d is never waited for", group);
    for (int node = 0; node < graph->node_count; node++) {
        node_state last = !pt_portion_holds(&flat->portion, node)              ? UNTOUCHED
                          : node == pt_step_program_head(check->step)          ? WEIGHT_DONE
                          : !trains || !graph->values[node + 1].needs_gradient ? SAVED
                          : !pt_node_is_trainable(&graph->nodes[node])         ? INPUT_DONE
                                                                               : WEIGHT_DONE;
        for (int micro_batch = 0; micro_batch < check->layout->micro_batches; micro_batch++)
            if (nodes_of(check, micro_batch)[node] != last)
                return PT_FAIL("layer %s is left unfinished for micro-batch %d", graph->nodes[node].name,
                               micro_batch);
    }
    for (int bucket = 0; bucket < flat->bucket_count && trains; bucket++)
        if (!has_new_weights(check, &check->buckets[bucket]) ||
            check->buckets[bucket].is_rounded !=
                (graph->type != PT_F32 && check->layout->sharding != PT_SHARD_NONE))
            return PT_FAIL("bucket %d is never updated on every replica", bucket);
    return PT_OK;
}

static pt_status inspect(inspection *check) {
    const pt_program *program = check->program;
    int micro_batches = check->layout->micro_batches;
    PT_NEW(check->nodes, (int64_t)micro_batches * check->step->graph->node_count);
    PT_NEW(check->visits, micro_batches * check->layout->chunks);
    PT_NEW(check->buckets, program->flat.bucket_count);
    PT_NEW(check->pending, program->group_count);
    for (int node = 0; node < check->step->graph->node_count; node++)
        if (pt_portion_holds(&program->flat.portion, node) &&
            pt_node_is_trainable(&check->step->graph->nodes[node]))
            check->weights_left += micro_batches;
    for (int index = 0; index < program->count; index++)
        if (!follow(check, &program->instructions[index]))
            return PT_FAIL("instruction %d runs before its input is ready, or for the second time", index);
    return check_leftovers(check);
}

static pt_status check_stage(const pt_step_program *step, int stage) {
    inspection check = {
        .step = step, .layout = step->layout, .program = &step->stages[stage], .stage = stage};
    pt_status status = inspect(&check);
    free(check.nodes);
    free(check.visits);
    free(check.buckets);
    free(check.pending);
    return status;
}

pt_status pt_step_program_check(const pt_step_program *step) {
    for (int stage = 0; stage < step->stage_count; stage++)
        PT_TRY_AT(check_stage(step, stage), "stage %d", stage);
    pt_timeline timeline;
    pt_status status = pt_simulate(&timeline, step, (pt_simulated_costs){.transfers_block = true});
    pt_timeline_destroy(&timeline);
    return status;
}
