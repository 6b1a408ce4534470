/* Whatever the disk does, the last checkpoint stays whole; and a folder has one run at a time. */
#include "tests/support/runs.h"

static int prepare(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_text("a.ini",
               "%sdir = run\ncheckpoint_every = 1\nkeep_checkpoints = 1\n[device]\ntype = cpu\nthreads = 1\n",
               demanding_config);
    return 0;
}

static outcome on_faulty_disk(const char *fault, const char *arguments) {
    return shell("%s LD_PRELOAD=\"$PTRAIN_DISK_FAULTS\" \"$PTRAIN_PROGRAM\" a.ini %s", fault, arguments);
}

static void a_fault_at_any_write_sync_or_rename_loses_nothing(void **state) {
    const char *settings = "output.eval_every=1 train.steps=2";
    train("first", 1, "a.ini %s train.steps=1", settings);
    train("whole", 1, "a.ini %s", settings);
    for (int round = 0; round < 3; round++) {
        bool kills = round == 1, is_async = round < 2;
        int writes = 0, syncs = 0, renames = 0;
        for (int ordinal = 1;; ordinal++) {
            shell("rm -rf run; cp -r first run");
            outcome result =
                on_faulty_disk(pt_phrase_of("DISK_FAULT=%s:%d", kills ? "kill" : "error", ordinal).text,
                               pt_phrase_of("%s output.async_save=%d --resume", settings, is_async).text);
            if (!strstr(result.errors, "struck"))
                break;
            writes += count_occurrences(result.errors, "struck write");
            syncs += count_occurrences(result.errors, "struck sync");
            renames += count_occurrences(result.errors, "struck rename");
            assert_int_equal(result.status, kills ? 128 + 9 : 1);
            if (!kills)
                assert_contains(result.errors, "No space left on device. The run is safe up to step 1");
            result = shell("ptrain a.ini %s --resume", settings);
            assert_contains(result.errors, "resuming after step");
            assert_null(strstr(result.errors, "damaged"));
            assert_runs_identical("run", "whole");
            assert_string_equal(shell("find run -name '*.partial*' -o -name '*.removed'").output, "");
        }
        assert_true(writes >= 3 && syncs >= (is_async ? 5 : 7) && renames >= (is_async ? 4 : 5));
    }
}

static void a_folder_without_room_is_refused_before_training(void **state) {
    shell("rm -rf run");
    assert_run_refused(on_faulty_disk("DISK_FREE=10000", ""), "run has no room for a checkpoint");
    assert_contains(on_faulty_disk("DISK_FREE=30000", "").errors, "lower output.keep_checkpoints");
    assert_run_refused(shell("ulimit -f 4; ptrain a.ini --overwrite"), "raise ulimit -f");
    assert_true(pt_file_exists("run/model.safetensors"));
    assert_run_refused(shell("ptrain a.ini output.dir=/proc/self"), "can't write to the folder /proc/self");
}

static void overwriting_removes_only_our_own_files(void **state) {
    train("run", 1, "a.ini output.keep_checkpoints=2 output.memory_log=true");
    assert_string_equal(shell("ls run/checkpoints").output, "step-14\nstep-15\n");
    shell("touch run/notes.txt run/checkpoints/notes.txt run/checkpoints/step-15/notes.txt");
    assert_run_refused(shell("ptrain a.ini --overwrite --weights run/checkpoints/step-14"),
                       "which this run starts from");
    train("run", 1, "a.ini train.steps=2");
    assert_string_equal(
        shell("find run -name notes.txt | wc -l; find run -name manifest.json -o -name 'memory.*'").output,
        "3\nrun/checkpoints/step-2/manifest.json\n");
}

static void what_only_looks_like_ours_stays(void **state) {
    train("run", 1, "a.ini");
    shell("mv run/checkpoints/step-15 linked; ln -s ../../linked run/checkpoints/step-15; mkdir "
          "run/checkpoints/step-99; touch run/checkpoints/step-99/model.safetensors");
    train("run", 1, "a.ini");
    assert_true(pt_file_exists("linked/model.safetensors") &&
                pt_file_exists("run/checkpoints/step-99.damaged/model.safetensors"));
    assert_run_refused(shell("rm -r run; mkdir run; touch run/config.ini; ptrain a.ini --resume"),
                       "holds no run, but a config.ini");
}

static void a_folder_takes_one_run_and_a_killed_one_leaves_no_lock(void **state) {
    outcome result = shell("rm -rf run; \"$PTRAIN_PROGRAM\" a.ini train.steps=1e9 2>/dev/null & until [ -s "
                           "run/metrics.jsonl ] || ! kill -0 $!; do sleep 0.05; done; kill -STOP $!; ptrain "
                           "a.ini --overwrite; status=$?; kill -KILL $!; exit $status");
    assert_run_refused(result, "another run is writing to run");
    train("run", 1, "a.ini");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fault_at_any_write_sync_or_rename_loses_nothing),
        cmocka_unit_test(a_folder_without_room_is_refused_before_training),
        cmocka_unit_test(overwriting_removes_only_our_own_files),
        cmocka_unit_test(what_only_looks_like_ours_stays),
        cmocka_unit_test(a_folder_takes_one_run_and_a_killed_one_leaves_no_lock),
    };
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
