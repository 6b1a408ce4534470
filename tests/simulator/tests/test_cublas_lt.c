/* cuBLASLt: epilogues, the heuristic, and what an algorithm may assume. */
#include "harness.h"

#include <cublasLt.h>
#include <math.h>

enum { WORKSPACE_BYTES = 1024 };

/* A square product, with one layout for all four matrices. */
static struct {
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layout;
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulHeuristicResult_t found;
    float *a, *b, *d, *workspace;
} square;

static void set_operation(cublasLtMatmulDescAttributes_t attribute, const void *value, size_t bytes) {
    OK(cublasLtMatmulDescSetAttribute(square.operation, attribute, value, bytes));
}

static void set_epilogue(uint32_t epilogue, const float *bias) {
    set_operation(CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue);
    set_operation(CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias);
}

/* [1 3; 2 -4] times [1 0; 1 -1] is [4 -3; -2 4]. */
static void prepare(void) {
    OK(cublasLtCreate(&square.handle));
    OK(cublasLtMatmulDescCreate(&square.operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    OK(cublasLtMatrixLayoutCreate(&square.layout, CUDA_R_32F, 2, 2, 2));
    OK(cublasLtMatmulPreferenceCreate(&square.preference));
    OK(cublasLtMatmulPreferenceSetAttribute(square.preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                            &(uint64_t){WORKSPACE_BYTES}, sizeof(uint64_t)));
    square.a = upload((float[]){1, 2, 3, -4}, 16);
    square.b = upload((float[]){1, 1, 0, -1}, 16);
    square.d = upload(NULL, 64);
    square.workspace = upload((char[2 *WORKSPACE_BYTES]){0}, 2 * WORKSPACE_BYTES);
}

static bool search(void) {
    int count = 0;
    cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(square.handle, square.operation, square.layout,
                                                           square.layout, square.layout, square.layout,
                                                           square.preference, 1, &square.found, &count);
    return !status && count == 1 && !square.found.state;
}

static cublasStatus_t multiply(float *d, void *workspace, size_t workspace_bytes) {
    return cublasLtMatmul(square.handle, square.operation, &(float){1}, square.a, square.layout, square.b,
                          square.layout, &(float){0}, d, square.layout, d, square.layout, &square.found.algo,
                          workspace, workspace_bytes, NULL);
}

static void expect(const float expected[4]) {
    float result[4];
    assert_true(search());
    OK(multiply(square.d, square.workspace, WORKSPACE_BYTES));
    download(result, square.d, sizeof result);
    for (int index = 0; index < 4; index++)
        assert_true(fabsf(result[index] - expected[index]) < 2e-6F);
}

static void epilogues_add_a_bias_to_each_row(void) {
    prepare();
    float *bias = upload((float[]){2, -1}, 8), scribbled;
    expect((float[]){4, -2, -3, 4});
    set_epilogue(CUBLASLT_EPILOGUE_BIAS, bias);
    expect((float[]){6, -3, -1, 3});
    set_epilogue(CUBLASLT_EPILOGUE_RELU, bias);
    expect((float[]){4, 0, 0, 4});
    set_epilogue(CUBLASLT_EPILOGUE_GELU_BIAS, bias);
    expect((float[]){6, -0.0036374F, -0.1588080F, 2.9963626F});
    download(&scribbled, square.workspace, sizeof scribbled);
    assert_true(isnan(scribbled));
}

static void relu_turns_nan_into_zero(void) {
    prepare();
    square.a = upload((float[]){NAN, 2, 3, -4}, 16);
    set_epilogue(CUBLASLT_EPILOGUE_RELU, NULL);
    expect((float[]){0, 0, 0, 4});
    set_epilogue(CUBLASLT_EPILOGUE_RELU_BIAS, upload((float[]){2, -1}, 8));
    expect((float[]){0, 0, 0, 3});
}

static void unaligned_short_products_are_counted(void) {
    prepare();
    void *input = upload(NULL, 256), *output = upload(NULL, 256);
    for (int size = 8; size >= 7; size--) {
        OK(cublasLtMatrixLayoutInit(square.layout, CUDA_R_16BF, size, size, 8));
        OK(cublasLtMatmul(square.handle, square.operation, &(float){1}, input, square.layout, input,
                          square.layout, &(float){0}, output, square.layout, output, square.layout, NULL,
                          NULL, 0, NULL));
        assert_int_equal(counted(COUNT_UNALIGNED_SHORT_PRODUCTS), size == 7);
    }
}

static void short_inputs_take_a_bias_of_the_output_type(void) {
    prepare();
    for (int form = 0; form < 4; form++) {
        cudaDataType input = form / 2 ? CUDA_R_16F : CUDA_R_16BF, output = form % 2 ? input : CUDA_R_32F;
        cublasLtMatrixLayoutOpaque_t in, out;
        OK(cublasLtMatrixLayoutInit(&in, input, 2, 2, 2));
        OK(cublasLtMatrixLayoutInit(&out, output, 2, 2, 2));
        set_epilogue(CUBLASLT_EPILOGUE_BIAS, upload_as(output, (float[]){2, -1}, 2));
        OK(cublasLtMatmul(square.handle, square.operation, &(float){1},
                          upload_as(input, (float[]){1, 2, 3, -4}, 4), &in,
                          upload_as(input, (float[]){1, 1, 0, -1}, 4), &in, &(float){0}, square.d, &out,
                          square.d, &out, NULL, NULL, 0, NULL));
        EXPECT(output, square.d, 6, -3, -1, 3);
    }
}

static void transposition_and_row_order_are_honoured(void) {
    prepare();
    set_operation(CUBLASLT_MATMUL_DESC_TRANSA, &(int32_t){CUBLAS_OP_T}, 4);
    expect((float[]){3, -1, -2, 4});
    OK(cublasLtMatrixLayoutSetAttribute(square.layout, CUBLASLT_MATRIX_LAYOUT_ORDER,
                                        &(int32_t){CUBLASLT_ORDER_ROW}, 4));
    expect((float[]){1, -2, 2, 6});
    set_epilogue(CUBLASLT_EPILOGUE_RELU, NULL);
    assert_false(search());
}

static void the_heuristic_sometimes_finds_nothing(void) {
    prepare();
    int found = 0;
    for (int size = 1; size <= 100; size++) {
        OK(cublasLtMatrixLayoutInit(square.layout, CUDA_R_32F, size, size, size));
        bool first = search();
        assert_int_equal(search(), first);
        found += first;
    }
    assert_true(found >= 50 && found <= 95);
}

static void the_algorithm_holds_the_caller_to_its_promises(void) {
    prepare();
    assert_true(search());
    assert_int_equal(multiply(square.d + 4, square.workspace, WORKSPACE_BYTES), CUBLAS_STATUS_NOT_SUPPORTED);
    assert_int_equal(multiply(square.d, square.workspace, 256), CUBLAS_STATUS_INVALID_VALUE);
    assert_int_equal(multiply(square.d, square.workspace + 4, WORKSPACE_BYTES), CUBLAS_STATUS_INVALID_VALUE);
    for (int attribute = CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES;
         attribute <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES; attribute++)
        OK(cublasLtMatmulPreferenceSetAttribute(square.preference, attribute, &(uint32_t){16}, 4));
    assert_true(search());
    OK(multiply(square.d + 4, square.workspace, WORKSPACE_BYTES));

    set_epilogue(CUBLASLT_EPILOGUE_BIAS, square.a);
    assert_int_equal(multiply(square.d, square.workspace, WORKSPACE_BYTES), CUBLAS_STATUS_NOT_SUPPORTED);
    assert_true(search());
    set_epilogue(CUBLASLT_EPILOGUE_BIAS, square.a + 1);
    assert_int_equal(multiply(square.d, square.workspace, WORKSPACE_BYTES), CUBLAS_STATUS_NOT_SUPPORTED);
}

static void attributes_have_exact_sizes_and_types(void) {
    prepare();
    size_t bytes = 0;
    OK(cublasLtMatmulDescGetAttribute(square.operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, NULL, 0,
                                      &bytes));
    assert_int_equal(bytes, 8);
    assert_int_equal(
        cublasLtMatmulDescSetAttribute(square.operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &(uint64_t){1}, 8),
        CUBLAS_STATUS_INVALID_VALUE);
    OK(cublasLtMatrixLayoutInit(square.layout, CUDA_R_16BF, 2, 2, 2));
    set_epilogue(CUBLASLT_EPILOGUE_BIAS, square.a);
    set_operation(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, &(int32_t){CUDA_R_32F}, 4);
    assert_false(search());
}

int main(void) {
    const char *always = "SIMULATED_HEURISTIC=always";
    const struct CMUnitTest tests[] = {
        SCENARIO(epilogues_add_a_bias_to_each_row, .environment = always),
        SCENARIO(relu_turns_nan_into_zero, .environment = always),
        SCENARIO(unaligned_short_products_are_counted, .environment = always),
        SCENARIO(short_inputs_take_a_bias_of_the_output_type, .environment = always),
        SCENARIO(transposition_and_row_order_are_honoured, .environment = always,
                 .reports = "column-major D"),
        PLAIN(the_heuristic_sometimes_finds_nothing),
        SCENARIO(the_algorithm_holds_the_caller_to_its_promises, .environment = always,
                 .reports =
                     "C lacks the 256|smaller than|not aligned to 256|kind of product|bias lacks the 16"),
        SCENARIO(attributes_have_exact_sizes_and_types, .reports = "exactly 4 bytes|type of D"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
