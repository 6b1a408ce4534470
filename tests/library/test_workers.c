/* Runs on several workers, inside a program that has started MPI itself and goes on using it. The same
 * program on one worker writes the results that they must match: test_workers write|compare FOLDER. */
#include "tests/library/fixtures.h"

#include "runtime/io/file.h"

#include <mpi.h>
#include <unistd.h>

#define LAYERS "a=linear 8; b=wave 7 gain=2; c=tanh; d=wave 8; e=dropout 0.1; f=linear 8; g=wave 5; h=wave 4"
#define SETTINGS "train.steps=6; train.batch_size=12; train.eps=1e-3; train.lr=0.02; train.clip_norm=1"

enum { STEPS = 6 };

static const struct {
    const ptrain_source *source;
    const ptrain_loss *loss;
    const char *settings;
    double tolerance;
} problems[] = {
    {&class_source, &cross_entropy_loss, "", 2e-5},
    {&real_source, &cosh_loss, "train.loss=mse; data.normalize=standard; train.freeze=d.phase", 2e-5},
    {&class_source, &cross_entropy_loss, "train.precision=fp16; train.optimizer=sgd", 5e-3},
};

static const char *const layouts[] = {
    "parallel.mode=data",
    "parallel.micro_batches=4; parallel.shard=gradients; parallel.recompute=true",
    "parallel.loss=primary; parallel.shares=3,0,1,2",
    "parallel.mode=pipeline; parallel.micro_batches=4; parallel.schedule=zero_bubble",
    "parallel.mode=hybrid; parallel.stages=2; parallel.schedule=zero_bubble_v; parallel.micro_batches=3",
    ("parallel.mode=hybrid; parallel.stages=2; parallel.schedule=interleaved; parallel.micro_batches=2; "
     "parallel.recompute=true; parallel.shard=optimizer"),
};

static const char *results_folder;

typedef struct {
    double losses[STEPS], norms[STEPS], test_loss, test_accuracy;
} record;

static bool is_last_worker(void) {
    return ptrain_worker(context) == ptrain_worker_count(context) - 1;
}

static ptrain_config *config_of(int problem, const char *layout) {
    ptrain_config *config =
        make_config(LAYERS, pt_phrase_of(SETTINGS "; %s; %s", problems[problem].settings, layout).text);
    assert_ok(ptrain_config_set_source(config, problems[problem].source));
    assert_ok(ptrain_config_set_loss(config, problems[problem].loss));
    return config;
}

/* It frees the config. */
static ptrain_run *open_run(ptrain_config *config, ptrain_folder_mode mode) {
    ptrain_run *run;
    assert_ok(ptrain_run_open(context, config, mode, &run));
    ptrain_config_free(config);
    return run;
}

static ptrain_status note_step(ptrain_run *run, void *user) {
    record *found = user;
    found->losses[ptrain_run_steps_done(run) - 1] = ptrain_run_metric(run, PTRAIN_LOSS);
    found->norms[ptrain_run_steps_done(run) - 1] = ptrain_run_metric(run, PTRAIN_GRADIENT_NORM);
    return PTRAIN_OK;
}

static void note_test(const ptrain_run *run, record *found) {
    found->test_loss = ptrain_run_metric(run, PTRAIN_TEST_LOSS);
    found->test_accuracy = fmax(ptrain_run_metric(run, PTRAIN_TEST_ACCURACY), 0);
}

static pt_path result_path(int problem, const char *kind) {
    return pt_path_in(results_folder, pt_phrase_of("%d.%s", problem, kind).text);
}

static void compare_weights(int problem, const char *path) {
    ptrain_config *config = config_of(problem, "");
    ptrain_model *models[2];
    for (int i = 0; i < 2; i++) {
        assert_ok(ptrain_model_open(context, config, 0, NULL, &models[i]));
        assert_ok(ptrain_model_load(models[i], i == 0 ? path : result_path(problem, "safetensors").text));
    }
    assert_same_weights(models[0], models[1], problems[problem].tolerance);
    ptrain_model_free(models[0]);
    ptrain_model_free(models[1]);
    ptrain_config_free(config);
}

/* It frees the run. */
static void compare_with_one_worker(int problem, ptrain_run *run, record *found) {
    double tolerance = problems[problem].tolerance;
    record expected = {0};
    FILE *file = fopen(result_path(problem, "record").text, "r");
    assert_true(file && fread(&expected, sizeof expected, 1, file) == 1);
    fclose(file);
    note_test(run, found);
    for (int step = 0; step < STEPS; step++) {
        assert_near(found->losses[step], expected.losses[step], tolerance);
        assert_near(found->norms[step], expected.norms[step], 10 * tolerance);
    }
    assert_near(found->test_loss, expected.test_loss, tolerance);
    assert_near(found->test_accuracy, expected.test_accuracy, 1e-9);
    assert_ok(ptrain_run_save(run, "found.safetensors"));
    if (ptrain_worker(context) == 0)
        compare_weights(problem, "found.safetensors");
    ptrain_run_free(run);
}

static void one_worker_writes_its_results(void **state) {
    assert_ok(pt_folder_create(results_folder));
    for (int problem = 0; problem < PT_LENGTH(problems); problem++) {
        record found = {0};
        ptrain_run *run = open_run(config_of(problem, ""), PTRAIN_NO_FOLDER);
        assert_ok(ptrain_run_train(run, note_step, &found));
        note_test(run, &found);
        write_bytes(result_path(problem, "record").text, &found, sizeof found);
        assert_ok(ptrain_run_save(run, result_path(problem, "safetensors").text));
        ptrain_run_free(run);
    }
}

static void the_built_in_loss_gives_the_same(void **state) {
    for (int problem = 0; problem < PT_LENGTH(problems); problem += 2) {
        ptrain_config *config =
            make_config(LAYERS, pt_phrase_of(SETTINGS "; %s", problems[problem].settings).text);
        record found = {0};
        assert_ok(ptrain_config_set_source(config, &class_source));
        ptrain_run *run = open_run(config, PTRAIN_NO_FOLDER);
        assert_ok(ptrain_run_train(run, note_step, &found));
        compare_with_one_worker(problem, run, &found);
    }
}

static void every_layout_matches_one_worker(void **state) {
    for (int problem = 0; problem < PT_LENGTH(problems); problem++)
        for (int layout = 0; layout < PT_LENGTH(layouts); layout++) {
            record found = {0};
            ptrain_run *run = open_run(config_of(problem, layouts[layout]), PTRAIN_NO_FOLDER);
            assert_ok(ptrain_run_train(run, note_step, &found));
            compare_with_one_worker(problem, run, &found);
        }
}

static void a_loop_of_ones_own_matches_too(void **state) {
    record found = {0};
    ptrain_run *run = open_run(config_of(0, layouts[4]), PTRAIN_NO_FOLDER);
    while (ptrain_run_steps_done(run) < ptrain_run_steps_planned(run)) {
        assert_ok(ptrain_run_step(run, ptrain_run_scheduled_rate(run)));
        note_step(run, &found);
    }
    assert_ok(ptrain_run_evaluate(run));
    assert_true(counter_of(ptrain_run_device(run), PTRAIN_PEAK_ALLOCATED) > 0);
    ptrain_device *device = ptrain_run_device(run);
    ptrain_tensor *tensor;
    assert_refused(ptrain_tensor_zeros(device, PTRAIN_FP32, 0, NULL, &tensor), "is a run's");
    compare_with_one_worker(0, run, &found);
    assert_refused(ptrain_memory_report(device, PTRAIN_NOW, stdout), "the run is over");
}

static ptrain_status stop_on_last_worker(ptrain_run *run, void *user) {
    if (is_last_worker())
        ptrain_run_stop(run);
    assert_refused(ptrain_run_step(run, 1), "not drive it");
    return note_step(run, user);
}

static void a_stopped_run_resumes_under_another_layout(void **state) {
    record found = {0};
    ptrain_run *run = open_run(config_of(0, "output.dir=run"), PTRAIN_NEW_FOLDER);
    assert_refused(ptrain_run_step(run, 1), "PTRAIN_NO_FOLDER");
    assert_ok(ptrain_run_train(run, stop_on_last_worker, &found));
    assert_in_range(ptrain_run_steps_done(run), 1, STEPS - 1);
    ptrain_run_free(run);
    ptrain_config *stock = make_config(LAYERS, SETTINGS "; output.dir=run");
    assert_ok(ptrain_config_set_source(stock, problems[0].source));
    assert_refused(ptrain_run_open(context, stock, PTRAIN_RESUME, &run), "a program's own loss");
    ptrain_config_free(stock);
    run = open_run(config_of(0, "output.dir=run; parallel.mode=pipeline"), PTRAIN_RESUME);
    assert_ok(ptrain_run_train(run, note_step, &found));
    assert_true(ptrain_worker(context) > 0 || pt_file_exists("run/summary.json"));
    compare_with_one_worker(0, run, &found);
    run = open_run(config_of(0, "output.dir=run"), PTRAIN_RESUME);
    assert_ok(ptrain_run_train(run, NULL, NULL));
    assert_refused(ptrain_run_evaluate(run), "had finished");
    ptrain_run_free(run);
}

static void given_batches_are_checked_and_shared_out(void **state) {
    ptrain_run *runs[] = {open_run(config_of(0, layouts[1]), PTRAIN_NO_FOLDER),
                          open_run(config_of(0, layouts[3]), PTRAIN_NO_FOLDER)};
    ptrain_tensor *inputs = random_tensor(tested, 1, PTRAIN_SHAPE(3, FEATURES)), *labels, *wrong,
                  *own = random_tensor(tested, is_last_worker(), PTRAIN_SHAPE(3, FEATURES));
    assert_ok(
        ptrain_tensor_from_host(other, PTRAIN_INT64, PTRAIN_SHAPE(3), (int64_t[]){3, -100, 1}, &labels));
    assert_ok(ptrain_tensor_full_like(labels, CLASSES, &wrong));
    assert_refused(ptrain_run_step_on(runs[0], inputs, is_last_worker() ? wrong : labels, 0.1),
                   "out of range");
    assert_refused(ptrain_run_step_on(runs[0], is_last_worker() ? NULL : inputs, labels, 0.1),
                   "'inputs' is NULL");
    assert_refused(ptrain_run_step_on(runs[0], labels, labels, 0.1), "rows of the shape (6)");
    assert_refused(ptrain_run_step_on(runs[0], own, labels, 0.1), "differs from worker 0's");
    for (int step = 0; step < 3; step++) {
        for (int i = 0; i < 2; i++)
            assert_ok(step == 1 ? ptrain_run_step(runs[i], 0.1)
                                : ptrain_run_step_on(runs[i], inputs, labels, 0.1));
        assert_near(ptrain_run_metric(runs[0], PTRAIN_LOSS), ptrain_run_metric(runs[1], PTRAIN_LOSS), 1e-5);
    }
    ptrain_tensor_free(inputs);
    ptrain_tensor_free(labels);
    ptrain_tensor_free(wrong);
    ptrain_tensor_free(own);
    ptrain_run_free(runs[0]);
    ptrain_run_free(runs[1]);
}

static ptrain_status fail_on_last_worker(ptrain_run *run, void *user) {
    return is_last_worker() && ptrain_run_steps_done(run) == 2 ? ptrain_fail("enough") : PTRAIN_OK;
}

static void a_failure_on_one_worker_reaches_all(void **state) {
    static const struct {
        sabotage faults;
        int layout;
        const char *message;
    } cases[] = {
        {{.forward = true, .from_step = 1}, 3, "forward was sabotaged"},
        {{.backward_input = true, .silently = true}, 0, "layer h: its callback returned -1"},
        {{.backward_parameters = true}, 4, "backward_parameters was sabotaged"},
        {{.loss = true}, 3, "the program's loss: the loss was sabotaged"},
        {{.input = true}, 0, "the input was sabotaged"},
        {{.labels = true}, 4, "the label was sabotaged"},
        {{.with_bad_label = true}, 0, "its label 4 is not between 0 and 3"},
        {{0}, 4, "after step 2: enough"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++) {
        ptrain_run *run = open_run(config_of(0, layouts[cases[i].layout]), PTRAIN_NO_FOLDER);
        faults = is_last_worker() ? cases[i].faults : (sabotage){0};
        assert_int_not_equal(ptrain_run_train(run, fail_on_last_worker, NULL), PTRAIN_OK);
        assert_contains(ptrain_error(), cases[i].message);
        assert_contains(ptrain_error(), "worker 3 on");
        assert_refused(ptrain_run_step(run, 1), "can only be freed");
        ptrain_run_free(run);
    }
    faults = (sabotage){0};
    ptrain_config *config = config_of(0, "");
    ptrain_run *run;
    assert_refused(ptrain_run_open(context, is_last_worker() ? NULL : config, PTRAIN_NO_FOLDER, &run),
                   "NULL");
    ptrain_config_free(config);
}

static void tensors_move_between_workers(void **state) {
    int rank = ptrain_worker(context);
    for (int64_t rows = 3; rows <= 9; rows += 6) {
        ptrain_tensor *whole = random_tensor(tested, 1, PTRAIN_SHAPE(rows, 2)), *share, *joined, *copy;
        assert_ok(ptrain_scatter(context, rank == 0 ? whole : NULL, rank % 2 ? other : tested, &share));
        assert_int_equal(ptrain_tensor_sizes(share)[0], rows / 4 + (rank < rows % 4));
        assert_ok(ptrain_gather(context, share, &joined));
        assert_int_equal(joined != NULL, rank == 0);
        assert_ok(ptrain_broadcast(context, joined, tested, &copy));
        assert_same_values(copy, whole, 0);
        assert_refused(ptrain_sum(context, share, &copy), "but worker");
        ptrain_tensor_free(share);
        ptrain_tensor_free(joined);
    }
    ptrain_tensor *own, *sum, *expected, *joined;
    assert_ok(ptrain_tensor_full(tested, PTRAIN_UINT8, PTRAIN_SHAPE(rank), rank, &own));
    assert_ok(ptrain_gather(context, own, &joined));
    assert_ok(ptrain_tensor_from_host(tested, PTRAIN_UINT8, PTRAIN_SHAPE(6), (uint8_t[]){1, 2, 2, 3, 3, 3},
                                      &expected));
    if (rank == 0)
        assert_same_values(joined, expected, 0);
    else
        ptrain_tensor_free(expected);
    ptrain_tensor_free(own);
    assert_ok(ptrain_tensor_full(tested, PTRAIN_BF16, PTRAIN_SHAPE(5), rank, &own));
    assert_ok(ptrain_sum(context, own, &sum));
    assert_ok(ptrain_tensor_full_like(sum, 6, &expected));
    assert_same_values(sum, expected, 0);
    assert_refused(ptrain_gather(context, is_last_worker() ? NULL : own, &joined), "is NULL");
    ptrain_tensor_free(own);
    assert_refused(ptrain_scatter(context, NULL, tested, &sum), "is NULL");
}

static void a_run_predicts_as_its_weights_do_by_hand(void **state) {
    pt_path saved =
        pt_path_in(results_folder, pt_phrase_of("predicting-%d.safetensors", (int)getppid()).text);
    for (int layout = 0; layout < PT_LENGTH(layouts); layout += 2) {
        ptrain_run *run = open_run(config_of(0, layouts[layout]), PTRAIN_NO_FOLDER);
        ptrain_tensor *inputs = random_tensor(tested, 1, PTRAIN_SHAPE(29, FEATURES)), *found, *expected;
        assert_ok(ptrain_run_step(run, 0.1));
        assert_ok(ptrain_run_predict(run, inputs, &found));
        assert_ok(ptrain_run_save(run, saved.text));
        ptrain_config *config = config_of(0, "");
        ptrain_model *model;
        assert_ok(ptrain_model_open(context, config, PTRAIN_SHAPE(FEATURES), &model));
        assert_ok(ptrain_model_load(model, saved.text));
        assert_ok(ptrain_model_forward(model, inputs, PTRAIN_EVALUATE, &expected));
        assert_same_values(found, expected, 1e-5);
        assert_refused(ptrain_run_predict(run, is_last_worker() ? NULL : inputs, &found), "is NULL");
        assert_ok(ptrain_run_step(run, 0.1));
        ptrain_model_free(model);
        ptrain_config_free(config);
        ptrain_tensor_free(inputs);
        ptrain_run_free(run);
    }
    if (ptrain_worker(context) == 0)
        unlink(saved.text);
}

static void collect(void *phrase, const char *text) {
    pt_phrase_append(phrase, "%s", text);
}

static void a_run_writes_what_it_has_learned(void **state) {
    write_text("cycle.txt", "abcabcabcabcabcabcabcabcabcabcabcabcabc");
    ptrain_run *run =
        open_run(make_config("tok=embedding 256 8; a=linear 8; b=linear 8; head=linear 256",
                             "data.train=cycle.txt; data.context=4; train.steps=25; train.lr=0.05"),
                 PTRAIN_NO_FOLDER);
    pt_phrase text = {""};
    assert_ok(ptrain_run_train(run, NULL, NULL));
    ptrain_generation generation = {sizeof generation, "ab", .tokens = 5, .write = collect, &text};
    assert_ok(ptrain_run_generate(run, &generation));
    assert_string_equal(text.text, ptrain_worker(context) == 0 ? "cabca" : "");
    generation.top_p = 2;
    assert_refused(ptrain_run_generate(run, &generation), "top_p");
    ptrain_run_free(run);
}

/* A receive of the program's own, from anyone, is open throughout, and must get no message of the library's.
 */
int main(int count, char **arguments) {
    require_tested_device();
    if (count != 3)
        return EXIT_FAILURE;
    results_folder = arguments[2];
    const struct CMUnitTest alone[] = {cmocka_unit_test(one_worker_writes_its_results),
                                       cmocka_unit_test(the_built_in_loss_gives_the_same)};
    if (strcmp(arguments[1], "write") == 0)
        return cmocka_run_group_tests(alone, open_context, close_context);

    const struct CMUnitTest together[] = {
        cmocka_unit_test(every_layout_matches_one_worker),
        cmocka_unit_test(a_loop_of_ones_own_matches_too),
        cmocka_unit_test(a_stopped_run_resumes_under_another_layout),
        cmocka_unit_test(given_batches_are_checked_and_shared_out),
        cmocka_unit_test(a_failure_on_one_worker_reaches_all),
        cmocka_unit_test(tensors_move_between_workers),
        cmocka_unit_test(a_run_predicts_as_its_weights_do_by_hand),
        cmocka_unit_test(a_run_writes_what_it_has_learned),
    };
    int rank, received = -1;
    MPI_Request request;
    setenv("CMOCKA_TEST_ABORT", "1", 1); /* or the others would wait for a worker whose test has failed */
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
    int failures = cmocka_run_group_tests(together, open_context, close_context);
    MPI_Send(&rank, 1, MPI_INT, rank ^ 1, 0, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Finalize();
    return failures + (received != (rank ^ 1)) + (ptrain_open(&context) != PTRAIN_REFUSED);
}
