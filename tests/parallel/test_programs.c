#include "parallel/program/builder.h"
#include "tests/support/plans.h"

static void the_checker_accepts_every_program(void **state) {
    uint64_t random = 1;
    for (int stages = 1; stages <= 16; stages++)
        for (int micro_batches = 1; micro_batches <= 64; micro_batches++)
            for (pt_schedule schedule = PT_SCHEDULE_1F1B; schedule < PT_SCHEDULE_COUNT; schedule++) {
                pt_layout_options options = {
                    .stages = stages, .micro_batches = micro_batches, .schedule = schedule};
                options.chunks = 2 + draw(&random, 3);
                options.sharding = (pt_sharding)draw(&random, 4);
                options.tensor = 1 + (draw(&random, 3) == 0);
                options.offload = (pt_offloading)(draw(&random, 4) == 0);
                options.reduce = (pt_reduce_type)draw(&random, 2);
                options.recompute = draw(&random, 2);
                int replicas = 1 + draw(&random, 2);
                if (options.tensor == 1 && options.reduce == PT_REDUCE_FP32 && micro_batches % 2 == 0)
                    options.pieces = micro_batches + stages;
                pt_step_kind kind = PT_TRAIN;
                plan *plan = make_plan(options, replicas, kind,
                                       stages > 1 && draw(&random, 5) == 0 ? "l0.*,l1.*,l2.*" : NULL);
                assert_ok(pt_step_program_check(&plan->step));
                pt_step_program_destroy(&plan->step);
                assert_ok(pt_step_program_build(&plan->step, &plan->layout, PT_EVALUATE));
                assert_ok(pt_step_program_check(&plan->step));
                destroy_plan(plan);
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

static plan *sound_plan(void) {
    plan *plan = make_plan((pt_layout_options){.stages = 2, .micro_batches = 4}, 2, PT_TRAIN, NULL);
    assert_ok(pt_step_program_check(&plan->step));
    return plan;
}

static void assert_rejected(plan *plan, const char *piece) {
    assert_error(pt_step_program_check(&plan->step), PT_FAILED, piece);
    destroy_plan(plan);
}

static void the_checker_rejects_work_out_of_order(void **state) {
    plan *plan = sound_plan();
    swap(find(plan, 1, PT_FORWARD, 0), find(plan, 1, PT_WAIT, 0));
    assert_rejected(plan, "before its input is ready");

    plan = sound_plan();
    swap(find(plan, 1, PT_REDUCE_NORM, 0) + 1, find(plan, 1, PT_BEGIN_UPDATE, 0));
    assert_rejected(plan, "before its input is ready");

    plan = sound_plan();
    pt_instruction *reduce = find(plan, 0, PT_REDUCE_GRADS, 3);
    swap(reduce - 1, reduce);
    assert_rejected(plan, "before its input is ready");

    plan = sound_plan();
    find(plan, 0, PT_SEND, 1)->micro_batch = 0;
    assert_rejected(plan, "sends micro-batch 0 where stage 1 expects 1");
}

/* Two stages that each send before they receive finish only while a buffer happens to be large enough. */
static void the_checker_rejects_sends_that_face_each_other(void **state) {
    plan *plan = sound_plan();
    pt_instruction *receive = find(plan, 0, PT_RECEIVE, 1);
    for (; receive[-1].operation != PT_SEND || receive[-1].micro_batch != 2; receive++)
        swap(receive, receive + 1);
    assert_rejected(plan, "waits for ever");
}

static void remove_each_instruction_in_turn(pt_layout_options options, int replicas) {
    plan *plan = make_plan(options, replicas, PT_TRAIN, NULL);
    for (pt_program *program = plan->step.stages; program < plan->step.stages + plan->step.stage_count;
         program++) {
        pt_instruction *instructions = program->instructions;
        for (int index = 0; index < program->count; index++) {
            pt_instruction removed = instructions[index];
            size_t tail = (size_t)(--program->count - index) * sizeof removed;
            memmove(&instructions[index], &instructions[index + 1], tail);
            if (pt_step_program_check(&plan->step) == PT_OK)
                stop_test("instruction %d, of operation %d, wasn't missed", index, removed.operation);
            memmove(&instructions[index + 1], &instructions[index], tail);
            instructions[index] = removed;
            program->count++;
        }
    }
    assert_ok(pt_step_program_check(&plan->step));
    destroy_plan(plan);
}

static void the_checker_misses_any_instruction_that_is_left_out(void **state) {
    remove_each_instruction_in_turn((pt_layout_options){.stages = 1, .loss = PT_PRIMARY_LOSS}, 2);
    for (int replicas = 1; replicas <= 4; replicas *= 2)
        remove_each_instruction_in_turn(
            (pt_layout_options){.stages = 2, .micro_batches = 2, .pieces = 8, .most_peers = 2}, replicas);
    for (pt_schedule schedule = PT_SCHEDULE_1F1B; schedule < PT_SCHEDULE_COUNT; schedule++)
        for (pt_sharding sharding = PT_SHARD_NONE; sharding <= PT_SHARD_WEIGHTS; sharding++)
            remove_each_instruction_in_turn(
                (pt_layout_options){.stages = 3,
                                    .micro_batches = 4,
                                    .schedule = schedule,
                                    .sharding = sharding,
                                    .tensor = 1 + (schedule + sharding) % 2,
                                    .offload = (pt_offloading)(schedule == PT_SCHEDULE_1F1B),
                                    .recompute = true},
                2);
}

static void whole_gradients_exist_in_two_buckets_at_most(void **state) {
    pt_layout_options options = {.stages = 2,
                                 .chunks = 3,
                                 .micro_batches = 3,
                                 .schedule = PT_SCHEDULE_INTERLEAVED,
                                 .sharding = PT_SHARD_GRADIENTS};
    plan *plan = make_plan(options, 2, PT_TRAIN, NULL);
    const pt_program *program = &plan->step.stages[0];
    int open = 0, most = 0;
    for (int i = 0; i < program->count; i++) {
        open += (program->instructions[i].operation == PT_OPEN_BUCKET) -
                (program->instructions[i].operation == PT_CLOSE_BUCKET);
        most = (int)pt_max(most, open);
    }
    assert_int_equal(program->flat.bucket_count, 6);
    assert_int_equal(most, 2);
    destroy_plan(plan);
}

static void whole_weights_exist_in_two_buckets_at_most(void **state) {
    pt_layout_options options = {.stages = 2,
                                 .chunks = 3,
                                 .micro_batches = 3,
                                 .schedule = PT_SCHEDULE_INTERLEAVED,
                                 .sharding = PT_SHARD_WEIGHTS};
    plan *plan = make_plan(options, 2, PT_TRAIN, NULL);
    const pt_program *program = &plan->step.stages[0];
    int whole = 0, most = 0;
    for (int i = 0; i < program->count; i++) {
        whole += (program->instructions[i].operation == PT_UNSHARD) -
                 (program->instructions[i].operation == PT_FREE_PARAMS);
        most = (int)pt_max(most, whole);
    }
    assert_int_equal(whole, 0);
    assert_int_equal(most, 2);
    destroy_plan(plan);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whole_weights_exist_in_two_buckets_at_most),
        cmocka_unit_test(the_checker_accepts_every_program),
        cmocka_unit_test(the_checker_rejects_work_out_of_order),
        cmocka_unit_test(the_checker_rejects_sends_that_face_each_other),
        cmocka_unit_test(the_checker_misses_any_instruction_that_is_left_out),
        cmocka_unit_test(whole_gradients_exist_in_two_buckets_at_most),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
