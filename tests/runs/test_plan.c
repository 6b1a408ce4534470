/* ptrain plan, memory limits and the memory log, as a user meets them. */
#include "tests/support/runs.h"

static int prepare(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_text("a.ini", "%s[device]\ntype = %s\n", demanding_config, tested_device_type());
    write_text("deep.ini",
               "[device]\ntype = %s\nthreads = 1\n[data]\ndataset = synthetic\nshape = 8\nsamples = "
               "4096\n[train]\nsteps = 1\nbatch_size = 2048\n[layers]\nin = linear 512\n",
               tested_device_type());
    return shell("for i in $(seq 16); do echo \"l$i = tanh\"; done >>deep.ini; echo 'out = linear 2' "
                 ">>deep.ini")
        .status;
}

static void plan(const char *arguments) {
    outcome result = shell("ptrain plan %s --json >plan.json", arguments);
    if (result.status != 0)
        stop_test("%s: %s", arguments, result.errors);
}

static double planned(const char *path) {
    return document_number("plan.json", path);
}

static void assert_planned(int workers, const char *arguments) {
    plan(pt_phrase_of("-n %d %s", workers, arguments).text);
    train("run", workers, "%s", arguments);
    for (int rank = 0; rank < workers; rank++)
        for (int i = 0; i < 2; i++) {
            pt_phrase path = pt_phrase_of("workers/%d/peak_%s_bytes", rank, i ? "reserved" : "allocated");
            assert_near(planned(path.text), summary_number("run", path.text), 0);
        }
}

static void the_plan_is_the_run(void **state) {
    assert_planned(4, "a.ini parallel.mode=hybrid parallel.shard=gradients train.precision=bf16");
    assert_near(planned("steps"), summary_number("run", "steps"), 0);
    assert_near(planned("layers/1/flops"), 2 * 12 * 24, 0);
    assert_near(planned("layers/1/parameters"), 13 * 24, 0);
    shell("cp run/model.safetensors start.safetensors");
    assert_planned(1, "a.ini train.init=start.safetensors train.freeze='fc1.*'");
    assert_near(planned("layers/1/trainable_parameters"), 0, 0);
}

static void the_cpus_own_kernels_are_in_the_plan(void **state) {
    if (tests_a_gpu())
        skip();
    write_text(
        "images.ini",
        "[data]\ndataset = synthetic\nshape = 3,12,12\nsamples = 10\n[layers]\na = conv2d 16 padding=1\nb = "
        "conv2d 80\np = global_avgpool\nc = linear 5\n[train]\nsteps = 2\nbatch_size = 7\n");
    assert_planned(2, "images.ini device.threads=3");
    write_text(
        "text.ini",
        "[data]\ndataset = synthetic\nshape = 70\nsamples = 4\n[model]\npreset = gpt2\nlayers = 1\nwidth = "
        "8\nheads = 2\nvocab = 9\nattention_dropout = 0.1\n[train]\nsteps = 2\nbatch_size = 3\n");
    assert_planned(1, "text.ini device.threads=3"); /* the short last batch has fewer heads than threads */
    assert_planned(1, "text.ini device.attention=plain");
    assert_string_equal(summary_json("run", "layout/attention").text, "\"plain\"");
}

static void a_preset_is_printed_as_layers(void **state) {
    write_text("data.ini", "[data]\ndataset = synthetic\nshape = 3,32,32\nclasses = 1000\n");
    shell("{ cat data.ini; ptrain plan data.ini model.preset=resnet18 --layers; } >edited.ini");
    plan("edited.ini");
    assert_near(planned("parameters"), 11689512, 0);
}

static void a_large_model_is_planned_without_its_memory(void **state) {
    write_text("xl.ini", "[data]\ndataset = synthetic\nshape = 1024\n[model]\npreset = gpt2\nlayers = "
                         "48\nwidth = 1600\nheads = 25\n");
    plan("xl.ini -n 64 device.type=cuda parallel.mode=hybrid parallel.stages=8 device.memory_limit=80GB");
    assert_near(planned("parameters"), 1557611200, 0);
    assert_true(planned("workers/63/peak_allocated_bytes") > 1e9);
    if (!tests_a_gpu() && !strstr(shell("ptrain devices").output, "cuda:0"))
        assert_contains(shell("ptrain plan xl.ini device.type=cuda").output, "workspace is an estimate");
}

static void the_limit_is_exact_and_the_largest_batch_fits(void **state) {
    plan("deep.ini -n 1");
    double need = planned("workers/0/peak_reserved_bytes");
    assert_run_refused(shell("ptrain -n 1 deep.ini device.memory_limit=%.0f", need - 1), "which is 1 B less");
    plan(pt_phrase_of("deep.ini -n 1 device.memory_limit=%.0f", need / 4).text);
    int batch = (int)planned("largest_batch_size");
    train("run", 1, "deep.ini device.memory_limit=%.0f train.batch_size=%d", need / 4, batch);
    assert_true(summary_number("run", "workers/0/peak_reserved_bytes") <= need / 4);
    assert_run_refused(
        shell("ptrain -n 1 deep.ini device.memory_limit=%.0f train.batch_size=%d", need / 4, batch + 1),
        "won't fit");
}

static void every_suggested_setting_fits(void **state) {
    const char *limits = "device.memory_limit=1GB,32MiB";
    outcome result = shell("ptrain -n 2 deep.ini %s", limits);
    assert_run_refused(result, "worker 1 needs");
    assert_contains(result.errors, "allows 32.0 MiB. The largest users are activations");
    pt_words sentences = {0};
    assert_ok(pt_words_split(&sentences, strstr(result.errors, "It would fit"), " ;\n"));
    int tried = 0;
    for (int i = 0; i < sentences.count; i++) {
        char *word = sentences.items[i], *last = word + strlen(word) - 1;
        if (!strchr(word, '='))
            continue;
        if (*last == '.')
            *last = '\0';
        train("run", 2, "deep.ini %s %s", limits, word);
        tried++;
    }
    pt_words_destroy(&sentences);
    assert_true(tried >= 3);
}

static void sizes_take_units(void **state) {
    static const struct {
        const char *text;
        double bytes;
    } sizes[] = {{"512MiB", 0x1p29}, {"4GB", 4e9},     {"1.5 gib", 0x1.8p30},
                 {"2G", 0x1p31},     {"3000000", 3e6}, {"1e3kB", 1e6}};
    for (int i = 0; i < PT_LENGTH(sizes); i++) {
        plan(pt_phrase_of("a.ini 'device.memory_limit=%s'", sizes[i].text).text);
        assert_near(planned("workers/0/room_bytes"), sizes[i].bytes, 0);
    }
    static const char *const faults[][2] = {{"4", "needs a unit"},
                                            {"1,5GB", "without commas"},
                                            {"4Gbit", "unknown unit"},
                                            {"0", "out of range"},
                                            {"-1GB", "out of range"},
                                            {"infGB", "not a size"},
                                            {"1GB,2GB,3GB", "3 sizes for 2 workers"}};
    for (size_t i = 0; i < sizeof faults / sizeof faults[0]; i++)
        assert_run_refused(shell("ptrain plan a.ini -n 2 device.memory_limit=%s", faults[i][0]),
                           faults[i][1]);
}

static double reported(const char *name) {
    return document_number("run/memory.json", pt_phrase_of("workers/1/%s_bytes", name).text);
}

static void the_log_reports_every_worker_and_reconciles(void **state) {
    train("run", 2, "a.ini output.memory_log=true parallel.mode=model");
    assert_near(reported("allocated"), summary_number("run", "workers/1/peak_allocated_bytes"), 0);
    assert_near(reported("allocated") + reported("cached") + reported("data") +
                    reported("context_and_libraries"),
                reported("seen"), 0);
    assert_true(reported("seen") >= reported("allocated") && reported("free") < reported("total"));
    const char *log = shell("cat run/memory.txt").output;
    assert_int_equal(count_occurrences(log, "memory at its peak"), 2);
    assert_contains(log, "(5, 24)                fc4.weight second moment");
    assert_contains(log, "step 1, backward of micro-batch 2\n");
    assert_int_equal(count_occurrences(log, "step 2, against the batch before\n  = +0.00 MB, -0.00 MB"), 2);
    assert_null(strstr(log, "step 3"));
}

/* A chain needs room for a layer's input and output, however long it is. */
static void inference_keeps_nothing_for_backward(void **state) {
    train("run", 1, "deep.ini train.batch_size=256 data.validation=0.1");
    static float inputs[256][8];
    write_npy("inputs.npy", "<f4", "(256, 8)", inputs, sizeof inputs);
    const char *commands[] = {"eval data.validation=0.1", "predict --input inputs.npy --output out.npy"};
    for (int i = 0; i < 2; i++) {
        const char *report =
            shell("ptrain %s -n 1 deep.ini --weights run train.batch_size=256 --memory | tr -d ,",
                  commands[i])
                .output;
        assert_contains(report, " 0       0.00 MB    gradients");
        assert_in_range(strtol(strstr(report, "optimizer") + strlen("optimizer"), NULL, 10), 1,
                        2 * 256 * 512 * 4);
    }
}

static void each_stages_program_is_printed(void **state) {
    outcome result = shell("ptrain plan -n 4 a.ini parallel.mode=hybrid parallel.schedule=zero_bubble_v "
                           "parallel.split=fc2,fc3,fc4 parallel.shard=optimizer --program | tr -s ' '");
    assert_contains(result.output, "stage 0, on workers 0, 1:\n 0 LOAD micro_batch=0 chunk=0\n"
                                   " 1 FORWARD micro_batch=0 chunk=0 flat to drop1\n"
                                   " 2 SEND group=0 micro_batch=0 chunk=0 stage=1\n");
    assert_contains(result.output, "stage 1, on workers 2, 3:\n");
    assert_contains(result.output, "HAND_OVER micro_batch=1 chunk=1 gradients\n");
    assert_contains(result.output, "ALL_GATHER_PARAMS group=");
    assert_contains(shell("ptrain plan a.ini --program --json").errors,
                    "--program can't be combined with --json");
    assert_contains(shell("ptrain plan a.ini --prog").errors, "unknown option --prog");
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_plan_is_the_run),
        cmocka_unit_test(the_cpus_own_kernels_are_in_the_plan),
        cmocka_unit_test(a_preset_is_printed_as_layers),
        cmocka_unit_test(each_stages_program_is_printed),
        cmocka_unit_test(a_large_model_is_planned_without_its_memory),
        cmocka_unit_test(the_limit_is_exact_and_the_largest_batch_fits),
        cmocka_unit_test(every_suggested_setting_fits),
        cmocka_unit_test(sizes_take_units),
        cmocka_unit_test(the_log_reports_every_worker_and_reconciles),
        cmocka_unit_test(inference_keeps_nothing_for_backward),
    };
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
