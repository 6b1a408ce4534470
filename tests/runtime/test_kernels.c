/* The one kernel suite, on whichever back end is under test. */
#include "launch/checks/checks.h"
#include "runtime/cpu/cpu.h"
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

/* The CPU multiplies by a matrix of such a width in blocks. Whole numbers make the sums exact. */
static void a_product_with_a_power_of_two_stride_is_right(void **state) {
    enum { ROWS = 17, COLUMNS = 2560, DEPTH = 300 };
    static float a[ROWS * DEPTH], b[DEPTH * COLUMNS], found[ROWS * COLUMNS], expected[ROWS * COLUMNS];
    uint64_t seed = 0;
    for (int i = 0; i < DEPTH * COLUMNS; i++)
        b[i] = a[i % (ROWS * DEPTH)] = (float)(draw(&seed, 9) - 4);
    pt_device device;
    assert_ok(pt_device_open(&device, &pt_cpu_backend, (pt_device_request){.threads = 2}));
    for (int form = 0; form < 4; form++) {
        pt_matmul product = {
            ROWS, COLUMNS, DEPTH, a, b, found, .transpose_a = form % 2, .accumulate = form / 2};
        assert_ok(device.kernels->matmul(&device, &product));
        product.c = expected;
        assert_ok(pt_reference_kernels.matmul(&device, &product));
        for (int i = 0; i < ROWS * COLUMNS; i++)
            assert_near(found[i], expected[i], 0);
    }
    pt_device_close(&device);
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
        cmocka_unit_test(a_product_with_a_power_of_two_stride_is_right),
        cmocka_unit_test(the_suite_notices_a_wrong_kernel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
