#include "parallel/layout/schedule.h"

#define TRAITS(name, text, order, ...) {__VA_ARGS__},
const pt_schedule_traits pt_schedules[] = {PT_FOR_EACH_SCHEDULE(TRAITS)};

/* Micro-batches pass through a stage's chunks in rounds. A round of fewer than the stages would leave the
 * first stage waiting for it to come round, so the odd ones are spread over the others. */
static int count_rounds(pt_pipeline pipeline) {
    return (int)pt_max(pipeline.micro_batches / pipeline.stages, 1);
}

static pt_range round_of(pt_pipeline pipeline, int micro_batch) {
    int rounds = count_rounds(pipeline);
    int size = pipeline.micro_batches / rounds, larger = pipeline.micro_batches % rounds;
    return pt_range_piece(pipeline.micro_batches, rounds,
                          micro_batch < larger * (size + 1) ? micro_batch / (size + 1)
                                                            : (micro_batch - larger) / size);
}

/* The task of this kind that has `index` others of its kind before it. */
static pt_task nth_task(pt_pipeline pipeline, pt_task_kind kind, int index) {
    pt_range round = round_of(pipeline, index / pipeline.chunks);
    int64_t within = index - round.first * pipeline.chunks;
    int chunk = (int)(within / round.count);
    return (pt_task){kind, (int)(round.first + within % round.count),
                     kind == PT_TASK_FORWARD ? chunk : pipeline.chunks - 1 - chunk};
}

/* It runs some forwards, alternates, and finishes the backwards. GPipe leads with all forwards,
 * and the others with just enough to fill the pipeline after this stage. Zero bubble (ZB-H1 in its paper)
 * also lets the weight gradients lag, by as many micro-batches as this stage holds fewer than the first. */
static int alternate(pt_pipeline pipeline, int stage, bool forward_only, pt_task *tasks) {
    int total = pipeline.micro_batches * pipeline.chunks, count = 0;
    int lead = pt_schedules[pipeline.schedule].runs_forwards_first || forward_only
                   ? total
                   : (pipeline.chunks - 1) * (int)round_of(pipeline, 0).count + pipeline.stages - stage;
    int lag = pt_schedules[pipeline.schedule].defers_weights ? stage : 0;
    for (int turn = -lead; turn < (forward_only ? 0 : total + lag); turn++) {
        if (turn >= 0 && turn < total)
            tasks[count++] = nth_task(pipeline, PT_TASK_BACKWARD, turn);
        if (turn >= lag)
            tasks[count++] = nth_task(pipeline, PT_TASK_WEIGHTS, turn - lag);
        if (turn + lead < total)
            tasks[count++] = nth_task(pipeline, PT_TASK_FORWARD, turn + lead);
    }
    return count;
}

#define ORDER(name, text, order, ...) order,

int pt_schedule_order(pt_pipeline pipeline, int stage, bool forward_only, pt_task *tasks) {
    static int (*const orders[])(pt_pipeline, int, bool, pt_task *) = {PT_FOR_EACH_SCHEDULE(ORDER)};
    return orders[pipeline.schedule](pipeline, stage, forward_only, tasks);
}
