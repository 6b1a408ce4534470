/* What isn't finite stops the run, is traced to its layer, and is never saved. */
#include "tests/support/runs.h"

/* Three layers of one weight each, on four samples of which the last is `last_input`. */
static outcome run_chain(int workers, float a, float b, float c, float last_input, const char *settings) {
    write_npy("x.npy", "<f4", "(4, 1)", (float[]){0, 0, 0, last_input}, 16);
    write_npy("y.npy", "<f4", "(4,)", (float[]){0, 0, 0, 1}, 16);
    write_weights("w.safetensors",
                  (test_tensor[]){{"a.weight", PT_SHAPE(1, 1), &a},
                                  {"b.weight", PT_SHAPE(1, 1), &b},
                                  {"c.weight", PT_SHAPE(1, 1), &c}},
                  3);
    write_text("a.ini", "[data]\ntrain = x.npy\ntrain_labels = y.npy\n[layers]\na = linear 1 bias=false\nb = "
                        "linear 1 bias=false\nc = linear 1 bias=false\n"
                        "[train]\nloss = mse\noptimizer = sgd\nshuffle = false\nbatch_size = 2\nsteps = "
                        "200\ninit = w.safetensors\n[output]\ndir = run\ncheckpoint_every = 1\n");
    return shell("ptrain -n %d a.ini --overwrite device.type=%s %s", workers, tested_device_type(), settings);
}

static void assert_stopped(outcome result, const char *finding) {
    assert_contains(result.errors, finding);
    assert_int_equal(count_occurrences(result.errors, "ptrain: error:"), 1);
    assert_int_equal(result.status, 1);
    assert_false(pt_file_exists("run/model.safetensors"));
}

static void the_first_layer_at_fault_is_named_under_any_layout(void **state) {
    static const struct {
        int workers;
        const char *settings;
    } layouts[] = {{1, ""},
                   {2, "parallel.shard=gradients"},
                   {2, "parallel.mode=tensor"},
                   {3, "parallel.mode=model parallel.schedule=zero_bubble parallel.recompute=true"}};
    for (int i = 0; i < PT_LENGTH(layouts); i++) {
        assert_stopped(run_chain(layouts[i].workers, 1e30F, 1e30F, 1, 1, layouts[i].settings),
                       "at step 2: the first fault is in the output of layer b");
        assert_string_equal(shell("ls run/checkpoints").output, "step-1\n");
        assert_stopped(
            run_chain(layouts[i].workers, 0, 1e30F, 1e10F, 1, layouts[i].settings),
            "the gradients aren't finite at step 2: the first fault is in the backward pass of layer b");
    }
}

static void an_update_that_overflows_is_not_saved(void **state) {
    assert_stopped(run_chain(1, 100, 100, 100, 1, "train.lr=1e38"), "so it isn't saved");
    assert_near(read_weight("run/checkpoints/step-1", "a.weight", 0), 100, 0);
    assert_string_equal(shell("ls run/checkpoints").output, "step-1\n");
}

/* Every second step overflows, and halves a scale of 2^16 that can go down to 2^-24. */
static void fp16_goes_on_until_its_scale_is_at_its_least(void **state) {
    assert_stopped(
        run_chain(1, 1000, 1000, 1, 1, "train.precision=fp16 output.checkpoint_every=50"),
        "at step 82, with the loss scale at its least: the first fault is in the output of layer b");
    assert_near(read_weight("run/checkpoints/step-51", "b.weight", 0), 1000, 0);
}

static void fp16_saves_nothing_once_every_loss_overflows(void **state) {
    assert_stopped(run_chain(1, 1000, 1000, 1, 1, "train.precision=fp16 train.batch_size=4 train.steps=9"),
                   "at step 9, as it has been since step 1");
    assert_string_equal(shell("ls run/checkpoints").output, "");
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_layer_at_fault_is_named_under_any_layout),
        cmocka_unit_test(an_update_that_overflows_is_not_saved),
        cmocka_unit_test(fp16_saves_nothing_once_every_loss_overflows),
        cmocka_unit_test(fp16_goes_on_until_its_scale_is_at_its_least),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, leave_scratch_folder);
}
