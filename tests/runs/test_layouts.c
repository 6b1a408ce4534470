/* Change the layout, not the result: whole runs against one CPU worker. */
#include "tests/support/runs.h"

static int prepare(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_text("a.ini", "%s", demanding_config);
    train_reference("reference", "a.ini");
    return 0;
}

static void compare_worker_counts(const char *settings) {
    for (int workers = 1; workers <= 4; workers++)
        for (int pipelined = 0; pipelined < 2; pipelined++) {
            train("run", workers, "%s a.ini parallel.mode=%s", settings, pipelined ? "model" : "data");
            assert_runs_match("run", "reference", LAYOUT_TOLERANCE);
            assert_near(summary_number("run", "layout/stages"), pipelined ? workers : 1, 0);
            assert_near(summary_number("run", "layout/replicas"), pipelined ? 1 : workers, 0);
        }
}

static void one_to_four_workers_match_in_both_modes(void **state) {
    compare_worker_counts("");
}

static void they_match_with_synchronous_sends(void **state) {
    compare_worker_counts("PTRAIN_SYNCHRONOUS_SENDS=1");
}

static void every_key_of_the_layout_leaves_the_result(void **state) {
    static const struct {
        int workers;
        const char *keys;
    } layouts[] = {
        {3, "parallel.mode=model parallel.schedule=gpipe parallel.micro_batches=5"},
        {4, "parallel.mode=model parallel.micro_batches=1"},
        {2, "parallel.mode=model parallel.micro_batches=25"},
        {4, "parallel.mode=model parallel.split=fc1,act1,act2"},
        {4, "parallel.mode=hybrid parallel.shares=2,1"},
        {3, "parallel.shares=0,5,2 parallel.micro_batches=4"},
        {4, "parallel.mode=hybrid parallel.micro_batch_size=2"},
        {3, "parallel.loss=primary parallel.shares=0,1,2"},
        {4, "parallel.mode=hybrid parallel.schedule=interleaved parallel.shard=gradients "
            "parallel.recompute=true"},
        {4, "parallel.mode=model parallel.schedule=zero_bubble parallel.micro_batches=3"},
        {4, "parallel.mode=hybrid parallel.schedule=zero_bubble_v parallel.shard=gradients"},
        {3, "parallel.mode=model parallel.schedule=zero_bubble_v parallel.micro_batches=6 "
            "parallel.recompute=true"},
        {3, "parallel.shard=optimizer"},
        {3, "parallel.shard=weights parallel.bucket_size=1KiB parallel.micro_batches=2"},
        {3, "parallel.mode=tensor parallel.recompute=true"},
        {4, "parallel.tensor=2 parallel.shard=weights parallel.offload=optimizer"},
        {4, "parallel.tensor=2 parallel.mode=model parallel.schedule=zero_bubble"},
        {1, "device.threads=2"},
    };
    for (int i = 0; i < PT_LENGTH(layouts); i++) {
        train("run", layouts[i].workers, "PTRAIN_SYNCHRONOUS_SENDS=1 a.ini %s", layouts[i].keys);
        assert_runs_match("run", "reference", LAYOUT_TOLERANCE);
    }
}

static void odd_rows_and_an_idle_schedule_cost_no_balance_or_memory(void **state) {
    train("run", 4, "a.ini train.batch_size=16 parallel.micro_batches=8");
    assert_string_equal(summary_json("run", "layout/shares").text, "[4,4,4,4]");
    outcome result = train(
        "run", 3,
        "a.ini train.batch_size=64 parallel.micro_batches=16 parallel.shares=3,3,2 parallel.schedule=gpipe");
    assert_string_equal(summary_json("run", "layout/shares").text, "[24,24,16]");
    assert_contains(result.errors, "parallel.schedule has no effect with one stage");
    assert_string_equal(summary_json("run", "layout/schedule").text, "\"1f1b\"");
}

static void one_micro_batch_size_serves_any_number_of_workers(void **state) {
    static const int counts[] = {5, 3, 2, 2, 1}; /* of 18 samples, 4 at a time */
    for (int workers = 1; workers <= PT_LENGTH(counts); workers++) {
        train("run", workers, "a.ini parallel.micro_batch_size=4");
        assert_runs_match("run", "reference", LAYOUT_TOLERANCE);
        assert_near(summary_number("run", "layout/micro_batches"), counts[workers - 1], 0);
    }
    assert_run_refused(shell("ptrain -n 1 a.ini parallel.micro_batch_size=4 parallel.micro_batches=2"),
                       "leave one out");
    assert_run_refused(shell("ptrain -n 1 a.ini parallel.micro_batch_size=4 layers.act1=batchnorm"),
                       "set parallel.micro_batches = 5");
    assert_run_refused(shell("ptrain -n 2 a.ini parallel.micro_batch_size=4 parallel.loss=primary"),
                       "a whole batch at once");
}

static void other_losses_and_frozen_stages_match(void **state) {
    static const char *const runs[] = {
        "a.ini train.loss=mse train.optimizer=sgd train.momentum=0.9 train.freeze='fc1.*,fc2.*'",
        "a.ini train.loss=bce train.optimizer=adam train.clip_norm=0 train.freeze='fc2.*,fc3.weight'",
        "a.ini train.class_weights=1,0,2,0.5,3 train.label_smoothing=0.1 "
        "train.init=reference/model.safetensors",
    };
    for (size_t i = 0; i < sizeof runs / sizeof(char *); i++) {
        train_reference("other", runs[i]);
        train("run", 3, "%s", runs[i]);
        assert_runs_match("run", "other", LAYOUT_TOLERANCE);
        train("run", 4, "%s parallel.mode=%s parallel.split=fc2,fc3,fc4", runs[i],
              i < 2 ? "model" : "hybrid parallel.schedule=interleaved parallel.shard=optimizer");
        assert_runs_match("run", "other", LAYOUT_TOLERANCE);
    }
}

static void the_same_command_gives_the_same_bits(void **state) {
    for (int pipelined = 0; pipelined < 2; pipelined++) {
        train("first", 3, "a.ini parallel.mode=%s", pipelined ? "model" : "data");
        train("second", 3, "a.ini parallel.mode=%s", pipelined ? "model" : "data");
        assert_runs_identical("first", "second");
    }
    train("second", 1, "a.ini train.seed=1");
    assert_true(fabs(summary_number("second", "test_loss") - summary_number("reference", "test_loss")) >
                1e-3);
}

static void a_runs_config_runs_again_on_any_number_of_workers(void **state) {
    train("first", 2, "a.ini parallel.mode=model");
    train("second", 3, "first/config.ini");
    assert_runs_match("second", "reference", LAYOUT_TOLERANCE);
    assert_near(summary_number("second", "layout/stages"), 3, 0);
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_to_four_workers_match_in_both_modes),
        cmocka_unit_test(they_match_with_synchronous_sends),
        cmocka_unit_test(every_key_of_the_layout_leaves_the_result),
        cmocka_unit_test(odd_rows_and_an_idle_schedule_cost_no_balance_or_memory),
        cmocka_unit_test(one_micro_batch_size_serves_any_number_of_workers),
        cmocka_unit_test(other_losses_and_frozen_stages_match),
        cmocka_unit_test(the_same_command_gives_the_same_bits),
        cmocka_unit_test(a_runs_config_runs_again_on_any_number_of_workers),
    };
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
