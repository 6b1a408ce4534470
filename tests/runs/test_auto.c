/* The `auto` values and machine profiles, judged by all that doesn't depend on a clock. */
#include "tests/support/runs.h"

static int prepare(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_text("a.ini", "%s", demanding_config);
    train_reference("reference", "a.ini");
    write_text("gpt.ini", "[data]\ndataset = synthetic\nshape = 1024\n[model]\npreset = "
                          "gpt2\n[train]\nbatch_size = 2048\nprecision = bf16\n");
    return 0;
}

static void whatever_is_chosen_the_result_stays(void **state) {
    assert_contains(train("run", 4, "a.ini parallel.mode=auto").errors, "auto: chose mode=");
    assert_runs_match("run", "reference", LAYOUT_TOLERANCE);
    assert_contains(summary_json("run", "reasons/0").text, "the fastest that fits");
    train("run", 4, "a.ini parallel.mode=hybrid parallel.split=auto parallel.shares=auto");
    assert_runs_match("run", "reference", LAYOUT_TOLERANCE);
    outcome result =
        shell("ptrain eval -n 2 a.ini --weights run parallel.mode=auto device.type=%s --json >eval.json",
              tested_device_type());
    assert_int_equal(result.status, 0);
    assert_near(document_number("eval.json", "test_loss"), summary_number("reference", "test_loss"), 1e-4);
}

static void the_choice_fits_each_workers_memory(void **state) {
    write_text("wide.ini", "[data]\ndataset = synthetic\nshape = 512\nsamples = 4\n[train]\nsteps = "
                           "1\n[layers]\na = linear 8\nb = linear 1024\nc = linear 1024\nd = linear 2\n");
    train("run", 2, "wide.ini parallel.mode=auto device.memory_limit=%s,1GB",
          tests_a_gpu() ? (getenv("SIMULATED_GPUS") ? "9MiB" : "37MiB") : "4MiB");
    assert_string_equal(summary_json("run", "layout/mode").text, "\"model\"");
    assert_string_equal(summary_json("run", "workers/1/layers").text,
                        summary_json("run", "layout/split").text[2] == 'b' ? "[\"b\",\"c\",\"d\"]"
                                                                           : "[\"c\",\"d\"]");
    assert_run_refused(shell("ptrain -n 2 wide.ini parallel.mode=auto device.memory_limit=5MiB"),
                       "won't fit");
}

static void write_profile(const char *devices, const char *more) {
    write_text(
        "machine.json",
        "{\"hosts\": [{\"devices\": [%s]}], \"within_host\": {\"latency\": 3e-6, \"bandwidth\": 3e11}%s}",
        devices, more);
}

#define FAST "\"memory\": \"80GB\", \"flops\": 6e14, \"memory_bandwidth\": 3e12"
#define SLOW "\"memory\": \"80GB\", \"flops\": 2e14, \"memory_bandwidth\": 1e12"

static double plan(const char *arguments, const char *path) {
    outcome result = shell("ptrain plan gpt.ini --machine machine.json %s --json >plan.json", arguments);
    if (result.status != 0)
        stop_test("%s: %s", arguments, result.errors);
    return document_number("plan.json", path);
}

static void a_profile_plans_a_cluster_that_isnt_here(void **state) {
    write_profile("{\"count\": 8, " FAST "}",
                  ", \"between_hosts\": {\"latency\": 1e-5, \"bandwidth\": 2.5e10}");
    double eight = plan("parallel.micro_batches=16", "step_ms");
    assert_near(plan("-n 4 parallel.micro_batches=32", "step_ms") / eight, 2, 0.05);
    assert_true(plan("-n 1024 parallel.mode=auto model.layers=2", "step_ms") < eight);
    assert_string_equal(document_json("plan.json", "workers/1023/host").text, "\"host127\"");
    assert_contains(shell("ptrain plan gpt.ini --machine machine.json").output,
                    "a prediction from the profile");

    write_profile("{" FAST "}, {" SLOW "}", "");
    assert_near(plan("parallel.mode=auto parallel.stages=1", "layout/shares/0"), 1536, 40);
}

static void tight_memory_finds_what_a_hand_would(void **state) {
    write_profile("{" FAST "}, {\"memory\": \"80GB\", \"flops\": 6e13, \"memory_bandwidth\": 3e11}", "");
    const char *tight = "train.batch_size=32 device.memory_limit=1700MiB parallel.mode=auto";
    assert_true(plan(tight, "step_ms") <=
                1.05 * plan(pt_phrase_of("%s parallel.micro_batches=32", tight).text, "step_ms"));
    write_profile("{\"count\": 4, " FAST "}", "");
    plan("train.batch_size=32 device.memory_limit=1100MiB parallel.mode=auto", "step_ms");
    assert_string_equal(document_json("plan.json", "fits").text, "true");
    assert_run_refused(
        shell("ptrain plan gpt.ini --machine machine.json parallel.mode=auto parallel.split=nope"),
        "no layer is named");
}

static void a_faulty_profile_is_refused_with_its_place(void **state) {
    static const char *const faults[][2] = {
        {"{" FAST ", \"cont\": 2}", "machine.json: hosts[0]: devices[0]: unknown key"},
        {"{\"memory\": 80, \"flops\": 6e14}", "memory: '80' needs a unit"},
        {"{\"memory\": \"8GB\", \"flops\": 600}", "flops is 600; give it for each second"},
        {"{\"memory\": \"8GB\", \"flops\": 6e14}", "memory_bandwidth is missing"},
        {"{" FAST "}, {" FAST ", \"type\": \"cpu\"}", "never on both"},
        {"{" FAST ",}", "line 1: it isn't JSON"}};
    for (size_t i = 0; i < sizeof faults / sizeof faults[0]; i++) {
        write_profile(faults[i][0], "");
        assert_run_refused(shell("ptrain plan gpt.ini --machine machine.json"), faults[i][1]);
    }
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {cmocka_unit_test(whatever_is_chosen_the_result_stays),
                                       cmocka_unit_test(the_choice_fits_each_workers_memory),
                                       cmocka_unit_test(a_profile_plans_a_cluster_that_isnt_here),
                                       cmocka_unit_test(tight_memory_finds_what_a_hand_would),
                                       cmocka_unit_test(a_faulty_profile_is_refused_with_its_place)};
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
