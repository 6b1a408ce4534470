/* What batch norm and low precision promise across workers. */
#include "tests/support/runs.h"

/* The shares are {1, 2, 3}, {10} and {}. With a momentum of 1, the running statistics are the batch's. */
static void batch_norm_takes_its_statistics_over_all_replicas(void **state) {
    write_npy("x.npy", "<f4", "(4, 1)", (float[]){1, 2, 3, 10}, 16);
    write_npy("y.npy", "<f4", "(4, 1)", (float[]){0, 0, 0, 0}, 16);
    write_text("a.ini",
               "[data]\ntrain = x.npy\ntrain_labels = y.npy\n[layers]\nnorm = batchnorm momentum=1 eps=12.5\n"
               "[train]\nloss = mse\nshuffle = false\n[parallel]\nshares = 3,1,0\n");
    train("run", 3, "a.ini");
    assert_string_equal(summary_json("run", "layout/shares").text, "[3,1,0]");
    assert_near(read_weight("run", "norm.running_mean", 0), 4, 1e-6);
    assert_near(read_weight("run", "norm.running_var", 0), 12.5 * 4 / 3,
                1e-5); /* PyTorch keeps the unbiased one */
    assert_near(summary_number("run", "train_loss"), 12.5 / (12.5 + 12.5), 1e-6);
    assert_near(summary_number("run", "parameters"), 2, 0);

    shell("sed -i 's/momentum=1/momentum=0.25/' a.ini");
    shell("for i in $(seq 16); do echo act$i = gelu; done | sed '1i [layers]' >>a.ini");
    for (int workers = 1; workers <= 2; workers++) {
        train("run", workers, "a.ini parallel.shares= parallel.mode=model parallel.recompute=true");
        assert_near(read_weight("run", "norm.running_mean", 0), 0.25 * 4, 1e-6);
    }
    assert_run_refused(shell("ptrain -n 1 a.ini parallel.micro_batches=4"),
                       "can't learn from one sample at a time");
    assert_contains(train("run", 1, "a.ini train.batch_size=3").errors,
                    "an epoch's last batch leaves it a single sample");
}

static void a_pipeline_that_batch_norm_keeps_from_overlapping_says_so(void **state) {
    write_text("a.ini", "[data]\ndataset = synthetic\nshape = 4\nsamples = 256\n[layers]\na = linear 4\nb = "
                        "batchnorm\nc = linear 3\n[parallel]\nmode = model\n");
    assert_int_equal(count_occurrences(train("run", 2, "a.ini").errors, "the stages can't overlap"), 1);
    assert_near(summary_number("run", "layout/micro_batches"), 1, 0);
    assert_null(strstr(train("run", 2, "a.ini train.freeze='b.*'").errors, "overlap"));
}

/* The scaled gradient is 32,768 on the second stage, and six times that on the first, where it overflows
 * twice. */
static void an_overflow_on_one_stage_makes_all_skip_the_step(void **state) {
    write_npy("x.npy", "<f4", "(1, 1)", (float[]){1}, 4);
    write_npy("y.npy", "<f4", "(1, 1)", (float[]){0.25F}, 4);
    write_weights("w.safetensors",
                  (test_tensor[]){{"a.weight", PT_SHAPE(1, 1), (float[]){0}},
                                  {"b.weight", PT_SHAPE(1, 1), (float[]){6}},
                                  {"c.weight", PT_SHAPE(1, 1), (float[]){1}},
                                  {"c.bias", PT_SHAPE(1), (float[]){0}}},
                  4);
    write_text("a.ini", "[data]\ntrain = x.npy\ntrain_labels = y.npy\n[layers]\na = linear 1 bias=false\nb = "
                        "linear 1 bias=false\nc = linear 1\n"
                        "[train]\nloss = mse\nprecision = fp16\ninit = w.safetensors\noptimizer = sgd\nlr = "
                        "0.01\n[parallel]\nmode = model\nsplit = c\n");
    train("run", 2, "a.ini train.steps=2");
    assert_near(summary_number("run", "skipped_steps"), 2, 0);
    assert_near(read_weight("run", "c.bias", 0), 0, 0);
    train("run", 2, "a.ini train.steps=3");
    assert_near(summary_number("run", "loss_scale"), 16384, 0);
    assert_near(read_weight("run", "c.bias", 0), 0.01 * 0.5, 1e-7);
    assert_near(read_weight("run", "a.weight", 0), 0.01 * 3, 1e-7);
}

static void mistakes_in_a_model_are_named(void **state) {
    static const char *const cases[][2] = {
        {"layers.a='conv2d 4'", "conv2d takes images of the shape (C, H, W), not (6); data.shape"},
        {"data.shape=2,2,2 layers.a='conv2d 4'", "its kernel of 3 is larger than its input"},
        {"data.shape=3,4,4 layers.a='conv2d 4 groups=2'", "groups must divide"},
        {"data.shape=3,4,4 layers.a='maxpool2d 2 padding=2'", "half of the kernel"},
        {"data.shape=3,4,2,2 layers.a=batchnorm", "(C, H, W)"},
        {"data.shape=3,4 layers.a='attention 3'", "3 heads don't divide a width of 4"},
        {"layers.a='embedding 9 4' layers.b='positions 5'", "it has 5 positions, but a sample has 6 tokens"},
        {"layers.b='embedding 9 4'", "it must be the first layer"},
        {"layers.b='linear 3 tie=a'", "tie: its weight has the shape (3, 5), but that of a has (5, 6)"},
        {"layers.b=relu layers.c='linear 5 tie=b'", "'b' is neither a linear layer nor an embedding"},
        {"model.preset=gpt2", "keep one"},
        {"layers.b=batchnorm train.freeze='b.running_*'", "matches only running statistics"},
        {"layers.a='linear 6' layers.b='linear 6 tie=a' train.freeze=b.weight", "goes by the name a.weight"},
        {"data.shape=3,9,9 layers.a='conv2d 4 kernel=3,5'", "are square"},
    };
    write_text("a.ini", "[data]\ndataset = synthetic\nshape = 6\n[layers]\na = linear 5\n");
    for (int i = 0; i < PT_LENGTH(cases); i++)
        assert_run_refused(shell("ptrain -n 1 a.ini %s", cases[i][0]), cases[i][1]);
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(batch_norm_takes_its_statistics_over_all_replicas),
        cmocka_unit_test(a_pipeline_that_batch_norm_keeps_from_overlapping_says_so),
        cmocka_unit_test(an_overflow_on_one_stage_makes_all_skip_the_step),
        cmocka_unit_test(mistakes_in_a_model_are_named),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, leave_scratch_folder);
}
