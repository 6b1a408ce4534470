/* Steady steps are replayed as CUDA graphs, and no bit changes. */
#include "tests/support/runs.h"

static int prepare(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_text("a.ini", "%s", demanding_config);
    write_text("gpt.ini",
               "[data]\ntrain = a.txt\ncontext = 8\n[model]\npreset = gpt2\nlayers = 1\nwidth = 16\n"
               "heads = 2\ncontext = 8\nvocab = 256\ndropout = 0.1\nattention_dropout = 0.1\n[train]\n"
               "steps = 8\nbatch_size = 4\nlr_schedule = cosine\n");
    write_text("cnn.ini", "[data]\ndataset = synthetic\nshape = 1,6,6\nsamples = 40\n[layers]\na = conv2d 4\n"
                          "b = batchnorm\nc = relu\nd = maxpool2d 2\ne = flatten\nf = linear 10\n[train]\n"
                          "steps = 8\nbatch_size = 4\n");
    return shell("seq 300 >a.txt").status;
}

static bool is_simulated(void) {
    return getenv("SIMULATED_GPUS") != NULL;
}

static long logged_total(const char *name) {
    return strtol(shell("awk '$1 == \"%s\" { total += $2 } END { print total }' log/*.log", name).output,
                  NULL, 10);
}

/* Returns how many graphs the simulated GPUs have launched. */
static long compare(int workers, const char *arguments, const char *graphs) {
    train("plain", workers, "%s device.graphs=false", arguments);
    shell("rm -rf log; mkdir log");
    train("run", workers, "SIMULATED_LOG=log %s device.graphs=%s", arguments, graphs);
    assert_runs_identical("run", "plain");
    return is_simulated() ? logged_total("graph_launches") : 1;
}

static void one_worker_replays_by_default(void **state) {
    static const char *const runs[] = {
        "a.ini train.epochs=4",
        "cnn.ini train.ema_decay=0.9 parallel.micro_batches=2",
        "gpt.ini train.precision=bf16 parallel.recompute=true",
        "gpt.ini train.precision=fp16 train.z_loss=0.01",
        "gpt.ini train.optimizer=muon train.pieces=2",
    };
    for (size_t i = 0; i < sizeof runs / sizeof *runs; i++)
        assert_true(compare(1, runs[i], "auto") > 0);
}

static void a_batchs_own_weight_isnt_frozen(void **state) {
    assert_true(compare(1, "cnn.ini train.class_weights=1,2,3,4,5,6,7,8,9,10", "auto") > 0);
}

/* Each batch has other documents or other padding, and another number of labels that count. */
static void a_batchs_own_masks_arent_frozen(void **state) {
    FILE *records = fopen("a.jsonl", "w");
    assert_non_null(records);
    for (int i = 0; i < 80; i++)
        fprintf(records, "{\"text\": \"%.*s\", \"label\": %d}\n", 2 + i * i % 5, &"abcdefghij"[i % 4], i % 2);
    fclose(records);
    assert_true(compare(1, "gpt.ini data.train=a.jsonl data.pack=true train.precision=bf16", "auto") > 0);
    write_text("texts.ini",
               "[data]\ntrain = a.jsonl\n[layers]\ne = embedding 256 16\na = attention 2 causal=false\np = "
               "pool mean\no = linear 2\n[train]\nsteps = 8\nbatch_size = 4\n");
    assert_true(compare(1, "texts.ini", "auto") > 0);
}

static void several_workers_replay_if_asked(void **state) {
    static const char *const runs[] = {
        "a.ini train.epochs=4",
        "a.ini train.epochs=4 parallel.mode=model",
        "gpt.ini parallel.mode=tensor",
        "gpt.ini parallel.shard=weights train.pieces=4",
    };
    if (!is_simulated() && !strstr(shell("ptrain devices").output, "cuda:1"))
        skip();
    for (size_t i = 0; i < sizeof runs / sizeof *runs; i++)
        assert_true(compare(2, runs[i], "true") > 0);
}

static void auto_keeps_to_one_worker_and_to_what_works(void **state) {
    if (!is_simulated())
        skip();
    assert_int_equal(compare(2, "cnn.ini", "auto"), 0);
    static const char *const failures[] = {"begin", "midway", "end", "instantiate"};
    for (size_t i = 0; i < sizeof failures / sizeof *failures; i++) {
        pt_phrase arguments = pt_phrase_of("SIMULATED_GRAPH_FAILURE=%s cnn.ini", failures[i]);
        assert_int_equal(compare(1, arguments.text, "auto"), 0);
    }
    assert_contains(train("run", 1, "SIMULATED_GRAPH_FAILURE=end cnn.ini").errors, "without CUDA graphs");
    outcome asked = shell("SIMULATED_GRAPH_FAILURE=midway ptrain -n 1 cnn.ini device.graphs=true");
    assert_int_equal(asked.status, 1);
    assert_contains(asked.errors, "set device.graphs = false");
    assert_contains(train("run", 2, "cnn.ini device.graphs=true device.transport=mpi").errors,
                    "no effect where GPUs talk through MPI");
}

static void a_steady_step_is_one_launch(void **state) {
    if (!is_simulated())
        skip();
    long graphs = compare(1, "cnn.ini", "auto"), kernels = logged_total("launches");
    assert_int_equal(compare(1, "cnn.ini train.steps=10", "auto"), graphs + 2);
    assert_int_equal(logged_total("launches"), kernels);
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_worker_replays_by_default),
        cmocka_unit_test(a_batchs_own_weight_isnt_frozen),
        cmocka_unit_test(a_batchs_own_masks_arent_frozen),
        cmocka_unit_test(several_workers_replay_if_asked),
        cmocka_unit_test(auto_keeps_to_one_worker_and_to_what_works),
        cmocka_unit_test(a_steady_step_is_one_launch),
    };
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
