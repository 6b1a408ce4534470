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

static long count_in_run(const char *name, const char *arguments) {
    shell("rm -rf log; mkdir log");
    train("run", 1, "SIMULATED_LOG=log %s", arguments);
    return strtol(shell("awk '$1 == \"%s\" { print $2 }' log/*.log", name).output, NULL, 10);
}

static void algorithms_are_timed_only_on_request_and_once_for_each_shape(void **state) {
    assert_int_equal(count_in_run("convolution_searches", "cnn.ini"), 0);
    assert_runs_match("run", "reference", 1e-5);
    assert_int_equal(count_in_run("convolution_searches", "cnn.ini device.autotune=true"),
                     2 * 5); /* batches of 8 and 4 */
    assert_runs_match("run", "reference", 1e-5);
}

static void the_presets_rows_are_padded_for_the_tensor_cores(void **state) {
    assert_int_equal(count_in_run("unaligned_short_products", "gpt.ini train.precision=bf16"), 0);
    assert_int_equal(count_in_run("unaligned_short_products", "cnn.ini train.precision=fp16"), 0);
    assert_true(count_in_run("unaligned_short_products", "gpt.ini train.precision=bf16 model.width=10") > 0);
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
        cmocka_unit_test(tf32_is_used_only_on_request),
        cmocka_unit_test(what_a_gpu_lacks_is_refused_at_the_start),
    };
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
