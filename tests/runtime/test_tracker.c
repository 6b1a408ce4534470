/* The report and the tracker, against published figures. */
#include "models/presets/presets.h"
#include "models/stage.h"
#include "parallel/comm/host_copy.h"
#include "runtime/cpu/cpu.h"
#include "runtime/device/meta_device.h"
#include "runtime/memory/memory_report.h"
#include "runtime/memory/tracker.h"
#include "tests/support/devices.h"

static pt_tracker tracker;
static char *text;
static size_t size;

static void track(const pt_device *device) {
    tracker = (pt_tracker){device, open_memstream(&text, &size)};
    assert_ok(pt_tracker_mark(&tracker, NULL));
}

static const char *logged(void) {
    fflush(tracker.log);
    return text;
}

static int stop_tracking(void **state) {
    fclose(tracker.log);
    free(text);
    pt_tracker_destroy(&tracker);
    return 0;
}

static pt_tensor take(pt_device *device, pt_shape shape) {
    pt_tensor tensor;
    assert_ok(pt_tensor_take(device, PT_F32, shape, (pt_label){PT_FOR_BATCHES, "images"}, &tensor));
    return tensor;
}

static void vgg19_has_seven_of_its_largest_kernels(void **state) {
    pt_meta_device counter;
    pt_graph graph = {0};
    pt_stage stage;
    assert_ok(pt_meta_device_open(&counter, (pt_meta_target){.platform = pt_platform_of(PT_DEVICE_AUTO)}));
    pt_model_options vgg = {.preset = {&pt_vgg19_preset, .classes = 1000}, .is_for_inference = true};
    assert_ok(pt_graph_build(&graph, &vgg, PT_SHAPE(3, 224, 224)));
    track(&counter.device);
    pt_portion features = {.chunks = {{0, pt_graph_find(&graph, "avgpool")}}, 1, PT_MIB, .shard_count = 1};
    assert_ok(pt_stage_open(&stage, &counter.device, &graph, &features, 0));
    assert_ok(PT_MARK(&tracker));
    assert_contains(logged(), pt_phrase_of("test_tracker.c:%d\n", __LINE__ - 1).text);
    assert_contains(logged(), "+    7 x F32  (512, 512, 3, 3)            66.06 MB  features.21.weight, ...");
    assert_contains(logged(), "= +80.10 MB, -0.00 MB");
    pt_stage_close(&stage);
    pt_graph_destroy(&graph);
    pt_device_close(&counter.device);
}

static void a_tensor_of_more_than_32_bits_of_elements_counts(void **state) {
    pt_meta_device counter;
    assert_ok(pt_meta_device_open(&counter, (pt_meta_target){.platform = pt_platform_of(PT_DEVICE_AUTO)}));
    track(&counter.device);
    take(&counter.device, PT_SHAPE(65536, 65537));
    assert_near((double)counter.device.allocator.counters.allocated / PT_GIB, 16.000244, 5e-7);
    assert_ok(PT_MARK(&tracker));
    assert_contains(logged(), "17180.13 MB");
    pt_device_close(&counter.device);
}

static void a_moved_tensor_gives_its_memory_back(void **state) {
    pt_world world;
    pt_device device, cpu;
    open_tested_device(&world, &device, 1);
    assert_ok(pt_device_open(&cpu, &pt_cpu_backend, (pt_device_request){.threads = 1}));
    track(&device);
    pt_tensor small = take(&device, PT_SHAPE(30, 3, 512, 512));
    take(&device, PT_SHAPE(120, 3, 512, 512));
    int64_t last = pt_tensor_count(&small) - 1;
    assert_ok(device.kernels->fill(&device, &(pt_fill){PT_CONSTANT, 3}, 1, (float *)small.data + last));
    assert_ok(pt_tracker_mark(&tracker, "made"));
    assert_contains(logged(), "+    1 x F32  (30, 3, 512, 512)           94.37 MB");
    assert_contains(logged(), "+    1 x F32  (120, 3, 512, 512)         377.49 MB");

    int64_t reserved = device.allocator.counters.reserved, bytes = pt_tensor_bytes(&small);
    pt_memory_usage before, after;
    assert_false(pt_tracker_has_news(&tracker));
    assert_ok(pt_tensor_relocate(&world, &small, &cpu));
    assert_true(pt_tracker_has_news(&tracker));
    assert_near(((float *)small.data)[last], 3, 0);
    assert_int_equal(device.allocator.counters.reserved, reserved);
    assert_ok(device.backend->measure(&device, &before));
    pt_allocator_empty_cache(&device);
    assert_ok(device.backend->measure(&device, &after));
    assert_int_equal(device.allocator.counters.reserved, reserved - bytes);
    if (tests_a_gpu())
        assert_true(after.free_bytes - before.free_bytes >= bytes);
    assert_ok(pt_tracker_mark(&tracker, "moved"));
    assert_contains(logged(), "moved\n  -    1 x F32  (30, 3, 512, 512)           94.37 MB");
    pt_device_close(&cpu);
    pt_device_close(&device);
}

static void shared_storage_counts_once(void **state) {
    pt_world world;
    pt_device device;
    open_tested_device(&world, &device, 1);
    track(&device);
    pt_tensor tensor = take(&device, PT_SHAPE(1000, 1000));
    pt_tensor_share(&tensor);
    pt_memory_report report;
    assert_ok(pt_memory_report_take(&report, &device, PT_NOW));
    assert_int_equal(report.inventory.by_kind[PT_FOR_BATCHES], 4000000);
    pt_memory_report_write(&report, tracker.log);
    assert_contains(logged(),
                    "batches\n         4,000,000       4.00 MB  F32  (1000, 1000)           images\n");
    assert_null(strstr(strstr(logged(), "images") + 1, "images"));
    pt_memory_report_destroy(&report);
    pt_device_close(&device);
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(vgg19_has_seven_of_its_largest_kernels, stop_tracking),
        cmocka_unit_test_teardown(a_tensor_of_more_than_32_bits_of_elements_counts, stop_tracking),
        cmocka_unit_test_teardown(a_moved_tensor_gives_its_memory_back, stop_tracking),
        cmocka_unit_test_teardown(shared_storage_counts_once, stop_tracking),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
