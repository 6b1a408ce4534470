#include "runtime/memory/inventory.h"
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
    assert_ok(pt_tensor_take(&device, PT_U8, PT_SHAPE(bytes),
                             (pt_label){PT_FOR_WORKSPACE, "test", .lifetime = lifetime}, &tensor));
    assert_int_equal((uintptr_t)tensor.data % PT_ALIGNMENT, 0);
    return tensor;
}

static void every_byte_is_counted(void **state) {
    pt_memory_counters before = *counters;
    int64_t segment = tests_a_gpu() ? 2 * PT_MIB : 512 * PT_KIB;
    pt_tensor small = take(1, PT_TRANSIENT), lasting = take(1000, PT_LASTING),
              alias = pt_tensor_share(&small);
    assert_int_equal(counters->allocated - before.allocated, 256 + 1024);
    assert_int_equal(counters->reserved - before.reserved, segment + 1024);
    pt_tensor_release(&small);
    pt_tensor_release(&lasting);
    assert_int_equal(counters->allocated - before.allocated, 256);
    pt_tensor_release(&alias);
    assert_int_equal(counters->allocated, before.allocated);
    assert_int_equal(counters->reserved - before.reserved, segment);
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

/* What the allocator must agree with: a list of sizes, and their sums. */
typedef struct {
    pt_tensor tensors[32];
    int64_t bytes[32], allocated, peak, by_kind[PT_MEMORY_KINDS], peak_by_kind[PT_MEMORY_KINDS];
    pt_memory_kind kinds[32];
} model;

static void note_peak(model *model) {
    model->peak = model->allocated;
    memcpy(model->peak_by_kind, model->by_kind, sizeof model->by_kind);
}

static void toggle(model *model, int slot, uint64_t *seed) {
    int64_t change = -model->bytes[slot];
    if (change < 0) {
        pt_tensor_release(&model->tensors[slot]);
    } else {
        int64_t bytes = 1 + draw(seed, 1 << (8 + draw(seed, 15)));
        pt_label label = {model->kinds[slot] = (pt_memory_kind)draw(seed, PT_MEMORY_KINDS), "test",
                          .lifetime = (pt_lifetime)(draw(seed, 8) == 0)};
        if (pt_tensor_take(&device, PT_U8, PT_SHAPE(bytes), label, &model->tensors[slot]) == PT_OK)
            change = pt_round_up(bytes, PT_ALIGNMENT);
        else
            assert_true(counters->reserved + pt_round_up(bytes, PT_ALIGNMENT) > device.allocator.limit);
    }
    model->bytes[slot] += change;
    model->by_kind[model->kinds[slot]] += change;
    model->allocated += change;
    if (model->allocated > model->peak)
        note_peak(model);
}

static int64_t listed_bytes(pt_moment moment) {
    pt_inventory inventory;
    assert_ok(pt_inventory_take(&inventory, &device, moment));
    int64_t bytes = 0;
    for (int i = 0; i < inventory.count; i++)
        bytes += pt_round_up(inventory.items[i].bytes, PT_ALIGNMENT);
    pt_inventory_destroy(&inventory);
    return bytes;
}

static void it_agrees_with_a_simple_model(void **state) {
    int64_t base = counters->allocated;
    model model = {.allocated = base, .by_kind[PT_FOR_WORKSPACE] = base};
    note_peak(&model);
    device.allocator.limit = base + 9 * PT_MIB;
    uint64_t seed = 7;
    for (int turn = 0; turn < 3000; turn++) {
        int action = draw(&seed, 100);
        if (action == 0) {
            pt_allocator_reset_peaks(&device);
            note_peak(&model);
            assert_int_equal(counters->peak_reserved, counters->reserved);
        } else if (action == 1)
            pt_allocator_empty_cache(&device);
        else
            toggle(&model, draw(&seed, PT_LENGTH(model.tensors)), &seed);
        assert_int_equal(counters->allocated, model.allocated);
        assert_int_equal(counters->peak_allocated, model.peak);
        assert_memory_equal(counters->by_kind, model.by_kind, sizeof model.by_kind);
        assert_memory_equal(counters->peak_by_kind, model.peak_by_kind, sizeof model.by_kind);
        assert_int_equal(listed_bytes(PT_NOW), model.allocated);
        assert_int_equal(listed_bytes(PT_AT_PEAK), model.peak);
        assert_in_range(counters->reserved, counters->allocated, counters->peak_reserved);
        assert_true(counters->peak_reserved <= device.allocator.limit);
    }
    for (int slot = 0; slot < PT_LENGTH(model.tensors); slot++)
        pt_tensor_release(&model.tensors[slot]);
    pt_allocator_empty_cache(&device);
    assert_int_equal(counters->reserved, base);
}

static void the_cache_is_emptied_before_memory_is_refused(void **state) {
    device.allocator.limit = counters->reserved + 7 * PT_MIB;
    pt_tensor first = take(4 * PT_MIB, PT_TRANSIENT);
    pt_tensor_release(&first);
    take(7 * PT_MIB, PT_TRANSIENT);
    assert_error(pt_tensor_take(&device, PT_U8, PT_SHAPE(1), (pt_label){PT_FOR_WEIGHTS, "more"}, &first),
                 PT_FAILED, "can't give another 256 B");
}

static void sizes_are_64_bit_and_checked(void **state) {
    assert_int_equal(pt_tensor_bytes(&(pt_tensor){.shape = PT_SHAPE(65536, 65537), .type = PT_F32}),
                     17180131328);
    pt_tensor tensor;
    assert_refused(pt_tensor_take(&device, PT_F32, PT_SHAPE(1LL << 40, 1LL << 40),
                                  (pt_label){PT_FOR_WEIGHTS, "vast"}, &tensor),
                   "no machine can hold");
    assert_error(
        pt_tensor_take(&device, PT_F32, PT_SHAPE(1LL << 50), (pt_label){PT_FOR_WEIGHTS, "vast"}, &tensor),
        PT_FAILED, "can't give another 4.0 PiB");
    take(1, PT_LASTING); /* the device still works */
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(every_byte_is_counted, open_device, close_device),
        cmocka_unit_test_setup_teardown(neighbouring_gaps_merge, open_device, close_device),
        cmocka_unit_test_setup_teardown(sequences_that_have_run_once_reserve_nothing_more, open_device,
                                        close_device),
        cmocka_unit_test_setup_teardown(it_agrees_with_a_simple_model, open_device, close_device),
        cmocka_unit_test_setup_teardown(the_cache_is_emptied_before_memory_is_refused, open_device,
                                        close_device),
        cmocka_unit_test_setup_teardown(sizes_are_64_bit_and_checked, open_device, close_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
