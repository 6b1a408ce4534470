/* What plan and bench --kernels say of a step's work, and the figures that a run reports of it. */
#include "tests/support/runs.h"

static int prepare(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_text("linear.ini",
               "[data]\ndataset = synthetic\nshape = 32\nsamples = 64\n[layers]\na = linear 16 bias=false\n"
               "b = linear 8 bias=false\n[train]\nbatch_size = 64\nsteps = 2\noptimizer = sgd\n");
    return 0;
}

static void plan(const char *arguments) {
    outcome result = shell("ptrain plan %s --json >plan.json", arguments);
    if (result.status != 0)
        stop_test("%s: %s", arguments, result.errors);
}

static double work(const char *path) {
    return document_number("plan.json", pt_phrase_of("workers/0/work/%s", path).text);
}

#define GPT2 "--machine h100 $PTRAIN_WORKLOADS/gpt2_124m.ini"

static void the_two_large_models_take_few_launches_and_only_aligned_products(void **state) {
    plan(GPT2);
    assert_true(work("launches") <= 550);
    assert_near(work("unaligned_products"), 0, 0);
    plan("--machine h100 $PTRAIN_WORKLOADS/resnet50.ini");
    assert_true(work("launches") <= 650);
    assert_near(work("unaligned_products"), 0, 0);
    plan(GPT2 " model.layers=1 model.width=100 model.heads=1 device.attention=auto");
    assert_true(work("unaligned_products") > 0);
}

static void a_gpt2_block_takes_at_most_36_launches_at_any_length_and_batch(void **state) {
    static const int sizes[][2] = {{1, 1}, {37, 3}, {1024, 16}, {8192, 64}};
    for (int i = 0; i < PT_LENGTH(sizes); i++) {
        double launches[2];
        for (int more = 0; more < 2; more++) {
            plan(pt_phrase_of(GPT2 " data.shape=%d model.context=%d train.batch_size=%d model.layers=%d",
                              sizes[i][0], sizes[i][0], sizes[i][1], 1 + more)
                     .text);
            launches[more] = work("launches");
        }
        assert_true(launches[1] > launches[0] && launches[1] - launches[0] <= 36);
    }
}

static void a_prediction_is_above_the_roofline_at_any_length(void **state) {
    for (int length = 128; length <= 32768; length *= 16) {
        plan(pt_phrase_of(GPT2 " data.shape=%d model.context=%d train.batch_size=2", length, length).text);
        assert_true(document_number("plan.json", "step_ms") > work("roofline_ms"));
    }
}

static void flops_and_bytes_are_those_of_the_kernels(void **state) {
    plan("--machine a100 -n 2 linear.ini");
    assert_near(work("flops"), 2 * 32 * (2 * 32 * 16 + 3 * 16 * 8), 0); /* the input needs no gradient */
    assert_near(work("kernels/matmul NT/bytes"),
                4 * (32 * 32 + 32 * 16 + 32 * 16 + 32 * 16 + 16 * 8 + 32 * 8), 0);
    assert_near(work("kernels/update/bytes"), 3 * 4 * (32 * 16 + 16 * 8), 0);
    assert_near(work("kernels/update/launches"), 1, 0);
    assert_near(work("kernels/sum_squares/launches"), 1, 0);
    plan("-n 2 linear.ini device.type=cpu parallel.mode=model parallel.micro_batches=2");
    assert_near(work("flops"), 2 * 64 * 2 * 32 * 16, 0);
    assert_near(document_number("plan.json", "workers/1/work/flops"), 2 * 64 * 3 * 16 * 8, 0);
}

static void the_shipped_profiles_are_gpus_in_hosts_of_eight(void **state) {
    plan("--machine RTX4090 -n 9 linear.ini");
    assert_string_equal(document_json("plan.json", "machine").text, "\"data sheets\"");
    assert_string_equal(document_json("plan.json", "workers/7/host").text, "\"host0\"");
    assert_string_equal(document_json("plan.json", "workers/8/host").text, "\"host1\"");
    assert_near(document_number("plan.json", "workers/8/room_bytes") / PT_GIB, 22, 1);
    assert_contains(shell("ptrain plan --machine h100 linear.ini").output, "prediction from data sheets");
    assert_run_refused(shell("ptrain plan --machine v100 linear.ini"), "h100, a100, rtx4090");
}

/* 2.5 billion weights, of 18 bytes each with their gradients and moments. */
static void where_nothing_fits_a_plan_says_how_many_workers_would_do(void **state) {
    const char *large = "--machine rtx4090 $PTRAIN_WORKLOADS/gpt2_124m.ini model.width=4096 model.heads=32";
    plan(large);
    assert_string_equal(document_json("plan.json", "fits").text, "false");
    assert_near(document_number("plan.json", "enough_workers"), 4, 0);
    assert_contains(shell("ptrain plan %s | tr '\\n' ' '", large).output, "4 workers would do");
    assert_contains(shell("ptrain plan %s -n 4 | tr '\\n' ' '", large).output,
                    "It would fit, with the same result");
}

static void a_run_on_text_reports_tokens_a_second(void **state) {
    write_text("gpt.ini", "[data]\ndataset = synthetic\nshape = 12\nsamples = 8\n[model]\npreset = "
                          "gpt2\nlayers = 1\nwidth = 16\nheads = 2\nvocab = 37\n");
    assert_contains(train("run", 2, "gpt.ini").output, " tokens/s");
    assert_near(summary_number("run", "tokens_per_second") / summary_number("run", "samples_per_second"), 12,
                1e-6);
    assert_null(strstr(train("run", 1, "linear.ini").output, "tokens/s"));
}

static void bench_ranks_the_kernels_that_plan_counts(void **state) {
    plan(pt_phrase_of("-n 2 linear.ini device.type=%s", tested_device_type()).text);
    assert_int_equal(shell("ptrain bench --kernels -n 2 linear.ini device.type=%s --json >bench.json",
                           tested_device_type())
                         .status,
                     0);
    assert_near(document_number("bench.json", "work/launches"), work("launches"), 0);
    assert_near(document_number("bench.json", "work/flops"), work("flops"), 0);
    assert_true(document_number("bench.json", "work/kernels/matmul TN/ms") > 0);
    assert_contains(shell("ptrain bench --kernels linear.ini device.type=%s", tested_device_type()).output,
                    "\ncross_entropy ");
    assert_run_refused(shell("ptrain --kernels linear.ini"), "--kernels is for ptrain bench");
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_two_large_models_take_few_launches_and_only_aligned_products),
        cmocka_unit_test(a_gpt2_block_takes_at_most_36_launches_at_any_length_and_batch),
        cmocka_unit_test(a_prediction_is_above_the_roofline_at_any_length),
        cmocka_unit_test(flops_and_bytes_are_those_of_the_kernels),
        cmocka_unit_test(the_shipped_profiles_are_gpus_in_hosts_of_eight),
        cmocka_unit_test(where_nothing_fits_a_plan_says_how_many_workers_would_do),
        cmocka_unit_test(a_run_on_text_reports_tokens_a_second),
        cmocka_unit_test(bench_ranks_the_kernels_that_plan_counts),
    };
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
