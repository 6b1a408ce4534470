/* A fault on one simulated GPU ends every worker, with a message that names it; and doctor finds it. */
#include "tests/support/runs.h"

static int prepare(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_text("a.ini", "%sdir = run\n", demanding_config);
    return 0;
}

static void assert_ends_all(const char *fault, const char *settings, const char *worker, const char *cause) {
    outcome result = shell("rm -rf run; export SIMULATED_FAULT=%s; ptrain -n 4 a.ini %s", fault, settings);
    assert_contains(result.errors, pt_phrase_of("ptrain: error: %s on ", worker).text);
    assert_contains(result.errors, cause);
    assert_int_equal(count_occurrences(result.errors, "ptrain: error:"), 1);
    assert_int_equal(result.status, 1);
    assert_false(pt_file_exists("run/model.safetensors"));
}

static void running_out_of_memory(void **state) {
    assert_ends_all("full:2:2", "", "worker 2", "weights: cuda:2 can't give another");
    assert_ends_all("full:2:16", "", "worker 2", "layer fc1: cuda:2 can't give another");
    train("run", 4, "SIMULATED_FAULT=malloc:2:16 a.ini"); /* the second try succeeds */
}

static void a_sticky_kernel_error(void **state) {
    assert_ends_all("kernel:1:60", "", "worker 1", "a kernel failed on cuda:1");
    assert_ends_all("kernel:3:60", "parallel.mode=model device.transport=mpi", "worker 3",
                    "a kernel failed on cuda:3");
}

static void a_failed_collective(void **state) {
    assert_ends_all("collective:3:5", "", "worker 3", "NCCL failed on cuda:3");
    assert_ends_all("collective:1:9", "parallel.mode=model", "worker 1", "NCCL failed on cuda:1");
}

static void a_stall_meets_the_deadline(void **state) {
    outcome planned = shell("export SIMULATED_FAULT=stall:0:3; ptrain plan a.ini -n 4 device.timeout=0.3");
    assert_contains(planned.errors, "no progress in 0.3 s");
    assert_int_equal(planned.status, 1);
    outcome result =
        shell("rm -rf run; export SIMULATED_FAULT=stall:0:60; ptrain -n 1 a.ini device.timeout=1");
    assert_contains(result.errors, "no progress in 1 s");
    result = shell("rm -rf run; export SIMULATED_FAULT=stall:1:60; ptrain -n 2 a.ini device.timeout=2");
    assert_contains(result.errors, "worker 1 on ");
    assert_contains(result.errors, "has a device that is stuck at instruction");
    assert_contains(result.errors, "Worker 0 waits at instruction");
    assert_int_equal(result.status, 1);
}

static void doctor_passes_sound_gpus(void **state) {
    outcome result = shell("export SIMULATED_GPUS=2; ptrain doctor");
    assert_contains(result.output, "verdict: all ");
    assert_contains(result.output, "cuBLAS 1");
    assert_contains(result.output, "ok     connecting over nccl");
    assert_contains(result.output, "ok     training in model mode");
    assert_int_equal(result.status, 0);
}

static void doctor_names_a_failed_kernel_and_a_stalled_collective(void **state) {
    outcome result = shell("export SIMULATED_GPUS=2 SIMULATED_FAULT=kernel:1:5; ptrain doctor --json");
    json_t *report = json_loads(result.output, 0, NULL);
    assert_true(json_is_false(json_object_get(report, "passed")));
    json_decref(report);
    assert_contains(result.output, "the kernel matmul on cuda:1");
    assert_int_equal(result.status, 1);

    /* Worker 1 stops for good once the workers are connected, as if its link had gone. */
    result = shell("export SIMULATED_GPUS=2; mpirun -np 1 \"$PTRAIN_PROGRAM\" doctor device.timeout=5 : -np "
                   "1 sh -c 'echo $$ >pid; exec \"$PTRAIN_PROGRAM\" doctor' | "
                   "while read -r line; do echo \"$line\"; case $line in *connecting*) kill -STOP $(cat "
                   "pid);; esac; done");
    assert_contains(result.output, "FAILED");
    assert_contains(result.output, "NCCL_P2P_DISABLE=1, or device.transport = mpi");
    assert_contains(result.output, "verdict: 1 check failed");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(running_out_of_memory),
        cmocka_unit_test(a_sticky_kernel_error),
        cmocka_unit_test(a_failed_collective),
        cmocka_unit_test(a_stall_meets_the_deadline),
        cmocka_unit_test(doctor_passes_sound_gpus),
        cmocka_unit_test(doctor_names_a_failed_kernel_and_a_stalled_collective),
    };
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
