/* Checks a step's programs without running them. Replicas run the same program, so their sums always meet,
 * and one pipeline stands for all. */
#include "parallel/program.h"

/* The last instruction before `end` that has this operation and micro-batch, and this peer if it is a
 * transfer; or -1. */
static int find_before(const pt_program *program, int end, pt_operation operation, int micro_batch,
                       int peer) {
    for (int index = end - 1; index >= 0; index--) {
        const pt_instruction *candidate = &program->instructions[index];
        if (candidate->operation == operation && candidate->micro_batch == micro_batch &&
            (!pt_instruction_is_transfer(candidate) || candidate->peer == peer))
            return index;
    }
    return -1;
}

/* Where things stand in one program, as instruction numbers; -1 for nowhere. */
typedef struct {
    int posted, awaited;
} group_places;

static pt_status locate_groups(const pt_program *program, group_places *groups) {
    for (int group = 0; group < program->group_count; group++)
        groups[group] = (group_places){-1, -1};
    for (int index = 0; index < program->count; index++) {
        const pt_instruction *instruction = &program->instructions[index];
        bool waits = instruction->operation == PT_WAIT;
        if (!waits && !pt_instruction_is_transfer(instruction))
            continue;
        if (instruction->group < 0 || instruction->group >= program->group_count)
            return PT_FAIL("instruction %d names a group that doesn't exist", index);
        group_places *places = &groups[instruction->group];
        if (waits ? places->posted < 0 || places->awaited >= 0 : places->posted >= 0)
            return PT_FAIL("instruction %d: group %d must be posted once, then waited for once", index,
                           instruction->group);
        *(waits ? &places->awaited : &places->posted) = index;
        if (!waits)
            index = pt_program_group_end(program, index) - 1;
    }
    for (int group = 0; group < program->group_count; group++)
        if (groups[group].posted >= 0 && groups[group].awaited < 0)
            return PT_FAIL("group %d is never waited for", group);
    return PT_OK;
}

static bool has_arrived(const pt_program *program, const group_places *groups, int index, int peer) {
    int receive = find_before(program, index, PT_RECEIVE, program->instructions[index].micro_batch, peer);
    return receive >= 0 && groups[program->instructions[receive].group].awaited < index;
}

/* Whether gradients that are summed at all have been summed before instruction `index`. A bucket of -1 means
 * each. */
static bool is_reduced(const pt_program *program, const group_places *groups, int index,
                       pt_operation reduction, int bucket) {
    for (const pt_instruction *other = program->instructions; other < program->instructions + program->count;
         other++)
        if (other->operation == reduction && (bucket < 0 || other->bucket == bucket) &&
            groups[other->group].awaited > index)
            return false;
    return true;
}

static bool has_its_inputs(const pt_step_program *step, int stage, const group_places *groups, int index) {
    const pt_program *program = &step->stages[stage];
    const pt_instruction *instruction = &program->instructions[index];
    int micro_batch = instruction->micro_batch;
    bool is_last = stage == step->stage_count - 1;
    switch (instruction->operation) {
    case PT_FORWARD:
        return stage == 0 ? find_before(program, index, PT_LOAD, micro_batch, 0) >= 0
                          : has_arrived(program, groups, index, stage - 1);
    case PT_LOSS:
        return find_before(program, index, PT_LOAD, micro_batch, 0) >= 0 &&
               find_before(program, index, PT_FORWARD, micro_batch, 0) >= 0;
    case PT_BACKWARD_INPUT:
        if (index > 0 && instruction[-1].micro_batch == micro_batch &&
            (instruction[-1].operation == PT_BACKWARD_INPUT ||
             instruction[-1].operation == PT_BACKWARD_WEIGHT))
            return true; /* it goes on from work that was checked */
        return is_last ? find_before(program, index, PT_LOSS, micro_batch, 0) >= 0
                       : has_arrived(program, groups, index, stage + 1);
    case PT_BACKWARD_WEIGHT:
        return find_before(program, index, PT_BACKWARD_INPUT, micro_batch, 0) >= 0;
    case PT_SEND:
        if (!pt_instruction_carries_gradients(instruction, stage))
            return find_before(program, index, PT_FORWARD, micro_batch, 0) >= 0;
        /* A stage of frozen layers may only hand a skip connection's gradient on. */
        return find_before(program, index, PT_BACKWARD_INPUT, micro_batch, 0) >= 0 ||
               has_arrived(program, groups, index, stage + 1);
    case PT_MEASURE_NORM:
        return is_reduced(program, groups, index, PT_REDUCE, -1);
    case PT_BEGIN_UPDATE:
        return is_reduced(program, groups, index, PT_REDUCE_NORM, -1);
    case PT_UPDATE:
        return is_reduced(program, groups, index, PT_REDUCE, instruction->bucket);
    default:
        return true;
    }
}

static pt_status check_order(const pt_step_program *step, int stage) {
    const pt_program *program = &step->stages[stage];
    group_places *groups;
    PT_NEW(groups, program->group_count);
    pt_status status = locate_groups(program, groups);
    for (int index = 0; index < program->count && status == PT_OK; index++)
        if (!has_its_inputs(step, stage, groups, index))
            status = PT_FAIL("instruction %d runs before its input is ready", index);
    free(groups);
    return status;
}

/* A stage that is played with blocking groups: it stands at one, from `first` to `end`, or at its program's
 * end. */
typedef struct {
    const pt_program *program;
    int first, end;
    bool *is_met; /* by instruction */
} walker;

static void walk_to_next_group(walker *walker) {
    const pt_program *program = walker->program;
    for (walker->first = walker->end; walker->first < program->count; walker->first++)
        if (pt_instruction_is_transfer(&program->instructions[walker->first]))
            break;
    walker->end = pt_program_group_end(program, walker->first);
}

/* The first transfer of this kind that the stage is waiting at, or -1. */
static int find_open(const walker *walker, pt_operation operation, int peer) {
    for (int index = walker->first; index < walker->end; index++) {
        const pt_instruction *instruction = &walker->program->instructions[index];
        if (!walker->is_met[index] && instruction->operation == operation &&
            (peer < 0 || instruction->peer == peer))
            return index;
    }
    return -1;
}

static pt_status meet_peers(const pt_step_program *step, walker *walkers, int stage, int index, bool *moved) {
    const pt_instruction *instruction = &step->stages[stage].instructions[index];
    int stages = step->stage_count;
    int peer = instruction->peer;
    if (instruction->operation == PT_REDUCE) {
        *moved = walkers[stage].is_met[index] = true;
    } else if (instruction->operation == PT_REDUCE_NORM) {
        for (int other = 0; other < stages; other++)
            if (find_open(&walkers[other], PT_REDUCE_NORM, -1) < 0)
                return PT_OK;
        for (int other = 0; other < stages; other++)
            *moved = walkers[other].is_met[find_open(&walkers[other], PT_REDUCE_NORM, -1)] = true;
    } else if (instruction->operation == PT_SEND && peer >= 0 && peer < stages) {
        int receive = find_open(&walkers[peer], PT_RECEIVE, stage);
        if (receive < 0)
            return PT_OK;
        int expected = step->stages[peer].instructions[receive].micro_batch;
        if (expected != instruction->micro_batch)
            return PT_FAIL("stage %d sends micro-batch %d where stage %d expects %d", stage,
                           instruction->micro_batch, peer, expected);
        *moved = walkers[stage].is_met[index] = walkers[peer].is_met[receive] = true;
    }
    return PT_OK;
}

static pt_status check_finishing(const pt_step_program *step, walker *walkers) {
    int stages = step->stage_count;
    for (int stage = 0; stage < stages; stage++) {
        walkers[stage].program = &step->stages[stage];
        PT_NEW(walkers[stage].is_met, step->stages[stage].count);
        walk_to_next_group(&walkers[stage]);
    }
    for (bool moved = true; moved;) {
        moved = false;
        for (int stage = 0; stage < stages; stage++) {
            walker *walker = &walkers[stage];
            bool all_met = walker->first < walker->end;
            for (int index = walker->first; index < walker->end; index++) {
                if (!walker->is_met[index])
                    PT_TRY(meet_peers(step, walkers, stage, index, &moved));
                all_met &= walker->is_met[index];
            }
            if (all_met)
                walk_to_next_group(walker);
            moved |= all_met;
        }
    }
    for (int stage = 0; stage < stages; stage++)
        if (walkers[stage].first < walkers[stage].end)
            return PT_FAIL("stage %d waits for ever at instruction %d", stage, walkers[stage].first);
    return PT_OK;
}

pt_status pt_step_program_check_transfers(const pt_step_program *step) {
    walker *walkers;
    PT_NEW(walkers, step->stage_count);
    pt_status status = check_finishing(step, walkers);
    for (int stage = 0; stage < step->stage_count; stage++)
        free(walkers[stage].is_met);
    free(walkers);
    return status;
}

pt_status pt_step_program_check(const pt_step_program *step) {
    for (int stage = 0; stage < step->stage_count; stage++)
        PT_TRY_AT(check_order(step, stage), "stage %d", stage);
    return pt_step_program_check_transfers(step);
}
