/* Texts and token files, and the shipped configs. */
#include "tests/support/runs.h"

static int prepare(void **state) {
    if (enter_scratch_folder(state) != 0)
        return -1;
    write_text("a.ini", "[layers]\nin = embedding 256 4\nout = linear 256\n[train]\nepochs = 2\nbatch_size = "
                        "2\nshuffle = false\n[output]\nlog_every = 1\n");
    write_text("a.txt", "\xEF\xBB\xBF"
                        "ab.\r\n\xC3\xA9 cdefghi");
    return 0;
}

static void a_text_is_cut_into_windows_whose_labels_are_the_next_bytes(void **state) {
    write_npy("x.npy", "|u1", "(3, 3)", "ab.\n\xC3\xA9 cd", 9);
    write_npy("y.npy", "|u1", "(3, 3)", "b.\n\xC3\xA9 cde", 9);
    write_npy("x2.npy", "|u1", "(1, 3)", "efg", 3);
    write_npy("y2.npy", "|u1", "(1, 3)", "fgh", 3);
    train_reference(
        "arrays", "a.ini data.train=x.npy data.train_labels=y.npy data.test=x2.npy data.test_labels=y2.npy");
    train("text", 1, "a.ini data.train=a.txt data.context=3 data.validation=0.25");
    assert_runs_identical("text", "arrays");

    assert_int_equal(shell("cat a.txt | ptrain a.ini device.type=cpu data.train=/dev/stdin data.context=3 "
                           "data.validation=0.25 output.dir=piped")
                         .status,
                     0);
    assert_runs_identical("piped", "arrays");

    write_bytes("a.bin", (uint16_t[]){'a', 'b', '.', '\n', 0xC3, 0xA9, ' ', 'c', 'd', 'e'}, 20);
    write_bytes("b.bin", (uint16_t[]){'e', 'f', 'g', 'h'}, 8);
    train("tokens", 1, "a.ini data.train=a.bin data.test=b.bin data.context=3");
    assert_runs_identical("tokens", "arrays");

    assert_int_equal(shell("{ printf '\\210\\330\\064\\001\\1\\0\\0\\0\\12\\0\\0\\0'; head -c 1012 "
                           "/dev/zero; cat a.bin; } >llmc.bin")
                         .status,
                     0);
    write_npy("flat.npy", "<u2", "(4,)", (uint16_t[]){'e', 'f', 'g', 'h'}, 8);
    train("llmc", 1, "a.ini data.train=llmc.bin data.test=flat.npy data.context=3");
    assert_runs_identical("llmc", "arrays");
    assert_run_refused(
        shell("head -c 1040 llmc.bin >cut.bin; ptrain a.ini data.train=cut.bin data.context=3"),
        "cut off: llm.c's header counts 10 tokens, and it has 8");
}

static void tokens_that_dont_suit_are_named(void **state) {
    assert_run_refused(shell("ptrain a.ini data.train=a.txt"), "a text needs data.context");
    assert_run_refused(shell("ptrain a.ini data.train=a.txt data.context=14"),
                       "it has 14 tokens, and one sample needs 15");
    assert_run_refused(
        shell("ptrain a.ini data.train=a.txt data.context=3 layers.in='embedding 128 4'"),
        "a.txt: element 4 (counted from 0) is the token 195, but the model's vocabulary has only 128");
    write_bytes("c.bin", (uint16_t[]){1, 2, 300}, 6);
    assert_run_refused(shell("ptrain a.ini data.train=c.bin data.context=2"),
                       "is the token 300, but the model's output has only 256");
    write_bytes("c.bin", (uint32_t[]){1, 2, 3, 4, 5, 6, 7, 8, 9}, 36);
    assert_run_refused(shell("ptrain a.ini data.train=c.bin data.context=2"), "set data.token_type");
    write_bytes("c.bin", "abcde", 5);
    assert_run_refused(shell("ptrain a.ini data.train=c.bin data.context=1"), "an odd number of bytes");
    write_weights("foreign.safetensors", (test_tensor[]){{"in.weight", PT_SHAPE(1), (float[]){0}}}, 1);
    assert_run_refused(shell("ptrain a.ini data.train=a.txt data.context=3 layers.in='embedding 5000 4' "
                             "--weights foreign.safetensors"),
                       "these weights weren't trained on bytes, so a text needs their tokenizer");
}

static void a_model_of_bytes_goes_on_with_what_it_has_learned(void **state) {
    write_text("b.txt", "ab\xC3\xA9\033ab\xC3\xA9\033ab\xC3\xA9\033ab\xC3\xA9\033a");
    train("run", 1, "a.ini data.train=b.txt data.context=5 train.epochs=100 train.lr=0.1");
    pt_phrase command =
        pt_phrase_of("ptrain generate a.ini device.type=%s --weights run --prompt a", tested_device_type());
    assert_string_equal(shell("%s --tokens 7 --temperature 0", command.text).output,
                        "ab\xC3\xA9\uFFFDab\uFFFD\n");
    pt_phrase hot = pt_phrase_of("%s", shell("%s --tokens 20 --temperature 9", command.text).output);
    assert_true(strlen(hot.text) > 20 && strncmp(hot.text, "ab\xC3\xA9\uFFFDab", 9) != 0);
    assert_string_equal(shell("%s --tokens 20 --temperature 9 -n 2 parallel.mode=model", command.text).output,
                        hot.text);
    assert_string_not_equal(shell("%s --tokens 20 --temperature 9 train.seed=1", command.text).output,
                            hot.text);
    assert_run_refused(shell("%s layers.in='linear 4'", command.text), "is for a language model");
    assert_run_refused(shell("ptrain generate a.ini --weights run"), "needs --prompt");
}

static double loss_at(size_t line) {
    json_t *lines = read_metrics("run");
    double loss = json_number_value(json_object_get(json_array_get(lines, line), "loss"));
    json_decref(lines);
    return loss;
}

static void the_shipped_configs_learn(void **state) {
    const char *configs = getenv("PTRAIN_CONFIGS");
    train("run", 2, "%s/two_devices.ini", configs);
    assert_string_equal(summary_json("run", "workers/1/layers").text, "[\"fc2\"]");
    assert_true(summary_number("run", "test_accuracy") > 0.9);
    train("run", 2, "%s/gpt.ini train.steps=8 train.warmup_steps=0 train.batch_size=4 output.log_every=1",
          configs);
    assert_true(loss_at(7) < loss_at(0) - 0.5);
    train("run", 2,
          "%s/cnn.ini data.dataset=synthetic data.shape=1,28,28 data.samples=64 train.warmup_steps=0 "
          "train.lr=1e-3 output.log_every=1",
          configs);
    assert_true(loss_at(5) < loss_at(0));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_text_is_cut_into_windows_whose_labels_are_the_next_bytes),
        cmocka_unit_test(tokens_that_dont_suit_are_named),
        cmocka_unit_test(a_model_of_bytes_goes_on_with_what_it_has_learned),
        cmocka_unit_test(the_shipped_configs_learn),
    };
    return cmocka_run_group_tests(tests, prepare, leave_scratch_folder);
}
