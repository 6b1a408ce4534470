/* Devices, tensors and memory, through the public header. */
#include "tests/library/fixtures.h"

#include <dlpack/dlpack.h>

static void devices_are_listed_and_found(void **state) {
    ptrain_device *device;
    for (int i = 0; i < ptrain_device_count(context); i++) {
        assert_ok(ptrain_device_find(context, ptrain_device_name(ptrain_device_at(context, i)), &device));
        assert_ptr_equal(device, ptrain_device_at(context, i));
        assert_true(*ptrain_device_description(device));
    }
    assert_null(ptrain_device_at(context, ptrain_device_count(context)));
    assert_ok(ptrain_device_find(context, "auto", &device));
    assert_ptr_equal(device, ptrain_device_best(context));
    assert_int_equal(device == ptrain_device_at(context, 0), ptrain_device_count(context) == 1);
    assert_ptr_equal(ptrain_device_default(context), tested);
    assert_refused(ptrain_device_find(context, "cuda:99", &device), "there is no cuda:99");
    assert_null(device);
    const char *const wrong[] = {"", "gpu", "cu", "cuda:", "cuda:-1", "cuda1", "cuda:1x"};
    for (int i = 0; i < PT_LENGTH(wrong); i++)
        assert_refused(ptrain_device_find(context, wrong[i], &device), "names no device");
}

static void every_type_converts_to_every_other(void **state) {
    const float given[] = {0, 1, 2, 100, 255, 7};
    const int64_t sizes[] = {4, 2, 2, 8, 1};
    for (ptrain_type from = 0; from <= PTRAIN_UINT8; from++)
        for (ptrain_type to = 0; to <= PTRAIN_UINT8; to++) {
            ptrain_tensor *start, *first, *second;
            assert_ok(ptrain_tensor_from_host(tested, PTRAIN_FP32, PTRAIN_SHAPE(2, 3), given, &start));
            assert_ok(ptrain_tensor_convert(start, from, &first));
            assert_ok(ptrain_tensor_move(first, other));
            assert_ok(ptrain_tensor_convert(first, to, &second));
            assert_int_equal(ptrain_tensor_type(second), to);
            assert_int_equal(ptrain_tensor_bytes(second), 6 * sizes[to]);
            assert_ptr_equal(ptrain_tensor_device(second), other);
            assert_ptr_equal(ptrain_tensor_device(start), tested);
            ptrain_tensor_free(first);
            assert_same_values(second, start, 0);
        }
}

static void integers_keep_to_their_range(void **state) {
    ptrain_tensor *tensor;
    uint8_t bytes[4];
    int64_t integers[4];
    assert_ok(ptrain_tensor_from_host(tested, PTRAIN_FP32, PTRAIN_SHAPE(4),
                                      (float[]){-2.7F, 1e30F, NAN, 3.9F}, &tensor));
    assert_ok(ptrain_tensor_read(tensor, PTRAIN_UINT8, bytes, 4));
    assert_ok(ptrain_tensor_read(tensor, PTRAIN_INT64, integers, 4));
    assert_memory_equal(bytes, ((uint8_t[]){0, 255, 0, 3}), sizeof bytes);
    assert_memory_equal(integers, ((int64_t[]){-2, INT64_MAX, 0, 3}), sizeof integers);
    ptrain_tensor_free(tensor);
}

/* More bytes than one chunk of the way to a GPU. */
static void large_tensors_are_full_to_their_end(void **state) {
    ptrain_tensor *zeros, *full;
    assert_ok(ptrain_tensor_zeros(tested, PTRAIN_INT64, PTRAIN_SHAPE(3, 200001), &zeros));
    assert_ok(ptrain_tensor_full_like(zeros, -5, &full));
    assert_int_equal(ptrain_tensor_sizes(full)[1], 200001);
    float *nothing = values_of(zeros), *values = values_of(full);
    for (int64_t i = 0; i < ptrain_tensor_count(full); i++)
        if (nothing[i] != 0 || values[i] != -5)
            stop_test("element %d is wrong", (int)i);
    free(nothing);
    free(values);
    ptrain_tensor_free(zeros);
    ptrain_tensor_free(full);
}

static void random_tensors_follow_their_arguments(void **state) {
    enum { COUNT = 4000 };
    ptrain_tensor *uniform, *normal;
    assert_ok(ptrain_tensor_uniform(tested, PTRAIN_FP32, PTRAIN_SHAPE(COUNT), 2, 5, 1, &uniform));
    assert_ok(ptrain_tensor_normal(tested, PTRAIN_BF16, PTRAIN_SHAPE(COUNT), 3, 2, 1, &normal));
    float *even = values_of(uniform), *bell = values_of(normal);
    double least = 5, most = 2, mean = 0, variance = 0;
    for (int i = 0; i < COUNT; i++) {
        least = fmin(least, even[i]);
        most = fmax(most, even[i]);
        mean += bell[i] / COUNT;
        variance += (bell[i] - 3) * (bell[i] - 3) / COUNT;
    }
    assert_true(least >= 2 && least < 2.01 && most <= 5 && most > 4.99);
    assert_near(mean, 3, 0.15);
    assert_near(variance, 4, 0.4);
    free(even);
    free(bell);
    ptrain_tensor_free(uniform);
    ptrain_tensor_free(normal);
    /* 1.0078125 is the only bf16 number between these bounds, and 1 the nearest to the lower. */
    assert_ok(ptrain_tensor_uniform(tested, PTRAIN_BF16, PTRAIN_SHAPE(COUNT), 1.001, 1.015, 1, &uniform));
    assert_ok(ptrain_tensor_full_like(uniform, 1.0078125, &normal));
    assert_same_values(uniform, normal, 0);
    assert_same_values(random_tensor(tested, 9, PTRAIN_SHAPE(99)),
                       random_tensor(ptrain_device_at(context, 0), 9, PTRAIN_SHAPE(99)), 0);
}

static void products_and_norms_are_right(void **state) {
    for (ptrain_type type = PTRAIN_FP32; type <= PTRAIN_BF16; type++)
        for (int64_t depth = 0; depth <= 3; depth += 3) {
            ptrain_tensor *counted, *a, *b, *product;
            assert_ok(ptrain_tensor_from_host(tested, PTRAIN_UINT8, PTRAIN_SHAPE(2, depth),
                                              (uint8_t[]){1, 2, 3, 4, 5, 6}, &counted));
            assert_ok(ptrain_tensor_convert(counted, type, &a));
            assert_ok(ptrain_tensor_full(tested, type, PTRAIN_SHAPE(depth, 4), 2, &b));
            assert_ok(ptrain_tensor_multiply(a, b, &product));
            double norm;
            assert_ok(ptrain_tensor_norm(product, &norm));
            assert_near(norm, depth > 0 ? sqrt(4 * (12 * 12 + 30 * 30)) : 0, 1e-4);
            ptrain_tensor_free(counted);
            ptrain_tensor_free(a);
            ptrain_tensor_free(b);
            ptrain_tensor_free(product);
        }
}

static void misuse_is_refused(void **state) {
    ptrain_tensor *a = random_tensor(tested, 1, PTRAIN_SHAPE(2, 3)), *b, *result = a;
    assert_refused(ptrain_tensor_multiply(a, NULL, &result), "ptrain_tensor_multiply: 'b' is NULL");
    assert_null(result);
    assert_refused(ptrain_tensor_multiply(a, a, &result), "has (2, 3)");
    assert_refused(ptrain_tensor_zeros(NULL, PTRAIN_FP32, PTRAIN_SHAPE(1), &b), "'device' is NULL");
    assert_refused(ptrain_tensor_zeros(tested, 77, PTRAIN_SHAPE(1), &b), "no ptrain_type");
    assert_refused(ptrain_tensor_zeros(tested, PTRAIN_FP32, 9, NULL, &b), "not 9");
    assert_refused(ptrain_tensor_zeros(tested, PTRAIN_FP32, 1, NULL, &b), "NULL");
    assert_refused(ptrain_tensor_zeros(tested, PTRAIN_FP32, PTRAIN_SHAPE(2, -1), &b), "");
    assert_refused(ptrain_tensor_zeros(tested, PTRAIN_FP32, PTRAIN_SHAPE(INT64_MAX, 4), &b), "");
    assert_error(ptrain_tensor_zeros(tested, PTRAIN_FP32, PTRAIN_SHAPE(PT_GIB, PT_MIB), &b), PTRAIN_FAILED,
                 "can't give");
    assert_refused(ptrain_tensor_uniform(tested, PTRAIN_FP32, PTRAIN_SHAPE(1), 2, 1, 0, &b), "in order");
    assert_refused(ptrain_tensor_uniform(tested, PTRAIN_BF16, PTRAIN_SHAPE(1), 1.001, 1.002, 0, &b),
                   "no bf16 number");
    assert_refused(ptrain_tensor_normal(tested, PTRAIN_INT64, PTRAIN_SHAPE(1), 0, 1, 0, &b), "convert them");
    assert_refused(ptrain_tensor_read(a, PTRAIN_FP32, (float[5]){0}, 5), "6 elements");
    assert_ok(ptrain_tensor_full(tested, PTRAIN_FP16, PTRAIN_SHAPE(3, 2), 1, &b));
    assert_refused(ptrain_tensor_multiply(a, b, &result), "is fp16");
    assert_ok(ptrain_tensor_move(b, other));
    if (other != tested)
        assert_refused(
            ptrain_tensor_multiply(a, b, &result),
            pt_phrase_of("'uniform' is on cuda:0, but 'full' is on %s", ptrain_device_name(other)).text);
    ptrain_tensor_free(a);
    ptrain_tensor_free(b);
    ptrain_tensor_free(NULL);
}

static void a_tensor_may_outlive_its_context(void **state) {
    ptrain_context *second;
    assert_ok(ptrain_open(&second));
    ptrain_tensor *stranger = random_tensor(ptrain_device_at(second, 0), 1, PTRAIN_SHAPE(3));
    ptrain_close(second);
    assert_refused(ptrain_tensor_move(stranger, tested), "another context");
    assert_same_values(stranger, random_tensor(tested, 1, PTRAIN_SHAPE(3)), 0);
}

static void memory_is_counted_reported_and_tracked(void **state) {
    FILE *log = fopen("log", "w");
    ptrain_tracker *tracker;
    int64_t before = counter_of(tested, PTRAIN_ALLOCATED);
    assert_ok(ptrain_memory_reset_peaks(tested));
    assert_ok(ptrain_tracker_open(tested, log, &tracker));
    ptrain_tensor *tensor = random_tensor(tested, 1, PTRAIN_SHAPE(1000, 64));
    assert_ok(ptrain_tensor_set_name(tensor, pt_phrase_of("%s", "suspect").text));
    assert_int_equal(counter_of(tested, PTRAIN_ALLOCATED), before + 256000);
    assert_ok(PTRAIN_MARK(tracker));
    int line = __LINE__ - 1;
    ptrain_tensor_free(tensor);
    assert_int_equal(counter_of(tested, PTRAIN_PEAK_ALLOCATED), before + 256000);
    assert_ok(ptrain_memory_report(tested, PTRAIN_AT_PEAK, log));
    assert_ok(ptrain_memory_empty_cache(tested));
    assert_int_equal(counter_of(tested, PTRAIN_RESERVED), before);
    assert_in_range(counter_of(tested, PTRAIN_FREE), 1, counter_of(tested, PTRAIN_TOTAL));
    ptrain_tracker_free(tracker);
    fclose(log);
    char *text = read_text("log");
    assert_contains(text, pt_phrase_of("test_tensors.c:%d\n  +    1 x F32  (1000, 64)", line).text);
    assert_contains(strstr(text, "activations"), "suspect");
    free(text);
}

static void count_deletion(DLManagedTensor *managed) {
    ++*(int *)managed->manager_ctx;
}

static void dlpack_lends_and_copies_any_strides(void **state) {
    ptrain_tensor *tensor, *copy, *expected;
    DLManagedTensor *lent;
    int64_t before = counter_of(tested, PTRAIN_ALLOCATED);
    assert_ok(ptrain_tensor_from_host(tested, PTRAIN_FP32, PTRAIN_SHAPE(2, 3), (float[]){1, 2, 3, 4, 5, 6},
                                      &tensor));
    assert_ok(ptrain_tensor_to_dlpack(tensor, &lent));
    ptrain_tensor_free(tensor);
    assert_int_equal(counter_of(tested, PTRAIN_ALLOCATED), before + 256);

    int deletions = 0;
    DLManagedTensor turned = {lent->dl_tensor, &deletions, count_deletion};
    turned.dl_tensor.shape = (int64_t[]){3, 2};
    turned.dl_tensor.strides = (int64_t[]){-1, 3};
    turned.dl_tensor.byte_offset = 2 * sizeof(float);
    assert_ok(ptrain_tensor_from_dlpack(context, &turned, &copy));
    assert_ptr_equal(ptrain_tensor_device(copy), tested);
    assert_ok(ptrain_tensor_from_host(tested, PTRAIN_FP32, PTRAIN_SHAPE(3, 2), (float[]){3, 6, 2, 5, 1, 4},
                                      &expected));
    assert_same_values(copy, expected, 0);
    turned.dl_tensor.dtype.bits = 64;
    assert_refused(ptrain_tensor_from_dlpack(context, &turned, &copy), "of 64 bits");
    assert_int_equal(deletions, 1);

    assert_ok(ptrain_tensor_from_dlpack(context, lent, &copy));
    assert_ok(ptrain_tensor_from_host(tested, PTRAIN_FP32, PTRAIN_SHAPE(2, 3), (float[]){1, 2, 3, 4, 5, 6},
                                      &expected));
    assert_same_values(copy, expected, 0);
    assert_int_equal(counter_of(tested, PTRAIN_ALLOCATED), before);
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(devices_are_listed_and_found),
        cmocka_unit_test(every_type_converts_to_every_other),
        cmocka_unit_test(integers_keep_to_their_range),
        cmocka_unit_test(large_tensors_are_full_to_their_end),
        cmocka_unit_test(random_tensors_follow_their_arguments),
        cmocka_unit_test(products_and_norms_are_right),
        cmocka_unit_test(misuse_is_refused),
        cmocka_unit_test(dlpack_lends_and_copies_any_strides),
        cmocka_unit_test(a_tensor_may_outlive_its_context),
        cmocka_unit_test(memory_is_counted_reported_and_tracked),
    };
    return cmocka_run_group_tests(tests, open_context, close_context);
}
