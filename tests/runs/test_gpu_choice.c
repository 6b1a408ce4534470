/* Which of four simulated GPUs the workers take, and what they say when they can't. */
#include "tests/support/runs.h"

static int prepare(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_text("a.ini", "[data]\ndataset = synthetic\nshape = 4\nsamples = 8\n[layers]\nfc = linear "
                        "2\n[output]\ndir = run\n");
    return 0;
}

/* `contexts` lists, for each process that made any, the GPUs that it made them on, by the machine's
 * numbering. */
static void assert_choice(const char *command, const char *contexts, const char *transport) {
    outcome result = shell("rm -rf log run; mkdir log; export SIMULATED_LOG=log; %s >/dev/null && sed -n "
                           "'s/^contexts \\([0-9]\\)/\\1/p' log/*.log | sort | paste -sd,",
                           command);
    if (strcmp(result.output, pt_phrase_of("%s\n", contexts).text) != 0)
        stop_test("%s: contexts on %s, not %s\n%s", command, result.output, contexts, result.errors);
    assert_string_equal(summary_json("run", "layout/transport").text, pt_phrase_of("\"%s\"", transport).text);
}

static void each_worker_makes_a_context_on_its_own_gpu_alone(void **state) {
    assert_choice("ptrain a.ini", "0,1,2,3", "nccl");
    assert_choice("ptrain a.ini device.ids=3,1", "1,3", "nccl");
    assert_string_equal(summary_json("run", "workers/0/device").text, "\"cuda:3\"");
    assert_choice("ptrain -n 3 a.ini device.ids=2", "2,2,2", "mpi");
    assert_choice("export CUDA_VISIBLE_DEVICES=GPU-a3,GPU-a2; ptrain a.ini", "2,3", "nccl");
}

static void tasks_that_see_one_gpu_each_are_told_apart_by_uuid(void **state) {
    const char *launch = "mpirun -np 3 sh -c 'CUDA_VISIBLE_DEVICES=%s exec \"$PTRAIN_PROGRAM\" a.ini'";
    assert_choice(pt_phrase_of(launch, "$((OMPI_COMM_WORLD_RANK + 1))").text, "1,2,3", "nccl");
    assert_choice(pt_phrase_of(launch, "$((OMPI_COMM_WORLD_RANK / 2))").text, "0,0,1", "mpi");
}

static void fewer_workers_take_the_emptiest_gpus(void **state) {
    assert_choice("export SIMULATED_USED_MEMORY=900000000,0,500000000,1000; ptrain -n 2 a.ini", "1,3",
                  "nccl");
    assert_choice("export SIMULATED_USED_MEMORY=900000000,0,0,0 SIMULATED_NO_NVML=1; ptrain -n 2 a.ini",
                  "0,1", "nccl");
}

static void impossible_choices_are_refused_with_a_remedy(void **state) {
    shell("rm -rf run");
    assert_run_refused(shell("ptrain -n 2 a.ini device.ids=0,7"),
                       "device.ids names GPU 7 for local worker 1, but ");
    outcome result = shell("export SIMULATED_GPUS=2; ptrain -n 3 a.ini device.transport=nccl");
    assert_run_refused(result, "workers 0, 2 would share cuda:0 on ");
    assert_contains(result.errors, "(-np 2), or set device.transport = auto");
    assert_run_refused(shell("export SIMULATED_GPUS=1 SIMULATED_EXCLUSIVE=1; ptrain -n 2 a.ini"),
                       "exclusive mode and takes one process");
    assert_run_refused(
        shell("export SIMULATED_GPUS=1 SIMULATED_EXCLUSIVE=1 SIMULATED_USED_MEMORY=1000; ptrain a.ini"),
        "another process has it");
    assert_run_refused(shell("export SIMULATED_NO_NCCL=1; ptrain -n 2 a.ini device.transport=nccl"),
                       "can't use NCCL");
    assert_run_refused(shell("mpirun -np 1 \"$PTRAIN_PROGRAM\" a.ini : -np 1 env CUDA_VISIBLE_DEVICES= "
                             "\"$PTRAIN_PROGRAM\" a.ini"),
                       "other workers use GPUs");
}

static void assert_uses_cpu(const char *command, const char *reason) {
    outcome result = shell("rm -rf run; %s", command);
    assert_int_equal(result.status, 0);
    assert_int_equal(count_occurrences(result.errors, "using the CPU: "), 1);
    assert_contains(result.errors, reason);
    assert_string_equal(summary_json("run", "workers/0/device").text, "\"cpu\"");
    assert_run_refused(shell("rm -rf run; %s device.type=cuda", command), reason);
}

static void without_a_gpu_one_line_says_why(void **state) {
    assert_uses_cpu("export SIMULATED_DRIVER=none CUDA_VISIBLE_DEVICES=; ptrain a.ini",
                    "CUDA_VISIBLE_DEVICES='' leaves no GPU");
    assert_uses_cpu("export SIMULATED_GPUS=0; ptrain a.ini", "the NVIDIA driver sees no GPU");
    assert_uses_cpu("\"$PTRAIN_PROGRAM_WITHOUT_CUDA\" a.ini", "scripts/setup --cuda builds one that can");
    if (!pt_file_exists("/dev/nvidia0"))
        assert_uses_cpu("export SIMULATED_DRIVER=none; ptrain -n 2 a.ini", "there is no NVIDIA driver");
}

static void a_broken_driver_is_refused_rather_than_passed_over(void **state) {
    assert_run_refused(shell("export SIMULATED_DRIVER=old; ptrain a.ini"), "update the driver");
    assert_run_refused(shell("export SIMULATED_DRIVER=mismatch; ptrain a.ini"), "set device.type = cpu");
    assert_int_equal(shell("export SIMULATED_DRIVER=old; ptrain a.ini device.type=cpu --overwrite").status,
                     0);
}

static void the_device_table_shows_both_numberings_and_other_users(void **state) {
    outcome result = shell("rm -rf log; mkdir log; export SIMULATED_LOG=log "
                           "SIMULATED_USED_MEMORY=0,0,0,1073741824; ptrain devices --json");
    json_t *table = json_loads(result.output, 0, NULL), *processes;
    int id, smi_index;
    json_int_t used;
    assert_int_equal(json_unpack(json_array_get(json_object_get(table, "gpus"), 3), "{s:i, s:i, s:I, s:o}",
                                 "id", &id, "nvidia_smi_index", &smi_index, "used_bytes", &used, "processes",
                                 &processes),
                     0);
    assert_true(id == 3 && smi_index == 0 && used == PT_GIB && json_array_size(processes) == 1);
    json_decref(table);
    assert_string_equal(shell("grep -c '^contexts *$' log/*.log").output, "1\n");
    assert_contains(shell("export SIMULATED_USED_MEMORY=1073741824; ptrain devices").output, "holds 1.0 GiB");
    assert_contains(shell("export SIMULATED_NO_NVML=1; ptrain devices").output, "only NVML knows");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_worker_makes_a_context_on_its_own_gpu_alone),
        cmocka_unit_test(tasks_that_see_one_gpu_each_are_told_apart_by_uuid),
        cmocka_unit_test(fewer_workers_take_the_emptiest_gpus),
        cmocka_unit_test(impossible_choices_are_refused_with_a_remedy),
        cmocka_unit_test(without_a_gpu_one_line_says_why),
        cmocka_unit_test(a_broken_driver_is_refused_rather_than_passed_over),
        cmocka_unit_test(the_device_table_shows_both_numberings_and_other_users),
    };
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
