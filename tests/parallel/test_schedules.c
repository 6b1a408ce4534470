/* The schedules' orders, and the time and memory of the programs that are made from them. */
#include "tests/support/plans.h"

static void assert_order(pt_pipeline pipeline, int stage, const char *expected) {
    pt_task tasks[64];
    pt_phrase order = {""};
    int count = pt_schedule_order(pipeline, stage, false, tasks);
    for (const pt_task *task = tasks; task < tasks + count; task++)
        if (task->kind != PT_TASK_WEIGHTS || pt_schedules[pipeline.schedule].defers_weights)
            pt_phrase_append(&order, "%s%c%d%s", task > tasks ? " " : "", "FBW"[task->kind],
                             task -> micro_batch, task -> chunk ? "'" : "");
    assert_string_equal(order.text, expected);
}

static void schedules_have_their_published_order(void **state) {
    assert_order((pt_pipeline){PT_SCHEDULE_GPIPE, 3, 1, 3}, 2, "F0 F1 F2 B0 B1 B2");
    assert_order((pt_pipeline){PT_SCHEDULE_1F1B, 3, 1, 5}, 0, "F0 F1 F2 B0 F3 B1 F4 B2 B3 B4");
    assert_order((pt_pipeline){PT_SCHEDULE_1F1B, 3, 1, 5}, 1, "F0 F1 B0 F2 B1 F3 B2 F4 B3 B4");
    assert_order((pt_pipeline){PT_SCHEDULE_1F1B, 3, 1, 3}, 2, "F0 B0 F1 B1 F2 B2");
    assert_order((pt_pipeline){PT_SCHEDULE_1F1B, 4, 1, 2}, 0, "F0 F1 B0 B1");
    assert_order((pt_pipeline){PT_SCHEDULE_ZERO_BUBBLE, 3, 1, 4}, 2, "F0 B0 F1 B1 F2 B2 W0 F3 B3 W1 W2 W3");
    assert_order((pt_pipeline){PT_SCHEDULE_INTERLEAVED, 2, 2, 4}, 1,
                 "F0 F1 F0' B0' F1' B1' F2 B0 F3 B1 F2' B2' F3' B3' B2 B3");
    assert_order((pt_pipeline){PT_SCHEDULE_ZERO_BUBBLE_V, 2, 2, 3}, 0,
                 "F0 F1 F2 F0' B0' W0' F1' B1' W1' B0 W0 F2' B2' W2' B1 W1 B2 W2");
}

static double length_of(pt_layout_options options, int replicas, pt_simulated_costs costs) {
    plan *plan = make_plan(options, replicas, PT_TRAIN, NULL);
    pt_timeline timeline;
    assert_ok(pt_simulate(&timeline, &plan->step, costs));
    double length = timeline.length;
    pt_timeline_destroy(&timeline);
    destroy_plan(plan);
    return length;
}

/* As a share of a worker's work. */
static double idle_time(pt_schedule schedule, int stages, int chunks, int micro_batches) {
    pt_layout_options options = {
        .stages = stages, .chunks = chunks, .micro_batches = micro_batches, .schedule = schedule};
    return length_of(options, 1, (pt_simulated_costs){unit_cost}) / (3 * chunks * micro_batches) - 1;
}

static void idle_time_is_the_published_one(void **state) {
    for (int p = 2; p <= 16; p += 1 + p / 4)
        for (int m = p; m <= 64; m += 1 + m / 8) {
            double bubble = (p - 1.0) / m;
            assert_near(idle_time(PT_SCHEDULE_1F1B, p, 1, m), bubble, 1e-12);
            assert_near(idle_time(PT_SCHEDULE_GPIPE, p, 1, m), bubble, 1e-12);
            assert_near(idle_time(PT_SCHEDULE_ZERO_BUBBLE, p, 1, m), bubble / 3, 1e-12);
            for (int chunks = 2; chunks <= 3; chunks++)
                assert_near(idle_time(PT_SCHEDULE_INTERLEAVED, p, chunks, m), bubble / chunks, 1e-12);
            if (m >= 2 * p - 1) /* the wait for the first micro-batch, and no other */
                assert_near(idle_time(PT_SCHEDULE_ZERO_BUBBLE_V, p, 2, m), bubble / 6, 1e-12);
        }
}

/* From its forward until its last weight gradient. */
static int most_alive(const plan *plan, int stage) {
    const pt_program *program = &plan->step.stages[stage];
    int alive = 0, most = 0;
    for (const pt_instruction *next = program->instructions; next < program->instructions + program->count;
         next++)
        if (next->first_node == 2 * pt_layout_part(&plan->layout, stage, next->chunk)) {
            alive += (next->operation == PT_FORWARD) - (next->operation == PT_BACKWARD_WEIGHT);
            most = (int)pt_max(most, alive);
        }
    return most;
}

static void zero_bubble_keeps_no_more_alive_than_there_are_stages(void **state) {
    for (int stages = 1; stages <= 8; stages++)
        for (int micro_batches = 1; micro_batches <= 20; micro_batches++) {
            pt_layout_options options = {
                .stages = stages, .micro_batches = micro_batches, .schedule = PT_SCHEDULE_ZERO_BUBBLE};
            plan *plan = make_plan(options, 1, PT_TRAIN, NULL);
            for (int stage = 0; stage < stages; stage++)
                assert_int_equal(most_alive(plan, stage), pt_min(stages, micro_batches));
            destroy_plan(plan);
        }
}

/* A chunk is half a stage, so that is the memory of 1F1B's first stage. */
static void the_v_keeps_two_chunks_alive_for_each_stage(void **state) {
    for (int stages = 2; stages <= 8; stages++) {
        pt_layout_options options = {
            .stages = stages, .micro_batches = 20, .schedule = PT_SCHEDULE_ZERO_BUBBLE_V};
        plan *plan = make_plan(options, 1, PT_TRAIN, NULL);
        for (int stage = 0; stage < stages; stage++)
            assert_int_equal(most_alive(plan, stage), 2 * stages);
        assert_int_equal(pt_layout_stage_of(&plan->layout, plan->graph.node_count - 1), 0);
        destroy_plan(plan);
    }
}

static double cost_by_layer(void *transfer_cost, int stage, const pt_instruction *instruction) {
    return pt_instruction_is_transfer(instruction) ? *(const double *)transfer_cost
                                                   : instruction->end_node - instruction->first_node;
}

/* The time that transfers add to a step. */
static double exposed_time(pt_layout_options options, int replicas, double transfer_cost) {
    return length_of(options, replicas, (pt_simulated_costs){cost_by_layer, &transfer_cost}) -
           length_of(options, replicas, (pt_simulated_costs){cost_by_layer, &(double){0}});
}

/* Only filling and draining the pipeline wait for a transfer, so more micro-batches add no such wait. */
static void stage_transfers_overlap_compute(void **state) {
    for (pt_schedule schedule = PT_SCHEDULE_1F1B; schedule < PT_SCHEDULE_COUNT; schedule++)
        for (int stages = 2; stages <= 5; stages++) {
            double few = exposed_time(
                (pt_layout_options){.stages = stages, .micro_batches = 3 * stages, .schedule = schedule}, 1,
                0.125);
            double many = exposed_time(
                (pt_layout_options){.stages = stages, .micro_batches = 12 * stages, .schedule = schedule}, 1,
                0.125);
            assert_true(few > 0);
            assert_near(many, few, 0);
        }
}

static void only_the_last_buckets_sum_waits_for_backward_to_end(void **state) {
    assert_near(exposed_time((pt_layout_options){.stages = 1, .micro_batches = 3}, 2, 0.5), 0.5, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(schedules_have_their_published_order),
        cmocka_unit_test(idle_time_is_the_published_one),
        cmocka_unit_test(zero_bubble_keeps_no_more_alive_than_there_are_stages),
        cmocka_unit_test(the_v_keeps_two_chunks_alive_for_each_stage),
        cmocka_unit_test(stage_transfers_overlap_compute),
        cmocka_unit_test(only_the_last_buckets_sum_waits_for_backward_to_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
