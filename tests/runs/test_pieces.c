/* train.pieces as a user meets it. The seeded search of layouts is tests/launch/test_any_layout.c. */
#include "tests/support/runs.h"

static int prepare(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_text("a.ini", "%s", demanding_config);
    return 0;
}

static void layouts_give_one_file(void **state) {
    assert_contains(train("one", 1, "a.ini train.pieces=8").errors, "a batch in 8 pieces");
    train("three", 3, "a.ini train.pieces=8");
    assert_runs_identical("three", "one");
    train("four", 4, "a.ini train.pieces=8 parallel.mode=hybrid parallel.shard=weights");
    assert_runs_identical("four", "one");
    train("few", 2, "a.ini train.pieces=32 train.batch_size=4 train.steps=1");
    assert_near(summary_number("few", "workers/1/samples"), 2, 0);
    train_reference("whole", "a.ini");
    assert_runs_match("one", "whole", LAYOUT_TOLERANCE);
}

static void slices_give_one_file_on_any_group(void **state) {
    write_text("gpt.ini", "[data]\ndataset = synthetic\nshape = 6\nsamples = 20\nvalidation = "
                          "0.2\n[model]\npreset = gpt2\nlayers = 1\nwidth = 16\nheads = 4\nvocab = 37\n"
                          "[train]\nsteps = 4\nbatch_size = 7\noptimizer = sgd\nlr = 0.1\nclip_norm = 0.5\n");
    train("one", 1, "gpt.ini train.pieces=2 train.slices=4");
    train("four", 4, "gpt.ini train.pieces=2 train.slices=4 parallel.mode=tensor");
    assert_runs_identical("four", "one");
    train("run", 4, "gpt.ini train.pieces=2 train.slices=4 parallel.tensor=2 train.steps=2");
    assert_int_equal(shell("ptrain -n 1 run/config.ini output.dir=run train.steps=4 parallel.tensor= "
                           "--resume && cmp run/model.safetensors one/model.safetensors")
                         .status,
                     0);
    if (!tests_a_gpu() && strstr(summary_json("run", "layout/attention").text, "fused"))
        assert_contains(
            shell("ptrain -n 1 run/config.ini output.dir=run train.steps=5 device.attention=plain --resume")
                .errors,
            "the bits will differ");
    train_reference("whole", "gpt.ini");
    assert_runs_match("one", "whole", LAYOUT_TOLERANCE);
    assert_run_refused(shell("ptrain gpt.ini train.slices=4"), "train.pieces, which isn't set");
}

static void a_run_resumes_on_other_workers_with_the_same_bits(void **state) {
    train("unbroken", 1, "a.ini train.pieces=2 train.steps=9");
    assert_contains(train("run", 3, "a.ini train.pieces=2 train.steps=4").errors,
                    "1 of the 3 replicas stays idle");
    outcome result =
        shell("ptrain -n 2 run/config.ini output.dir=run train.steps=9 parallel.mode=model --resume");
    assert_int_equal(result.status, 0);
    assert_int_equal(count_occurrences(result.errors, "the bits will differ"), 0);
    assert_int_equal(shell("cmp run/model.safetensors unbroken/model.safetensors").status, 0);
    if (tested_device_options().type != PT_DEVICE_CPU)
        assert_contains(
            shell("ptrain -n 1 run/config.ini output.dir=run train.steps=10 device.type=cpu --resume").errors,
            "the bits will differ");
}

/* Large enough for several tiles and threads in every kernel. */
static void threads_change_no_bit(void **state) {
    static const char *const models[] = {
        "shape = 4096\nsamples = 600\n[layers]\na = linear 600\nn = layernorm\ng = gelu\nb = linear "
        "70\n[train]\nloss = mse\nbatch_size = 600",
        "shape = 8,20,20\nsamples = 34\n[layers]\na = conv2d 24 padding=1\nn = batchnorm\nr = relu\nb = "
        "conv2d 16 stride=2\np = maxpool2d 2\nf = flatten\nc = linear 5\n[train]\nbatch_size = 34",
        "shape = 3,21,20\nsamples = 22\n[layers]\na = conv2d 16 padding=1\nt = tanh\nb = conv2d 80\np = "
        "global_avgpool\nc = linear 5\n[train]\nbatch_size = 22",
        "shape = 130\nsamples = 6\n[model]\npreset = gpt2\nlayers = 1\nwidth = 136\nheads = 4\nvocab = "
        "700\n[train]\nbatch_size = 6"};
    if (tested_device_options().type != PT_DEVICE_CPU)
        skip();
    for (int i = 0; i < 2 * PT_LENGTH(models); i++) {
        write_text(
            "large.ini",
            "[data]\ndataset = synthetic\n%s\nsteps = 2\npieces = 2\nclip_norm = 0.1\nprecision = %s\n",
            models[i / 2], i % 2 ? "bf16" : "fp32");
        train("lone", 1, "large.ini device.threads=1");
        train("many", 1, "large.ini device.threads=%d", i % 4 == 1 ? 3 : 8);
        assert_runs_identical("many", "lone");
        if (i % 2 == 0) {
            train("tiled", 1, "large.ini train.optimizer=sgd");
            train_reference("whole", "large.ini train.optimizer=sgd train.pieces=");
            assert_runs_match("tiled", "whole", LAYOUT_TOLERANCE);
        }
    }
}

static void what_cannot_keep_the_bits_is_refused(void **state) {
    static const char *const keys[][2] = {
        {"device.autotune=true", "under device.autotune"},
        {"parallel.reduce=bf16", "under parallel.reduce = bf16"},
        {"parallel.loss=primary", "under parallel.loss = primary"},
        {"parallel.mode=tensor", "divides train.slices"},
        {"parallel.offload=optimizer --machine h100", "under parallel.offload"},
        {"parallel.micro_batch_size=1", "a micro-batch has whole pieces"}};
    for (int i = 0; i < PT_LENGTH(keys); i++)
        assert_run_refused(shell("ptrain plan -n 2 a.ini train.pieces=2 %s", keys[i][0]), keys[i][1]);
}

static void tiny_labels_keep_their_errors(void **state) {
    shell("(echo x,a,b; for i in $(seq 20); do echo $i,$((i %% 7))e-21,$i; done) | tee tiny.csv");
    write_text("tiny.ini", "[data]\ntrain = tiny.csv\ntest = tiny.csv\nlabel = a,b\n[layers]\nl = linear "
                           "2\n[train]\nloss = mse\nsteps = 1\n");
    train("run", 2, "tiny.ini train.pieces=2");
    assert_int_equal(
        shell("ptrain eval run --json >cut.json && ptrain eval run train.pieces= --json >whole.json").status,
        0);
    assert_near(document_number("cut.json", "labels/0/rmse") / document_number("whole.json", "labels/0/rmse"),
                1, 1e-5);
}

static void auto_keeps_the_bits(void **state) {
    train("one", 1, "a.ini train.pieces=4");
    train("run", 2, "a.ini train.pieces=4 parallel.mode=auto parallel.shares=auto");
    assert_runs_identical("run", "one");
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layouts_give_one_file),
        cmocka_unit_test(slices_give_one_file_on_any_group),
        cmocka_unit_test(a_run_resumes_on_other_workers_with_the_same_bits),
        cmocka_unit_test(threads_change_no_bit),
        cmocka_unit_test(what_cannot_keep_the_bits_is_refused),
        cmocka_unit_test(tiny_labels_keep_their_errors),
        cmocka_unit_test(auto_keeps_the_bits),
    };
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
