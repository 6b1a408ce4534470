/* Follows each program through the states of its nodes, buckets and groups, then simulates them together. */
#include "parallel/program/simulate.h"

typedef enum { UNTOUCHED, FORGOTTEN, SAVED, INPUT_DONE, WEIGHT_DONE } node_state;

/* One micro-batch in one chunk. */
typedef struct {
    bool is_loaded, has_values, is_gathered, has_loss, has_gradients;
    int forward_count;              /* of nodes */
    int kept_end;                   /* of the segment whose inputs were kept last */
    const pt_instruction *sums;     /* that are ready for their node */
    const pt_instruction *exchange; /* likewise, a reduce-scatter */
    int owed_end;                   /* after the node whose all-gather is due; or 0 */
    int loss_steps;                 /* three for each chunk of sliced logits */
} visit;

typedef struct {
    int filled, summed, closed;   /* micro-batches, or in pieces a tied one's uses */
    int rounds;                   /* of its sum, so far */
    int uses_left, copies;        /* of a tied one: visits of backward, and other stages that have it */
    int arrived, added, returned; /* of those stages' gradients; a copy counts its send as an arrival */
    bool is_open, is_reducing, has_tokens, is_updated, is_shared, is_rounded;
    bool is_in_flight, is_unsharded, is_dequantised;
} bucket_state;

typedef struct {
    const pt_step_program *step;
    const pt_layout *layout;
    const pt_program *program;
    int stage;

    uint8_t *nodes; /* a node_state for each micro-batch and node */
    visit *visits;
    bucket_state *buckets;
    const pt_instruction **pending; /* by group */
    bool has_replicated_sums, is_measured, has_begun_update;
    int offloaded; /* buckets whose gradients have started down */
    int norm_sums;
    int matrix_steps; /* the momentum, and three for each round */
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

/* Only all replicas' rows may be added to a sum. */
static bool fill_tied_bucket(inspection *check, int node) {
    if (pt_flat_params_tied_bucket(&check->program->flat, node) < 0)
        return true;
    bucket_state *bucket = &check->buckets[pt_flat_params_tied_bucket(&check->program->flat, node)];
    bucket->uses_left--;
    if (check->layout->pieces > 0)
        return bucket->is_open && bucket->filled++ == bucket->closed;
    return !bucket->is_reducing && bucket->has_tokens == (bucket->summed > 0);
}

static bool fill_bucket(inspection *check, const pt_instruction *instruction) {
    const pt_flat_params *flat = &check->program->flat;
    int index = flat->places[instruction->first_node].bucket;
    bool has_filled_tie = fill_tied_bucket(check, instruction->first_node);
    if (index < 0)
        return has_filled_tie;
    bucket_state *bucket = &check->buckets[index];
    bool is_in_turn = bucket->filled == instruction->micro_batch;
    bucket->filled += instruction->first_node == flat->buckets[index].first_node;
    return has_filled_tie && is_in_turn && bucket->is_open == pt_step_program_opens(check->step, flat, index);
}

/* Over the micro-batches, the replicas and the copies. */
static bool is_summed(const inspection *check, int index) {
    const pt_flat_params *flat = &check->program->flat;
    const bucket_state *bucket = &check->buckets[index];
    int all = check->layout->micro_batches;
    if (pt_step_program_opens(check->step, flat, index))
        return flat->buckets[index].tie < 0 ? bucket->closed == all : bucket->added == 1;
    bool is_filled = flat->buckets[index].tie < 0 ? bucket->filled == all
                                                  : bucket->uses_left == 0 && bucket->added == bucket->copies;
    return is_filled && (check->layout->mesh.replicas == 1 || bucket->summed == all);
}

/* And over the slices. */
static bool is_final(const inspection *check, int index) {
    return is_summed(check, index) && check->has_replicated_sums == (check->layout->slices > 1);
}

static bool is_complete(const inspection *check, int index) {
    const bucket_state *bucket = &check->buckets[index];
    return pt_flat_params_is_copy(&check->program->flat, index)
               ? bucket->returned == 1
               : is_final(check, index) && bucket->returned == bucket->copies;
}

/* A copy's stage sends, and receives the sum; the original's does the reverse for each copy. */
static bool check_tied(const inspection *check, const pt_instruction *transfer) {
    bool sends = transfer->operation == PT_SEND;
    if (pt_flat_params_is_copy(&check->program->flat, transfer->bucket))
        return sends ? check->bucket->uses_left == 0 && !check->bucket->is_open : check->bucket->arrived == 1;
    return !sends || is_final(check, transfer->bucket);
}

static bool has_weights(const inspection *check, const pt_instruction *instruction, int node) {
    const pt_flat_params *flat = &check->program->flat;
    for (int i = 0; i < check->step->graph->nodes[node].parameter_count; i++) {
        int index = flat->places[node].buckets[i];
        const bucket_state *bucket = &check->buckets[index];
        if (pt_flat_params_is_packed(flat, index) &&
            pt_instruction_reads_weights(instruction, check->step->graph, node) &&
            !(flat->buckets[index].source == PT_NF4_BLOCKS ? bucket->is_dequantised : bucket->is_unsharded))
            return false;
    }
    return true;
}

/* Whether each of an instruction's nodes has its weights, and what collectives among the slices must bring
 * it. */
static bool has_operands(const inspection *check, const pt_instruction *instruction) {
    visit *visit = check->visit;
    bool goes_back = instruction->operation == PT_BACKWARD_INPUT;
    for (int index = instruction->first_node; index < instruction->end_node; index++) {
        const pt_node *node = &check->step->graph->nodes[index];
        if (visit->owed_end > 0 || !has_weights(check, instruction, index))
            return false;
        if (!pt_node_exchanges(node) || index + 1 == instruction->segment_end)
            continue;
        const pt_instruction *exchange = visit->exchange;
        if (!pt_node_exchanges_first(node, goes_back))
            visit->owed_end = index + 1;
        else if (!exchange || exchange->first_node != index || exchange->gradients != goes_back)
            return false;
        visit->exchange = NULL;
    }
    return true;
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
    for (int bucket = 0; bucket < check->program->flat.trained_count; bucket++)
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
    bucket_state *bucket = &check->buckets[transfer->bucket];
    pt_operation operation = transfer->operation;
    if (transfer->tied)
        ++*(pt_flat_params_is_copy(&check->program->flat, transfer->bucket) == (operation == PT_SEND)
                ? &bucket->arrived
                : &bucket->returned);
    else if (operation == PT_RECEIVE || operation == PT_SCATTER)
        *(transfer->gradients ? &visit->has_gradients : &visit->has_values) = true;
    if (operation == PT_REDUCE_GRADS && ++bucket->rounds == pt_step_program_rounds(check->step)) {
        bucket->summed = check->layout->pieces > 0 ? bucket->filled : transfer->micro_batch + 1;
        bucket->rounds = 0;
    }
    if (operation == PT_GATHER_TOKENS)
        check->buckets[pt_flat_params_tied_bucket(&check->program->flat, 0)].has_tokens = true;
    bucket->is_reducing &= operation != PT_REDUCE_GRADS;
    bucket->is_in_flight &= operation != PT_ALL_GATHER_PARAMS && operation != PT_UNSHARD;
    bucket->is_unsharded |= operation == PT_UNSHARD;
    visit->sums = operation == PT_REDUCE_BN_STATS ? transfer : visit->sums;
    visit->exchange = operation == PT_REDUCE_SCATTER ? transfer : visit->exchange;
    visit->owed_end *= operation != PT_ALL_GATHER;
    visit->loss_steps += operation == PT_GATHER_SUMMARIES;
    visit->is_gathered |= operation == PT_GATHER || operation == PT_GATHER_OUTPUTS;
    check->has_replicated_sums |= operation == PT_REDUCE_REPLICATED;
    check->norm_sums += operation == PT_REDUCE_NORM;
    check->matrix_steps += operation == PT_GATHER_MATRICES || operation == PT_SCATTER_MATRICES;
    return true;
}

static bool has_new_weights(const inspection *check, int index) {
    const bucket_state *bucket = &check->buckets[index];
    bool is_shared =
        check->layout->sharding != PT_SHARD_NONE && !pt_flat_params_is_packed(&check->program->flat, index);
    return is_shared ? bucket->is_shared && !bucket->is_in_flight : bucket->is_updated;
}

static int count_norm_sums(const pt_layout *layout) {
    int count = 0;
    for (pt_mesh_dim dim = 0; dim < PT_MESH_DIMS; dim++)
        count += pt_layout_reduces_norm_over(layout, dim);
    return count;
}

/* Each of these says whether an instruction may run, and notes what it changes. */
static bool check_nothing(inspection *check, const pt_instruction *instruction) {
    return true;
}

static bool check_outputs(inspection *check, const pt_instruction *instruction) {
    pt_range chunk = check->program->flat.portion.chunks[instruction->chunk];
    return check->visit->owed_end == 0 &&
           check->next_node >= pt_min(chunk.first + chunk.count, pt_step_program_head(check->step));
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

static bool can_run_head(inspection *check, const pt_instruction *instruction) {
    return check->visit->is_loaded && check->visit->has_values && check_outputs(check, instruction) &&
           has_operands(check, instruction);
}

static bool check_logits(inspection *check, const pt_instruction *instruction) {
    return can_run_head(check, instruction) && check->visit->loss_steps++ == 3 * instruction->loss_chunk;
}

static bool check_summaries(inspection *check, const pt_instruction *instruction) {
    return check->visit->loss_steps % 3 == 1;
}

static bool check_linear_loss(inspection *check, const pt_instruction *instruction) {
    if (!can_run_head(check, instruction) || (pt_graph_slices_classes(check->step->graph) &&
                                              check->visit->loss_steps++ != 3 * instruction->loss_chunk + 2))
        return false;
    return instruction->loss_chunk + 1 < check->layout->loss_chunks ||
           (move_nodes(check, instruction, UNTOUCHED, WEIGHT_DONE) &&
            (!pt_step_program_trains(check->step) || fill_bucket(check, instruction)));
}

static bool check_exchange(inspection *check, const pt_instruction *instruction) {
    int node = instruction->first_node;
    if (instruction->operation == PT_ALL_GATHER)
        return check->visit->owed_end == node + 1;
    if (instruction->gradients)
        return has_come_back_to(check, instruction, node + 1);
    return check->visit->has_values &&
           (node == check->next_node || nodes_of(check, instruction->micro_batch)[node] == FORGOTTEN);
}

static bool check_forward(inspection *check, const pt_instruction *instruction) {
    check->visit->forward_count += instruction->end_node - instruction->first_node;
    return check->visit->has_values && use_sums(check, instruction) && has_operands(check, instruction) &&
           instruction->first_node == check->next_node &&
           instruction->forgets == (instruction->end_node <= check->visit->kept_end) &&
           move_nodes(check, instruction, UNTOUCHED, instruction->forgets ? FORGOTTEN : SAVED);
}

static bool check_recompute(inspection *check, const pt_instruction *instruction) {
    bool is_in_turn = instruction->first_node == instruction->segment_first ||
                      nodes_of(check, instruction->micro_batch)[instruction->first_node - 1] == SAVED;
    return is_in_turn && check_outputs(check, instruction) && has_operands(check, instruction) &&
           move_nodes(check, instruction, FORGOTTEN, SAVED);
}

static bool check_loss(inspection *check, const pt_instruction *instruction) {
    visit *visit = check->visit;
    bool has_primary = pt_layout_has_primary(check->layout);
    visit->has_gradients |= !has_primary;
    return allow(visit->is_loaded && check_outputs(check, instruction) &&
                     visit->is_gathered == (has_primary || pt_graph_slices_classes(check->step->graph)),
                 &visit->has_loss);
}

static bool check_input_grad(inspection *check, const pt_instruction *instruction) {
    return has_come_back_to(check, instruction, instruction->end_node) && use_sums(check, instruction) &&
           has_operands(check, instruction) && move_nodes(check, instruction, SAVED, INPUT_DONE);
}

static bool check_weight_grad(inspection *check, const pt_instruction *instruction) {
    return check->visit->owed_end == 0 && move_nodes(check, instruction, INPUT_DONE, WEIGHT_DONE) &&
           fill_bucket(check, instruction);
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
    const bucket_state *bucket = check->bucket;
    int tie = check->program->flat.buckets[instruction->bucket].tie;
    bool is_filled = tie < 0 ? bucket->filled == instruction->micro_batch + 1
                     : check->layout->pieces > 0
                         ? bucket->filled == bucket->closed + 1
                         : bucket->uses_left == (tie == 0 && check->layout->gathers_embedding) &&
                               bucket->added == bucket->copies;
    return allow(is_filled && instruction->round == bucket->rounds, &check->bucket->is_reducing);
}

static bool check_gather_tokens(inspection *check, const pt_instruction *instruction) {
    return nodes_of(check, instruction->micro_batch)[0] == INPUT_DONE;
}

static bool check_replicated(inspection *check, const pt_instruction *instruction) {
    for (int bucket = 0; bucket < check->program->flat.trained_count; bucket++)
        if (!pt_flat_params_is_copy(&check->program->flat, bucket) && !is_summed(check, bucket))
            return false;
    return !check->has_replicated_sums;
}

static bool check_close_bucket(inspection *check, const pt_instruction *instruction) {
    check->bucket->is_open = false;
    return ++check->bucket->closed ==
           (check->layout->mesh.replicas > 1 ? check->bucket->summed : check->bucket->filled);
}

static bool check_add_tied(inspection *check, const pt_instruction *instruction) {
    bucket_state *bucket = check->bucket;
    bucket->added++;
    return bucket->uses_left == 0 && !bucket->is_open &&
           bucket->arrived == (check->layout->pieces > 0 ? bucket->copies : bucket->added);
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

static bool check_momentum(inspection *check, const pt_instruction *instruction) {
    return check->has_begun_update && check->matrix_steps++ == 0;
}

static bool check_matrices(inspection *check, const pt_instruction *instruction) {
    int step = instruction->operation == PT_GATHER_MATRICES ? 1
               : instruction->operation == PT_ORTHOGONALISE ? 2
                                                            : 3;
    bool is_in_turn = check->matrix_steps == 3 * instruction->round + step;
    check->matrix_steps += instruction->operation == PT_ORTHOGONALISE;
    return is_in_turn;
}

static bool has_directions(const inspection *check) {
    int rounds = check->program->owners.rounds;
    return check->has_begun_update && check->matrix_steps == 3 * rounds + (rounds > 0);
}

static bool check_update(inspection *check, const pt_instruction *instruction) {
    for (int i = instruction->bucket; i < instruction->bucket + instruction->bucket_count; i++)
        if (!allow(is_complete(check, i) && !check->buckets[i].is_updated, &check->buckets[i].is_updated))
            return false;
    return has_directions(check);
}

static bool check_offload(inspection *check, const pt_instruction *instruction) {
    return has_directions(check) && check->offloaded++ == 0;
}

static bool check_host_update(inspection *check, const pt_instruction *instruction) {
    return check->offloaded++ == instruction->bucket + 1 && check_update(check, instruction);
}

static bool check_unshard(inspection *check, const pt_instruction *instruction) {
    bucket_state *bucket = check->bucket;
    return allow(!bucket->is_in_flight && !bucket->is_unsharded && !bucket->is_updated,
                 &bucket->is_in_flight);
}

static bool check_dequantise(inspection *check, const pt_instruction *instruction) {
    bucket_state *bucket = check->bucket;
    return allow(!bucket->is_dequantised &&
                     bucket->is_unsharded == (check->layout->sharding == PT_SHARD_WEIGHTS),
                 &bucket->is_dequantised);
}

static bool check_free_params(inspection *check, const pt_instruction *instruction) {
    bool was_there = check->bucket->is_unsharded || check->bucket->is_dequantised;
    check->bucket->is_unsharded = check->bucket->is_dequantised = false;
    return was_there;
}

static bool check_all_gather(inspection *check, const pt_instruction *instruction) {
    check->bucket->is_in_flight = true;
    return allow(check->bucket->is_updated, &check->bucket->is_shared);
}

static bool check_cast_params(inspection *check, const pt_instruction *instruction) {
    return allow(has_new_weights(check, instruction->bucket), &check->bucket->is_rounded);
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
    return instruction->tied ? check_tied(check, instruction)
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
    for (int bucket = 0; bucket < flat->bucket_count; bucket++)
        if (check->buckets[bucket].is_unsharded || check->buckets[bucket].is_dequantised)
            return PT_FAIL("bucket %d is never freed", bucket);
    bool update_casts =
        graph->type == PT_F32 || (check->layout->sharding == PT_SHARD_NONE && !check->layout->offloads);
    for (int bucket = 0; bucket < flat->trained_count && trains; bucket++)
        if (!has_new_weights(check, bucket) ||
            check->buckets[bucket].is_rounded != (!update_casts && flat->buckets[bucket].source == PT_FLOATS))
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
        if (pt_flat_params_tied_bucket(&check->program->flat, node) >= 0) {
            bucket_state *bucket = &check->buckets[pt_flat_params_tied_bucket(&check->program->flat, node)];
            bucket->uses_left += micro_batches;
            for (int stage = 0;
                 stage < check->step->stage_count && check->step->graph->nodes[node].tie == node; stage++)
                bucket->copies += pt_step_program_copies_tie(check->step, stage, node);
        }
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
