#include "parallel/program/program.h"

#include "parallel/layout/pieces.h"

pt_status pt_program_emit(pt_program *program, pt_instruction instruction) {
    PT_GROW(program->instructions, program->count);
    program->instructions[program->count++] = instruction;
    return PT_OK;
}

pt_status pt_program_post(pt_program *program, pt_instruction transfer, int *group) {
    *group = transfer.group = program->group_count++;
    return pt_program_emit(program, transfer);
}

pt_status pt_program_wait(pt_program *program, int *group) {
    pt_instruction wait = {PT_WAIT, .group = *group};
    *group = PT_NO_GROUP;
    return wait.group == PT_NO_GROUP ? PT_OK : pt_program_emit(program, wait);
}

pt_status pt_program_post_and_wait(pt_program *program, pt_instruction transfer) {
    int group;
    PT_TRY(pt_program_post(program, transfer, &group));
    return pt_program_wait(program, &group);
}

pt_status pt_groups_new(int **groups, int count) {
    PT_NEW(*groups, count);
    for (int i = 0; i < count; i++)
        (*groups)[i] = PT_NO_GROUP;
    return PT_OK;
}

bool pt_layout_reduces_norm_over(const pt_layout *layout, pt_mesh_dim dim) {
    return dim == PT_MESH_DATA ? layout->sharding != PT_SHARD_NONE
                               : (dim == PT_MESH_TENSOR ? layout->slices : layout->mesh.stages) > 1;
}

bool pt_layout_reduces_norm(const pt_layout *layout) {
    return layout->sharding != PT_SHARD_NONE || layout->slices * layout->mesh.stages > 1;
}

bool pt_step_program_trains(const pt_step_program *step) {
    return step->kind == PT_TRAIN;
}

bool pt_step_program_opens(const pt_step_program *step, const pt_flat_params *flat, int bucket) {
    return step->layout->pieces > 0 || pt_flat_params_is_transient(flat, bucket);
}

int pt_step_program_rounds(const pt_step_program *step) {
    return step->layout->pieces > 0 ? pt_layout_count_rounds(step->layout) : step->layout->mesh.replicas > 1;
}

int pt_step_program_head(const pt_step_program *step) {
    bool stores_outputs =
        step->kind == PT_PREDICT || (step->kind == PT_EVALUATE && step->graph->shows_outputs);
    return step->graph->node_count -
           (step->graph->has_fused_loss && !stores_outputs && !pt_layout_has_primary(step->layout));
}

bool pt_step_program_copies_tie(const pt_step_program *step, int stage, int tie) {
    pt_portion portion = pt_layout_portion(step->layout, stage, 0);
    return pt_portion_find_tie(&portion, step->graph, tie) > tie;
}

void pt_step_program_destroy(pt_step_program *step) {
    for (int stage = 0; stage < step->stage_count; stage++) {
        free(step->stages[stage].instructions);
        free(step->stages[stage].owners.items);
        pt_flat_params_destroy(&step->stages[stage].flat);
    }
    free(step->stages);
    *step = (pt_step_program){0};
}

void pt_programs_destroy(pt_programs *programs) {
    pt_step_program_destroy(&programs->training);
    pt_step_program_destroy(&programs->inference);
}

static void mark_round(const pt_layout *layout, pt_round round, int rank, bool *peers) {
    int replica = pt_mesh_replica(layout->mesh, rank);
    for (int member = 0; member < pt_max(round.size, 2); member++) {
        int other = round.size > 1
                        ? pt_round_member(round, replica, member)
                        : (member == 0 ? pt_layout_shard_owner : pt_layout_shard_holder)(layout, replica);
        peers[pt_mesh_rank(layout->mesh, pt_mesh_stage(layout->mesh, rank), other,
                           pt_mesh_slice(layout->mesh, rank))] |= other != replica;
    }
}

static void mark_peers(const pt_step_program *step, int rank, bool *peers) {
    pt_mesh mesh = step->layout->mesh;
    int stage = pt_mesh_stage(mesh, rank), replica = pt_mesh_replica(mesh, rank);
    for (int slice = 0; slice < mesh.slices && step->layout->pieces > 0; slice++)
        peers[pt_mesh_rank(mesh, stage, replica, slice)] |= slice != pt_mesh_slice(mesh, rank);
    const pt_program *program = &step->stages[stage];
    pt_matrix_owners_mark_peers(&program->owners, step->layout, &program->flat, rank, peers);
    for (const pt_instruction *next = program->instructions; next < program->instructions + program->count;
         next++) {
        if (next->operation == PT_SEND || next->operation == PT_RECEIVE)
            peers[pt_mesh_rank(mesh, next->peer, replica, pt_mesh_slice(mesh, rank))] = true;
        if (next->operation == PT_REDUCE_GRADS && step->layout->pieces > 0)
            mark_round(step->layout, pt_layout_round(step->layout, next->round), rank, peers);
        if (next->operation == PT_SCATTER || next->operation == PT_GATHER)
            for (int other = 0; other < mesh.replicas; other++)
                peers[pt_mesh_rank(mesh, stage, other, 0)] |= (replica == 0) != (other == 0);
    }
}

void pt_programs_mark_peers(const pt_programs *programs, int rank, bool *peers) {
    mark_peers(&programs->inference, rank, peers);
    if (programs->training.stages)
        mark_peers(&programs->training, rank, peers);
}

bool pt_instruction_is_transfer(const pt_instruction *instruction) {
    return instruction->operation > PT_WAIT;
}

bool pt_programs_need_urgent_queue(const pt_programs *programs) {
    const pt_step_program *step = programs->training.stages ? &programs->training : &programs->inference;
    return step->layout->sharding == PT_SHARD_WEIGHTS ||
           (pt_step_program_trains(step) && pt_graph_takes_sums(step->graph));
}

pt_queue pt_instruction_queue(const pt_instruction *transfer) {
    if (transfer->dim == PT_MESH_TENSOR)
        return PT_QUEUE_TENSOR;
    return transfer->operation == PT_REDUCE_BN_STATS || transfer->operation == PT_UNSHARD ? PT_QUEUE_URGENT
                                                                                          : PT_QUEUE_BULK;
}

pt_range pt_instruction_tied_elements(const pt_instruction *transfer, const pt_flat_params *flat) {
    bool is_return = pt_flat_params_is_copy(flat, transfer->bucket) == (transfer->operation == PT_RECEIVE);
    return is_return ? pt_flat_params_shard(flat, transfer->bucket)
                     : (pt_range){0, flat->buckets[transfer->bucket].count};
}

bool pt_instruction_reads_weights(const pt_instruction *instruction, const pt_graph *graph, int node) {
    pt_operation operation = instruction->operation;
    if (operation == PT_RECOMPUTE && node + 1 == instruction->segment_end) /* which only saves its inputs */
        return graph->nodes[node].aux_bytes > 0 || (pt_graph_saves(graph, node) & PT_SAVES_OUTPUT);
    return operation == PT_FORWARD || operation == PT_RECOMPUTE || operation == PT_LOGITS ||
           operation == PT_LINEAR_LOSS ||
           (operation == PT_BACKWARD_INPUT && pt_graph_passes_gradient(graph, node));
}

int pt_instruction_cut(const pt_instruction *instruction, const pt_layout *layout, int stage) {
    bool is_at_end = (instruction->operation != PT_RECEIVE) != instruction->gradients;
    return layout->cuts[pt_layout_part(layout, stage, instruction->chunk) + is_at_end];
}

#define ROW(name, on, ...) [PT_##name] = {#name, on},

static const struct {
    const char *name;
    enum { STEP, PASS, BUCKET } on;
} instructions[] = {[PT_WAIT] = {"WAIT", STEP},
                    PT_FOR_EACH_COMPUTE_INSTRUCTION(ROW) PT_FOR_EACH_TRANSFER_INSTRUCTION(ROW)};

pt_phrase pt_instruction_text(const pt_instruction *instruction, const pt_step_program *step) {
    pt_operation operation = instruction->operation;
    const pt_node *nodes = step->graph->nodes;
    pt_phrase text = pt_phrase_of("%-17s", instructions[operation].name);
    if (operation >= PT_WAIT)
        pt_phrase_append(&text, " group=%d", instruction->group);
    if (instruction->bucket_count > 1)
        pt_phrase_append(&text, " all buckets");
    else if (instruction->tied || instructions[operation].on == BUCKET)
        pt_phrase_append(&text, " bucket=%d", instruction->bucket);
    else if (instructions[operation].on == PASS)
        pt_phrase_append(&text, " micro_batch=%d%s", instruction->micro_batch,
                         step->layout->chunks > 1 ? pt_phrase_of(" chunk=%d", instruction->chunk).text : "");
    if (step->layout->loss_chunks > 1 && (operation == PT_LOGITS || operation == PT_LINEAR_LOSS))
        pt_phrase_append(&text, " loss_chunk=%d", instruction->loss_chunk);
    if ((operation == PT_REDUCE_GRADS && pt_step_program_rounds(step) > 1) || operation == PT_ORTHOGONALISE)
        pt_phrase_append(&text, " round=%d", instruction->round);
    if (operation == PT_SEND || operation == PT_RECEIVE)
        pt_phrase_append(&text, " stage=%d", instruction->peer);
    if (instruction->end_node > instruction->first_node)
        pt_phrase_append(&text, " %s", nodes[instruction->first_node].name);
    if (instruction->end_node > instruction->first_node + 1)
        pt_phrase_append(&text, " to %s", nodes[instruction->end_node - 1].name);
    pt_phrase_append(&text, "%s", instruction->gradients ? " gradients" : "");
    return text;
}
