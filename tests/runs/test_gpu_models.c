/* cuDNN and the tensor cores, on simulated GPUs. */
#include "tests/support/runs.h"

static int prepare(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_text("cnn.ini", "[data]\ndataset = synthetic\nshape = 3,6,6\nsamples = 12\n[layers]\na = conv2d "
                          "8\nb = relu\nc = conv2d 8\nd = flatten\n"
                          "e = linear 10\n[train]\nsteps = 4\nbatch_size = 8\noptimizer = sgd\nlr = 0.1\n");
    write_text("gpt.ini", "[data]\ndataset = synthetic\nshape = 5\nsamples = 3\n[model]\npreset = "
                          "gpt2\nlayers = 1\nwidth = 16\nheads = 2\nvocab = 37\n");
    train_reference("reference", "cnn.ini");
    return 0;
}

static long logged(const char *name) {
    return strtol(shell("awk '$1 == \"%s\" { print $2 }' log/*.log", name).output, NULL, 10);
}

static long count_in_run(const char *name, const char *arguments) {
    shell("rm -rf log; mkdir log");
    train("run", 1, "SIMULATED_LOG=log %s", arguments);
    return logged(name);
}

static void algorithms_are_timed_only_on_request_and_once_for_each_shape(void **state) {
    assert_int_equal(count_in_run("convolution_searches", "cnn.ini"), 0);
    assert_runs_match("run", "reference", 1e-5);
    assert_int_equal(count_in_run("convolution_searches", "cnn.ini device.autotune=true"),
                     2 * 5); /* batches of 8 and 4 */
    assert_runs_match("run", "reference", 1e-5);
}

static void the_presets_rows_are_padded_for_the_tensor_cores(void **state) {
    /* Attention's self-check has some, before the first step. */
    assert_int_equal(count_in_run("unaligned_short_products", "gpt.ini train.precision=bf16 train.steps=2"),
                     count_in_run("unaligned_short_products", "gpt.ini train.precision=bf16 train.steps=1"));
    assert_int_equal(count_in_run("unaligned_short_products", "cnn.ini train.precision=fp16"), 0);
    assert_true(count_in_run("unaligned_short_products", "gpt.ini train.precision=bf16 model.width=10") > 0);
}

static void plan_counts_the_launches_that_a_step_makes(void **state) {
    static const char *const runs[] = {
        "gpt.ini train.precision=bf16 model.vocab=2100 model.dropout=0.1", "gpt.ini",
        "cnn.ini train.precision=fp16 train.batch_size=6 train.clip_norm=1 parallel.micro_batches=2",
        "resnet.ini train.precision=bf16"};
    write_text("resnet.ini", "[data]\ndataset = synthetic\nshape = 3,8,8\nsamples = 2\n[layers]\na = conv2d "
                             "8 bias=false\nb = batchnorm\n"
                             "c = relu\nd = maxpool2d 2\ne = conv2d 8 kernel=1 bias=false\nf = batchnorm\ng "
                             "= add with=d\nh = relu\ni = global_avgpool\nj = linear 8\n");
    for (int i = 0; i < PT_LENGTH(runs); i++) {
        long launches = 0;
        for (int steps = 1; steps <= 2; steps++) {
            launches =
                count_in_run(
                    "launches",
                    pt_phrase_of("SIMULATED_HEURISTIC=always %s train.steps=%d", runs[i], steps).text) -
                launches;
            launches += logged("lt_matmuls") + logged("gemms") + logged("convolutions");
        }
        shell("ptrain plan -n 1 %s --json >plan.json", runs[i]);
        assert_near(document_number("plan.json", "workers/0/work/launches"), (double)launches, 0);
    }
}

static void assert_attention(const char *path) {
    assert_string_equal(summary_json("run", "layout/attention").text, pt_phrase_of("\"%s\"", path).text);
}

static void attention_is_fused_where_it_can_be_and_says_where_not(void **state) {
    assert_contains(train("run", 2, "gpt.ini train.precision=bf16").errors, "fused attention");
    assert_attention("fused");
    train("run", 1, "gpt.ini train.precision=bf16 device.attention=plain");
    assert_attention("plain");
    assert_contains(train("run", 1, "gpt.ini train.precision=fp16 model.heads=4").errors,
                    "has heads of size 4");
    assert_attention("plain");
    assert_run_refused(shell("ptrain -n 2 gpt.ini device.attention=fused"), "bf16 or fp16");
    assert_run_refused(shell("ONEDNN_MAX_CPU_ISA=AVX ptrain gpt.ini device.attention=fused device.type=cpu"),
                       "needs AVX2");
    assert_run_refused(
        shell("SIMULATED_CAPABILITY=75 ptrain -n 1 gpt.ini device.attention=fused train.precision=fp16"),
        "capability 8.0");
}

static void the_shipped_gpt_trains_fused_on_four_gpus_as_on_the_cpu(void **state) {
    const char *run = "$PTRAIN_CONFIGS/gpt.ini train.precision=bf16 train.steps=3 train.warmup_steps=5 "
                      "train.batch_size=8 data.validation=0.03 output.log_every=1";
    train_reference("cpu", run);
    train("run", 4, "%s device.attention=fused", run);
    assert_near(summary_number("run", "train_loss"), summary_number("cpu", "train_loss"), 1e-3);
    assert_near(summary_number("run", "test_loss"), summary_number("cpu", "test_loss"), 2e-3);
}

static void all_workers_fall_back_when_one_fails_the_self_check(void **state) {
    train("plain", 2, "gpt.ini train.precision=bf16 device.attention=plain");
    outcome result = train("run", 2, "SIMULATED_BROKEN_MMA=1 gpt.ini train.precision=bf16");
    assert_int_equal(count_occurrences(result.errors, "failed their check on cuda:1"), 1);
    assert_attention("plain");
    assert_runs_identical("run", "plain");
    assert_run_refused(
        shell("SIMULATED_BROKEN_MMA=1 ptrain -n 2 gpt.ini train.precision=bf16 device.attention=fused"),
        "failed their check");
    result = shell("SIMULATED_FAULT=kernel:0:3 ptrain -n 1 gpt.ini train.precision=bf16");
    assert_contains(result.errors, "try device.attention = plain");
    assert_null(strstr(result.errors, "takes its plain path"));
    assert_int_equal(result.status, 1);
}

/* Without dropout, each weight takes part in three products, and attention's own in two of 15 scores. */
static void a_known_gpu_has_an_mfu(void **state) {
    double flops = 3 * 2 * (5 * (12 * 16 * 16 + 16 * 37) + 2 * 15 * 16);
    assert_contains(
        train("run", 2, "SIMULATED_NAME='NVIDIA H100 80GB HBM3' gpt.ini train.precision=bf16").output, "MFU");
    assert_near(summary_number("run", "mfu") / summary_number("run", "samples_per_second") * 2 * 989.4e12 /
                    flops,
                1, 1e-6);
    assert_null(strstr(
        train("run", 1, "SIMULATED_NAME='NVIDIA A100 80GB PCIe' SIMULATED_MIG=2 gpt.ini").output, "MFU"));
    assert_null(strstr(train("run", 1, "gpt.ini").output, "MFU"));
}

static void tf32_is_used_only_on_request(void **state) {
    train("run", 1, "cnn.ini train.precision=tf32");
    double difference = fabs(summary_number("run", "train_loss") - summary_number("reference", "train_loss"));
    assert_true(difference > 1e-6 && difference < 1e-2);
}

static void what_a_gpu_lacks_is_refused_at_the_start(void **state) {
    assert_run_refused(shell("SIMULATED_CAPABILITY=75 ptrain -n 2 cnn.ini train.precision=bf16"),
                       "set it to fp16");
    assert_run_refused(shell("SIMULATED_CAPABILITY=75 ptrain -n 1 cnn.ini train.precision=tf32"),
                       "set it to fp32");
    train("run", 1, "SIMULATED_CAPABILITY=75 cnn.ini train.precision=fp16");
    assert_run_refused(shell("SIMULATED_NO_CUDNN=1 ptrain -n 2 cnn.ini"),
                       "layer a: convolutions on a GPU need cuDNN 9");
    train("run", 1, "SIMULATED_NO_CUDNN=1 gpt.ini");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(algorithms_are_timed_only_on_request_and_once_for_each_shape),
        cmocka_unit_test(the_presets_rows_are_padded_for_the_tensor_cores),
        cmocka_unit_test(plan_counts_the_launches_that_a_step_makes),
        cmocka_unit_test(attention_is_fused_where_it_can_be_and_says_where_not),
        cmocka_unit_test(the_shipped_gpt_trains_fused_on_four_gpus_as_on_the_cpu),
        cmocka_unit_test(all_workers_fall_back_when_one_fails_the_self_check),
        cmocka_unit_test(a_known_gpu_has_an_mfu),
        cmocka_unit_test(tf32_is_used_only_on_request),
        cmocka_unit_test(what_a_gpu_lacks_is_refused_at_the_start),
    };
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
