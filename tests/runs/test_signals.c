/* Real signals to real workers: saving and stopping, deaths, restarts and stalls. */
#include "tests/support/runs.h"

#include <signal.h>

static int prepare(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_text("a.ini", "%sdir = run\neval_every = 1e9\n[device]\ntype = %s\nthreads = 1\n", demanding_config,
               tested_device_type());
    write_text("helpers.sh", "await() { until eval \"$1\" || ! kill -0 $job; do sleep 0.02; done; }\n"
                             "children() { cat /proc/$1/task/*/children; }\n"
                             "worker() { for id in $(children $2); do grep -qz "
                             "\"^OMPI_COMM_WORLD_RANK=$1\\$\" /proc/$id/environ && echo $id; done; }\n");
    return 0;
}

/* Starts an endless run as $job, acts once it trains, and waits for it. A shell has its jobs ignore SIGINT,
 * which env undoes. */
static outcome disturb(const char *start, const char *action) {
    return shell(". ./helpers.sh; rm -rf run; env --default-signal %s a.ini train.steps=1e9 & job=$!; await "
                 "'[ -s run/metrics.jsonl ]'; %s; wait $job",
                 start, action);
}

#define PTRAIN "\"$PTRAIN_PROGRAM\" "
#define MPIRUN "\"$PTRAIN_MPIRUN\" --allow-run-as-root --oversubscribe --bind-to none -np 2 " PTRAIN

/* Nothing is lost: the last step that was logged is saved. */
static void assert_goes_on_as_if_unbroken(int workers) {
    int logged = (int)strtol(shell("wc -l <run/metrics.jsonl").output, NULL, 10);
    outcome result = shell("ptrain -n %d a.ini train.steps=%d --resume", workers, logged + 2);
    assert_contains(result.errors, pt_phrase_of("resuming after step %s,", pt_text_number(logged).text).text);
    train("whole", workers, "a.ini train.steps=%d", logged + 2);
    assert_runs_identical("run", "whole");
}

static void a_signal_saves_and_stops(void **state) {
    static const struct {
        const char *start;
        int workers, signal;
    } cases[] = {{PTRAIN "-n 1", 1, SIGINT},
                 {PTRAIN "-n 1", 1, SIGUSR1},
                 {PTRAIN "-n 2", 2, SIGTERM},
                 {PTRAIN "-n 2", 2, SIGINT},
                 {MPIRUN, 2, SIGUSR1}};
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        outcome result = disturb(cases[i].start, pt_phrase_of("kill -%d $job", cases[i].signal).text);
        assert_contains(result.errors, "which is saved; to go on, add --resume output.dir=run");
        assert_int_equal(result.status, 128 + cases[i].signal);
        assert_goes_on_as_if_unbroken(cases[i].workers);
    }
}

static void one_workers_signal_stops_them_all(void **state) {
    assert_contains(disturb(MPIRUN, "kill -TERM $(worker 1 $job)").errors, "which is saved");
    assert_goes_on_as_if_unbroken(2);
}

static void a_death_leaves_no_process_behind(void **state) {
    outcome result =
        disturb(PTRAIN "-n 3",
                "all=$(children $(children $job)); kill -KILL $(worker 1 $(children $job)); wait "
                "$job; status=$?; for id in $all; do [ -e /proc/$id ] && echo left; done; exit $status");
    assert_contains(result.errors, "a worker was ended by signal 9");
    assert_string_equal(result.output, "");
    assert_int_equal(result.status, 128 + SIGKILL);
}

static void the_launcher_resumes_after_a_death(void **state) {
    outcome result = disturb(
        PTRAIN "-n 2 --restarts 1 --overwrite output.checkpoint_every=5",
        "await '[ $(wc -l <run/metrics.jsonl) -gt 5 ]'; old=$(ls -i run/config.ini); kill -KILL $(worker 0 "
        "$(children $job)); await '[ \"$(ls -i run/config.ini)\" != \"$old\" ]'; kill -USR1 $job");
    assert_contains(result.errors, "restart 1 of 1");
    assert_contains(result.errors, "resuming after step");
    assert_int_equal(result.status, 128 + SIGUSR1);
    assert_goes_on_as_if_unbroken(2);
    assert_run_refused(shell("mpirun -np 2 " PTRAIN "a.ini --restarts 1"),
                       "--restarts is for ptrain's own launcher");
}

static void a_stalled_worker_is_named(void **state) {
    outcome result = disturb(PTRAIN "-n 3 device.timeout=2 parallel.mode=model",
                             "kill -STOP $(worker 2 $(children $job))");
    assert_contains(result.errors, "no progress in 2 s: worker 2 on ");
    assert_contains(result.errors, "has stalled, and doesn't answer. Worker 0 waits at ");
    assert_contains(result.errors, "; worker 1 waits at ");
    assert_int_equal(count_occurrences(result.errors, "ptrain: error:"), 1);
    assert_int_equal(result.status, 1);
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_signal_saves_and_stops),
        cmocka_unit_test(one_workers_signal_stops_them_all),
        cmocka_unit_test(a_death_leaves_no_process_behind),
        cmocka_unit_test(the_launcher_resumes_after_a_death),
        cmocka_unit_test(a_stalled_worker_is_named),
    };
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
