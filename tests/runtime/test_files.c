#include "runtime/io/atomic_file.h"
#include "runtime/io/formats/safetensors.h"
#include "runtime/io/gzip.h"
#include "tests/support/testing.h"

#include <zlib.h>

static const unsigned char idx_of_shorts[] = {0, 0, 0x0B, 2, 0, 0, 0,    2,    0, 0, 0, 3,
                                              0, 1, 0,    2, 1, 0, 0xFF, 0xFE, 0, 0, 0, 6};
static const double shorts[] = {1, 2, 256, -2, 0, 6};

static pt_status load_array(const char *path, pt_array *array) {
    PT_TRY_AT(pt_gzip_read(path, &array->storage), "%s", path);
    PT_TRY_AT(pt_array_interpret(array), "%s", path);
    return PT_OK;
}

static void assert_array(const char *path, pt_shape shape, const double *expected) {
    pt_array array = {0};
    assert_ok(load_array(path, &array));
    assert_true(pt_shape_equal(array.shape, shape));
    float values[16] = {0};
    pt_array_read(&array, (pt_range){0, pt_shape_count(shape)}, values);
    for (int i = 0; i < pt_shape_count(shape); i++)
        assert_near(values[i], expected[i], 0);
    pt_array_close(&array);
}

static pt_status try_array(const char *path) {
    pt_array array = {0};
    pt_status status = load_array(path, &array);
    pt_array_close(&array);
    return status;
}

static pt_status try_weights(const char *path) {
    pt_safetensors weights = {0};
    pt_status status = pt_safetensors_open(&weights, path);
    for (int i = 0; i < weights.count && status == PT_OK; i++) /* the sanitizer watches the last element */
        if (pt_shape_count(weights.tensors[i].array.shape) > 0)
            pt_array_at(&weights.tensors[i].array, pt_shape_count(weights.tensors[i].array.shape) - 1);
    pt_safetensors_close(&weights);
    return status;
}

static void append_gzip(const char *path, const void *bytes, unsigned size) {
    gzFile file = gzopen(path, "ab");
    assert_int_equal(gzwrite(file, bytes, size), size);
    gzclose(file);
}

static void idx_is_read_plain_or_gzipped_under_any_name(void **state) {
    write_bytes("plain.gz", idx_of_shorts, sizeof idx_of_shorts);
    assert_array("plain.gz", PT_SHAPE(2, 3), shorts);
    append_gzip("packed", idx_of_shorts, 7);
    append_gzip("packed", idx_of_shorts + 7, sizeof idx_of_shorts - 7);
    assert_array("packed", PT_SHAPE(2, 3), shorts);
}

static void a_gzip_bomb_is_refused_from_a_file_and_from_a_pipe(void **state) {
    static const char zeros[1 << 20];
    for (int mebibytes = 0; mebibytes < 140; mebibytes++)
        append_gzip("bomb", zeros, sizeof zeros);
    assert_refused(try_array("bomb"), "gunzip it first");
    FILE *pipe = popen("cat bomb", "r"); /* NOLINT(cert-env33-c) */
    assert_refused(try_array(pt_phrase_of("/dev/fd/%d", fileno(pipe)).text), "gunzip it first");
    pclose(pipe);
}

static void npy_is_read_in_any_type_and_order(void **state) {
    write_npy("a.npy", ">i2", "(2, 3)", idx_of_shorts + 12, 12);
    assert_array("a.npy", PT_SHAPE(2, 3), shorts);
    write_npy("a.npy", "<f2", "(4,)", (uint16_t[]){0x3C00, 0xC100, 0x0001, 0x7BFF}, 8);
    assert_array("a.npy", PT_SHAPE(4), (double[]){1, -2.5, 0x1p-24, 65504});
    write_npy("a.npy", "<f8", "(1L, 2L)", (double[]){0.5, -3}, 16);
    assert_array("a.npy", PT_SHAPE(1, 2), (double[]){0.5, -3});

    static const char fortran[] = "\x93NUMPY\x02\x00\x3A\x00\x00\x00{\"shape\": (2,3), \"fortran_order\": "
                                  "True, \"descr\": \"|u1\"}  \n\x01\x04\x02\x05\x03\x06";
    write_bytes("a.npy", fortran, sizeof fortran - 1);
    assert_array("a.npy", PT_SHAPE(2, 3), (double[]){1, 2, 3, 4, 5, 6});
}

static void what_is_no_array_is_named(void **state) {
    assert_refused(try_array("absent.npy"), "absent.npy: no such file");
    assert_refused(try_array("."), "folder");
    write_text("a.npy", "1,2,3\n4,5,6\n");
    assert_refused(try_array("a.npy"), "neither a .npy nor an IDX");
    write_npy("a.npy", "|O", "(1,)", "pickled!", 8);
    assert_refused(try_array("a.npy"), "Python objects");
    write_npy("a.npy", "<f4", "(4294967296, 4294967296)", "", 0);
    assert_refused(try_array("a.npy"), "no machine can hold");
    write_npy("a.npy", "|u1", "(2,)", "abc", 3);
    assert_refused(try_array("a.npy"), "longer than its header says");
}

static void weights_come_back_as_written(void **state) {
    write_weights("w",
                  (test_tensor[]){{"fc.weight", PT_SHAPE(2, 2), (float[]){1, 2, 3, 4}},
                                  {"fc.bias", PT_SHAPE(1), (float[]){5}}},
                  2);
    pt_safetensors weights = {0};
    assert_ok(pt_safetensors_open(&weights, "w"));
    assert_near(pt_array_at(pt_safetensors_find(&weights, "fc.weight"), 2), 3, 0);
    assert_near(pt_array_at(pt_safetensors_find(&weights, "fc.bias"), 0), 5, 0);
    assert_null(pt_safetensors_find(&weights, "fc"));
    pt_safetensors_close(&weights);
}

/* Two tensors of one byte and an empty one, at the given offsets, and then `data_bytes` of data. */
static pt_status try_places(int first, int second, int empty, size_t data_bytes) {
    char file[256] = "";
    uint64_t length = (uint64_t)snprintf(file + sizeof length, sizeof file - sizeof length,
                                         "{\"a\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[%d,%d]},"
                                         "\"b\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[%d,%d]},"
                                         "\"c\":{\"dtype\":\"U8\",\"shape\":[0],\"data_offsets\":[%d,%d]}}",
                                         first, first + 1, second, second + 1, empty, empty);
    memcpy(file, &length, sizeof length);
    write_bytes("w", file, sizeof length + length + data_bytes);
    return try_weights("w");
}

static void tensors_must_fill_their_file_exactly(void **state) {
    assert_ok(try_places(0, 1, 2, 2));
    assert_ok(try_places(1, 0, 0, 2));
    assert_refused(try_places(0, 1, 2, 3), "longer than its header says");
    assert_refused(try_places(0, 0, 0, 2), "overlap or leave a gap");
    assert_refused(try_places(0, 2, 0, 3), "overlap or leave a gap");
}

/* Every shortening is refused; a changed byte is refused or read, and never worse. */
static void assert_damage_is_survived(const char *path, pt_status (*try_file)(const char *)) {
    FILE *file = fopen(path, "r");
    unsigned char bytes[512], changed[512];
    size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    assert_ok(try_file(path));
    for (size_t length = 0; length < size; length++) {
        write_bytes("damaged", bytes, length);
        assert_refused(try_file("damaged"), "damaged: ");
    }
    uint64_t seed = 1;
    for (int turn = 0; turn < 1000; turn++) {
        memcpy(changed, bytes, size);
        changed[draw(&seed, (int)size)] = (unsigned char)draw(&seed, 256);
        write_bytes("damaged", changed, size);
        assert_int_not_equal(try_file("damaged"), PT_FAILED);
    }
}

static void damaged_files_are_refused(void **state) {
    write_bytes("whole", idx_of_shorts, sizeof idx_of_shorts);
    assert_damage_is_survived("whole", try_array);
    append_gzip("whole.gz", idx_of_shorts, sizeof idx_of_shorts);
    assert_damage_is_survived("whole.gz", try_array);
    write_npy("whole", "<f4", "(2, 2)", (float[]){1, 2, 3, 4}, 16);
    assert_damage_is_survived("whole", try_array);
    write_weights("whole", (test_tensor[]){{"a", PT_SHAPE(2, 2), (float[]){1, 2, 3, 4}}}, 1);
    assert_damage_is_survived("whole", try_weights);
}

static void a_draft_replaces_its_file_only_when_committed(void **state) {
    write_text("kept", "old");
    for (int commits = 0; commits < 2; commits++) {
        pt_atomic_file atomic = {0};
        assert_ok(pt_atomic_file_open(&atomic, "kept"));
        pt_phrase temporary = pt_phrase_of("%s", atomic.temporary_path);
        fputs("new", atomic.stream);
        if (commits)
            assert_ok(pt_atomic_file_commit(&atomic));
        pt_atomic_file_close(&atomic);
        char *text = read_text("kept");
        assert_string_equal(text, commits ? "new" : "old");
        assert_false(pt_file_exists(temporary.text));
        free(text);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(idx_is_read_plain_or_gzipped_under_any_name),
        cmocka_unit_test(a_gzip_bomb_is_refused_from_a_file_and_from_a_pipe),
        cmocka_unit_test(npy_is_read_in_any_type_and_order),
        cmocka_unit_test(what_is_no_array_is_named),
        cmocka_unit_test(weights_come_back_as_written),
        cmocka_unit_test(tensors_must_fill_their_file_exactly),
        cmocka_unit_test(damaged_files_are_refused),
        cmocka_unit_test(a_draft_replaces_its_file_only_when_committed),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, leave_scratch_folder);
}
