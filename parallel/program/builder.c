/* Adds the transfers to a schedule, whichever it is. The stages are simulated with nominal times, and each
 * task is written when it ends; its send and the matching receive are written at that same moment. So:
 *
 * - All transfers have one order, which every program keeps, and no wait can form a cycle.
 * - A receive stands before the task during which its data leave the sender, and overlaps that task. */
#include "parallel/program/builder.h"
#include "parallel/program/stage_builder.h"

/* A transfer and a layer's late weight gradient are so short that they only break ties. */
enum { TASK_TIME = 1 << 24, LATE_WEIGHT_TIME = 4, TRANSFER_TIME = 1 };

#define NEVER INT64_MAX

typedef struct {
    pt_stage_builder builder;
    int64_t clock;
    int64_t *arrival_times; /* by task number; 0 until the input is sent */
} stage_clock;

/* Whether a part's forward, or its backward, waits for a neighbouring part. */
static bool part_receives(const pt_step_program *step, int part, bool gradients) {
    if (part < 0 || part >= pt_layout_part_count(step->layout) - gradients)
        return false;
    return gradients ? pt_graph_gradient_crosses(step->graph, step->layout->cuts[part + 1]) : part > 0;
}

static int64_t length_of(pt_schedule schedule, pt_task_kind kind) {
    if (kind == PT_TASK_FORWARD || pt_schedules[schedule].defers_weights)
        return TASK_TIME;
    return kind == PT_TASK_BACKWARD ? 2 * TASK_TIME - LATE_WEIGHT_TIME : LATE_WEIGHT_TIME;
}

static int64_t end_of_next_task(const stage_clock *stage_clock) {
    const pt_stage_builder *builder = &stage_clock->builder;
    const pt_layout *layout = builder->step->layout;
    if (builder->next_task == builder->task_count)
        return NEVER;
    pt_task task = builder->tasks[builder->next_task];
    int64_t arrival = stage_clock->arrival_times[pt_task_number(layout, task)];
    if (arrival == 0 && part_receives(builder->step, pt_layout_part(layout, builder->stage, task.chunk),
                                      task.kind != PT_TASK_FORWARD))
        return NEVER;
    return pt_max(stage_clock->clock, arrival) + length_of(layout->schedule, task.kind);
}

static pt_status add_task(const pt_step_program *step, stage_clock *clocks, int stage) {
    const pt_layout *layout = step->layout;
    stage_clock *sender = &clocks[stage];
    pt_task task = sender->builder.tasks[sender->builder.next_task];
    sender->clock = end_of_next_task(sender);
    PT_TRY(pt_stage_builder_add_next_task(&sender->builder));
    bool gradients = task.kind != PT_TASK_FORWARD;
    int part = pt_layout_part(layout, stage, task.chunk) + (gradients ? -1 : 1);
    if (task.kind == PT_TASK_WEIGHTS || !part_receives(step, part, gradients))
        return PT_OK;
    int peer = pt_layout_stage_of_part(layout, part);
    pt_task reader = {task.kind, task.micro_batch, part / step->stage_count};
    clocks[peer].arrival_times[pt_task_number(layout, reader)] = sender->clock + TRANSFER_TIME;
    PT_TRY(pt_stage_builder_add_send(&sender->builder, task, peer));
    return peer == stage ? PT_OK : pt_stage_builder_add_receive(&clocks[peer].builder, reader, stage);
}

/* After the task's own send, which its neighbour is waiting for. */
static pt_status add_tied_sends(const pt_step_program *step, stage_clock *clocks, int stage) {
    pt_gradient_sync *sync = &clocks[stage].builder.sync;
    for (int bucket; (bucket = pt_gradient_sync_finished_copy(sync)) >= 0;) {
        int keeper = pt_layout_stage_of(step->layout, step->stages[stage].flat.buckets[bucket].tie);
        PT_TRY(pt_gradient_sync_send_copy(sync, bucket, &clocks[keeper].builder.sync));
    }
    return PT_OK;
}

/* The stage whose next task ends first, or -1. */
static int next_to_finish(const stage_clock *clocks, int count) {
    int first = -1;
    int64_t earliest = NEVER;
    for (int stage = 0; stage < count; stage++) {
        int64_t end = end_of_next_task(&clocks[stage]);
        if (end < earliest) {
            earliest = end;
            first = stage;
        }
    }
    return first;
}

static pt_status build(const pt_step_program *step, stage_clock *clocks) {
    for (int stage = 0; stage < step->stage_count; stage++) {
        PT_TRY(pt_stage_builder_open(&clocks[stage].builder, step, stage));
        PT_NEW(clocks[stage].arrival_times, 2 * step->layout->micro_batches * step->layout->chunks);
    }
    for (int stage; (stage = next_to_finish(clocks, step->stage_count)) >= 0;) {
        PT_TRY(add_task(step, clocks, stage));
        PT_TRY(add_tied_sends(step, clocks, stage));
    }
    for (int stage = 0; stage < step->stage_count; stage++) {
        pt_stage_builder *builder = &clocks[stage].builder;
        if (builder->next_task < builder->task_count)
            return PT_FAIL("the schedule leaves stage %d waiting for ever", stage);
        PT_TRY(pt_stage_builder_add_ending(builder));
    }
    return PT_OK;
}

pt_status pt_step_program_build(pt_step_program *step, const pt_layout *layout, pt_step_kind kind) {
    *step = (pt_step_program){.layout = layout, .graph = layout->graph, .kind = kind};
    PT_NEW(step->stages, layout->mesh.stages);
    step->stage_count = layout->mesh.stages;
    stage_clock *clocks;
    PT_NEW(clocks, step->stage_count);
    pt_status status = build(step, clocks);
    for (int stage = 0; stage < step->stage_count; stage++) {
        pt_stage_builder_close(&clocks[stage].builder);
        free(clocks[stage].arrival_times);
    }
    free(clocks);
    return status;
}

pt_status pt_programs_build(pt_programs *programs, const pt_layout *layout, pt_purpose purpose) {
    PT_TRY(pt_step_program_build(&programs->inference, layout,
                                 purpose == PT_TO_PREDICT ? PT_PREDICT : PT_EVALUATE));
    if (purpose != PT_TO_TRAIN)
        return PT_OK;
    return pt_step_program_build(&programs->training, layout, PT_TRAIN);
}
