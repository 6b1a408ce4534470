/* cuBLAS against products worked by hand and a plain triple loop. */
#include "device/short_floats.h"
#include "harness.h"

#include <cublas_v2.h>

static const float one = 1, zero = 0;

static cublasHandle_t new_handle(void) {
    cublasHandle_t handle;
    OK(cublasCreate(&handle));
    OK(cublasSetStream(handle, new_stream()));
    return handle;
}

static cublasStatus_t square_product(cublasHandle_t handle, int size, const float *a, const float *b,
                                     float *c) {
    return cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, size, size, size, &one, a, size, b, size, &zero, c,
                       size);
}

static void short_floats_round_to_even(void) {
    for (unsigned bits = 0; bits < 0x7c00; bits++) {
        float value = half_to_float((uint16_t)bits),
              next = bits < 0x7bff ? half_to_float((uint16_t)(bits + 1)) : 65536;
        assert_int_equal(float_to_half(-value), bits | 0x8000);
        assert_int_equal(float_to_half((value + next) / 2), bits + bits % 2);
    }
    assert_true(half_to_float(0x3c00) == 1 && half_to_float(1) == 0x1p-24F && isnan(half_to_float(0xffff)));
    assert_true(bfloat_to_float(float_to_bfloat(257)) == 256 && bfloat_to_float(float_to_bfloat(259)) == 260);
}

static void matrices_are_column_major(void) {
    /* [1 3; 2 4] times [5 7; 6 8], into fresh memory that beta = 0 must not read. */
    float *c = upload(NULL, 16), result[4];
    OK(square_product(new_handle(), 2, upload((float[]){1, 2, 3, 4}, 16), upload((float[]){5, 6, 7, 8}, 16),
                      c));
    download(result, c, 16);
    assert_memory_equal(result, ((float[]){23, 34, 31, 46}), 16);
}

static void batches_with_every_transposition_and_padding(void) {
    enum { M = 19, N = 6, K = 11, LEADING = 23, STRIDE = LEADING * 20, SIZE = 2 * STRIDE };
    static float a[SIZE], b[SIZE], c[SIZE], result[SIZE];
    const float alpha = 2, beta = -3;
    for (int form = 0; form < 4; form++) {
        bool turn_a = form & 1, turn_b = form & 2;
        for (int index = 0; index < SIZE; index++) {
            a[index] = (float)(index % 7 - 3);
            b[index] = (float)(index % 13 - 5);
            c[index] = (float)(index % 5);
        }
        float *device = upload(c, sizeof c);
        OK(cublasGemmStridedBatchedEx(new_handle(), turn_a, turn_b, M, N, K, &alpha, upload(a, sizeof a),
                                      CUDA_R_32F, LEADING, STRIDE, upload(b, sizeof b), CUDA_R_32F, LEADING,
                                      STRIDE, &beta, device, CUDA_R_32F, LEADING, STRIDE, 2,
                                      CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
        for (int index = 0; index < SIZE; index++) {
            int base = index / STRIDE * STRIDE, row = index % STRIDE % LEADING,
                column = index % STRIDE / LEADING;
            if (row >= M || column >= N)
                continue;
            c[index] *= beta;
            for (int step = 0; step < K; step++)
                c[index] += alpha * a[base + (turn_a ? step + row * LEADING : row + step * LEADING)] *
                            b[base + (turn_b ? column + step * LEADING : step + column * LEADING)];
        }
        download(result, device, sizeof result);
        for (int index = 0; index < SIZE; index++)
            assert_true(result[index] == c[index]);
    }
}

static void every_pair_of_types_multiplies(void) {
    const cudaDataType types[] = {CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF};
    for (int form = 0; form < 6; form++) {
        cudaDataType input = types[form / 2], output = form % 2 ? input : CUDA_R_32F;
        void *a = upload_as(input, (float[]){1, 2, 3, 4}, 4), *b = upload_as(input, (float[]){5, 6, 7, 8}, 4);
        void *c = upload_as(output, NULL, 4);
        OK(cublasGemmEx(new_handle(), CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, a, input, 2, b, input, 2,
                        &zero, c, output, 2, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
        EXPECT(output, c, 23, 34, 31, 46);
        /* Adds 1 * [5 7] to the first row and 2 * [6 8] to the second: the two outputs interleave. */
        OK(cublasGemmStridedBatchedEx_64(new_handle(), CUBLAS_OP_N, CUBLAS_OP_N, 1, 2, 1, &one, a, input, 1,
                                         1, b, input, 2, 1, &one, c, output, 2, 1, 2, CUBLAS_COMPUTE_32F,
                                         CUBLAS_GEMM_DEFAULT));
        EXPECT(output, c, 28, 46, 38, 62);
    }
}

/* 64 large terms and then their negatives: the sum is 0, but either half overflows f16. */
static uint16_t cancelling_sum(cublasHandle_t handle, cudaDataType type, uint16_t large) {
    uint16_t a[128], b[128], result;
    for (int index = 0; index < 128; index++) {
        a[index] = large;
        b[index] = index < 64 ? large : large | 0x8000;
    }
    void *c = upload(NULL, 2);
    OK(cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, 1, 1, 128, &one, upload(a, sizeof a), type, 128,
                    upload(b, sizeof b), type, 128, &zero, c, type, 1, CUBLAS_COMPUTE_32F,
                    CUBLAS_GEMM_DEFAULT));
    download(&result, c, 2);
    return result;
}

static void partial_sums_are_narrow_unless_forbidden(void) {
    cublasHandle_t handle = new_handle();
    assert_true(isnan(half_to_float(cancelling_sum(handle, CUDA_R_16F, float_to_half(64)))));
    assert_int_equal(cancelling_sum(handle, CUDA_R_16BF, float_to_bfloat(64)), 0);
    OK(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
    assert_int_equal(cancelling_sum(handle, CUDA_R_16F, float_to_half(64)), 0);
}

static void tf32_is_opt_in(void) {
    cublasHandle_t handle = new_handle();
    float fine = 1 + 0x1p-12F, *a = upload(&fine, 4), *b = upload(&one, 4), *c = upload(NULL, 4), result;
    OK(square_product(handle, 1, a, b, c));
    download(&result, c, 4);
    assert_true(result == fine);
    OK(cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH));
    OK(square_product(handle, 1, a, b, c));
    download(&result, c, 4);
    assert_true(result == 1);
}

/* Sizes, and for A, B and C in turn what is added to a leading dimension, a stride and a pointer. */
struct alignment_case {
    int m, n, k;
    bool turn_a, turn_b, float_output, float_input, single;
    int leading[3], stride[3], offset[3];
};

static bool is_counted(struct alignment_case form) {
    cudaDataType input = form.float_input ? CUDA_R_32F : CUDA_R_16BF,
                 output = form.float_output ? CUDA_R_32F : input;
    char *matrices[3];
    for (int index = 0; index < 3; index++)
        matrices[index] = (char *)upload(NULL, 4096) + form.offset[index];
    uint64_t before = counted(COUNT_UNALIGNED_SHORT_PRODUCTS);
    OK(cublasGemmStridedBatchedEx(new_handle(), form.turn_a, form.turn_b, form.m, form.n, form.k, &one,
                                  matrices[0], input, 16 + form.leading[0], 256 + form.stride[0], matrices[1],
                                  input, 16 + form.leading[1], 256 + form.stride[1], &zero, matrices[2],
                                  output, 16 + form.leading[2], 256 + form.stride[2], form.single ? 1 : 2,
                                  CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    return counted(COUNT_UNALIGNED_SHORT_PRODUCTS) > before;
}

#define COUNTED(m_, n_, k_, ...)                                                                             \
    is_counted((struct alignment_case){.m = (m_), .n = (n_), .k = (k_), __VA_ARGS__})

static void unaligned_short_products_are_counted(void) {
    assert_false(COUNTED(3, 3, 3, .float_input = true));
    assert_false(COUNTED(8, 3, 8, .turn_b = false));
    assert_true(COUNTED(8, 3, 8, .turn_b = true));
    assert_false(COUNTED(8, 8, 3, .turn_b = true));
    assert_true(COUNTED(8, 8, 3, .turn_b = false));
    assert_true(COUNTED(8, 8, 3, .turn_a = true, .turn_b = true));
    assert_false(COUNTED(4, 8, 8, .turn_a = true, .float_output = true));
    assert_true(COUNTED(4, 8, 8, .turn_a = true));
    assert_true(COUNTED(4, 8, 8, .float_output = true));
    for (int index = 0; index < 3; index++) {
        struct alignment_case leading = {.m = 8, .n = 8, .k = 8}, stride = leading, offset = leading;
        leading.leading[index] = stride.stride[index] = 4;
        offset.offset[index] = 8;
        assert_true(is_counted(leading) && is_counted(stride) && is_counted(offset));
        stride.single = true;
        assert_false(is_counted(stride));
    }
}

static cublasStatus_t scalar_product(cudaDataType type) {
    void *a = upload(NULL, 4);
    return cublasGemmEx(new_handle(), CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &one, a, type, 8, a, type, 8, &zero,
                        upload(NULL, 4), type, 8, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

static void an_older_gpu_has_no_bfloat_or_tf32(void) {
    struct cudaDeviceProp properties;
    OK(cudaGetDeviceProperties(&properties, 0));
    assert_true(properties.major == 7 && properties.minor == 5);
    OK(scalar_product(CUDA_R_16F));
    assert_int_equal(scalar_product(CUDA_R_16BF), CUBLAS_STATUS_NOT_SUPPORTED);
    cublasHandle_t handle = new_handle();
    float fine = 1 + 0x1p-12F, *c = upload(NULL, 4);
    OK(cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH));
    OK(square_product(handle, 1, upload(&fine, 4), upload(&one, 4), c));
    EXPECT(CUDA_R_32F, c, fine);
}

static void bad_arguments_are_refused(void) {
    cublasHandle_t handle = new_handle();
    float *a = upload(NULL, 1024), *c = upload(NULL, 1024);
    assert_int_equal(cublasSgemm(handle, CUBLAS_OP_T, CUBLAS_OP_N, 2, 2, 3, &one, a, 2, a, 3, &zero, c, 2),
                     CUBLAS_STATUS_INVALID_VALUE);
    assert_int_equal(cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &one, a, CUDA_R_32F, 1, a,
                                  CUDA_R_32F, 1, &zero, c, CUDA_R_16BF, 1, CUBLAS_COMPUTE_32F,
                                  CUBLAS_GEMM_DEFAULT),
                     CUBLAS_STATUS_NOT_SUPPORTED);
    assert_int_equal(cublasSetWorkspace(handle, a + 4, 256), CUBLAS_STATUS_INVALID_VALUE);
    OK(cublasSetWorkspace(handle, a, 256));
    assert_int_equal(square_product(handle, 1, a, a, c), CUBLAS_STATUS_ALLOC_FAILED);
    OK(cublasSetStream(handle, NULL));
    OK(square_product(handle, 1, a, a, c));
    OK(cublasDestroy(handle));
    assert_int_equal(square_product(handle, 1, a, a, c), CUBLAS_STATUS_NOT_INITIALIZED);
}

static void a_matrix_out_of_bounds_is_sticky(void) {
    float *a = upload(NULL, 16);
    assert_int_equal(square_product(new_handle(), 2, a, a, upload(NULL, 12)), CUBLAS_STATUS_EXECUTION_FAILED);
    assert_int_equal(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
}

static void outputs_may_interleave_but_not_overlap(void) {
    float *a = upload(NULL, 1024), *c = upload(NULL, 1024);
    for (int stride = 4; stride >= 3; stride--)
        assert_int_equal(cublasGemmStridedBatchedEx(new_handle(), CUBLAS_OP_N, CUBLAS_OP_N, 4, 4, 1, &one, a,
                                                    CUDA_R_32F, 4, 4, a, CUDA_R_32F, 1, 4, &zero, c,
                                                    CUDA_R_32F, 8, stride, 2, CUBLAS_COMPUTE_32F,
                                                    CUBLAS_GEMM_DEFAULT),
                         stride == 4 ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED);
}

static void a_handle_keeps_to_its_device(void) {
    cublasHandle_t handle = new_handle();
    OK(cudaSetDevice(1));
    float *a = upload(NULL, 4);
    assert_int_equal(square_product(handle, 1, a, a, upload(NULL, 4)), CUBLAS_STATUS_EXECUTION_FAILED);
}

static void no_driver_gives_no_handle(void) {
    cublasHandle_t handle;
    assert_int_equal(cublasCreate(&handle), CUBLAS_STATUS_NOT_INITIALIZED);
}

static void a_product_is_one_timed_operation(void) {
    cublasHandle_t handle = new_handle();
    cudaEvent_t start = mark(NULL);
    OK(cudaEventSynchronize(start));
    OK(square_product(handle, 2, upload(NULL, 16), upload(NULL, 16), upload(NULL, 16)));
    OK(cudaDeviceSynchronize());
    assert_true(elapsed(start, mark(NULL)) == 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PLAIN(short_floats_round_to_even),
        PLAIN(matrices_are_column_major),
        PLAIN(batches_with_every_transposition_and_padding),
        PLAIN(every_pair_of_types_multiplies),
        PLAIN(partial_sums_are_narrow_unless_forbidden),
        PLAIN(tf32_is_opt_in),
        PLAIN(unaligned_short_products_are_counted),
        SCENARIO(an_older_gpu_has_no_bfloat_or_tf32, .environment = "SIMULATED_CAPABILITY=75",
                 .reports = "capability 8.0"),
        SCENARIO(bad_arguments_are_refused,
                 .reports = "leading dimension of A|types|256 bytes|16 KiB|destroyed"),
        SCENARIO(a_matrix_out_of_bounds_is_sticky, .reports = "output leaves the bounds"),
        SCENARIO(outputs_may_interleave_but_not_overlap, .reports = "batch overlap"),
        SCENARIO(a_handle_keeps_to_its_device, .environment = "SIMULATED_GPUS=2",
                 .reports = "another device"),
        SCENARIO(no_driver_gives_no_handle, .environment = "SIMULATED_DRIVER=none"),
        SCENARIO(a_product_is_one_timed_operation, .environment = "SIMULATED_OPERATION_NS=1000000"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
