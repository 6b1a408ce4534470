/* What a run prints and leaves behind, which scripts rely on. */
#include "tests/support/runs.h"

static int prepare(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_text("a.ini", "[data]\ndataset = synthetic\nshape = 6\nsamples = 50\nvalidation = "
                        "0.2\n[layers]\nfc1 = linear 8\nact = relu\nfc2 = linear 3\n"
                        "[train]\nepochs = 2\nbatch_size = 8\nfreeze = fc1.bias\n[device]\ntype = "
                        "cpu\n[output]\nlog_every = 4\n");
    return 0;
}

static pt_phrase list_events(const char *folder) {
    json_t *lines = read_metrics(folder);
    pt_phrase events = {""};
    for (size_t i = 0; i < json_array_size(lines); i++) {
        const char *event;
        int step, epoch;
        assert_int_equal(json_unpack(json_array_get(lines, i), "{s:s, s:i, s:i}", "event", &event, "step",
                                     &step, "epoch", &epoch),
                         0);
        pt_phrase_append(&events, "%s %d/%d, ", event, epoch, step);
    }
    json_decref(lines);
    return events;
}

static void metrics_come_at_their_steps(void **state) {
    train("run", 1, "a.ini");
    assert_string_equal(list_events("run").text, "train 1/4, eval 1/5, train 2/8, train 2/10, eval 2/10, ");
    train("run", 1, "a.ini train.steps=13 output.eval_every=6 output.log_every=50");
    assert_string_equal(list_events("run").text, "eval 2/6, eval 3/12, train 3/13, eval 3/13, ");
}

static void a_logged_loss_is_the_mean_since_the_last_line(void **state) {
    train("each", 1, "a.ini output.log_every=1");
    train("some", 1, "a.ini");
    json_t *each = read_metrics("each"), *some = read_metrics("some");
    double sum = 0;
    for (size_t i = 0; i < 4; i++)
        sum += json_real_value(json_object_get(json_array_get(each, i), "loss"));
    assert_near(json_real_value(json_object_get(json_array_get(some, 0), "loss")), sum / 4, 1e-8);
    json_decref(each);
    json_decref(some);
}

static void the_summary_describes_the_layout(void **state) {
    outcome result = train(
        "run", 4,
        "a.ini parallel.mode=hybrid parallel.split=fc2 parallel.shares=3,1 parallel.micro_batches=2 --json");
    json_t *printed = json_loads(result.output, 0, NULL),
           *written = json_load_file("run/summary.json", 0, NULL);
    assert_true(printed && json_equal(printed, written));
    json_decref(printed);
    json_decref(written);
    assert_int_equal(count_occurrences(result.errors, "hybrid, 2 stages of 2 replicas"), 1);
    assert_contains(result.errors, "83 parameters, 75 trainable");
    assert_string_equal(
        summary_json("run", "layout").text,
        "{\"mode\":\"hybrid\",\"replicas\":2,\"stages\":2,\"micro_batches\":2,\"schedule\":\"1f1b\","
        "\"chunks\":1,\"tensor\":1,\"pieces\":null,\"slices\":1,\"split\":[\"fc2\"],\"shares\":[6,2],"
        "\"loss\":\"parallel\",\"shard\":"
        "\"none\","
        "\"offload\":\"none\",\"reduce\":\"fp32\","
        "\"recompute\":false,\"transport\":\"mpi\",\"attention\":null}");
    assert_string_equal(summary_json("run", "workers/1/layers").text, "[\"fc1\",\"act\"]");
    assert_near(summary_number("run", "workers/3/samples"), 20, 0);
    assert_near(summary_number("run", "samples_per_second") * summary_number("run", "train_seconds"), 80,
                1e-5);
    assert_true(summary_number("run", "workers/0/peak_reserved_bytes") >=
                summary_number("run", "workers/0/peak_allocated_bytes"));
}

static void each_run_gets_a_new_folder(void **state) {
    outcome result = shell(
        "ptrain a.ini >/dev/null && ptrain train a.ini >/dev/null && ls runs/a-*/model.safetensors | wc -l");
    assert_string_equal(result.output, "2\n");
    assert_null(strchr(result.errors, '\r'));
}

static void help_and_version_go_to_standard_output(void **state) {
    assert_contains(shell("ptrain --help").output, "usage: ptrain");
    outcome result = shell("mpirun -np 2 \"$PTRAIN_PROGRAM\" --version");
    assert_int_equal(result.status, 0);
    assert_int_equal(count_occurrences(result.output, "ptrain " PTRAIN_VERSION), 1);
}

static void doctor_passes_the_cpu(void **state) {
    outcome result = shell("ptrain doctor device.type=cpu");
    assert_contains(result.output, "ok     transfer sum");
    assert_int_equal(count_occurrences(result.output, "verdict: all "), 1);
    assert_int_equal(result.status, 0);
}

static void threads_follow_the_cores_that_a_worker_may_use(void **state) {
    const char *one_core = "taskset -c \"$(sed -n 's/^Cpus_allowed_list:[^0-9]*\\([0-9]*\\).*/\\1/p' "
                           "/proc/self/status)\" env -u OMP_NUM_THREADS";
    outcome result = shell("%s \"$PTRAIN_PROGRAM\" -n 2 a.ini output.dir=run --overwrite", one_core);
    assert_contains(result.errors, "2 workers share 1 core");
    assert_near(summary_number("run", "workers/1/threads"), 1, 0);
    train("run", 1, "a.ini device.threads=3");
    assert_near(summary_number("run", "workers/0/threads"), 3, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(metrics_come_at_their_steps),
        cmocka_unit_test(a_logged_loss_is_the_mean_since_the_last_line),
        cmocka_unit_test(the_summary_describes_the_layout),
        cmocka_unit_test(each_run_gets_a_new_folder),
        cmocka_unit_test(help_and_version_go_to_standard_output),
        cmocka_unit_test(doctor_passes_the_cpu),
        cmocka_unit_test(threads_follow_the_cores_that_a_worker_may_use),
    };
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
