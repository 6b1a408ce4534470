#include "parallel/program/simulate.h"

#include <math.h>

/* One stage's two streams, each at an instruction and a time. */
typedef struct {
    const pt_program *program;
    pt_span *spans;
    int next, link; /* `link` is the oldest unfinished transfer, or `next` if there is none */
    double clock, link_clock;
    int *posters; /* the instruction of each group */
} walker;

typedef struct {
    const pt_step_program *step;
    pt_costs costs;
    walker *walkers;
    bool has_moved;
} play;

static double cost_of(const play *play, const walker *walker, const pt_instruction *instruction) {
    return play->costs.of ? play->costs.of(play->costs.context, (int)(walker - play->walkers), instruction)
                          : 0;
}

/* The transfer at which a stage waits for its peers, or NULL. */
static const pt_instruction *head_of(walker *walker) {
    const pt_instruction *instructions = walker->program->instructions;
    while (walker->link < walker->next && !pt_instruction_is_transfer(&instructions[walker->link]))
        walker->link++;
    return walker->link < walker->next ? &instructions[walker->link] : NULL;
}

static void compute(play *play, walker *walker) {
    for (; walker->next < walker->program->count; walker->next++) {
        const pt_instruction *instruction = &walker->program->instructions[walker->next];
        if (play->costs.transfers_block && head_of(walker))
            return;
        double start = play->costs.transfers_block ? fmax(walker->clock, walker->link_clock) : walker->clock;
        if (instruction->operation == PT_WAIT) {
            int poster = walker->posters[instruction->group];
            if (walker->link <= poster)
                return;
            walker->clock = fmax(start, walker->spans[poster].end);
            if (play->costs.toll)
                walker->clock += play->costs.toll(play->costs.context, (int)(walker - play->walkers),
                                                  &walker->program->instructions[poster]);
        } else if (pt_instruction_is_transfer(instruction)) {
            walker->posters[instruction->group] = walker->next;
            walker->clock = start;
        } else {
            walker->clock = start + cost_of(play, walker, instruction);
        }
        walker->spans[walker->next] = (pt_span){start, walker->clock};
        play->has_moved = true;
    }
}

static double ready_time(const walker *walker) {
    return fmax(walker->link_clock, walker->spans[walker->link].start);
}

static void transfer(play *play, walker *walker, double start) {
    walker->link_clock = start + cost_of(play, walker, head_of(walker));
    walker->spans[walker->link++] = (pt_span){start, walker->link_clock};
    play->has_moved = true;
}

/* The tied weight, or the cut, whose tensors travel. */
static int cargo_of(const pt_step_program *step, int stage, const pt_instruction *transfer) {
    return transfer->tied ? step->stages[stage].packing.buckets[transfer->bucket].tie
                          : pt_instruction_cut(transfer, step->layout, stage);
}

static pt_status meet_receiver(play *play, int stage, const pt_instruction *send) {
    walker *sender = &play->walkers[stage], *receiver = &play->walkers[send->peer];
    const pt_instruction *receive = head_of(receiver);
    if (!receive || receive->operation != PT_RECEIVE || receive->peer != stage)
        return PT_OK;
    if (receive->micro_batch != send->micro_batch)
        return PT_FAIL("stage %d sends micro-batch %d where stage %d expects %d", stage, send->micro_batch,
                       send->peer, receive->micro_batch);
    if (receive->gradients != send->gradients || receive->tied != send->tied ||
        cargo_of(play->step, send->peer, receive) != cargo_of(play->step, stage, send))
        return PT_FAIL("stage %d sends other tensors than stage %d expects", stage, send->peer);
    double start = fmax(ready_time(sender), ready_time(receiver));
    transfer(play, sender, start);
    transfer(play, receiver, start);
    return PT_OK;
}

static bool involves_every_stage(const pt_instruction *instruction) {
    return instruction && instruction->operation == PT_REDUCE_NORM && instruction->team == PT_TEAM_PIPELINE;
}

static void meet_every_stage(play *play) {
    walker *end = play->walkers + play->step->stage_count;
    double start = 0;
    for (walker *walker = play->walkers; walker < end; walker++) {
        if (!involves_every_stage(head_of(walker)))
            return;
        start = fmax(start, ready_time(walker));
    }
    for (walker *walker = play->walkers; walker < end; walker++)
        transfer(play, walker, start);
}

static pt_status advance(play *play, int stage) {
    walker *walker = &play->walkers[stage];
    compute(play, walker);
    const pt_instruction *head = head_of(walker);
    if (!head || head->operation == PT_RECEIVE)
        return PT_OK;
    if (head->operation == PT_SEND)
        return meet_receiver(play, stage, head);
    if (involves_every_stage(head))
        meet_every_stage(play);
    else
        transfer(play, walker, ready_time(walker));
    return PT_OK;
}

static pt_status play_out(play *play, pt_timeline *timeline) {
    for (int stage = 0; stage < timeline->stage_count; stage++) {
        const pt_program *program = &play->step->stages[stage];
        PT_NEW(timeline->spans[stage], program->count);
        play->walkers[stage] = (walker){.program = program, .spans = timeline->spans[stage]};
        PT_NEW(play->walkers[stage].posters, program->group_count);
    }
    do {
        play->has_moved = false;
        for (int stage = 0; stage < timeline->stage_count; stage++)
            PT_TRY(advance(play, stage));
    } while (play->has_moved);
    for (int stage = 0; stage < timeline->stage_count; stage++) {
        walker *walker = &play->walkers[stage];
        if (head_of(walker))
            return PT_FAIL("stage %d waits for ever at instruction %d", stage, walker->link);
        timeline->length = fmax(timeline->length, fmax(walker->clock, walker->link_clock));
    }
    return PT_OK;
}

pt_status pt_timeline_play(pt_timeline *timeline, const pt_step_program *step, pt_costs costs) {
    *timeline = (pt_timeline){0};
    PT_NEW(timeline->spans, step->stage_count);
    timeline->stage_count = step->stage_count;
    play play = {.step = step, .costs = costs};
    PT_NEW(play.walkers, step->stage_count);
    pt_status status = play_out(&play, timeline);
    for (int stage = 0; stage < step->stage_count; stage++)
        free(play.walkers[stage].posters);
    free(play.walkers);
    return status;
}

void pt_timeline_destroy(pt_timeline *timeline) {
    for (int stage = 0; stage < timeline->stage_count; stage++)
        free(timeline->spans[stage]);
    free(timeline->spans);
    *timeline = (pt_timeline){0};
}
