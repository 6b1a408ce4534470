#include "parallel/layout/schedule.h"

#include <string.h>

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

/* ZB-V, of the same paper. F, B and W are a task of the first chunk, and f, b and w of the second, each for
 * the next micro-batch that lacks it. Too few for a steady state keep the order that more would have. */
static int go_and_return(pt_pipeline pipeline, int stage, bool forward_only, pt_task *tasks) {
    static const char letters[] = "FBWfbw";
    int stages = pipeline.stages, onward = stages - stage, done[2 * PT_TASK_KINDS] = {0}, count = 0;
    int steady = (int)pt_max(pipeline.micro_batches, 2 * stages - 1) - stages;
    const struct {
        int repeats;
        const char *tasks;
    } phases[] = {{2 * onward - 1, "F"}, {stage, "fF"},  {onward, "fbw"}, {steady, "FBWfbw"},
                  {stage, "Bb"},         {onward, "BW"}, {stage, "w"},    {stage, "W"}};
    for (int phase = 0; phase < PT_LENGTH(phases); phase++)
        for (int turn = 0; turn < phases[phase].repeats; turn++)
            for (const char *letter = phases[phase].tasks; *letter; letter++) {
                int index = (int)(strchr(letters, *letter) - letters);
                pt_task task = {(pt_task_kind)(index % PT_TASK_KINDS), done[index]++, index / PT_TASK_KINDS};
                if (task.micro_batch < pipeline.micro_batches &&
                    (task.kind == PT_TASK_FORWARD || !forward_only))
                    tasks[count++] = task;
            }
    return count;
}

#define ORDER(name, text, order, ...) order,

int pt_schedule_order(pt_pipeline pipeline, int stage, bool forward_only, pt_task *tasks) {
    static int (*const orders[])(pt_pipeline, int, bool, pt_task *) = {PT_FOR_EACH_SCHEDULE(ORDER)};
    return orders[pipeline.schedule](pipeline, stage, forward_only, tasks);
}
