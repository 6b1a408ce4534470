#include "tests/support/devices.h"

static pt_world world;
static pt_device device;
static const pt_memory_counters *const counters = &device.allocator.counters;

static int open_device(void **state) {
    open_tested_device(&world, &device, 1);
    return 0;
}

static int close_device(void **state) {
    pt_device_close(&device);
    return 0;
}

static pt_tensor take(int64_t bytes, pt_lifetime lifetime) {
    pt_tensor tensor;
    assert_ok(pt_tensor_take(&device, PT_U8, PT_SHAPE(bytes), lifetime, &tensor));
    assert_int_equal((uintptr_t)tensor.data % PT_ALIGNMENT, 0);
    return tensor;
}

static void every_byte_is_counted(void **state) {
    pt_memory_counters before = *counters;
    pt_tensor small = take(1, PT_TRANSIENT), lasting = take(1000, PT_LASTING),
              alias = pt_tensor_share(&small);
    assert_int_equal(counters->allocated - before.allocated, 256 + 1024);
    assert_int_equal(counters->reserved - before.reserved, 2 * PT_MIB + 1024);
    pt_tensor_release(&small);
    pt_tensor_release(&lasting);
    assert_int_equal(counters->allocated - before.allocated, 256);
    pt_tensor_release(&alias);
    assert_int_equal(counters->allocated, before.allocated);
    assert_int_equal(counters->reserved - before.reserved, 2 * PT_MIB);
    assert_int_equal(counters->peak_allocated - before.allocated, 256 + 1024);
}

static void neighbouring_gaps_merge(void **state) {
    pt_tensor whole = take(6 * PT_MIB, PT_TRANSIENT), parts[3];
    void *start = whole.data;
    pt_tensor_release(&whole);
    int64_t reservations = counters->reservations;
    for (int i = 0; i < 3; i++)
        parts[i] = take(2 * PT_MIB, PT_TRANSIENT);
    for (int i = 0; i < 3; i++)
        pt_tensor_release(&parts[2 * i % 3]); /* the middle one last */
    assert_ptr_equal(take(6 * PT_MIB, PT_TRANSIENT).data, start);
    assert_int_equal(counters->reservations, reservations);
}

static void play_sequence(uint64_t seed) {
    pt_tensor held[24] = {0};
    for (int turn = 0; turn < 300; turn++) {
        pt_tensor *tensor = &held[draw(&seed, PT_LENGTH(held))];
        pt_tensor_release(tensor);
        int64_t bytes = 1 + draw(&seed, 1 << (8 + draw(&seed, 14)));
        *tensor = take(bytes, PT_TRANSIENT);
        for (const pt_tensor *other = held; other < held + PT_LENGTH(held); other++)
            if (other != tensor && other->data)
                assert_true((uintptr_t)other->data + (uintptr_t)pt_tensor_bytes(other) <=
                                (uintptr_t)tensor->data ||
                            (uintptr_t)tensor->data + (uintptr_t)bytes <= (uintptr_t)other->data);
    }
    for (int i = 0; i < PT_LENGTH(held); i++)
        pt_tensor_release(&held[i]);
}

static void sequences_that_have_run_once_reserve_nothing_more(void **state) {
    for (uint64_t seed = 0; seed < 5; seed++)
        play_sequence(seed << 32);
    int64_t reservations = counters->reservations;
    for (uint64_t seed = 0; seed < 10; seed++)
        play_sequence(seed * 3 % 5 << 32);
    assert_int_equal(counters->reservations, reservations);
}

static void sizes_are_64_bit_and_checked(void **state) {
    assert_int_equal(pt_tensor_bytes(&(pt_tensor){.shape = PT_SHAPE(65536, 65537), .type = PT_F32}),
                     17180131328);
    pt_tensor tensor;
    assert_refused(pt_tensor_take(&device, PT_F32, PT_SHAPE(1LL << 40, 1LL << 40), PT_LASTING, &tensor),
                   "no machine can hold");
    assert_error(pt_tensor_take(&device, PT_F32, PT_SHAPE(1LL << 50), PT_LASTING, &tensor), PT_FAILED,
                 "can't give another 4.0 PiB");
    take(1, PT_LASTING); /* the device still works */
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(every_byte_is_counted, open_device, close_device),
        cmocka_unit_test_setup_teardown(neighbouring_gaps_merge, open_device, close_device),
        cmocka_unit_test_setup_teardown(sequences_that_have_run_once_reserve_nothing_more, open_device,
                                        close_device),
        cmocka_unit_test_setup_teardown(sizes_are_64_bit_and_checked, open_device, close_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
