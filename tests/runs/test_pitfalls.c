/* Cases that users of other trainers report, each with a result that can be worked out by hand. */
#include "tests/support/runs.h"

static double first_loss(const char *folder) {
    json_t *lines = read_metrics(folder);
    double loss = json_number_value(json_object_get(json_array_get(lines, 0), "loss"));
    json_decref(lines);
    return loss;
}

static void nine_rows_in_batches_of_eight_finish_on_four_workers(void **state) {
    write_text("a.ini",
               "[data]\ndataset = synthetic\nshape = 5\nsamples = 9\n[layers]\na = linear 6\nb = tanh\nc = "
               "dropout 0.3\nd = linear 3\n"
               "[train]\nepochs = 3\nbatch_size = 8\noptimizer = sgd\nlr = 0.1\n[output]\nlog_every = 1\n");
    train_reference("reference", "a.ini");
    train("run", 4, "PTRAIN_SYNCHRONOUS_SENDS=1 a.ini parallel.mode=model");
    assert_runs_match("run", "reference", 1e-6);
    train("run", 4, "PTRAIN_SYNCHRONOUS_SENDS=1 a.ini");
    assert_runs_match("run", "reference", 1e-6);
    assert_near(summary_number("run", "workers/0/samples"), 9, 0);
    assert_near(summary_number("run", "workers/3/samples"), 6, 0);
}

static const char own_files[] =
    "[data]\ntrain = x.npy\ntrain_labels = y.npy\n[train]\ninit = w.safetensors\nshuffle = false\n"
    "steps = 1\noptimizer = sgd\n";

static void twenty_one_test_rows_are_scored_as_twenty_one(void **state) {
    float x[21];
    int8_t y[21];
    for (int i = 0; i < 21; i++) { /* the model always says class 0, which the last 8 rows aren't */
        x[i] = 1;
        y[i] = (int8_t)(i >= 13);
    }
    write_npy("x.npy", "<f4", "(21, 1)", x, sizeof x);
    write_npy("y.npy", "|i1", "(21,)", y, sizeof y);
    write_weights("w.safetensors", (test_tensor[]){{"a.weight", PT_SHAPE(2, 1), (float[]){logf(3), 0}}}, 1);
    write_text("a.ini",
               "%slr = 0\nbatch_size = 8\n[layers]\na = linear 2 bias=false\nb = flatten\nc = dropout 0.5\nd "
               "= flatten\n",
               own_files);
    for (int layout = 0; layout < 7; layout++) {
        train("run", layout < 5 ? layout + 1 : layout - 2,
              "a.ini data.test=x.npy data.test_labels=y.npy parallel.mode=%s", layout < 5 ? "data" : "model");
        assert_near(summary_number("run", "test_samples"), 21, 0);
        assert_near(summary_number("run", "test_accuracy"), 13.0 / 21, 1e-8);
        assert_near(summary_number("run", "test_loss"), -(13 * log(0.75) + 8 * log(0.25)) / 21, 1e-6);
    }
}

static void the_loss_is_one_mean_over_all_workers_labels(void **state) {
    float x[200];
    int64_t y[200];
    for (int i = 0; i < 200; i++) { /* with logits (0, x), class 0 has the loss log(1 + e^x) */
        x[i] = (float)log(exp(i < 100 ? 1 : 2) - 1);
        y[i] = i >= 10 && i < 100 ? -100 : 0;
    }
    write_npy("x.npy", "<f4", "(200, 1)", x, sizeof x);
    write_npy("y.npy", "<i8", "(200,)", y, sizeof y);
    write_weights("w.safetensors", (test_tensor[]){{"a.weight", PT_SHAPE(2, 1), (float[]){0, 1}}}, 1);
    write_text("a.ini", "%slr = 1\nbatch_size = 200\n[layers]\na = linear 2 bias=false\n", own_files);
    train("run", 2, "a.ini");
    assert_near(first_loss("run"), (10 * 1.0 + 100 * 2.0) / 110, 1e-6); /* 1.909, and not 1.5 */
    assert_near(read_weight("run", "a.weight", 0),
                (10 * x[0] * (1 - exp(-1)) + 100 * x[199] * (1 - exp(-2))) / 110, 1e-5);

    for (int i = 0; i < 199; i++)
        y[i] = -100;
    write_npy("y.npy", "<i8", "(200,)", y, sizeof y);
    train("run", 2, "a.ini train.batch_size=100 train.steps=1");
    assert_near(first_loss("run"), 0, 0);
    assert_near(read_weight("run", "a.weight", 1), 1, 0);
}

/* The loss (b a x - y)^2 with a = 4, b = 3, x = 1 and y = 11.5 has the gradients 3 for a and 4 for b. */
static void clipping_uses_the_norm_of_all_stages_together(void **state) {
    write_npy("x.npy", "<f4", "(1, 1)", (float[]){1}, 4);
    write_npy("y.npy", "<f4", "(1,)", (float[]){11.5F}, 4);
    write_weights("w.safetensors",
                  (test_tensor[]){{"a.weight", PT_SHAPE(1, 1), (float[]){4}},
                                  {"b.weight", PT_SHAPE(1, 1), (float[]){3}}},
                  2);
    write_text(
        "a.ini",
        "%slr = 1\nloss = mse\nclip_norm = 1\n[layers]\na = linear 1 bias=false\nb = linear 1 bias=false\n",
        own_files);
    for (int workers = 2; workers <= 4; workers += 2) {
        train("run", workers, "a.ini parallel.mode=hybrid");
        assert_near(read_weight("run", "a.weight", 0), 4 - 0.2 * 3, 1e-6);
        assert_near(read_weight("run", "b.weight", 0), 3 - 0.2 * 4, 1e-6);
    }
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nine_rows_in_batches_of_eight_finish_on_four_workers),
        cmocka_unit_test(twenty_one_test_rows_are_scored_as_twenty_one),
        cmocka_unit_test(the_loss_is_one_mean_over_all_workers_labels),
        cmocka_unit_test(clipping_uses_the_norm_of_all_stages_together),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, leave_scratch_folder);
}
