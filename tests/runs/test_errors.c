/* Bad input gets one message and exit status 2 before any training; an error on one worker ends them all. */
#include "tests/support/runs.h"

static int prepare(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_npy("x.npy", "<f4", "(4, 2)", (float[]){1, 2, 3, 4, 5, 6, 7, 8}, 32);
    write_npy("y.npy", "<i4", "(4,)", (int32_t[]){0, 1, 2, 1}, 16);
    write_text("a.ini",
               "[data]\ntrain = x.npy\ntrain_labels = y.npy\n[layers]\nfc1 = linear 4\nfc2 = linear 3\n"
               "[device]\ntype = cpu\n[output]\ndir = run\n");
    return 0;
}

static void assert_refused_on(int workers, const char *arguments, const char *piece) {
    assert_run_refused(
        shell("rm -rf run; %s %s",
              workers == 1 ? "ptrain" : pt_phrase_of("mpirun -np %d \"$PTRAIN_PROGRAM\"", workers).text,
              arguments),
        piece);
    assert_false(pt_file_exists("run"));
}

static void each_mistake_is_said_once_under_mpirun(void **state) {
    write_text("typo.ini", "[train]\nepochs = 1\nbatchsize = 4\n");
    assert_refused_on(3, "typo.ini",
                      "typo.ini:3: unknown key 'batchsize' in [train]; did you mean 'batch_size'?");
    assert_refused_on(3, "a.ini data.shape=3",
                      "data.shape (3) doesn't fit the data, whose samples have shape (2)");
    assert_refused_on(3, "a.ini data.train=absent.npy", "absent.npy: no such file");
    write_npy("short.npy", "<f4", "(4, 2)", (float[]){1, 2, 3}, 12);
    assert_refused_on(3, "a.ini data.train=short.npy", "short.npy: the file is cut off");
    assert_refused_on(3, "a.ini 'layers.fc2=linear 2'",
                      "y.npy: row 2 (counted from 0): the label 2 is out of range");
    assert_refused_on(3, "a.ini parallel.mode=model", "3 stages are more than the model's 2 layers");
    write_weights("w.safetensors", (test_tensor[]){{"fc1.weight", PT_SHAPE(2, 4), (float[8]){0}}}, 1);
    assert_refused_on(2, "a.ini train.init=w.safetensors",
                      "its fc1.weight has the shape (2, 4), but the model's has (4, 2)");
}

static void layouts_that_cannot_be_are_refused_with_the_reason(void **state) {
    assert_refused_on(2, "a.ini parallel.loss=primary parallel.mode=model", "it needs parallel.mode = data");
    assert_refused_on(1, "a.ini parallel.loss=primary parallel.micro_batches=2",
                      "it needs parallel.micro_batches = 1");
    assert_refused_on(1, "a.ini parallel.loss=primary parallel.shard=optimizer",
                      "it needs parallel.shard = none");
    assert_refused_on(3, "a.ini parallel.mode=hybrid", "3 workers can't be divided among 2 stages");
    assert_refused_on(2, "a.ini parallel.mode=model parallel.schedule=interleaved",
                      "2 stages of 2 chunks are more than the model's 2 layers");
    assert_refused_on(2,
                      "a.ini layers.c=relu layers.d=relu parallel.mode=model parallel.schedule=interleaved "
                      "parallel.split=c",
                      "2 stages of 2 chunks need 3");
}

static void under_slurm_tasks_neither_train_apart_nor_start_workers(void **state) {
    assert_run_refused(shell("SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0 ptrain a.ini"),
                       "'srun --mpi=pmix', or with mpirun");
    outcome other = shell("SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=3 ptrain a.ini");
    assert_int_equal(other.status, 2);
    assert_string_equal(other.errors, "");
    assert_run_refused(
        shell("SLURM_STEP_NUM_TASKS=1 sh -c 'SLURM_TASK_PID=$$ exec \"$PTRAIN_PROGRAM\" -n 2 a.ini'"),
        "leave -n out");
    assert_contains(train("in_a_shell", 2, "SLURM_STEP_NUM_TASKS=1 SLURM_TASK_PID=$$ a.ini").errors,
                    "2 replicas");
}

static void data_that_dont_suit_are_named(void **state) {
    write_npy("other.npy", "<i4", "(3,)", (int32_t[]){0, 1, 2}, 12);
    assert_refused_on(1, "a.ini data.train_labels=other.npy", "has 4 samples, but");
    write_npy("other.npy", "<i4", "(4,)", (int32_t[]){1, 2, 3, 1}, 16);
    assert_refused_on(1, "a.ini data.train_labels=other.npy", "these labels seem to start at 1");
    assert_refused_on(1, "a.ini data.test=x.npy data.test_labels=other.npy", "other.npy: row 2");
    write_npy("other.npy", "<i4", "(4,)", (int32_t[]){-100, -100, -100, -100}, 16);
    assert_refused_on(1, "a.ini data.train_labels=other.npy",
                      "other.npy: no label of the training data counts");
    assert_refused_on(2, "a.ini data.test=x.npy data.test_labels=other.npy",
                      "other.npy: no label of the test data counts");
    write_npy("other.npy", "<f4", "(4,)", (float[]){0, 0.5F, 1, 1}, 16);
    assert_refused_on(1, "a.ini data.train_labels=other.npy", "the label 0.5 is not a class number");
    write_npy("other.npy", "<f4", "(4, 2)", (float[]){1, 2, 3, 4, 5, NAN, 7, 8}, 32);
    assert_refused_on(1, "a.ini data.train=other.npy", "row 2 holds nan at element 1");
    assert_refused_on(1, "a.ini train.loss=mse",
                      "it has 1 label for each sample, but the model's output of shape (3) needs 3");
    assert_refused_on(1, "a.ini train.loss=bce 'layers.fc2=linear 1'", "bce takes labels from 0 to 1");
    assert_refused_on(1, "a.ini train.class_weights=1,2", "lists 2 weights, but the model has 3 classes");
    assert_refused_on(1, "a.ini 'train.freeze=*'", "there is nothing to train");
}

static void mistakes_in_the_command_are_named(void **state) {
    assert_refused_on(1, "", "name a config");
    assert_refused_on(1, "absent.ini", "absent.ini: no such file");
    assert_refused_on(1, "trian a.ini", "did you mean 'train'?");
    assert_refused_on(1, "a.ini -np 2", "unknown option -np; did you mean '-n'?");
    assert_refused_on(1, "a.ini -nodes 2", "unknown option -nodes; did you mean '-n'?");
    assert_refused_on(1, "a.ini -n=0", "-n: 0 is too small");
    assert_refused_on(1, "a.ini --overwrit", "did you mean '--overwrite'?");
    assert_refused_on(1, "a.ini -n", "-n needs a number");
    assert_refused_on(1, "-n 0 a.ini", "0 is too small");
    assert_refused_on(1, "-n 3 a.ini parallel.mode=hybrid", "3 workers can't be divided among 2 stages");
    assert_refused_on(2, "-n 3 a.ini", "the launcher has started 2");
}

static void a_folder_that_holds_a_run_is_kept(void **state) {
    assert_int_equal(shell("rm -rf run; ptrain a.ini && cp -r run kept").status, 0);
    assert_run_refused(shell("ptrain -n 2 a.ini train.seed=1"), "run holds a run already");
    assert_run_refused(shell("ptrain a.ini --overwrite data.train=absent.npy"), "no such file");
    assert_runs_identical("run", "kept");
    assert_int_equal(shell("ptrain a.ini --overwrite --weights run/model.safetensors").status, 0);
    assert_true(summary_number("run", "train_loss") < summary_number("kept", "train_loss"));
}

static void one_workers_bad_input_stops_all_before_training(void **state) {
    const char *command =
        "rm -rf run; mpirun -np 2 \"$PTRAIN_PROGRAM\" a.ini : -np 1 \"$PTRAIN_PROGRAM\" a.ini";
    outcome result = shell("%s data.train=absent.npy", command);
    assert_run_refused(result, "absent.npy: no such file");
    assert_contains(result.errors, "worker 2 on ");
    assert_run_refused(shell("%s train.epochs=2", command), "its config differs from worker 0's");
    write_npy("stale.npy", "<f4", "(4, 2)", (float[]){1, 2, 3, 4, 5, 6, 7, 9}, 32);
    assert_run_refused(shell("%s data.train=stale.npy", command), "its data.train differs from worker 0's");
}

static void assert_failed_with(outcome result, const char *piece) {
    assert_contains(result.errors, piece);
    assert_int_equal(result.status, 1);
    assert_false(pt_file_exists("run/model.safetensors"));
}

static void a_diverged_run_stops_and_says_so_once(void **state) {
    outcome result = shell("rm -rf run; ptrain -n 2 a.ini train.optimizer=sgd train.lr=1e30 train.epochs=9");
    assert_failed_with(result, "lower train.lr");
    assert_int_equal(count_occurrences(result.errors, "ptrain: error:"), 1);
}

static void an_error_in_the_middle_of_a_run_names_its_worker(void **state) {
    /* Worker 0 may write only a few blocks, as on a full disk. The limit is set once MPI has made its own
     * files. */
    outcome result = shell("rm -rf run; mpirun -np 1 sh -c 'trap \"\" XFSZ; echo $$ >pid; exec "
                           "\"$PTRAIN_PROGRAM\" a.ini train.steps=1e9' : "
                           "-np 2 \"$PTRAIN_PROGRAM\" a.ini train.steps=1e9 & "
                           "until [ -s run/metrics.jsonl ] || ! kill -0 $!; do sleep 0.05; done; prlimit "
                           "--pid $(cat pid) --fsize=1; wait $!");
    /* These three are written as it trains, and any may be next. */
    const char *file = strstr(result.errors, "details.json")  ? "run/details.json"
                       : strstr(result.errors, "TensorBoard") ? "TensorBoard's events"
                                                              : "run/metrics.jsonl";
    assert_failed_with(result, pt_phrase_of("can't write %s: File too large", file).text);
    assert_contains(result.errors, "worker 0 on ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_mistake_is_said_once_under_mpirun),
        cmocka_unit_test(layouts_that_cannot_be_are_refused_with_the_reason),
        cmocka_unit_test(under_slurm_tasks_neither_train_apart_nor_start_workers),
        cmocka_unit_test(data_that_dont_suit_are_named),
        cmocka_unit_test(mistakes_in_the_command_are_named),
        cmocka_unit_test(a_folder_that_holds_a_run_is_kept),
        cmocka_unit_test(one_workers_bad_input_stops_all_before_training),
        cmocka_unit_test(a_diverged_run_stops_and_says_so_once),

        cmocka_unit_test(an_error_in_the_middle_of_a_run_names_its_worker),
    };
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
