#include "launch/config/config.h"
#include "launch/config/schema.h"
#include "tests/support/testing.h"

#include <unistd.h>

static pt_config config;

static pt_status load_file(const char *path, const char *override) {
    pt_config_destroy(&config);
    return pt_config_load(&config, path, &override, override != NULL);
}

static pt_status load(const char *text, const char *override) {
    write_text("a.ini", "%s", text);
    return load_file("a.ini", override);
}

static int forget_config(void **state) {
    pt_config_destroy(&config);
    return leave_scratch_folder(state);
}

static void defaults_are_the_documented_ones(void **state) {
    assert_ok(load("", NULL));
    assert_true(config.train.epochs == 1 && config.train.batch_size == 128 && config.train.shuffle &&
                config.train.seed == 0);
    assert_true(config.optimizer.rule == PT_ADAMW && config.rate.peak == 1e-3 &&
                config.optimizer.weight_decay == 0);
    assert_true(config.optimizer.betas[0] == 0.9 && config.optimizer.betas[1] == 0.999 &&
                config.optimizer.epsilon == 1e-8);
    assert_true(config.layout.mode == PT_MODE_DATA && config.device.timeout == 600 &&
                config.output.log_every == 50);
}

static void a_config_may_be_typed_in_many_ways(void **state) {
    static const char *const texts[] = {
        "[train]\nlr = 0.5\noptimizer = sgd\nshuffle = false\n",
        "\xEF\xBB\xBF[Train] ; comment\r\n  LR: 5e-1 # comment\r\n\tOptimizer=SGD;comment\r\nshuffle = "
        "\"Off\"",
        "# comment\r[ train ]\rlr\xC2\xA0= '.5'\r\r[data]\r[train]\roptimizer = sgd\rshuffle = no\r",
    };
    for (size_t i = 0; i < sizeof texts / sizeof(char *); i++) {
        assert_ok(load(texts[i], NULL));
        assert_true(config.rate.peak == 0.5 && config.optimizer.rule == PT_SGD && !config.train.shuffle);
    }
    static const uint16_t wide[] = u"\uFEFF[output]\r\ndir = caf\u00E9 \U0001F600#1\r\n";
    write_bytes("wide.ini", wide, sizeof wide - 2);
    assert_ok(load_file("wide.ini", NULL));
    assert_string_equal(config.output.dir, "caf\xC3\xA9 \xF0\x9F\x98\x80#1");
}

static void mistakes_are_named_with_their_line(void **state) {
    static const char *const cases[][2] = {
        {"[train]\n\nbatch_sise = 3",
         "a.ini:3: unknown key 'batch_sise' in [train]; did you mean 'batch_size'?"},
        {"[train]\nlearning_rate = 3", "did you mean 'lr'?"},
        {"[train]\nmode = data", "did you mean 'mode' in [parallel]?"},
        {"[trian]", "a.ini:1: unknown section: 'trian'"},
        {"[train]\nlr = 0,001", "a.ini:2: train.lr: '0,001' is not a number: write decimals with a point"},
        {"[train]\nlr = 1\nLR = 2", "a.ini:3: train.lr: it is set on line 2 already"},
        {"[train]\nlr =", "it has no value"},
        {"[train]\nlr = nan", "not a number"},
        {"[train]\nbatch_size = 0", "0 is too small"},
        {"[train]\nbatch_size = 99999999999999999999", "too large"},
        {"[train]\nbetas = 0.9", "two numbers"},
        {"[train]\noptimizer = adamm", "did you mean 'adam"},
        {"[train]\nlr 3", "expected 'key = value'"},
        {"lr = 3", "before any [section]"},
        {"[data]\ntrain = \"a", "never closed"},
        {"[data]\ntrain = caf\xE9", "UTF-8"},
        {"[layers]\na = relu\na = tanh", "a.ini:3: a layer named 'a' stands at a.ini:2 already"},
    };
    for (int i = 0; i < PT_LENGTH(cases); i++)
        assert_refused(load(cases[i][0], NULL), cases[i][1]);
    assert_refused(load("", "train.epoch=3"),
                   "the override 'train.epoch=3': unknown key 'epoch' in [train]; did you mean 'epochs'?");
    assert_refused(load("", "lr=0.1"), "as in train.lr=");
}

static void overrides_replace_add_and_unset(void **state) {
    const char *text = "[layers]\na = linear 3\nb = relu\n[train]\nsteps = 5\n";
    assert_ok(load(text, "layers.a=linear 7 bias = false"));
    assert_int_equal(config.model.layer_count, 2);
    assert_string_equal(config.model.layers[0].words.items[2], "bias=false");
    assert_ok(load(text, "layers.c=tanh"));
    assert_string_equal(config.model.layers[2].name, "c");
    assert_ok(load(text, "train.steps="));
    assert_int_equal(config.train.steps, 0);
    assert_ok(load(text, "parallel.mode=pipeline"));
    assert_int_equal(config.layout.mode, PT_MODE_MODEL);
}

static void paths_start_from_the_file_or_from_the_current_folder(void **state) {
    char here[256];
    assert_non_null(getcwd(here, sizeof here));
    assert_ok(pt_folder_create("inner"));
    write_text("inner/a.ini", "[data]\ntrain = x.npy\n");
    assert_ok(load_file("inner/a.ini", "data.test=y.npy"));
    assert_string_equal(config.data.train, pt_phrase_of("%s/inner/x.npy", here).text);
    assert_string_equal(config.data.test, pt_phrase_of("%s/y.npy", here).text);
}

static void a_written_config_reads_back_the_same(void **state) {
    assert_ok(load("[layers]\na = linear 3 bias=false\n[parallel]\nmode = model\n[output]\ndir = out\n",
                   "data.train=/a \"b\"; #c"));
    uint64_t fingerprint = pt_config_fingerprint(&config);
    FILE *file = fopen("written.ini", "w");
    pt_config_write(&config, file);
    fclose(file);
    assert_ok(load_file("written.ini", NULL));
    assert_true(pt_config_fingerprint(&config) == fingerprint);
    assert_string_equal(config.data.train, "/a \"b\"; #c");
    assert_null(config.output.dir);
    char *text = read_text("written.ini");
    assert_contains(text, "\nbatch_size = 128\n");
    assert_contains(text, "\nmode = model\n");
    assert_contains(text, "\n; schedule = 1f1b\n");
    free(text);
}

static void scrambled_configs_are_read_or_refused(void **state) {
    static const char sound[] = "[data]\nshape = 1,28\ntrain = \"a;b\"\n[layers]\na = linear 3 bias = "
                                "no\n[train]\nbetas: 0.1, 0.2 # c\n";
    static const char likely[] = "[]=:;#\"', \n\r\t\0\xFF\xFE-.e9";
    uint64_t seed = 0;
    for (int turn = 0; turn < 3000; turn++) {
        char text[sizeof sound];
        memcpy(text, sound, sizeof text);
        for (int change = draw(&seed, 4); change >= 0; change--)
            text[draw(&seed, sizeof text - 1)] = likely[draw(&seed, sizeof likely - 1)];
        write_bytes("a.ini", text, 1 + (size_t)draw(&seed, sizeof text - 1));
        assert_int_not_equal(load_file("a.ini", NULL), PT_FAILED);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_are_the_documented_ones),
        cmocka_unit_test(a_config_may_be_typed_in_many_ways),
        cmocka_unit_test(mistakes_are_named_with_their_line),
        cmocka_unit_test(overrides_replace_add_and_unset),
        cmocka_unit_test(paths_start_from_the_file_or_from_the_current_folder),
        cmocka_unit_test(a_written_config_reads_back_the_same),
        cmocka_unit_test(scrambled_configs_are_read_or_refused),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, forget_config);
}
