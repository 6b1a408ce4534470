/* Matrix products through cuBLASLt where it can fuse a bias or a ReLU, and through cuBLAS otherwise. Both are
 * column-major, so our c = a · b is asked for as cᵀ = bᵀ · aᵀ. */
#include "runtime/base/shared_library.h"
#include "runtime/cuda/internal.h"

#include <cublasLt.h>
#include <cublas_v2.h>
#include <string.h>

/* clang-format off */
#define FOR_EACH_PLAIN(X) \
    X(cublasCreate_v2) X(cublasDestroy_v2) X(cublasSetStream_v2) X(cublasSetWorkspace_v2) \
    X(cublasGetProperty) X(cublasGetStatusString) X(cublasSetMathMode) X(cublasGemmEx_64) \
    X(cublasGemmStridedBatchedEx_64)
#define FOR_EACH_FUSING(X) \
    X(cublasLtCreate) X(cublasLtDestroy) X(cublasLtMatmulDescInit_internal) \
    X(cublasLtMatmulDescSetAttribute) X(cublasLtMatrixLayoutInit_internal) \
    X(cublasLtMatmulPreferenceInit_internal) X(cublasLtMatmulPreferenceSetAttribute) \
    X(cublasLtMatmulAlgoGetHeuristic) X(cublasLtMatmul)
/* clang-format on */

typedef struct {
    FOR_EACH_PLAIN(PT_FUNCTION)
    FOR_EACH_FUSING(PT_FUNCTION)
} library;

/* What cuBLASLt's heuristic said of one form of product. Asking costs as much as many launches. */
typedef struct {
    pt_plan_key key;
    uintptr_t bias_offset; /* from 16 bytes: the heuristic looks at this itself */
    uint32_t alignment;    /* of every operand, in bytes */
    bool is_fused;
    cublasLtMatmulAlgo_t algorithm;
} plan;

struct pt_blas {
    library api;
    cublasHandle_t plain;
    cublasLtHandle_t fusing;
    plan *plans;
    int plan_count;
};

#define TRY_BLAS(device, function, ...)                                                                      \
    PT_TRY(check(device, PT_WATCHED(device, "CUDA", blas_of(device)->api.function(__VA_ARGS__)), #function))
#define TEXT_OF(number) #number
#define SONAME(library, major) "lib" library ".so." TEXT_OF(major)

static struct pt_blas *blas_of(const pt_device *device) {
    return ((const pt_cuda *)device->state)->blas;
}

static cudaStream_t stream_of(const pt_device *device) {
    return ((const pt_cuda *)device->state)->streams[PT_STREAM_COMPUTE];
}

static size_t workspace_bytes_of(const pt_device *device) {
    return (size_t)((const pt_cuda *)device->state)->shared_workspace_bytes;
}

static pt_status check(pt_device *device, cublasStatus_t result, const char *function) {
    if (result == CUBLAS_STATUS_SUCCESS)
        return PT_OK;
    PT_TRY(pt_gpu_check_health(device)); /* an earlier kernel's fault says more than cuBLAS can */
    return pt_cuda_defer_if_capturing(device, PT_FAIL("%s failed on %s: %s", function, device->name,
                                                      blas_of(device)->api.cublasGetStatusString(result)));
}

static pt_status load(library *api) {
    const pt_symbol fusing[] = {FOR_EACH_FUSING(PT_SYMBOL)}, plain[] = {FOR_EACH_PLAIN(PT_SYMBOL)};
    PT_TRY(pt_shared_library_load(SONAME("cublasLt", CUBLAS_VER_MAJOR), fusing, PT_LENGTH(fusing)));
    return pt_shared_library_load(SONAME("cublas", CUBLAS_VER_MAJOR), plain, PT_LENGTH(plain));
}

pt_status pt_cuda_blas_open(pt_device *device) {
    struct pt_blas *blas;
    PT_NEW(blas, 1);
    ((pt_cuda *)device->state)->blas = blas;
    PT_TRY_AT(load(&blas->api),
              "cuBLAS %d is needed; add its folder to LD_LIBRARY_PATH, or run scripts/setup --cuda",
              CUBLAS_VER_MAJOR);
    TRY_BLAS(device, cublasCreate_v2, &blas->plain);
    TRY_BLAS(device, cublasSetStream_v2, blas->plain, stream_of(device)); /* first: it resets the workspace */
    TRY_BLAS(device, cublasSetWorkspace_v2, blas->plain, device->workspace.data, workspace_bytes_of(device));
    /* Partial sums in 16 bits could overflow. */
    TRY_BLAS(device, cublasSetMathMode, blas->plain, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    TRY_BLAS(device, cublasLtCreate, &blas->fusing);
    return PT_OK;
}

void pt_cuda_blas_close(pt_device *device) {
    struct pt_blas *blas = blas_of(device);
    if (!blas)
        return;
    if (blas->fusing)
        blas->api.cublasLtDestroy(blas->fusing);
    if (blas->plain)
        blas->api.cublasDestroy_v2(blas->plain);
    free(blas->plans);
    free(blas);
}

pt_phrase pt_cuda_blas_version(void) {
    library api;
    int parts[3] = {0};
    if (load(&api) != PT_OK)
        return pt_phrase_of("no cuBLAS %d", CUBLAS_VER_MAJOR);
    api.cublasGetProperty(MAJOR_VERSION, &parts[0]);
    api.cublasGetProperty(MINOR_VERSION, &parts[1]);
    api.cublasGetProperty(PATCH_LEVEL, &parts[2]);
    return pt_phrase_of("cuBLAS %d.%d.%d", parts[0], parts[1], parts[2]);
}

/* A matrix as cuBLAS sees it in memory. */
typedef struct {
    const void *data;
    cudaDataType_t type;
    cublasOperation_t operation;
    int64_t height, width;
    pt_strides strides;
} operand;

static operand operand_of(const void *data, pt_type type, int64_t rows, int64_t columns, bool transposed,
                          pt_strides strides) {
    cudaDataType_t theirs = type == PT_F32 ? CUDA_R_32F : type == PT_BF16 ? CUDA_R_16BF : CUDA_R_16F;
    return transposed ? (operand){data, theirs, CUBLAS_OP_T, rows, columns, strides}
                      : (operand){data, theirs, CUBLAS_OP_N, columns, rows, strides};
}

enum { LEFT, RIGHT, RESULT, OPERANDS };

static void list_operands(const pt_matmul *product, operand operands[OPERANDS]) {
    operands[LEFT] = operand_of(product->b, product->type, product->depth, product->columns,
                                product->transpose_b, product->b_strides);
    operands[RIGHT] = operand_of(product->a, product->type, product->rows, product->depth,
                                 product->transpose_a, product->a_strides);
    operands[RESULT] =
        operand_of(product->c, product->c_type, product->rows, product->columns, false, product->c_strides);
}

static cublasComputeType_t arithmetic_of(const pt_device *device, const pt_matmul *product) {
    return product->type == PT_F32 && device->request.allows_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                  : CUBLAS_COMPUTE_32F;
}

static pt_status multiply_plainly(pt_device *device, const pt_matmul *product) {
    const float one = 1, kept = product->accumulate ? 1 : 0;
    operand of[OPERANDS];
    list_operands(product, of);
    const operand *left = &of[LEFT], *right = &of[RIGHT], *result = &of[RESULT];
    if (product->batches == 1)
        TRY_BLAS(device, cublasGemmEx_64, blas_of(device)->plain, left->operation, right->operation,
                 product->columns, product->rows, product->depth, &one, left->data, left->type,
                 left->strides.row, right->data, right->type, right->strides.row, &kept, product->c,
                 result->type, result->strides.row, arithmetic_of(device, product), CUBLAS_GEMM_DEFAULT);
    else
        TRY_BLAS(device, cublasGemmStridedBatchedEx_64, blas_of(device)->plain, left->operation,
                 right->operation, product->columns, product->rows, product->depth, &one, left->data,
                 left->type, left->strides.row, left->strides.batch, right->data, right->type,
                 right->strides.row, right->strides.batch, &kept, product->c, result->type,
                 result->strides.row, result->strides.batch, product->batches, arithmetic_of(device, product),
                 CUBLAS_GEMM_DEFAULT);
    return PT_OK;
}

/* cuBLASLt's descriptors may live on the stack, and then need no destroying. */
typedef struct {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t layouts[OPERANDS];
} description;

static pt_status describe(pt_device *device, const pt_matmul *product, description *description) {
    operand of[OPERANDS];
    list_operands(product, of);
    for (int i = 0; i < OPERANDS; i++)
        TRY_BLAS(device, cublasLtMatrixLayoutInit_internal, &description->layouts[i],
                 sizeof description->layouts[i], of[i].type, (uint64_t)of[i].height, (uint64_t)of[i].width,
                 of[i].strides.row);
    cublasLtMatmulDesc_t operation = &description->operation;
    cublasLtEpilogue_t ending = !product->bias  ? CUBLASLT_EPILOGUE_RELU
                                : product->relu ? CUBLASLT_EPILOGUE_RELU_BIAS
                                                : CUBLASLT_EPILOGUE_BIAS;
    TRY_BLAS(device, cublasLtMatmulDescInit_internal, operation, sizeof description->operation,
             arithmetic_of(device, product), CUDA_R_32F);
    TRY_BLAS(device, cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSA,
             &of[LEFT].operation, sizeof(int32_t));
    TRY_BLAS(device, cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSB,
             &of[RIGHT].operation, sizeof(int32_t));
    TRY_BLAS(device, cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &ending,
             sizeof(uint32_t));
    if (product->bias)
        TRY_BLAS(device, cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                 &product->bias, sizeof(void *));
    return PT_OK;
}

static pt_status ask_heuristic(pt_device *device, description *description, plan *plan) {
    static const cublasLtMatmulPreferenceAttributes_t alignments[] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    cublasLtMatmulPreferenceOpaque_t preference;
    uint64_t workspace_bytes = workspace_bytes_of(device);
    TRY_BLAS(device, cublasLtMatmulPreferenceInit_internal, &preference, sizeof preference);
    TRY_BLAS(device, cublasLtMatmulPreferenceSetAttribute, &preference,
             CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace_bytes, sizeof workspace_bytes);
    uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    TRY_BLAS(device, cublasLtMatmulPreferenceSetAttribute, &preference,
             CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &reductions, sizeof reductions);
    for (int i = 0; i < PT_LENGTH(alignments); i++)
        TRY_BLAS(device, cublasLtMatmulPreferenceSetAttribute, &preference, alignments[i], &plan->alignment,
                 sizeof plan->alignment);

    struct pt_blas *blas = blas_of(device);
    cublasLtMatrixLayoutOpaque_t *layouts = description->layouts;
    cublasLtMatmulHeuristicResult_t best = {0};
    int found = 0;
    cublasStatus_t result = blas->api.cublasLtMatmulAlgoGetHeuristic(
        blas->fusing, &description->operation, &layouts[LEFT], &layouts[RIGHT], &layouts[RESULT],
        &layouts[RESULT], &preference, 1, &best, &found);
    plan->is_fused = result == CUBLAS_STATUS_SUCCESS && found > 0 && best.state == CUBLAS_STATUS_SUCCESS;
    plan->algorithm = best.algo;
    return PT_OK;
}

static pt_status find_plan(pt_device *device, const pt_matmul *product, description *description,
                           const plan **found) {
    struct pt_blas *blas = blas_of(device);
    uintptr_t addresses =
        (uintptr_t)product->a | (uintptr_t)product->b | (uintptr_t)product->c | (uintptr_t)product->bias;
    plan wanted = {.key = pt_matmul_key(product),
                   .bias_offset = (uintptr_t)product->bias % 16,
                   .alignment = addresses % 16 == 0 ? 16 : (uint32_t)pt_type_size(product->type)};
    for (int i = 0; i < blas->plan_count; i++) {
        *found = &blas->plans[i];
        if (memcmp(&(*found)->key, &wanted.key, sizeof wanted.key) == 0 &&
            (*found)->alignment == wanted.alignment && (*found)->bias_offset == wanted.bias_offset)
            return PT_OK;
    }
    PT_TRY(ask_heuristic(device, description, &wanted));
    PT_GROW(blas->plans, blas->plan_count);
    blas->plans[blas->plan_count] = wanted;
    *found = &blas->plans[blas->plan_count++];
    return PT_OK;
}

static pt_status multiply_fused(pt_device *device, const pt_matmul *product, bool *is_done) {
    description description;
    const plan *plan;
    PT_TRY(describe(device, product, &description));
    PT_TRY(find_plan(device, product, &description, &plan));
    *is_done = plan->is_fused;
    const float one = 1, zero = 0;
    cublasLtMatrixLayoutOpaque_t *layouts = description.layouts;
    if (plan->is_fused)
        TRY_BLAS(device, cublasLtMatmul, blas_of(device)->fusing, &description.operation, &one, product->b,
                 &layouts[LEFT], product->a, &layouts[RIGHT], &zero, product->c, &layouts[RESULT], product->c,
                 &layouts[RESULT], &plan->algorithm, device->workspace.data, workspace_bytes_of(device),
                 stream_of(device));
    return PT_OK;
}

static pt_status clear_result(pt_device *device, const pt_matmul *product) {
    bool is_dense = product->c_strides.row == product->columns;
    int64_t pieces = is_dense ? 1 : product->rows,
            bytes = (is_dense ? product->rows : 1) * product->columns * pt_type_size(product->c_type);
    for (int64_t i = 0; i < product->batches * pieces; i++)
        PT_TRY(device->backend->zero(
            device,
            pt_element(product->c_type, product->c,
                       i / pieces * product->c_strides.batch + i % pieces * product->c_strides.row),
            bytes));
    return PT_OK;
}

static pt_status multiply(pt_device *device, const pt_matmul *product) {
    if (product->rows == 0 || product->columns == 0 || product->depth == 0)
        return product->accumulate ? PT_OK : clear_result(device, product);
    PT_TRY(pt_cuda_enter(device));
    pt_matmul fused = pt_cuda_fused_part(product);
    bool is_done = false;
    if (fused.bias || fused.relu)
        PT_TRY(multiply_fused(device, &fused, &is_done));
    if (!is_done)
        PT_TRY(multiply_plainly(device, product));
    pt_cuda_ending rest = {product->c_type,
                           product->type,
                           product->rows,
                           product->columns,
                           product->c_strides.row,
                           product->c,
                           is_done ? NULL : product->bias,
                           product->relu && !(is_done && fused.relu),
                           product->c};
    return rest.row || rest.relu ? pt_cuda_finish_rows(device, &rest) : PT_OK;
}

pt_status pt_cuda_matmul(pt_device *device, const pt_matmul *product) {
    pt_matmul whole = pt_matmul_spelled_out(product);
    return multiply(device, &whole);
}
