#include "parallel/program/simulate.h"

#include <math.h>

/* One stage's compute and its bulk queue, each at an instruction and a time. */
typedef struct {
    const pt_program *program;
    pt_span *spans;
    int next, link; /* `link` is the oldest unfinished transfer, or `next` if there is none */
    double clock, link_clock;
    double queue_clocks[PT_QUEUES]; /* of the others, whose transfers stay within the stage */
    int *posters;                   /* the instruction of each group */
} walker;

typedef struct {
    const pt_step_program *step;
    pt_simulated_costs costs;
    walker *walkers;
    bool has_moved;
} simulation;

static double cost_of(const simulation *simulation, const walker *walker, const pt_instruction *instruction) {
    return simulation->costs.of ? simulation->costs.of(simulation->costs.context,
                                                       (int)(walker - simulation->walkers), instruction)
                                : 0;
}

static bool is_bulk(const pt_instruction *instruction) {
    return pt_instruction_is_transfer(instruction) && pt_instruction_queue(instruction) == PT_QUEUE_BULK;
}

/* The transfer at which a stage waits for its peers, or NULL. */
static const pt_instruction *head_of(walker *walker) {
    const pt_instruction *instructions = walker->program->instructions;
    while (walker->link < walker->next && !is_bulk(&instructions[walker->link]))
        walker->link++;
    return walker->link < walker->next ? &instructions[walker->link] : NULL;
}

static void compute(simulation *simulation, walker *walker) {
    for (; walker->next < walker->program->count; walker->next++) {
        const pt_instruction *instruction = &walker->program->instructions[walker->next];
        if (simulation->costs.transfers_block && head_of(walker))
            return;
        double start =
            simulation->costs.transfers_block ? fmax(walker->clock, walker->link_clock) : walker->clock;
        if (instruction->operation == PT_WAIT) {
            int poster = walker->posters[instruction->group];
            if (is_bulk(&walker->program->instructions[poster]) && walker->link <= poster)
                return;
            walker->clock = fmax(start, walker->spans[poster].end);
            if (simulation->costs.overhead)
                walker->clock +=
                    simulation->costs.overhead(simulation->costs.context, (int)(walker - simulation->walkers),
                                               &walker->program->instructions[poster]);
        } else if (pt_instruction_is_transfer(instruction)) {
            walker->posters[instruction->group] = walker->next;
            walker->clock = start;
        } else {
            walker->clock = start + cost_of(simulation, walker, instruction);
        }
        walker->spans[walker->next] = (pt_span){start, walker->clock};
        if (pt_instruction_is_transfer(instruction) && !is_bulk(instruction)) {
            double *clock = &walker->queue_clocks[pt_instruction_queue(instruction)];
            start = fmax(start, *clock);
            walker->spans[walker->next] =
                (pt_span){start, *clock = start + cost_of(simulation, walker, instruction)};
        }
        simulation->has_moved = true;
    }
}

static double ready_time(const walker *walker) {
    return fmax(walker->link_clock, walker->spans[walker->link].start);
}

static void transfer(simulation *simulation, walker *walker, double start) {
    walker->link_clock = start + cost_of(simulation, walker, head_of(walker));
    walker->spans[walker->link++] = (pt_span){start, walker->link_clock};
    simulation->has_moved = true;
}

/* The tied weight, or the cut, whose tensors travel. */
static int cargo_of(const pt_step_program *step, int stage, const pt_instruction *transfer) {
    return transfer->tied ? step->stages[stage].flat.buckets[transfer->bucket].tie
                          : pt_instruction_cut(transfer, step->layout, stage);
}

static pt_status meet_receiver(simulation *simulation, int stage, const pt_instruction *send) {
    walker *sender = &simulation->walkers[stage], *receiver = &simulation->walkers[send->peer];
    const pt_instruction *receive = head_of(receiver);
    if (!receive || receive->operation != PT_RECEIVE || receive->peer != stage)
        return PT_OK;
    if (receive->micro_batch != send->micro_batch)
        return PT_FAIL("stage %d sends micro-batch %d where stage %d expects %d", stage, send->micro_batch,
                       send->peer, receive->micro_batch);
    if (receive->gradients != send->gradients || receive->tied != send->tied ||
        cargo_of(simulation->step, send->peer, receive) != cargo_of(simulation->step, stage, send))
        return PT_FAIL("stage %d sends other tensors than stage %d expects", stage, send->peer);
    double start = fmax(ready_time(sender), ready_time(receiver));
    transfer(simulation, sender, start);
    transfer(simulation, receiver, start);
    return PT_OK;
}

static bool involves_every_stage(const pt_instruction *instruction) {
    return instruction && instruction->operation == PT_REDUCE_NORM && instruction->dim == PT_MESH_PIPELINE;
}

static void meet_every_stage(simulation *simulation) {
    walker *end = simulation->walkers + simulation->step->stage_count;
    double start = 0;
    for (walker *walker = simulation->walkers; walker < end; walker++) {
        if (!involves_every_stage(head_of(walker)))
            return;
        start = fmax(start, ready_time(walker));
    }
    for (walker *walker = simulation->walkers; walker < end; walker++)
        transfer(simulation, walker, start);
}

static pt_status advance(simulation *simulation, int stage) {
    walker *walker = &simulation->walkers[stage];
    compute(simulation, walker);
    const pt_instruction *head = head_of(walker);
    if (!head || head->operation == PT_RECEIVE)
        return PT_OK;
    if (head->operation == PT_SEND)
        return meet_receiver(simulation, stage, head);
    if (involves_every_stage(head))
        meet_every_stage(simulation);
    else
        transfer(simulation, walker, ready_time(walker));
    return PT_OK;
}

static pt_status run(simulation *simulation, pt_timeline *timeline) {
    for (int stage = 0; stage < timeline->stage_count; stage++) {
        const pt_program *program = &simulation->step->stages[stage];
        PT_NEW(timeline->spans[stage], program->count);
        simulation->walkers[stage] = (walker){.program = program, .spans = timeline->spans[stage]};
        PT_NEW(simulation->walkers[stage].posters, program->group_count);
    }
    do {
        simulation->has_moved = false;
        for (int stage = 0; stage < timeline->stage_count; stage++)
            PT_TRY(advance(simulation, stage));
    } while (simulation->has_moved);
    for (int stage = 0; stage < timeline->stage_count; stage++) {
        walker *walker = &simulation->walkers[stage];
        if (head_of(walker))
            return PT_FAIL("stage %d waits for ever at instruction %d", stage, walker->link);
        timeline->length = fmax(timeline->length, fmax(walker->clock, walker->link_clock));
    }
    return PT_OK;
}

pt_status pt_simulate(pt_timeline *timeline, const pt_step_program *step, pt_simulated_costs costs) {
    *timeline = (pt_timeline){0};
    PT_NEW(timeline->spans, step->stage_count);
    timeline->stage_count = step->stage_count;
    simulation simulation = {.step = step, .costs = costs};
    PT_NEW(simulation.walkers, step->stage_count);
    pt_status status = run(&simulation, timeline);
    for (int stage = 0; stage < step->stage_count; stage++)
        free(simulation.walkers[stage].posters);
    free(simulation.walkers);
    return status;
}

void pt_timeline_destroy(pt_timeline *timeline) {
    for (int stage = 0; stage < timeline->stage_count; stage++)
        free(timeline->spans[stage]);
    free(timeline->spans);
    *timeline = (pt_timeline){0};
}
