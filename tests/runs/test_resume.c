/* A run that is stopped and resumed is the run that wasn't, under any layout. */
#include "tests/support/runs.h"

static int prepare(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_text("a.ini", "%scheckpoint_every = 4\nkeep_checkpoints = 9\n", demanding_config);
    write_text("gpt.ini", "[data]\ndataset = synthetic\nshape = 4\nsamples = 20\n[model]\npreset = "
                          "gpt2\nlayers = 1\nwidth = 8\nheads = 2\ncontext = 4\nvocab = 40\ndropout = 0.1\n"
                          "[train]\nsteps = 6\nbatch_size = 6\neps = 1e-3\nlr = 0.01\nlr_schedule = "
                          "cosine\n[output]\nlog_every = 3\ncheckpoint_every = 4\n");
    return shell("cp -r \"$PTRAIN_CONFIGS\"/../tests/checkpoints kept").status;
}

/* Leaves `cut` as a kill after step 4 would: with later metrics, the last of them torn. */
static void cut_from(const char *whole) {
    shell("rm -rf cut; mkdir -p cut/checkpoints; cp -r %s/checkpoints/step-4 cut/checkpoints; head -c -9 "
          "%s/metrics.jsonl >cut/metrics.jsonl",
          whole, whole);
}

static outcome try_resuming(int workers, const char *arguments) {
    return shell("ptrain -n %d device.type=%s %s output.dir=cut --resume", workers, tested_device_type(),
                 arguments);
}

static outcome resume(int workers, const char *arguments) {
    outcome result = try_resuming(workers, arguments);
    if (result.status != 0 || strstr(result.errors, "simulator: "))
        stop_test("%s: %s", arguments, result.errors);
    return result;
}

static void the_same_layout_gives_the_same_bits(void **state) {
    static const struct {
        int workers;
        const char *arguments;
    } runs[] = {{1, "a.ini train.optimizer=sgd train.momentum=0.9"},
                {4, "gpt.ini parallel.mode=hybrid parallel.shard=gradients"},
                {2, "gpt.ini train.precision=fp16"},
                {2, "kept/format-1.ini output.checkpoint_every=4"}};
    for (int i = 0; i < PT_LENGTH(runs); i++) {
        train("whole", runs[i].workers, "%s", runs[i].arguments);
        cut_from("whole");
        assert_contains(resume(runs[i].workers, runs[i].arguments).errors, "resuming after step 4");
        assert_runs_identical("cut", "whole");
    }
}

/* Adam magnifies the rounding of a GPT's smallest gradients. */
static void any_other_layout_gives_the_same_run(void **state) {
    train_reference("whole", "gpt.ini");
    cut_from("whole");
    resume(4, "gpt.ini parallel.mode=hybrid parallel.shard=optimizer");
    assert_runs_match("cut", "whole", 5 * LAYOUT_TOLERANCE);
    train("other", 3, "gpt.ini parallel.shard=gradients");
    cut_from("other");
    resume(2, "gpt.ini parallel.mode=model parallel.schedule=interleaved device.type=cpu");
    assert_runs_match("cut", "whole", 5 * LAYOUT_TOLERANCE);
}

static void a_finished_run_stays_as_it_is_or_goes_on(void **state) {
    train("whole", 1, "a.ini train.epochs=4");
    shell("rm -rf cut");
    resume(1, "a.ini"); /* there is none yet, so it starts */
    const char *listing = "find cut -printf '%p %s %T@\\n' | sort";
    shell("%s >before", listing);
    assert_contains(resume(2, "a.ini --json").output, "\"steps\": 15");
    assert_int_equal(shell("%s | cmp - before", listing).status, 0);
    resume(1, "a.ini train.epochs=4");
    assert_runs_identical("cut", "whole");
    shell("rm cut/summary.json cut/model.safetensors"); /* killed after its last checkpoint */
    resume(1, "a.ini train.epochs=4");
    assert_runs_identical("cut", "whole");
    assert_near(summary_number("cut", "test_loss"), summary_number("whole", "test_loss"), 0);
    assert_run_refused(try_resuming(1, "a.ini"), "has done 20 steps, and train.epochs asks for only 15");
    shell("rm -r cut/checkpoints");
    assert_run_refused(try_resuming(1, "a.ini"), "no checkpoint to resume from");
}

static void another_model_data_or_batch_is_refused_by_name(void **state) {
    train("whole", 1, "a.ini");
    cut_from("whole");
    static const char *const changes[][2] = {{"train.batch_size=9", "train.batch_size was 18, and is now 9"},
                                             {"'layers.fc2=linear 16'", "layers.fc2 was linear 17"},
                                             {"layers.more=relu", "layers.more was not set"},
                                             {"data.samples=97", "data.samples was 96"},
                                             {"train.seed=1", "train.seed was 0"},
                                             {"train.optimizer=sgd", "train.optimizer was adamw"}};
    for (size_t i = 0; i < sizeof changes / sizeof changes[0]; i++)
        assert_run_refused(try_resuming(1, pt_phrase_of("a.ini %s", changes[i][0]).text), changes[i][1]);
    assert_contains(resume(1, "whole/config.ini train.lr=1e-2 train.eps=0.001").errors,
                    "train.lr was 0.02, and is now 0.01\n");
    assert_run_refused(shell("ptrain a.ini --resume"), "--resume needs the run's folder");

    write_npy("x.npy", "<f4", "(2, 1)", (float[]){1, 2}, 8);
    write_npy("y.npy", "<i4", "(2,)", (int32_t[]){0, 1}, 8);
    write_text("own.ini", "[data]\ntrain = x.npy\ntrain_labels = y.npy\n[layers]\nfc = linear 2\n");
    train("cut", 1, "own.ini");
    shell("mv x.npy moved.npy");
    write_npy("x.npy", "<f4", "(2, 1)", (float[]){1, 3}, 8);
    assert_run_refused(try_resuming(1, "own.ini train.epochs=2"),
                       "data.train is not what the run was begun with");
    resume(1, "own.ini train.epochs=2 data.train=moved.npy");
}

static void damage_is_named_and_the_one_before_is_used(void **state) {
    static const char *const damages[][2] = {
        {"printf x | dd of=optimizer.safetensors bs=1 seek=5000 conv=notrunc",
         "optimizer.safetensors doesn't match its checksum"},
        {"truncate -s 100 model.safetensors", "model.safetensors has 100 bytes"},
        {"sed -i 's/\"updates\": 8/\"updates\": 9/' manifest.json",
         "manifest.json doesn't match its checksum"},
        {"rm manifest.json", "manifest.json: No such file"}};
    train("whole", 1, "a.ini");
    for (size_t i = 0; i < sizeof damages / sizeof damages[0]; i++) {
        cut_from("whole");
        shell("cp -r whole/checkpoints/step-8 cut/checkpoints && cd cut/checkpoints/step-8 && %s",
              damages[i][0]);
        assert_contains(resume(1, "a.ini").errors,
                        pt_phrase_of("cut/checkpoints/step-8 is damaged: %s", damages[i][1]).text);
        assert_runs_identical("cut", "whole");
        assert_true(pt_is_folder("cut/checkpoints/step-8.damaged"));
    }
    cut_from("whole");
    shell("sed -i 's/\"format\": 1/\"format\": 2/' cut/checkpoints/step-4/manifest.json");
    assert_run_refused(try_resuming(1, "a.ini"), "has the format version 2");
    shell("echo >cut/checkpoints/step-4/manifest.json");
    assert_run_refused(try_resuming(1, "a.ini"), "cut has no whole checkpoint");
}

static void every_released_format_resumes(void **state) {
    train("whole", 1, "kept/format-1.ini");
    shell("rm -rf cut; cp -r kept/format-1 cut");
    assert_contains(resume(2, "kept/format-1.ini").errors, "resuming after step 3");
    assert_runs_match("cut", "whole", LAYOUT_TOLERANCE);
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_same_layout_gives_the_same_bits),
        cmocka_unit_test(any_other_layout_gives_the_same_run),
        cmocka_unit_test(a_finished_run_stays_as_it_is_or_goes_on),
        cmocka_unit_test(another_model_data_or_batch_is_refused_by_name),
        cmocka_unit_test(damage_is_named_and_the_one_before_is_used),
        cmocka_unit_test(every_released_format_resumes),
    };
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
