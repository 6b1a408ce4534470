/* A table and a folder of pictures, from the user's files to the answer. PTRAIN_SAMPLES has made-up ones. */
#include "tests/support/runs.h"

static int prepare(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_text("pictures.ini",
               "[data]\ntrain = patterns\nshape = 3,12,12\nvalidation = 0.25\nnormalize = standard\naugment "
               "= resized_crop, crop:1, flip\n"
               "[layers]\nconv = conv2d 4\nact = tanh\nflat = flatten\nout = linear 3\n[train]\nepochs = "
               "2\nbatch_size = 16\neps = 1e-3\n[output]\nlog_every = 1\n");
    return shell("cp -r \"$PTRAIN_SAMPLES\"/* . && sed s,samples/,, \"$PTRAIN_CONFIGS/table.ini\" >table.ini")
        .status;
}

static outcome infer(const char *arguments) {
    outcome result = shell("ptrain %s device.type=%s", arguments, tested_device_type());
    if (result.status != 0)
        stop_test("%s: %s", arguments, result.errors);
    return result;
}

static void prices_are_learned_and_predicted_in_their_own_units(void **state) {
    train("run", 1, "table.ini train.epochs=8 train.lr=0.01");
    assert_in_range(summary_number("run", "test_rmse"), 3000, 20000);
    assert_in_range(summary_number("run", "test_mae"), 2000, summary_number("run", "test_rmse"));
    infer("eval table.ini train.seed=5 --weights run --json >eval.json");
    assert_near(document_number("eval.json", "test_rmse"), summary_number("run", "test_rmse"), 0.1);

    write_text(
        "new.csv",
        "heating;built;Area;id;rooms;district\ngas;1970;80,0;=1+1;3;Harbour\nsolar;;80,0;-7;3;Old Town\n");
    outcome result = infer("predict table.ini data.train=gone.csv --weights run/model.safetensors --input "
                           "new.csv --output out.csv -n 2");
    assert_int_equal(
        count_occurrences(result.errors, "line 3, column 'heating': training never saw the category 'solar'"),
        1);
    char *table = read_text("out.csv"), *second;
    const char *start = "id,price_predicted\n'=1+1,";
    assert_memory_equal(table, start, strlen(start));
    assert_near(strtod(table + strlen(start), &second), 80 * 4100, 20000);
    assert_memory_equal(second, "\n-7,", 4);
    assert_near(strtod(second + 4, NULL), 80 * 5200, 40000);
    free(table);
    assert_run_refused(shell("cut -d';' -f2- new.csv >short.csv; ptrain predict table.ini --weights run "
                             "--input short.csv --output out.csv"),
                       "short.csv: it has no column 'heating', which the training data have");
}

static void several_labels_each_have_their_error_under_any_layout(void **state) {
    const char *settings =
        "table.ini train.epochs=2 train.eps=1e-3 data.label=price,area 'layers.out=linear 2'";
    train_reference("one", settings);
    assert_contains(train("many", 4, "%s parallel.mode=hybrid", settings).output, "  price\n");
    for (int i = 0; i < 2; i++) {
        pt_phrase path = pt_phrase_of("labels/%d/rmse", i);
        double rmse = document_number("one/details.json", path.text);
        assert_near(document_number("many/details.json", path.text), rmse, 1e-4 * rmse);
        assert_true(i == 0 ? rmse > 3 && rmse < 30 : rmse > 1e4); /* square metres, then money */
    }
}

static void classes_keep_their_names(void **state) {
    const char *settings = "table.ini data.label=district data.categorical=heating train.loss=cross_entropy "
                           "'layers.out=linear 4'";
    train("run", 1, "%s train.epochs=15 train.lr=0.01", settings);
    assert_true(summary_number("run", "test_accuracy") > 0.8);
    double correct = 0;
    for (int i = 0; i < 4; i++)
        correct += document_number("run/details.json", pt_phrase_of("confusion/%d/%d", i, i).text);
    assert_near(correct / 200, summary_number("run", "test_accuracy"), 1e-6);
    write_text("new.csv", "price,area,rooms,built,heating\n330000,100,4,1970,gas\n");
    infer(pt_phrase_of("predict %s --weights run --input new.csv --output out.csv", settings).text);
    assert_contains(shell("cat out.csv").output, "prediction,probability\n\"Park, north\",0.");
    assert_run_refused(shell("ptrain %s --weights run data.ignore=id,rooms", settings),
                       "trained on other input or label columns");
    assert_run_refused(shell("ptrain predict table.ini --weights run --input new.csv --output out.csv"),
                       "trained with train.loss = cross_entropy, not mse");
}

static void pictures_train_alike_under_any_layout_and_are_labelled_by_name(void **state) {
    shell("touch patterns/.DS_Store patterns/rings/._00.png patterns/rings/notes.txt; mv "
          "patterns/rings/01.png patterns/rings/01.PNG");
    train_reference("one", "pictures.ini");
    outcome result = train("many", 4, "pictures.ini parallel.mode=hybrid parallel.shares=3,1");
    assert_int_equal(count_occurrences(result.errors, "1 file left out, such as rings/notes.txt"), 1);
    assert_runs_match("many", "one", LAYOUT_TOLERANCE);
    assert_string_equal(document_json("many/details.json", "confusion").text,
                        document_json("one/details.json", "confusion").text);
    assert_contains(shell("cat many/report.html").output, "<table id=confusion>");
    train("plain", 1, "pictures.ini data.augment=");
    assert_true(fabs(summary_number("plain", "train_loss") - summary_number("one", "train_loss")) > 1e-3);

    shell("mv new_patterns/6.png new_patterns/@6.png");
    infer("predict pictures.ini --weights many/best.safetensors --input new_patterns --output out.csv");
    assert_string_equal(shell("cut -d, -f1 out.csv | xargs -d '\\n'").output,
                        "file 1.png 2.png 3.png 4.png 5.png '@6.png\n");
    assert_string_equal(shell("grep -cE ',(chequers|rings|stripes),0' out.csv").output, "6\n");

    static int32_t pixels[3 * 12 * 12] = {255};
    write_npy("wide.npy", "<i4", "(1, 3, 12, 12)", pixels, sizeof pixels);
    write_npy("other.npy", "|u1", "(1, 12, 6, 6)", pixels, sizeof pixels / 4);
    assert_run_refused(shell("ptrain predict pictures.ini --weights one --input wide.npy --output out.csv"),
                       "and it holds large numbers");
    assert_run_refused(
        shell("ptrain predict pictures.ini data.shape= --weights one --input other.npy --output out.csv"),
        "trained on samples of shape (3, 12, 12)");
    assert_run_refused(shell("ptrain pictures.ini data.train=new_patterns"),
                       "put each class's images in a folder of its name");
    assert_run_refused(shell("ptrain pictures.ini data.shape="), "images need data.shape");
    assert_run_refused(
        shell("head -c 300 patterns/rings/04.png >patterns/stripes/cut.png; ptrain -n 2 pictures.ini"),
        "stripes/cut.png: the file is cut off");
}

/* With few rows and a high rate, the test loss soon rises. */
#define OVERFITTING "table.ini data.samples=30 data.validation=0.5 train.lr=0.02 train.patience=5"

static void the_best_model_and_patience_survive_a_resume(void **state) {
    assert_contains(train("whole", 1, OVERFITTING).output, "stopped early, after 5 evaluations");
    int best = (int)summary_number("whole", "best_step");
    assert_near(summary_number("whole", "steps"), best + 5, 0);
    infer("eval " OVERFITTING " --weights whole/best.safetensors --json >eval.json");
    assert_near(document_number("eval.json", "test_loss"), summary_number("whole", "best_test_loss"), 1e-7);
    assert_true(summary_number("whole", "best_test_loss") < summary_number("whole", "test_loss"));

    train("broken", 1, OVERFITTING " train.steps=%d", best + 2);
    /* As if from steps that a kill undid. */
    shell("rm broken/best.safetensors; cp broken/model.safetensors broken/best.safetensors");
    infer(OVERFITTING " --resume output.dir=broken -n 1");
    assert_near(summary_number("broken", "steps"), best + 5, 0);
    assert_int_equal(shell("cmp broken/best.safetensors whole/best.safetensors && cmp "
                           "broken/model.safetensors whole/model.safetensors")
                         .status,
                     0);
    assert_contains(infer(OVERFITTING " --resume output.dir=broken").errors,
                    "to go on, raise train.patience");
    assert_run_refused(shell("ptrain table.ini data.validation=0"), "train.patience goes by the test loss");
}

static void a_start_without_test_data_or_a_rate_is_remarked_on(void **state) {
    outcome result = train("first", 1, "table.ini train.steps=1 data.validation=0 train.patience= train.lr=");
    assert_contains(result.errors, "there are no test data");
    assert_null(strstr(result.errors, "train.lr is left"));
    train("first", 1, "table.ini train.steps=1");
    result = train("second", 1, "table.ini train.steps=1 train.lr= --weights first");
    assert_contains(result.errors, "train.init is set, but train.lr is left at 0.001");
    assert_null(strstr(result.errors, "no test data"));
    train("third", 1, "table.ini train.steps=1 data.normalize= train.init_skip='fc2.*' --weights first");
    assert_true(summary_number("third", "test_loss") < 5); /* the labels are still scaled */
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prices_are_learned_and_predicted_in_their_own_units),
        cmocka_unit_test(several_labels_each_have_their_error_under_any_layout),
        cmocka_unit_test(classes_keep_their_names),
        cmocka_unit_test(pictures_train_alike_under_any_layout_and_are_labelled_by_name),
        cmocka_unit_test(the_best_model_and_patience_survive_a_resume),
        cmocka_unit_test(a_start_without_test_data_or_a_rate_is_remarked_on),
    };
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
