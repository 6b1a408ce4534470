/* Four workers on simulated GPUs, under several stream orders and both transports. */
#include "tests/support/runs.h"

static int prepare(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_text("a.ini", "%s", demanding_config);
    train_reference("reference", "a.ini");
    return 0;
}

static void they_match_one_cpu_worker_on_four_gpus_on_two_and_on_one(void **state) {
    static const char *const modes[] = {"data", "model", "hybrid"};
    for (int gpus = 4; gpus >= 1; gpus /= 2)
        for (int seed = 1; seed <= 6; seed++) {
            outcome result = train(
                "run", 4,
                "SIMULATED_GPUS=%d SIMULATED_SEED=%d PTRAIN_SYNCHRONOUS_SENDS=%d a.ini parallel.mode=%s",
                gpus, seed, seed % 2, modes[seed % 3]);
            assert_runs_match("run", "reference", LAYOUT_TOLERANCE);
            assert_int_equal(count_occurrences(result.errors, "won't be faster"), gpus < 4);
            assert_string_equal(summary_json("run", "layout/transport").text,
                                gpus == 4 ? "\"nccl\"" : "\"mpi\"");
            assert_string_equal(summary_json("run", "workers/3/device").text,
                                pt_phrase_of("\"cuda:%d\"", 3 % gpus).text);
        }
}

static void mpi_serves_where_nccl_is_missing_or_turned_off(void **state) {
    assert_int_equal(count_occurrences(train("run", 4, "SIMULATED_NO_NCCL=1 a.ini").errors, "can't use NCCL"),
                     1);
    assert_runs_match("run", "reference", LAYOUT_TOLERANCE);
    assert_null(strstr(train("run", 4, "a.ini device.transport=mpi parallel.mode=model").errors, "NCCL"));
    assert_runs_match("run", "reference", LAYOUT_TOLERANCE);
    assert_string_equal(summary_json("run", "layout/transport").text, "\"mpi\"");
}

/* Several buckets, and boundaries of several of the staged transport's chunks. */
static void large_transfers_match(void **state) {
    write_text("wide.ini", "[data]\ndataset = synthetic\nshape = 8\nsamples = 8\n[layers]\na = linear "
                           "140000\nb = tanh\nc = linear 16\nd = linear 3\n"
                           "[train]\nsteps = 2\nbatch_size = 8\noptimizer = sgd\n[parallel]\nmode = "
                           "hybrid\nsplit = c\nmicro_batches = 2\n");
    train_reference("wide", "wide.ini parallel.mode=data");
    for (int gpus = 4; gpus >= 1; gpus -= 3) {
        train("run", 4, "SIMULATED_GPUS=%d wide.ini parallel.shard=%s", gpus,
              gpus == 4 ? "none" : "optimizer");
        assert_runs_match("run", "wide", LAYOUT_TOLERANCE);
    }
}

/* Its weights alone are more than a GPU holds. */
static void a_model_larger_than_any_worker_trains_and_is_saved(void **state) {
    write_text("large.ini", "[data]\ndataset = synthetic\nshape = 1024\nsamples = 2\n[train]\nsteps = "
                            "1\noptimizer = sgd\nlr = 1\n[layers]\n");
    shell("for i in 1 2 3 4 5 6; do echo \"l$i = linear 1024\"; done >>large.ini");
    train_reference("large", "large.ini");
    assert_run_refused(shell("SIMULATED_MEMORY=24000000 ptrain -n 1 large.ini"),
                       "its part of what is free there is 22.9 MiB");
    train(
        "run", 6,
        "SIMULATED_GPUS=6 SIMULATED_MEMORY=24000000 large.ini parallel.mode=model parallel.micro_batches=1");
    assert_runs_match("run", "large", LAYOUT_TOLERANCE);
}

static void bench_skips_the_layouts_that_run_out_of_memory(void **state) {
    write_text("classes.ini",
               "[data]\ndataset = synthetic\nshape = 1\nsamples = 288\n[train]\nbatch_size = 288\nsteps = "
               "1\n[layers]\nhead = linear 2000\n");
    outcome result = shell("SIMULATED_MEMORY=$((12 << 20)) ptrain bench classes.ini");
    assert_int_equal(result.status, 0);
    assert_contains(result.output, "To fit in memory, 'single' took more micro-batches");
    assert_contains(result.output, "data-primary  skipped: the run won't fit");
    assert_contains(result.output, "bench   4 workers");
    result = shell("SIMULATED_MEMORY=$((5 << 20)) ptrain bench classes.ini");
    assert_int_equal(result.status, 2);
    assert_contains(result.errors, "no layout can run");
    assert_contains(shell("SIMULATED_MEMORY=$((12 << 20)) ptrain classes.ini parallel.loss=primary").errors,
                    "same result, under parallel.loss=parallel");
}

static long logged_total(const char *name) {
    return strtol(shell("awk '$1 == \"%s\" { total += $2 } END { print total }' log/*.log", name).output,
                  NULL, 10);
}

enum { LAUNCHES, PRODUCTS, BYTES, BLOCKING_CALLS, ALLOCATIONS, COUNTS };

/* What all four workers do in one steady step: the difference between a longer run and a shorter. */
static void count_a_step(const char *arguments, double counts[COUNTS]) {
    enum { MORE_STEPS = 6 };
    static const char *const names[COUNTS] = {"launches", "gemms", "nccl_bytes", "synchronizations",
                                              "allocations"};
    memset(counts, 0, COUNTS * sizeof *counts);
    for (int longer = 0; longer < 2; longer++) {
        shell("rm -rf log; mkdir log");
        train("run", 4, "SIMULATED_LOG=log %s train.steps=%d", arguments, 6 + longer * MORE_STEPS);
        for (int i = 0; i < COUNTS; i++)
            counts[i] += (longer ? 1 : -1) *
                         (double)(logged_total(names[i]) + (i == PRODUCTS ? logged_total("lt_matmuls") : 0));
    }
    for (int i = 0; i < COUNTS; i++)
        counts[i] /= MORE_STEPS;
    assert_near(counts[BLOCKING_CALLS], 0, 0);
    assert_near(counts[ALLOCATIONS], 0, 0);
}

static void a_steady_step_neither_waits_nor_allocates_nor_wastes_work(void **state) {
    enum { WIDTH = 64, ROWS = 16, PARAMETERS = 4 * WIDTH * (WIDTH + 1), NORMS = 4 * sizeof(double) };
    write_text(
        "even.ini",
        "[data]\ndataset = synthetic\nshape = %d\nsamples = 64\n[train]\nbatch_size = %d\n[layers]\n"
        "a = linear 64\na1 = relu\nb = linear 64\nb1 = relu\nc = linear 64\nc1 = relu\nd = linear 64\n",
        WIDTH, ROWS);
    double counts[COUNTS];
    count_a_step("even.ini", counts);
    assert_near(counts[PRODUCTS], 4 * (3 * 4 - 1), 0); /* the first layer's input needs no gradient */
    assert_near(counts[BYTES], 4 * PARAMETERS * sizeof(float), 0);
    assert_true(counts[LAUNCHES] <= 4 * 17);
    count_a_step("even.ini parallel.mode=model parallel.split=b,c,d parallel.micro_batches=2", counts);
    assert_near(counts[PRODUCTS], 2 * (3 * 4 - 1), 0);
    assert_near(counts[BYTES], 2 * 3 * ROWS * WIDTH * sizeof(float) + NORMS, 0); /* each border, each way */
    assert_true(counts[LAUNCHES] <= 34);
    count_a_step("a.ini output.eval_every=100 parallel.loss=primary", counts);
    count_a_step("a.ini output.eval_every=100 parallel.mode=hybrid parallel.shard=gradients "
                 "parallel.schedule=interleaved parallel.recompute=true",
                 counts);
}

/* A ring sends an all-reduce's bytes twice, and those of its two halves once. An all-gather is given a
 * quarter of them. */
static void sharded_weights_send_half_as_much_again_and_bf16_half(void **state) {
    write_text("deep.ini", "[data]\ndataset = synthetic\nshape = 64\nsamples = 64\n[train]\nbatch_size = "
                           "16\n[parallel]\nbucket_size = 16KiB\n[layers]\n");
    shell("for i in $(seq 16); do echo \"l$i = linear 64 bias=false\"; done >>deep.ini");
    double plain[COUNTS], sharded[COUNTS], halved[COUNTS];
    count_a_step("deep.ini", plain);
    count_a_step("deep.ini parallel.shard=weights", sharded);
    count_a_step("deep.ini parallel.reduce=bf16", halved);
    double gathers = (sharded[BYTES] - plain[BYTES]) / (plain[BYTES] / 4), ratio = (1 + gathers) / 2;
    print_message("shard = weights sends %.3f times the bytes\n", ratio);
    assert_true(ratio > 1 && ratio <= 1.55);
    assert_near(halved[BYTES], plain[BYTES] / 2, 0);
    count_a_step("deep.ini parallel.tensor=2 parallel.shard=weights parallel.recompute=true", sharded);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sharded_weights_send_half_as_much_again_and_bf16_half),
        cmocka_unit_test(they_match_one_cpu_worker_on_four_gpus_on_two_and_on_one),
        cmocka_unit_test(mpi_serves_where_nccl_is_missing_or_turned_off),
        cmocka_unit_test(large_transfers_match),
        cmocka_unit_test(a_model_larger_than_any_worker_trains_and_is_saved),
        cmocka_unit_test(bench_skips_the_layouts_that_run_out_of_memory),
        cmocka_unit_test(a_steady_step_neither_waits_nor_allocates_nor_wastes_work),
    };
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
