/* What real GPUs, NCCL and cuDNN do beyond their headers' word, as the simulated ones have learned it. */
#include "tests/support/runs.h"

static int prepare(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_text("a.ini", "%s", demanding_config);
    write_text("cnn.ini",
               "[data]\ndataset = synthetic\nshape = 1,15,15\nsamples = 20\n[layers]\na = conv2d 8\n"
               "b = relu\nc = conv2d 8 stride=2\nd = flatten\ne = linear 10\n[train]\nsteps = 3\n"
               "batch_size = 15\noptimizer = sgd\nlr = 0.1\n");
    train_reference("reference", "a.ini");
    train_reference("cnn", "cnn.ini");
    return 0;
}

static void assert_transport(const char *name) {
    assert_string_equal(summary_json("run", "layout/transport").text, pt_phrase_of("\"%s\"", name).text);
}

static void a_host_that_is_blocked_in_a_launch_meets_the_deadline(void **state) {
    const char *command =
        "export SIMULATED_FAULT=stall:%d:60 SIMULATED_QUEUE_DEPTH=8; timeout -s KILL 40 \"$PTRAIN_PROGRAM\" "
        "-n %d a.ini device.timeout=1 output.dir=run --overwrite";
    for (int workers = 1; workers <= 2; workers++) {
        outcome result = shell(command, workers - 1, workers);
        assert_contains(result.errors, "a call to CUDA hasn't returned");
        assert_contains(result.errors, "raise device.timeout");
        assert_int_equal(result.status, 1);
    }
    train("run", 4, "SIMULATED_QUEUE_DEPTH=8 a.ini parallel.mode=hybrid");
    assert_runs_match("run", "reference", LAYOUT_TOLERANCE);
}

#define HUNGRY_NCCL "SIMULATED_MEMORY=$((16 << 30)) SIMULATED_NCCL_MEMORY=$((290 << 20)),$((380 << 20))"

static double mebibytes_taken_from(int rank) {
    double room = summary_number("run", pt_phrase_of("workers/%d/room_bytes", rank).text);
    return (16.0 * PT_GIB - room) / PT_MIB - 256; /* beside the usual headroom */
}

static void memory_is_measured_after_nccl_has_taken_its_own(void **state) {
    train("run", 4, HUNGRY_NCCL " a.ini");
    assert_near(mebibytes_taken_from(0), 290, 1);
    train("run", 4, HUNGRY_NCCL " a.ini parallel.mode=model");
    assert_near(mebibytes_taken_from(0), 290 + 380, 1);
    assert_near(mebibytes_taken_from(2), 290 + 2 * 380, 1);
    train("run", 4, HUNGRY_NCCL " a.ini parallel.loss=primary");
    assert_near(mebibytes_taken_from(0), 290 + 3 * 380, 1);

    shell("export " HUNGRY_NCCL "; ptrain plan -n 4 a.ini parallel.mode=model --json >plan.json");
    double planned = document_number("plan.json", "workers/2/room_bytes");
    assert_true(planned <= 16.0 * PT_GIB - (256 + 290 + 2 * 380) * PT_MIB && planned >= 13.5 * PT_GIB);
}

/* There is room for the ring, and none for a further peer. */
static void loading_weights_connects_no_further_peer(void **state) {
    train("run", 4,
          "SIMULATED_MEMORY=$((400 << 20)) SIMULATED_NCCL_MEMORY=$((290 << 20)),$((380 << 20)) a.ini "
          "train.init=reference/model.safetensors");
    assert_transport("nccl");
}

static void mpi_takes_over_where_nccl_fails_at_its_first_transfer(void **state) {
    static const char *const layouts[] = {"parallel.mode=data", "parallel.mode=hybrid", "parallel.mode=auto"};
    for (size_t i = 0; i < sizeof layouts / sizeof(char *); i++) {
        outcome result = train("run", 4, "SIMULATED_ISOLATED_GPUS=1 a.ini %s", layouts[i]);
        assert_int_equal(count_occurrences(result.errors, "--gpus-per-node"), 1);
        assert_contains(result.errors, "invalid device ordinal");
        assert_transport("mpi");
        assert_runs_match("run", "reference", LAYOUT_TOLERANCE);
    }
    outcome result =
        shell("export SIMULATED_ISOLATED_GPUS=1; ptrain -n 2 a.ini device.transport=nccl output.dir=refused");
    assert_contains(result.errors, "--gpus-per-node");
    assert_int_equal(count_occurrences(result.errors, "ptrain: error:"), 1);
    assert_int_equal(result.status, 1);
}

static void sums_repeat_their_bits_behind_an_nvswitch(void **state) {
    train("first", 4, "SIMULATED_NVSWITCH=1 a.ini");
    train("run", 4, "SIMULATED_NVSWITCH=1 a.ini");
    assert_runs_identical("run", "first");
    train("run", 4, "SIMULATED_NVSWITCH=1 NCCL_NVLS_ENABLE=1 a.ini"); /* the user's word stands */
    assert_int_not_equal(shell("cmp run/model.safetensors first/model.safetensors").status, 0);
}

static void slices_of_one_card_talk_through_mpi(void **state) {
    assert_contains(train("run", 4, "SIMULATED_MIG=2 a.ini").errors, "are slices of one card");
    assert_transport("mpi");
    assert_runs_match("run", "reference", LAYOUT_TOLERANCE);
    train("run", 2, "SIMULATED_MIG=2 a.ini device.ids=0,2");
    assert_transport("nccl");
    assert_run_refused(
        shell("export SIMULATED_MIG=2; ptrain -n 2 a.ini device.ids=0,1 device.transport=nccl"),
        "are slices of one card");
}

static void cudnn_gets_each_entrys_math_type_and_a_second_choice(void **state) {
    for (int seed = 0; seed < 6; seed++) {
        train("run", 1, "SIMULATED_SEED=%d SIMULATED_CUDNN_REFUSES=%d cnn.ini", seed, seed % 2);
        assert_runs_match("run", "cnn", 1e-5); /* which TF32 would miss */
        train("run", 1, "SIMULATED_SEED=%d SIMULATED_CUDNN_REFUSES=%d cnn.ini train.precision=fp16", seed,
              seed % 2);
        assert_near(summary_number("run", "train_loss"), summary_number("cnn", "train_loss"), 0.1);
    }
}

/* Five rows of 225 floats end 4 bytes past a multiple of 16. */
static void every_micro_batch_reaches_cudnn_on_16_bytes(void **state) {
    train("run", 1, "cnn.ini parallel.micro_batches=3");
    assert_runs_match("run", "cnn", 1e-5);
}

static void nccl_2_26_gets_blocking_communicators(void **state) {
    train("run", 4, "SIMULATED_NCCL_VERSION=22602 a.ini parallel.mode=hybrid device.timeout=20");
    assert_transport("nccl");
    assert_runs_match("run", "reference", LAYOUT_TOLERANCE);
    train("run", 2, "SIMULATED_NCCL_VERSION=22602 SIMULATED_ISOLATED_GPUS=1 a.ini device.timeout=20");
    assert_transport("mpi");
}

/* The room holds the run, but not the operands that a search takes beside it. */
static void a_search_without_memory_gives_way_to_the_heuristic(void **state) {
    write_text(
        "tight.ini",
        "[data]\ndataset = synthetic\nshape = 1,128,128\nsamples = 72\n[layers]\na = conv2d 64 kernel=1\n"
        "b = global_avgpool\n[train]\nsteps = 1\nbatch_size = 72\n");
    shell("ptrain plan -n 1 tight.ini device.autotune=true --json >plan.json");
    train("run", 1, "SIMULATED_MEMORY=%.0f tight.ini device.autotune=true",
          document_number("plan.json", "workers/0/peak_reserved_bytes") + PT_MIB);
}

/* Inputs beyond fp16's range make the first layer's sums inf - inf, of which cuBLASLt's ReLU would make
 * zeros. */
static void a_relu_hides_no_overflow_from_eval_or_predict(void **state) {
    static const float inputs[] = {1, 2, 3e5F, -3e5F}, first[] = {1, 1, 2, 2}, zeros[] = {0, 0};
    write_npy("x.npy", "<f4", "(2, 2)", inputs, sizeof inputs);
    write_npy("y.npy", "<i8", "(2,)", (int64_t[]){0, 1}, 2 * sizeof(int64_t));
    write_weights("w.safetensors",
                  (test_tensor[]){{"a.weight", PT_SHAPE(2, 2), first},
                                  {"a.bias", PT_SHAPE(2), zeros},
                                  {"o.weight", PT_SHAPE(2, 2), first},
                                  {"o.bias", PT_SHAPE(2), zeros}},
                  4);
    write_text("relu.ini", "[data]\ntest = x.npy\ntest_labels = y.npy\n[layers]\na = linear 2\nr = relu\no = "
                           "linear 2\n[train]\nprecision = fp16\n");
    for (int workers = 1; workers <= 2; workers++) {
        const char *start =
            "export SIMULATED_HEURISTIC=always; ptrain %s -n %d relu.ini --weights w.safetensors";
        assert_run_refused(shell(start, "predict --input x.npy --output p.csv", workers),
                           "the outputs for sample 2 aren't finite");
        assert_false(pt_file_exists("p.csv"));
        assert_run_refused(shell(start, "eval", workers), "fp16 overflows");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_host_that_is_blocked_in_a_launch_meets_the_deadline),
        cmocka_unit_test(memory_is_measured_after_nccl_has_taken_its_own),
        cmocka_unit_test(loading_weights_connects_no_further_peer),
        cmocka_unit_test(mpi_takes_over_where_nccl_fails_at_its_first_transfer),
        cmocka_unit_test(sums_repeat_their_bits_behind_an_nvswitch),
        cmocka_unit_test(slices_of_one_card_talk_through_mpi),
        cmocka_unit_test(cudnn_gets_each_entrys_math_type_and_a_second_choice),
        cmocka_unit_test(every_micro_batch_reaches_cudnn_on_16_bytes),
        cmocka_unit_test(nccl_2_26_gets_blocking_communicators),
        cmocka_unit_test(a_search_without_memory_gives_way_to_the_heuristic),
        cmocka_unit_test(a_relu_hides_no_overflow_from_eval_or_predict),
    };
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
