/* Users' own files in CIFAR-10's binary format. */
#include "runtime/data/builtin/cifar.h"
#include "tests/support/testing.h"

enum { PIXELS = 3072, RECORD = 1 + PIXELS };

static pt_array inputs, labels;
static pt_words names;

static int close_all(void **state) {
    pt_array_close(&inputs);
    pt_array_close(&labels);
    pt_words_destroy(&names);
    return 0;
}

static pt_status load(const char *path, bool is_test) {
    close_all(NULL);
    return pt_cifar_load(path, is_test, &inputs, &labels, &names);
}

/* Two records, whose pixels count on from their label. */
static void write_batch(const char *path, int first_label) {
    unsigned char bytes[2 * RECORD];
    for (int i = 0; i < PT_LENGTH(bytes); i++)
        bytes[i] = (unsigned char)(first_label + i / RECORD + i % RECORD);
    write_bytes(path, bytes, sizeof bytes);
}

static bool file_is(bool (*kind)(const pt_file *), const char *path) {
    pt_file file = {0};
    assert_ok(pt_file_read(path, &file));
    bool is_one = kind(&file);
    pt_file_close(&file);
    return is_one;
}

static void a_folders_batches_are_joined_in_order(void **state) {
    assert_ok(pt_folder_create("set"));
    assert_false(pt_cifar_is_folder("set"));
    write_batch("set/data_batch_10.bin", 2);
    write_batch("set/data_batch_9.bin", 0);
    assert_true(pt_cifar_is_folder("set"));
    assert_false(pt_cifar_is_folder("set/data_batch_9.bin"));
    assert_ok(load("set", false));
    assert_true(inputs.type == PT_U8 && pt_shape_equal(inputs.shape, PT_SHAPE(4, 3, 32, 32)));
    assert_memory_equal(labels.data, "\0\1\2\3", 4);
    for (int i = 0; i < 4 * PIXELS; i++)
        assert_int_equal(inputs.data[i], (i / PIXELS + 1 + i % PIXELS) % 256);
    assert_true(inputs.storage.mapped);
    assert_int_equal(names.count, 0);

    assert_refused(load("set", true), "set: the folder has no test_batch.bin");
    write_batch("set/test_batch.bin", 1);
    assert_ok(load("set", true));
    assert_memory_equal(labels.data, "\1\2", 2);
}

static void names_come_from_beside_the_file(void **state) {
    write_batch("one.bin", 0);
    assert_true(file_is(pt_cifar_recognise, "one.bin"));
    write_text("batches.meta.txt", "cat\r\nguide dog\n\n");
    assert_ok(load("one.bin", false));
    assert_int_equal(names.count, 2);
    assert_string_equal(names.items[1], "guide dog");
    write_text("batches.meta.txt", "cat\n");
    assert_refused(load("one.bin", false), "batches.meta.txt: it names 1 class, but there is a label 1");
}

static void other_files_are_refused_for_their_reason(void **state) {
    static const unsigned char zeros[RECORD + 1];
    write_batch("wrong.bin", 9);
    assert_false(file_is(pt_cifar_recognise, "wrong.bin"));
    assert_refused(load("wrong.bin", false), "wrong.bin: record 1 (counted from 0) has the label 10");
    write_bytes("wrong.bin", zeros, RECORD - 1);
    assert_refused(load("wrong.bin", false), "cut off");
    write_bytes("wrong.bin", zeros, RECORD + 1);
    assert_refused(load("wrong.bin", false), "CIFAR-100");
    assert_int_equal(system("tar -czf wrong.tar.gz wrong.bin"), 0);
    assert_refused(load("wrong.tar.gz", false), "unpack it");
    write_bytes("wrong.bin", zeros, 0);
    assert_refused(load("wrong.bin", false), "empty");
    assert_refused(load("absent.bin", false), "absent.bin: no such file");
}

static void the_python_version_is_refused_by_name(void **state) {
    assert_ok(pt_folder_create("python"));
    write_text("python/data_batch_1", "\x80\x02}q\x01(U\x0b%s", "batch_label");
    assert_int_equal(system("tar -czf python.tar.gz python"), 0);
    assert_true(pt_cifar_is_folder("python"));
    assert_true(file_is(pt_cifar_is_pickled, "python/data_batch_1"));
    assert_refused(load("python", false), "Python version");
    assert_refused(load("python/data_batch_1", false), "Python version");
    assert_refused(load("python.tar.gz", false), "Python version");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_folders_batches_are_joined_in_order, close_all),
        cmocka_unit_test_teardown(names_come_from_beside_the_file, close_all),
        cmocka_unit_test_teardown(other_files_are_refused_for_their_reason, close_all),
        cmocka_unit_test_teardown(the_python_version_is_refused_by_name, close_all),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, leave_scratch_folder);
}
