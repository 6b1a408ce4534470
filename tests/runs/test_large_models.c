/* Plans for models larger than a GPU, and the layouts that can't work. */
#include "models/flat_params.h"
#include "tests/support/runs.h"

static int prepare(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_text("a.ini", "%s", demanding_config);
    write_text("llama.ini", "[model]\npreset = llama-3-8b\n[data]\ncontext = 4096\n[train]\nprecision = "
                            "bf16\nbatch_size = 8\n[parallel]\nrecompute = true\n");
    return 0;
}

static void plan(const char *arguments) {
    assert_int_equal(shell("ptrain plan llama.ini --json %s >plan.json", arguments).status, 0);
}

static void llamas_fit_their_gpus(void **state) {
    static const struct {
        const char *arguments;
        double most_gibibytes;
    } cases[] = {
        {"--machine h100 -n 8 parallel.shard=weights", 28},
        {"--machine h100 -n 8 parallel.mode=tensor", 28},
        {"--machine h100 -n 4 parallel.shard=weights model.preset=llama-3-70b lora.rank=16", 75},
        {"--machine h100 -n 32 parallel.shard=weights model.preset=llama-3-70b train.batch_size=32", 75},
        {"--machine rtx4090 lora.rank=16 lora.quantize=nf4 train.batch_size=1", 12},
        {"--machine h100 lora.rank=16 lora.quantize=nf4 train.batch_size=1 model.preset=llama-3-70b", 56},
        {"--machine h100 parallel.offload=optimizer train.batch_size=1", 50},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        plan(cases[i].arguments);
        assert_string_equal(document_json("plan.json", "fits").text, "true");
        assert_true(document_number("plan.json", "workers/0/peak_reserved_bytes") <=
                    cases[i].most_gibibytes * PT_GIB);
    }
    assert_near(document_number("plan.json", "workers/0/offloaded_bytes") /
                    document_number("plan.json", "parameters"),
                12, 0.01);
}

static void a_plan_leads_with_its_verdict_and_folds_its_blocks(void **state) {
    outcome result = shell("ptrain plan llama.ini --machine h100 -n 8 parallel.shard=weights");
    assert_ptr_equal(strstr(result.output, "The run fits."), result.output);
    assert_contains(result.output, "and 31 more blocks like the last 10 layers");
    assert_true(count_occurrences(result.output, "\n") < 90);
    write_text("resnet.ini", "[model]\npreset = resnet50\n");
    assert_contains(shell("ptrain plan resnet.ini --machine a100").output, "25,557,032 parameters");
    assert_run_refused(shell("ptrain resnet.ini"), "the config names no data");
}

static void what_does_not_fit_is_told_what_would(void **state) {
    plan("--machine rtx4090 -n 8 model.preset=llama-3-70b lora.rank=16 data.context=512");
    assert_contains(shell("cat plan.json").output, "parallel.shard=weights");
    plan("--machine h100 model.preset=llama-3-70b lora.rank=16 train.batch_size=1");
    assert_contains(shell("cat plan.json").output, "with another result, under lora.quantize=nf4");
    plan("--machine h100");
    assert_contains(shell("cat plan.json").output,
                    "parallel.offload=optimizer, if the hosts have the memory. 2 workers would do");
    assert_contains(shell("ptrain plan llama.ini model.layers=2 model.hidden=16000000 device.type=cpu "
                          "data.context=8 parallel.offload=optimizer device.memory_limit=100TiB")
                        .output,
                    "The run won't fit in host memory");
}

static void auto_slices_and_shards_where_it_must(void **state) {
    plan("--machine h100 -n 4 parallel.mode=auto train.batch_size=1");
    assert_near(document_number("plan.json", "layout/tensor"), 4, 0);
    plan("--machine h100 -n 4 parallel.mode=auto parallel.stages=1 parallel.tensor=1 "
         "model.preset=llama-3-70b lora.rank=16");
    assert_string_equal(document_json("plan.json", "layout/shard").text, "\"weights\"");
}

static void layouts_that_cannot_work_are_refused_with_one_that_would(void **state) {
    assert_run_refused(shell("ptrain -n 4 a.ini parallel.tensor=3"),
                       "start a multiple of parallel.tensor, or set that to 2");
    assert_run_refused(shell("ptrain -n 4 a.ini parallel.tensor=2 parallel.mode=tensor"),
                       "or set parallel.mode = data");
    assert_run_refused(shell("ptrain -n 2 a.ini parallel.tensor=2 parallel.mode=hybrid"),
                       "start a multiple of 4 workers");
    assert_run_refused(shell("ptrain -n 2 a.ini parallel.tensor=2 parallel.loss=primary"),
                       "it needs parallel.tensor = 1");
    assert_run_refused(shell("ptrain a.ini lora.quantize=nf4"),
                       "lora.quantize has no effect without lora.rank");
}

static void a_run_opens_on_other_workers_than_trained_it(void **state) {
    train("run", 4, "a.ini parallel.tensor=2 parallel.mode=model");
    assert_int_equal(shell("ptrain eval run --json >eval.json").status, 0);
    assert_near(document_number("eval.json", "test_loss"), summary_number("run", "test_loss"), 1e-5);
    assert_run_refused(shell("ptrain eval run parallel.tensor=2"), "can't be divided into groups of 2");

    write_text("short.ini",
               "[data]\ndataset = synthetic\nshape = 8\nclasses = 3\nsamples = 60\nvalidation = 0.2\n"
               "[layers]\na = linear 8\nb = linear 3\n[train]\nsteps = 4\nbatch_size = 8\n");
    train("short", 2, "short.ini parallel.mode=model");
    assert_int_equal(shell("ptrain eval short -n 3 --json >eval.json").status, 0);
    assert_near(document_number("eval.json", "test_loss"), summary_number("short", "test_loss"), 1e-5);
    assert_run_refused(shell("ptrain eval short -n 3 parallel.mode=model"), "3 stages are more than");
}

static void slices_blame_the_layer_that_one_worker_does(void **state) {
    write_text("wild.ini",
               "[data]\ndataset = synthetic\nshape = 20\nsamples = 60\n[layers]\na = linear 33\nr = relu\n"
               "b = linear 17\ng = gelu\nc = linear 5\n[train]\nsteps = 8\nbatch_size = 16\noptimizer = "
               "sgd\nloss = mse\nlr = 1e12\n");
    for (int workers = 1; workers <= 2; workers++)
        assert_contains(shell("ptrain -n %d wild.ini parallel.mode=tensor", workers).errors,
                        "the loss on the outputs of layer c");
}

static void a_plan_says_what_it_could_not_check_and_what_is_slow(void **state) {
    assert_contains(
        shell("ptrain plan llama.ini --machine h100 -n 8 parallel.offload=optimizer | tr '\\n' ' '").output,
        "The run fits, if the hosts have the memory. The fullest worker needs");
    assert_contains(shell("ptrain plan llama.ini --machine h100 -n 16 parallel.mode=tensor").errors,
                    "group spans hosts");
}

static void gradients_in_bf16_change_only_the_rounding(void **state) {
    train_reference("reference", "a.ini train.optimizer=sgd");
    for (pt_sharding sharding = PT_SHARD_NONE; sharding <= PT_SHARD_WEIGHTS; sharding += 3) {
        train("run", 3,
              "a.ini train.optimizer=sgd parallel.reduce=bf16 parallel.bucket_size=1KiB parallel.shard=%s",
              sharding ? "weights" : "none");
        assert_runs_match("run", "reference", 1.0 / 256);
        assert_true(summary_number("run", "test_loss") != summary_number("reference", "test_loss"));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(llamas_fit_their_gpus),
        cmocka_unit_test(a_plan_leads_with_its_verdict_and_folds_its_blocks),
        cmocka_unit_test(what_does_not_fit_is_told_what_would),
        cmocka_unit_test(auto_slices_and_shards_where_it_must),
        cmocka_unit_test(layouts_that_cannot_work_are_refused_with_one_that_would),
        cmocka_unit_test(a_run_opens_on_other_workers_than_trained_it),
        cmocka_unit_test(slices_blame_the_layer_that_one_worker_does),
        cmocka_unit_test(a_plan_says_what_it_could_not_check_and_what_is_slow),
        cmocka_unit_test(gradients_in_bf16_change_only_the_rounding),
    };
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
