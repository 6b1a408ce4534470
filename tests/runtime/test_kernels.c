/* The one kernel suite, on whichever back end is under test. */
#include "launch/selftest/selftest.h"
#include "runtime/base/math/half_floats.h"
#include "runtime/cpu/cpu.h"
#include "runtime/cpu/dnn.h"
#include "tests/support/devices.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

static void check_all_with(int threads) {
    pt_world world;
    pt_device device;
    open_tested_device(&world, &device, threads);
    for (int i = 0; i < pt_kernel_check_count(); i++)
        if (strcmp(pt_kernel_check_name(i), "fused_attention") == 0 && !device.can_fuse_attention)
            assert_refused(pt_kernel_check_run(i, &world, &device), "compute capability 8.0");
        else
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

static void sound_kernels_pass_attentions_self_check(void **state) {
    static const int sizes[] = {8, 32, 64, 80, 128};
    pt_world world;
    pt_device device;
    open_tested_device(&world, &device, 1);
    bool can_fuse = device.can_fuse_attention && tests_a_gpu();
    for (int i = 0; i < 4 * PT_LENGTH(sizes) && can_fuse; i++)
        assert_ok(
            pt_attention_self_check(&world, &device, i % 2 ? PT_BF16 : PT_F16, sizes[i / 4], i / 2 % 2));
    pt_device_close(&device);
    if (!can_fuse)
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

/* And a few rows by large weights in panels, of which the last is narrower here. */
static void a_layer_with_large_weights_is_right(void **state) {
    enum { ROWS = 3, COLUMNS = 1000, DEPTH = 1100 };
    static float weights[COLUMNS * DEPTH], found[ROWS * COLUMNS], expected[ROWS * COLUMNS];
    uint64_t seed = 0;
    for (int i = 0; i < COLUMNS * DEPTH; i++)
        weights[i] = (float)(draw(&seed, 9) - 4);
    pt_device device;
    assert_ok(pt_device_open(&device, &pt_cpu_backend, (pt_device_request){.threads = 1}));
    pt_matmul product = {
        ROWS,        COLUMNS, DEPTH, weights + 1, weights, found, .transpose_b = true, .bias = weights + 2,
        .relu = true};
    assert_ok(device.kernels->matmul(&device, &product));
    product.c = expected;
    assert_ok(pt_reference_kernels.matmul(&device, &product));
    for (int i = 0; i < ROWS * COLUMNS; i++)
        assert_near(found[i], expected[i], 0);
    pt_device_close(&device);
}

/* oneDNN emulates the instructions on any processor with AVX-512, which is enough to test our calls. */
static void native_bf16_products_match_the_reference(void **state) {
    if (tests_a_gpu() || getenv("ONEDNN_MAX_CPU_ISA") || !pt_dnn_has_avx512())
        skip();
    pt_world world;
    pt_device device;
    open_tested_device(&world, &device, 1);
    device.multiplies_natively[PT_PRECISION_BF16] =
        !device.multiplies_natively[PT_PRECISION_BF16]; /* the way not yet tried */
    for (int i = 0; i < pt_kernel_check_count(); i++)
        if (strcmp(pt_kernel_check_name(i), "matmul") == 0 ||
            strcmp(pt_kernel_check_name(i), "convolve") == 0)
            assert_ok(pt_kernel_check_run(i, &world, &device));
    pt_device_close(&device);
}

/* Every 16-bit number, and the floats either side of each point halfway to the next. */
static void short_floats_round_to_the_nearest_even(void **state) {
    for (int is_bf16 = 0; is_bf16 < 2; is_bf16++) {
        uint16_t (*narrow)(float) = is_bf16 ? pt_to_bf16 : pt_to_f16, infinity = is_bf16 ? 0x7F80 : 0x7C00;
        float (*widen)(uint16_t) = is_bf16 ? pt_from_bf16 : pt_from_f16;
        for (uint16_t bits = 0; bits < infinity; bits++) {
            float value =
                (float)pt_array_at(&(pt_array){(unsigned char *)&bits, is_bf16 ? PT_BF16 : PT_F16}, 0);
            float halfway =
                value + (bits + 1 < infinity ? widen(bits + 1) - value : value - widen(bits - 1)) / 2;
            assert_true(widen(bits) == value && widen(bits | 0x8000) == -value);
            assert_int_equal(narrow(-value), bits | 0x8000);
            assert_int_equal(narrow(nextafterf(halfway, 0)), bits);
            assert_int_equal(narrow(halfway), bits + bits % 2);
            assert_int_equal(narrow(nextafterf(halfway, INFINITY)), bits + 1);
        }
        assert_true(isnan(widen(narrow(NAN))) && widen(narrow(INFINITY)) == INFINITY);
    }
}

static const pt_kernels *true_kernels;

static pt_status add_one_too_many(pt_device *device, pt_type type, int64_t count, const void *a,
                                  const void *b, void *sum) {
    return true_kernels->add(device, type, count + 1, a, b, sum);
}

static pt_status add_one_too_few(pt_device *device, pt_type type, int64_t count, const void *a, const void *b,
                                 void *sum) {
    return true_kernels->add(device, type, pt_max(count - 1, 0), a, b, sum);
}

static void the_suite_notices_a_wrong_kernel(void **state) {
    pt_world world;
    pt_device device;
    open_tested_device(&world, &device, 1);
    int add = 0;
    while (strcmp(pt_kernel_check_name(add), "add") != 0)
        add++;
    true_kernels = device.backend->kernels;
    device.kernels->add = add_one_too_many;
    assert_error(pt_kernel_check_run(add, &world, &device), PT_FAILED, "the guard at 0");
    device.kernels->add = add_one_too_few;
    assert_error(pt_kernel_check_run(add, &world, &device), PT_FAILED, "element 0 is");
    pt_device_close(&device);
}

static struct {
    pthread_t target;
    char *stack;
    size_t stack_bytes;
    atomic_int handled, astray;
} pestering;

static void look_at_stack(int number) {
    pestering.astray +=
        (size_t)((char *)__builtin_frame_address(0) - pestering.stack) >= pestering.stack_bytes;
    pestering.handled++;
}

static void *pester(void *is_over) {
    while (!*(atomic_bool *)is_over) {
        pthread_kill(pestering.target, SIGUSR1);
        usleep(50);
    }
    return NULL;
}

/* oneDNN's sgemm moves the stack pointer into the heap, where a handler's frame would overwrite other blocks.
 */
static void signals_are_handled_on_the_threads_own_stack(void **state) {
    enum { SIDE = 256, ROWS = 128 };
    static float a[SIDE * SIDE], b[SIDE * SIDE], c[SIDE * SIDE];
    pthread_attr_t attributes;
    pthread_getattr_np(pestering.target = pthread_self(), &attributes);
    pthread_attr_getstack(&attributes, (void **)&pestering.stack, &pestering.stack_bytes);
    pthread_attr_destroy(&attributes);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = look_at_stack, .sa_flags = SA_RESTART}, NULL);
    pt_device device;
    pthread_t thread;
    atomic_bool is_over = false;
    assert_ok(pt_device_open(&device, &pt_cpu_backend, (pt_device_request){.threads = 1}));
    assert_int_equal(pthread_create(&thread, NULL, pester, &is_over), 0);
    for (int i = 0; pestering.handled < 400 && pestering.astray == 0; i++)
        assert_ok(
            device.kernels->matmul(&device, &(pt_matmul){ROWS, ROWS, SIDE, a, b, c, .transpose_a = i % 2,
                                                         .transpose_b = i / 2 % 2}));
    is_over = true;
    pthread_join(thread, NULL);
    pt_device_close(&device);
    assert_int_equal(pestering.astray, 0);
}

int main(void) {
    require_tested_device();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(signals_are_handled_on_the_threads_own_stack),
        cmocka_unit_test(kernels_match_the_reference),
        cmocka_unit_test(kernels_match_the_reference_on_several_threads),
        cmocka_unit_test(sound_kernels_pass_attentions_self_check),
        cmocka_unit_test(a_product_with_a_power_of_two_stride_is_right),
        cmocka_unit_test(a_layer_with_large_weights_is_right),
        cmocka_unit_test(native_bf16_products_match_the_reference),
        cmocka_unit_test(short_floats_round_to_the_nearest_even),
        cmocka_unit_test(the_suite_notices_a_wrong_kernel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
