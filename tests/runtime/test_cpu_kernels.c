/* The CPU's own kernels, at sizes that cross their blocks, and for which a simulated GPU is too slow. */
#include "launch/selftest/selftest.h"
#include "runtime/cpu/cpu.h"
#include "runtime/cpu/microkernel/microkernel.h"
#include "tests/support/devices.h"

#include <math.h>

/* Small whole numbers, so that every sum is exact. */
static float *draw_whole(uint64_t *seed, int64_t count) {
    float *values = malloc((size_t)count * sizeof *values);
    assert_non_null(values);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(draw(seed, 9) - 4);
    return values;
}

static float *draw_fractions(uint64_t *seed, int64_t count) {
    float *values = draw_whole(seed, count);
    for (int64_t i = 0; i < count; i++)
        values[i] /= (float)(3 + draw(seed, 9));
    return values;
}

static void assert_adds_in_order(pt_microkernel *multiply, uint64_t seed) {
    enum { STRIDE = 131, FLOATS = STRIDE * STRIDE };
    float *a = draw_fractions(&seed, FLOATS), *b = draw_fractions(&seed, FLOATS),
          *c = draw_fractions(&seed, FLOATS), *before = malloc(FLOATS * sizeof(float));
    memcpy(before, c, FLOATS * sizeof(float));
    bool is_turned = draw(&seed, 2);
    pt_small_product product = {1 + draw(&seed, 20),    16, draw(&seed, 9), a, is_turned ? 1 : STRIDE,
                                is_turned ? STRIDE : 1, b,  STRIDE,         c, STRIDE};
    product.columns *= 1 + draw(&seed, 8);
    product.accumulate = draw(&seed, 2);
    product.bias = draw(&seed, 2) ? a + 1 : NULL;
    product.relu = draw(&seed, 2);
    multiply(&product);
    for (int64_t i = 0; i < FLOATS; i++) {
        int64_t row = i / STRIDE, column = i % STRIDE;
        float sum = before[i];
        if (row < product.rows && column < product.columns) {
            sum = product.bias ? product.bias[column] : 0;
            for (int64_t term = 0; term < product.depth; term++)
                sum = fmaf(a[row * product.a_row + term * product.a_term], b[term * STRIDE + column], sum);
            sum += product.accumulate ? before[i] : 0;
            sum = product.relu ? fmaxf(sum, 0) : sum;
        }
        assert_true(c[i] == sum);
    }
    free(a), free(b), free(c), free(before);
}

static void microkernels_have_the_same_bits_at_each_width(void **state) {
    if (!pt_microkernel_find())
        skip();
    for (uint64_t seed = 0; seed < 150; seed++) {
        assert_adds_in_order(pt_microkernel_find(), seed);
#if defined(__x86_64__)
        assert_adds_in_order(pt_microkernel_avx2, seed);
#endif
    }
}

static void assert_convolves_exactly(pt_convolution call, bool has_ending) {
    pt_window *window = &call.window;
    window->out_height = (window->height + 2 * window->padding - window->kernel) / window->stride + 1;
    window->out_width = (window->width + 2 * window->padding - window->kernel) / window->stride + 1;
    void **tensors[] = {[PT_PASS_FORWARD] = &call.output,
                        [PT_PASS_BACKWARD_DATA] = &call.input,
                        [PT_PASS_BACKWARD_WEIGHTS] = &call.weights};
    const int64_t counts[] = {[PT_PASS_FORWARD] = window->samples * pt_convolution_outputs(&call),
                              [PT_PASS_BACKWARD_DATA] = window->samples * pt_convolution_inputs(&call),
                              [PT_PASS_BACKWARD_WEIGHTS] = pt_convolution_weights(&call)};
    for (int i = 0; i < PT_LENGTH(tensors); i++)
        *tensors[i] = draw_whole(&(uint64_t){i}, counts[i]);
    call.relu = has_ending && call.task == PT_PASS_FORWARD;
    call.bias = call.relu ? call.weights : NULL;
    call.accumulate = has_ending && call.task == PT_PASS_BACKWARD_WEIGHTS;
    assert_ok(pt_reference_kernels.convolve(NULL, &call));
    float *expected = *tensors[call.task];
    for (int threads = 1; threads <= 3; threads += 2) {
        float *found = *tensors[call.task] = draw_whole(&(uint64_t){call.task}, counts[call.task]);
        pt_device device;
        assert_ok(pt_device_open(&device, &pt_cpu_backend, (pt_device_request){.threads = threads}));
        assert_ok(device.kernels->convolve(&device, &call));
        pt_device_close(&device);
        for (int64_t i = 0; i < counts[call.task]; i++)
            assert_near(found[i], expected[i], 0);
        free(found);
    }
    *tensors[call.task] = expected;
    free(call.input), free(call.weights), free(call.output);
}

/* Odd sides, each padding, several panels and blocks, a last panel that is narrow, and a row of two strips.
 */
static void winograd_and_thin_convolutions_are_exact_on_whole_numbers(void **state) {
    static const pt_convolution forms[] = {
        {.window = {3, 16, 13, 11, .kernel = 3, 1, 1}, 32, 1},
        {.window = {2, 80, 9, 12, .kernel = 3, 1, 0}, 16, 1},
        {.window = {9, 16, 2, 3, .kernel = 3, 1, 2}, 112, 1},
        {.window = {1, 80, 4, 33, .kernel = 3, 1, 1}, 80, 1},
        {.window = {1, 3, 3, 1000, .kernel = 3, 2, 2}, 16, 1},
        {.window = {2, 4, 5, 9, .kernel = 2, 3, 3}, 48, 1},
    };
    for (int i = 0; i < 6 * PT_LENGTH(forms); i++) {
        pt_convolution call = forms[i / 6];
        call.task = (pt_kernel_task)(i % 3);
        assert_convolves_exactly(call, i % 6 >= 3);
    }
}

/* Winograd's tiles share their inputs between four outputs. */
static void a_nan_reaches_the_outputs_that_see_it_and_no_others(void **state) {
    enum { SIDE = 12, CHANNELS = 16, FLOATS = SIDE * SIDE * CHANNELS, ROW = 5, COLUMN = 6 };
    static float input[FLOATS], output[FLOATS], weights[9 * CHANNELS * CHANNELS];
    input[(int64_t)(ROW * SIDE + COLUMN) * CHANNELS] = NAN;
    pt_device device;
    assert_ok(pt_device_open(&device, &pt_cpu_backend, (pt_device_request){.threads = 1}));
    assert_ok(
        device.kernels->convolve(&device, &(pt_convolution){PT_PASS_FORWARD,
                                                            PT_F32,
                                                            {1, CHANNELS, SIDE, SIDE, SIDE, SIDE, 3, 1, 1},
                                                            CHANNELS,
                                                            1,
                                                            input,
                                                            weights,
                                                            output}));
    pt_device_close(&device);
    for (int i = 0; i < FLOATS; i++)
        assert_int_equal(!!isnan(output[i]),
                         abs(i / CHANNELS / SIDE - ROW) <= 1 && abs(i / CHANNELS % SIDE - COLUMN) <= 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(microkernels_have_the_same_bits_at_each_width),
        cmocka_unit_test(winograd_and_thin_convolutions_are_exact_on_whole_numbers),
        cmocka_unit_test(a_nan_reaches_the_outputs_that_see_it_and_no_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
