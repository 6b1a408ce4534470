/* The one kernel suite, on whichever back end is under test. */
#include "launch/checks/checks.h"
#include "tests/support/devices.h"

static void check_all_with(int threads) {
    pt_world world;
    pt_device device;
    open_tested_device(&world, &device, threads);
    for (int i = 0; i < pt_kernel_check_count(); i++)
        assert_ok(pt_kernel_check_run(i, &world, &device));
    pt_device_close(&device);
}

static void kernels_match_the_reference(void **state) {
    check_all_with(1);
}

static void kernels_match_the_reference_on_several_threads(void **state) {
    if (!tests_a_gpu())
        check_all_with(3);
    else
        skip();
}

static const pt_kernels *true_kernels;

static pt_status add_one_too_many(pt_device *device, int64_t count, const float *a, const float *b,
                                  float *sum) {
    return true_kernels->add(device, count + 1, a, b, sum);
}

static pt_status add_one_too_few(pt_device *device, int64_t count, const float *a, const float *b,
                                 float *sum) {
    return true_kernels->add(device, pt_max(count - 1, 0), a, b, sum);
}

static void the_suite_notices_a_wrong_kernel(void **state) {
    pt_world world;
    pt_device device;
    open_tested_device(&world, &device, 1);
    int add = 0;
    while (strcmp(pt_kernel_check_name(add), "add") != 0)
        add++;
    true_kernels = device.kernels;
    pt_kernels broken = *true_kernels;
    device.kernels = &broken;
    broken.add = add_one_too_many;
    assert_error(pt_kernel_check_run(add, &world, &device), PT_FAILED, "the guard at 0");
    broken.add = add_one_too_few;
    assert_error(pt_kernel_check_run(add, &world, &device), PT_FAILED, "element 0 is");
    pt_device_close(&device);
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kernels_match_the_reference),
        cmocka_unit_test(kernels_match_the_reference_on_several_threads),
        cmocka_unit_test(the_suite_notices_a_wrong_kernel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
