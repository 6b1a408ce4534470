/* ptrain bench, judged by all that doesn't depend on a clock. */
#include "tests/support/runs.h"

static int prepare(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_text(
        "a.ini",
        "[data]\ndataset = synthetic\nshape = 6\nsamples = 64\n[layers]\nfc1 = linear 8\nact = relu\n"
        "fc2 = linear 4\nhead = linear 300\n[train]\nsteps = 2\nbatch_size = 32\n[device]\ntype = %s\n",
        tested_device_type());
    return 0;
}

/* Leaves the document as bench/summary.json. */
static void bench(const char *command) {
    outcome result = shell("mkdir -p bench && %s --json >bench/summary.json", command);
    if (result.status != 0 || strstr(result.errors, "simulator: "))
        stop_test("%s: exit status %d\n%s", command, result.status, result.errors);
}

static double figure(int layout, const char *path) {
    return summary_number("bench", pt_phrase_of("layouts/%d/%s", layout, path).text);
}

static pt_phrase text(int layout, const char *path) {
    return summary_json("bench", pt_phrase_of("layouts/%d/%s", layout, path).text);
}

static void assert_imbalance(int layout, int workers, const char *name, const char *field) {
    double largest = 0, total = 0;
    for (int rank = 0; rank < workers; rank++) {
        double value = figure(layout, pt_phrase_of("workers/%d/%s", rank, field).text);
        largest = fmax(largest, value);
        total += value;
    }
    assert_near(figure(layout, name), total > 0 ? largest * workers / total : 1, 1e-6);
}

/* One that is the same as an earlier one has its figures. */
static void assert_same(int layout, int earlier) {
    assert_string_equal(text(layout, "same_as").text, text(earlier, "name").text);
    assert_near(figure(layout, "samples_per_second"), figure(earlier, "samples_per_second"), 0);
}

static void every_layout_runs_and_its_figures_agree(void **state) {
    static const struct {
        const char *name;
        int stages, replicas, slices;
    } layouts[] = {{"single", 1, 1, 1},     {"data-primary", 1, 4, 1}, {"data", 1, 4, 1},  {"model", 4, 1, 1},
                   {"hybrid-2x2", 2, 2, 1}, {"fsdp", 1, 4, 1},         {"tensor", 1, 1, 4}};
    bench("mpirun -np 4 \"$PTRAIN_PROGRAM\" bench a.ini");
    for (int i = 0; i < PT_LENGTH(layouts); i++) {
        int workers = layouts[i].stages * layouts[i].replicas * layouts[i].slices;
        assert_string_equal(text(i, "name").text, pt_phrase_of("\"%s\"", layouts[i].name).text);
        assert_near(figure(i, "layout/stages"), layouts[i].stages, 0);
        assert_near(figure(i, "workers/0/samples"), figure(i, "steps") * 32 / layouts[i].replicas, 0);
        assert_near(figure(i, "samples_per_second") * figure(i, "train_seconds") / figure(i, "steps"), 32,
                    1e-5);
        assert_near(figure(i, "speedup") * figure(0, "samples_per_second") / figure(i, "samples_per_second"),
                    1, 1e-6);
        assert_near(figure(i, "efficiency") * workers / figure(i, "speedup"), 1, 1e-6);
        double rounds[] = {figure(i, "round_samples_per_second/0"), figure(i, "round_samples_per_second/1")};
        assert_near(figure(i, "spread"), fabs(rounds[0] - rounds[1]) / figure(i, "samples_per_second"), 1e-6);
        assert_true(figure(i, "step_ms_p95") >= figure(i, "step_ms"));
        assert_imbalance(i, workers, "time_imbalance", "compute_seconds");
        assert_imbalance(i, workers, "memory_imbalance", "peak_allocated_bytes");
    }
    assert_near(figure(2, "memory_imbalance"), 1, 1e-9);
    assert_true(figure(1, "workers/0/peak_allocated_bytes") > figure(2, "workers/0/peak_allocated_bytes"));
    assert_string_equal(text(7, "name").text, "\"data-balanced\"");
    assert_contains(text(7, "config").text, "shares = ");
    assert_string_equal(text(8, "name").text, "\"auto\"");
    for (int i = 0; i <= 8; i++)
        assert_true(figure(i, "predicted_step_ms") > 0);
    assert_true(summary_number("bench", "machine/within_host/bandwidth") > 0);
    assert_int_equal(shell("ptrain plan a.ini --machine runs/a-bench-*/machine.json --json >plan.json && "
                           "test -s runs/a-bench-*/report.html")
                         .status,
                     0);
    assert_near(document_number("plan.json", "layout/replicas"), 4, 0);
}

static void the_report_ends_with_lines_that_run_as_pasted(void **state) {
    outcome result = shell("ptrain -n 2 bench a.ini parallel.shard=optimizer parallel.recompute=yes "
                           "parallel.schedule=interleaved "
                           "parallel.shares=3,1 | tee report.txt");
    assert_int_equal(count_occurrences(result.output, "\ndata-primary"), 2);
    assert_int_equal(count_occurrences(result.output, "%   ["),
                     1 + 2 * (8 - count_occurrences(result.output, " the same as '")));
    assert_int_equal(count_occurrences(result.output, "matrix multiply at"), 2 + tests_a_gpu());
    assert_int_equal(
        count_occurrences(result.output, "is the fastest") + count_occurrences(result.output, " tie: "), 1);
    result = shell("{ cat a.ini; sed -n '/^.parallel.$/,$p' report.txt; } >pasted.ini; "
                   "ptrain pasted.ini output.dir=pasted -n $(sed -n 's/.*start \\([0-9]*\\) worker.*/\\1/p' "
                   "report.txt)");
    assert_int_equal(result.status, 0);
    assert_null(strstr(result.errors, "no effect"));
    if (shell("grep -q \"For 'auto'\" report.txt").status != 0) /* which has a free hand */
        assert_string_equal(summary_json("pasted", "layout/recompute").text, "true");
}

static void each_layout_keeps_the_keys_that_it_can(void **state) {
    bench(
        "ptrain -n 2 bench a.ini parallel.mode=model parallel.shard=gradients parallel.schedule=zero_bubble "
        "parallel.micro_batches=3 parallel.split=head parallel.shares=3,1");
    assert_string_equal(text(1, "config").text,
                        "\"[parallel]\\nmode = data\\nloss = primary\\nshares = 3,1\\n\"");
    assert_string_equal(text(2, "layout/shard").text, "\"gradients\"");
    assert_string_equal(text(3, "config").text, "\"[parallel]\\nmode = data\\nshares = 3,1\\n\"");
    assert_string_equal(
        text(4, "config").text,
        "\"[parallel]\\nmode = model\\nsplit = head\\nmicro_batches = 3\\nschedule = zero_bubble\\n\"");
    assert_string_equal(text(4, "layout/split").text, "[\"head\"]");
}

static void the_parallel_loss_gets_no_credit_for_other_keys(void **state) {
    bench("ptrain -n 2 bench a.ini layers.head='linear 1500' parallel.micro_batches=8");
    assert_string_equal(text(3, "name").text, "\"data-plain\"");
    pt_phrase peak = pt_text_bytes((int64_t)figure(3, "workers/0/peak_allocated_bytes"));
    if (!tests_a_gpu()) /* whose workspace outweighs this model */
        assert_contains(shell("grep 'loss on the primary' bench/summary.json").output,
                        pt_phrase_of("rather than %s.", peak.text).text);
}

static void a_layout_that_cannot_run_has_only_its_reason(void **state) {
    bench("ptrain -n 2 bench a.ini parallel.schedule=interleaved parallel.chunks=3");
    assert_contains(text(3, "").text, "{\"name\":\"model\",\"skipped\":\"2 stages of 3 chunks are more than");
    bench("ptrain -n 1 bench a.ini");
    assert_string_equal(text(2, "").text, "{\"name\":\"data\",\"skipped\":\"it needs two workers or more\"}");
    assert_string_equal(summary_json("bench", "fastest").text, "\"single\"");
}

static void bare_it_starts_two_workers_and_says_that_they_share(void **state) {
    bench("CUDA_VISIBLE_DEVICES=0 taskset -c \"$(sed -n 's/Cpus_allowed_list:\\s*\\([0-9]*\\).*/\\1/p' "
          "/proc/self/status)\" "
          "\"$PTRAIN_PROGRAM\" bench a.ini");
    assert_near(figure(2, "layout/replicas"), 2, 0);
    assert_string_equal(summary_json("bench", "workers_share_devices").text, "true");
    assert_contains(summary_json("bench", "verdict/0").text,
                    tests_a_gpu() ? "2 workers share 1 GPU" : "2 workers share 1 core");
}

static void layouts_are_chosen_by_name_and_merged_where_they_are_the_same(void **state) {
    bench("ptrain -n 4 bench a.ini --layouts hybrid,data");
    assert_string_equal(summary_json("bench", "baseline").text, "\"data\"");
    assert_near(figure(0, "speedup") * figure(0, "efficiency"), 1, 0);
    assert_string_equal(text(1, "name").text, "\"hybrid-2x2\"");
    assert_string_equal(shell("grep -c '\"predicted_step_ms\"' bench/summary.json").output, "2\n");

    bench("ptrain -n 2 bench a.ini --layouts=data,data-plain,data-balanced parallel.micro_batch_size=99 "
          "train.batch_size=2");
    assert_same(1, 0);
    assert_same(2, 0); /* with a sample each, no speeds give other shares */
    assert_string_equal(summary_json("bench", "fastest").text, "\"data\"");
    assert_string_equal(summary_json("bench", "tied").text, "[]");
}

/* A limit between what a layout needs as it is set, and in one-sample micro-batches. */
static pt_phrase tight_limit(const char *settings) {
    assert_int_equal(shell("ptrain plan a.ini %s --json >whole.json && ptrain plan a.ini %s "
                           "parallel.micro_batches=32 --json >cut.json",
                           settings, settings)
                         .status,
                     0);
    double whole = document_number("whole.json", "workers/0/peak_reserved_bytes"),
           cut = document_number("cut.json", "workers/0/peak_reserved_bytes");
    assert_true(cut < whole);
    return pt_phrase_of("%s device.memory_limit=%.0f", settings, (whole + cut) / 2);
}

static void what_does_not_fit_accumulates_until_it_does(void **state) {
    const char *large = "-n 1 data.samples=2048 train.batch_size=2048 layers.head='linear 1000'";
    pt_phrase limit = tight_limit(large);
    bench(pt_phrase_of("ptrain bench a.ini %.300s -n 2 --layouts single,data", limit.text).text);
    assert_string_equal(text(0, "accumulates_to_fit").text, "true");
    assert_true(figure(0, "layout/micro_batches") > 1);
    assert_contains(text(0, "config").text, "micro_batches = ");
    assert_near(figure(1, "speedup"), figure(1, "samples_per_second") / figure(0, "samples_per_second"),
                1e-6);

    limit = tight_limit(pt_phrase_of("%s layers.act=batchnorm", large).text);
    bench(pt_phrase_of("ptrain bench a.ini %.300s", limit.text).text);
    assert_contains(summary_json("bench", "verdict").text, "under 'single' would give another result");
}

static double scaling(const char *table, int row, const char *key) {
    return summary_number("bench", pt_phrase_of("scaling/%s/%d/%s", table, row, key).text);
}

static void scaling_goes_over_the_counts_of_workers(void **state) {
    bench("ptrain -n 3 bench a.ini --scaling --layouts data,model train.batch_size=30");
    for (int row = 0; row < 3; row++) {
        assert_near(scaling("strong", row, "workers"), row + 1, 0);
        assert_near(scaling("strong", row, "batch_size"), 30, 0);
        assert_near(scaling("strong", row, "speedup"),
                    scaling("strong", row, "samples_per_second") / figure(0, "samples_per_second"), 1e-6);
        assert_near(scaling("strong", row, "efficiency") * (row + 1), scaling("strong", row, "speedup"),
                    1e-6);
        assert_near(scaling("weak", row, "batch_size"), 30 * (row + 1), 0);
    }
    assert_near(scaling("weak", 1, "efficiency") * 2,
                scaling("weak", 1, "samples_per_second") / figure(0, "samples_per_second"), 1e-6);
    assert_string_equal(summary_json("bench", "scaling/weak/2/skipped").text,
                        "\"the data have only 64 samples\"");

    int kinds = strstr(summary_json("bench", "scaling/transport").text, "nccl") ? 4 : 3;
    for (int row = 0; row < 2 * kinds; row++) {
        double workers = row < kinds ? 2 : 3, ring = (workers - 1) / workers,
               factors[] = {2 * ring, ring, ring, 1};
        assert_near(scaling("collectives", row, "workers"), workers, 0);
        assert_near(scaling("collectives", row, "bus_bandwidth") * scaling("collectives", row, "seconds") /
                        scaling("collectives", row, "bytes"),
                    factors[row % kinds], 1e-6);
    }
    for (int pair = 0; pair < 3; pair++) {
        assert_string_equal(summary_json("bench", pt_phrase_of("scaling/links/%d/ranks", pair).text).text,
                            ((const char *[]){"[0,1]", "[0,2]", "[1,2]"})[pair]);
        assert_true(scaling("links", pair, "bandwidth") > 0 && scaling("links", pair, "latency") > 0);
    }
}

static void bad_input_is_refused_once(void **state) {
    assert_run_refused(
        shell("ptrain -n 2 bench a.ini --layouts data,hybrid"),
        "no 'hybrid' for this config on 2 workers; choose among single, data-primary, data, model,");
    assert_run_refused(shell("ptrain -n 2 bench a.ini --layouts ,"), "needs names");
    assert_run_refused(shell("ptrain bench a.ini --scaling --kernels"), "can't be combined with --scaling");
    assert_run_refused(shell("ptrain -n 2 bench a.ini parallel.split=nosuch"), "no layer is named");
    assert_run_refused(shell("ptrain -n 2 bench a.ini parallel.shares=0,0"), "all 0");
    assert_run_refused(shell("ptrain bench"), "name a config");
    assert_run_refused(shell("ptrain bench a.ini --overwrite"), "--overwrite is for ptrain train");
    assert_run_refused(shell("ptrain -n 2 bench a.ini layers.fc2='linear 0'"), "fc2");
    assert_run_refused(shell("ptrain -n 2 bench a.ini train.class_weights=1,2"), "class_weights");
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_layout_runs_and_its_figures_agree),
        cmocka_unit_test(the_report_ends_with_lines_that_run_as_pasted),
        cmocka_unit_test(each_layout_keeps_the_keys_that_it_can),
        cmocka_unit_test(the_parallel_loss_gets_no_credit_for_other_keys),
        cmocka_unit_test(a_layout_that_cannot_run_has_only_its_reason),
        cmocka_unit_test(bare_it_starts_two_workers_and_says_that_they_share),
        cmocka_unit_test(layouts_are_chosen_by_name_and_merged_where_they_are_the_same),
        cmocka_unit_test(what_does_not_fit_accumulates_until_it_does),
        cmocka_unit_test(scaling_goes_over_the_counts_of_workers),
        cmocka_unit_test(bad_input_is_refused_once),
    };
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
