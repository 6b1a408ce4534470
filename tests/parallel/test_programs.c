#include "parallel/program.h"
#include "tests/support/testing.h"

typedef struct {
    pt_graph graph;
    pt_layout layout;
    pt_step_program step;
} plan;

static plan make_plan(pt_layout_options options, int replicas, pt_step_kind kind, const char *freeze) {
    pt_phrase layers = {""};
    for (int i = 0; i < options.stages + 1; i++)
        pt_phrase_append(&layers, "l%d linear 4;", i);
    plan plan = {0};
    options.mode = PT_MODE_HYBRID;
    assert_ok(build_graph(&plan.graph, PT_SHAPE(4), layers.text, freeze));
    assert_ok(pt_layout_plan(&plan.layout, &options, &plan.graph, (int)options.stages * replicas, 64, NULL));
    plan.layout.bucket_bytes = 1;
    assert_ok(pt_step_program_build(&plan.step, &plan.layout, &plan.graph, kind));
    return plan;
}

static void destroy_plan(plan *plan) {
    pt_step_program_destroy(&plan->step);
    pt_layout_destroy(&plan->layout);
    pt_graph_destroy(&plan->graph);
}

static void assert_order(pt_schedule schedule, int stages, int micro_batches, int stage,
                         const char *expected) {
    pt_phrase order = {""};
    for (int i = 0; i < 2 * micro_batches; i++) {
        pt_task task = pt_schedule_task(schedule, stages, micro_batches, stage, i);
        pt_phrase_append(&order, "%s%c%d", i > 0 ? " " : "", task.backward ? 'B' : 'F', task.micro_batch);
    }
    assert_string_equal(order.text, expected);
}

static void schedules_have_their_published_order(void **state) {
    assert_order(PT_SCHEDULE_GPIPE, 3, 3, 2, "F0 F1 F2 B0 B1 B2");
    assert_order(PT_SCHEDULE_1F1B, 3, 5, 0, "F0 F1 F2 B0 F3 B1 F4 B2 B3 B4");
    assert_order(PT_SCHEDULE_1F1B, 3, 5, 1, "F0 F1 B0 F2 B1 F3 B2 F4 B3 B4");
    assert_order(PT_SCHEDULE_1F1B, 3, 3, 2, "F0 B0 F1 B1 F2 B2");
    assert_order(PT_SCHEDULE_1F1B, 4, 2, 0, "F0 F1 B0 B1");
}

static void the_checker_accepts_every_program(void **state) {
    for (int stages = 1; stages <= 16; stages++)
        for (int micro_batches = 1; micro_batches <= 64; micro_batches++)
            for (pt_schedule schedule = PT_SCHEDULE_1F1B; schedule <= PT_SCHEDULE_GPIPE; schedule++) {
                int variety = stages + micro_batches;
                pt_layout_options options = {
                    .stages = stages, .micro_batches = micro_batches, .schedule = schedule};
                plan plan = make_plan(options, 1 + variety % 2, (pt_step_kind)(variety % 3),
                                      variety % 5 == 0 && stages > 1 ? "l0.*,l1.*" : NULL);
                assert_ok(pt_step_program_check(&plan.step));
                destroy_plan(&plan);
            }
}

static pt_instruction *find(const plan *plan, int stage, pt_operation operation, int micro_batch) {
    const pt_program *program = &plan->step.stages[stage];
    for (int i = 0; i < program->count; i++)
        if (program->instructions[i].operation == operation &&
            program->instructions[i].micro_batch == micro_batch)
            return &program->instructions[i];
    stop_test("stage %d has no such instruction", stage);
}

static void swap(pt_instruction *a, pt_instruction *b) {
    pt_instruction held = *a;
    *a = *b;
    *b = held;
}

static plan sound_plan(void) {
    plan plan = make_plan((pt_layout_options){.stages = 2, .micro_batches = 4}, 2, PT_TRAIN_CLIPPED, NULL);
    assert_ok(pt_step_program_check(&plan.step));
    return plan;
}

static void assert_rejected(plan *plan, const char *piece) {
    assert_error(pt_step_program_check(&plan->step), PT_FAILED, piece);
    destroy_plan(plan);
}

static void the_checker_rejects_broken_programs(void **state) {
    plan plan = sound_plan();
    swap(find(&plan, 1, PT_FORWARD, 0), find(&plan, 1, PT_WAIT, 0));
    assert_rejected(&plan, "before its input is ready");

    plan = sound_plan();
    *find(&plan, 0, PT_WAIT, 0) = (pt_instruction){PT_LOAD};
    assert_rejected(&plan, "never waited for");

    plan = sound_plan();
    find(&plan, 0, PT_SEND, 1)->micro_batch = 0;
    assert_rejected(&plan, "sends micro-batch 0 where stage 1 expects 1");

    plan = sound_plan();
    swap(find(&plan, 1, PT_REDUCE_NORM, 0) + 1, find(&plan, 1, PT_BEGIN_UPDATE, 0));
    assert_rejected(&plan, "before its input is ready");

    plan = sound_plan();
    pt_instruction *norm = find(&plan, 1, PT_REDUCE_NORM, 0);
    norm[0] = norm[1] = (pt_instruction){PT_LOAD};
    assert_rejected(&plan, "stage 0 waits for ever");
}

/* Two stages that each send before they receive finish only if the two transfers form one group. */
static void the_checker_rejects_an_ungrouped_exchange(void **state) {
    for (int apart = 0; apart < 2; apart++) {
        pt_instruction first[] = {{PT_LOAD, 1},
                                  {PT_FORWARD, 1},
                                  {PT_SEND, 1, .peer = 1},
                                  {PT_RECEIVE, 0, .peer = 1, .group = apart},
                                  {PT_WAIT},
                                  {PT_WAIT, .group = 1}};
        pt_instruction second[] = {{PT_SEND, 0, .peer = 0},
                                   {PT_RECEIVE, 1, .peer = 0, .group = apart},
                                   {PT_WAIT},
                                   {PT_WAIT, .group = 1}};
        pt_program programs[] = {{first, 5 + apart, 2}, {second, 3 + apart, 2}};
        pt_step_program step = {programs, 2, 2};
        if (apart)
            assert_error(pt_step_program_check_transfers(&step), PT_FAILED, "waits for ever");
        else
            assert_ok(pt_step_program_check_transfers(&step));
    }
}

static void a_bucket_is_summed_while_backward_goes_on(void **state) {
    plan plan = make_plan((pt_layout_options){.stages = 1, .micro_batches = 2}, 2, PT_TRAIN, NULL);
    const pt_instruction *reduce = find(&plan, 0, PT_REDUCE, 0);
    assert_true(reduce[-1].operation == PT_BACKWARD_WEIGHT && reduce[-1].micro_batch == 1);
    assert_int_equal(reduce[1].operation, PT_BACKWARD_INPUT);
    destroy_plan(&plan);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(schedules_have_their_published_order),
        cmocka_unit_test(the_checker_accepts_every_program),
        cmocka_unit_test(the_checker_rejects_broken_programs),
        cmocka_unit_test(the_checker_rejects_an_ungrouped_exchange),
        cmocka_unit_test(a_bucket_is_summed_while_backward_goes_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
