/* cuBLASLt's handle, heuristic and matmul. The heuristic's algorithm relies on all that the caller allowed
 * it to assume, and the matmul holds the caller to that. */
#include "cublas/library.h"
#include "cublas/lt_descriptors.h"
#include "cublas/product.h"

#include <string.h>

enum { MOST_WORKSPACE_BYTES = 32 << 10, MOST_BIAS_ALIGNMENT = 16 };

struct cublasLtContext {
    struct handle base;
};

struct algorithm {
    uint64_t purpose;
    uint64_t workspace_bytes;
    uint32_t alignments[5]; /* of A, B, C, D and the bias */
    uint32_t narrow_reduction;
};
_Static_assert(sizeof(struct algorithm) <= sizeof(cublasLtMatmulAlgo_t),
               "it travels inside the vendor's struct");

const char *cublasLtGetStatusName(cublasStatus_t status) {
    return status_name(status);
}

const char *cublasLtGetStatusString(cublasStatus_t status) {
    return status_text(status);
}

cublasStatus_t cublasLtGetProperty(libraryPropertyType type, int *value) {
    return version_property(type, value);
}

size_t cublasLtGetVersion(void) {
    return CUBLAS_VERSION;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
    ENTER();
    REQUIRE(lightHandle, "the result is NULL");
    *lightHandle = handle_create(sizeof **lightHandle);
    return *lightHandle ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
    ENTER();
    return handle_destroy(__func__, lightHandle);
}

static cublasStatus_t read_layouts(const char *call, const cublasLtMatrixLayout_t layouts[4],
                                   struct product *product) {
    struct matrix *matrices[] = {&product->a, &product->b, &product->c, &product->d};
    for (int index = 0; index < 4; index++) {
        const struct layout *layout = (const void *)layouts[index];
        if (!has_tag(layout, TAG_LAYOUT))
            return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "%s: the layout of %c is not initialised", call,
                          'A' + index);
        if (layout->batches < 1 || (index > 0 && layout->batches != product->batches))
            return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "%s: the batch counts must be positive and equal",
                          call);
        if (layout->order != CUBLASLT_ORDER_COL && layout->order != CUBLASLT_ORDER_ROW)
            return REFUSE(CUBLAS_STATUS_NOT_SUPPORTED, "%s: tiled orders are for integer matrices", call);
        if (layout->rows > INT32_MAX || layout->columns > INT32_MAX || layout->leading > INT32_MAX)
            return REFUSE(CUBLAS_STATUS_NOT_SUPPORTED, "%s: a size needs more than 32 bits", call);
        product->batches = layout->batches;
        *matrices[index] = (struct matrix){.type = layout->type,
                                           .rows = (int64_t)layout->rows,
                                           .columns = (int64_t)layout->columns,
                                           .leading = layout->leading,
                                           .batch_stride = layout->batch_stride,
                                           .by_rows = layout->order == CUBLASLT_ORDER_ROW};
    }
    if (product->c.by_rows != product->d.by_rows)
        return REFUSE(CUBLAS_STATUS_NOT_SUPPORTED, "%s: C and D must have one order", call);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t read_epilogue(const char *call, const struct operation *operation,
                                    struct product *product) {
    unsigned rest = operation->epilogue & ~(unsigned)CUBLASLT_EPILOGUE_BIAS;
    if (operation->epilogue == CUBLASLT_EPILOGUE_DEFAULT)
        return CUBLAS_STATUS_SUCCESS;
    if (operation->epilogue != CUBLASLT_EPILOGUE_BIAS && rest != CUBLASLT_EPILOGUE_RELU &&
        rest != CUBLASLT_EPILOGUE_GELU)
        return REFUSE(CUBLAS_STATUS_NOT_SUPPORTED, "%s: epilogue %u is not simulated", call,
                      operation->epilogue);
    if (product->d.by_rows)
        return REFUSE(CUBLAS_STATUS_NOT_SUPPORTED, "%s: an epilogue needs a column-major D", call);
    if (rest)
        product->activation = rest == CUBLASLT_EPILOGUE_RELU ? ACTIVATION_RELU : ACTIVATION_GELU;
    if (!(operation->epilogue & CUBLASLT_EPILOGUE_BIAS))
        return CUBLAS_STATUS_SUCCESS;
    if (operation->bias_type != -1 && operation->bias_type != (int32_t)product->d.type)
        return REFUSE(CUBLAS_STATUS_NOT_SUPPORTED, "%s: the bias must have the type of D", call);
    product->bias = (struct matrix){.data = operation->bias,
                                    .type = product->d.type,
                                    .rows = product->d.rows,
                                    .columns = 1,
                                    .leading = product->d.rows,
                                    .batch_stride = operation->bias_batch_stride};
    return CUBLAS_STATUS_SUCCESS;
}

/* Fills in all of the product that the descriptors say. */
static cublasStatus_t describe(const char *call, cublasLtHandle_t handle, const struct operation *operation,
                               const cublasLtMatrixLayout_t layouts[4], struct product *product) {
    TRY(handle_check(call, handle));
    if (!has_tag(operation, TAG_OPERATION))
        return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "%s: the matmul descriptor is not initialised", call);
    if ((unsigned)operation->transpose_a > CUBLAS_OP_C || (unsigned)operation->transpose_b > CUBLAS_OP_C)
        return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "%s: an operation is not valid", call);
    if (operation->transpose_c != CUBLAS_OP_N || operation->pointer_mode != CUBLASLT_POINTER_MODE_HOST)
        return REFUSE(CUBLAS_STATUS_NOT_SUPPORTED,
                      "%s: C cannot be transposed, and scalars must be on the host", call);
    if (operation->scale_type != (computes_in_half(operation->compute) ? CUDA_R_16F : CUDA_R_32F))
        return REFUSE(CUBLAS_STATUS_NOT_SUPPORTED, "%s: the scale type does not fit the compute type", call);
    *product = (struct product){.gpu = handle->base.gpu, .compute = operation->compute};
    TRY(read_layouts(call, layouts, product));
    product->a = apply_operation(product->a, operation->transpose_a);
    product->b = apply_operation(product->b, operation->transpose_b);
    TRY(product_check_shape(call, product));
    return read_epilogue(call, operation, product);
}

/* An algorithm may serve other sizes than it was found for, but no other types, orders or epilogue. */
static uint64_t purpose_of(const struct product *product) {
    const uint64_t facts[] = {product->compute,    product->a.type,      product->d.type,
                              product->a.by_rows,  product->b.by_rows,   product->d.by_rows,
                              product->activation, product->bias.columns};
    uint64_t hash = 0;
    for (size_t index = 0; index < sizeof facts / sizeof *facts; index++)
        hash = mix(hash, facts[index]);
    return hash;
}

static uint32_t alignment_of(const void *pointer, uint32_t most) {
    uintptr_t bits = (uintptr_t)pointer | most;
    return (uint32_t)(bits & -bits);
}

static uint64_t draw_for(const struct product *product) {
    uint64_t draw = mix(simulated_settings()->seed, purpose_of(product));
    return mix(mix(mix(draw, product->d.rows), product->d.columns), product->a.columns);
}

/* For one shape in four there is none. */
static bool find_algorithm(const struct product *product, const struct preference *preference,
                           struct algorithm *algorithm) {
    enum heuristic_mood mood = simulated_settings()->heuristic;
    if (mood == HEURISTIC_NEVER || (mood == HEURISTIC_SOMETIMES && draw_for(product) % 4 == 0))
        return false;
    *algorithm = (struct algorithm){
        .purpose = purpose_of(product),
        .workspace_bytes = preference->workspace_bytes < MOST_WORKSPACE_BYTES ? preference->workspace_bytes
                                                                              : MOST_WORKSPACE_BYTES,
        .alignments[4] = alignment_of(product->bias.data, MOST_BIAS_ALIGNMENT),
        .narrow_reduction = product->compute != CUBLAS_COMPUTE_32F_PEDANTIC &&
                            preference->reduction_mask &
                                (CUBLASLT_REDUCTION_SCHEME_INPLACE | CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE)};
    for (int index = 0; index < 4; index++) {
        uint32_t bits = preference->alignments[index] | 256;
        algorithm->alignments[index] = bits & -bits;
    }
    return true;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t lightHandle,
                                              cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int *returnAlgoCount) {
    ENTER();
    REQUIRE(requestedAlgoCount > 0 && heuristicResultsArray && returnAlgoCount,
            "there is no room for a result");
    REQUIRE(has_tag(preference, TAG_PREFERENCE), "the preference is not initialised");
    *returnAlgoCount = 0;
    struct product product;
    TRY(describe(__func__, lightHandle, (const void *)operationDesc,
                 (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc}, &product));
    for (int index = 0; index < requestedAlgoCount; index++)
        heuristicResultsArray[index] =
            (cublasLtMatmulHeuristicResult_t){.state = CUBLAS_STATUS_NOT_SUPPORTED};

    /* The documentation allows two ways of finding nothing. */
    struct algorithm algorithm;
    if (!find_algorithm(&product, (const void *)preference, &algorithm))
        return draw_for(&product) / 4 % 2 ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
    heuristicResultsArray[0] =
        (cublasLtMatmulHeuristicResult_t){.workspaceSize = algorithm.workspace_bytes, .wavesCount = 1};
    memcpy(&heuristicResultsArray[0].algo, &algorithm, sizeof algorithm);
    *returnAlgoCount = 1;
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t check_assumptions(const char *call, const struct algorithm *algorithm,
                                        const struct product *product, size_t workspace_bytes) {
    static const char *const names[] = {"A", "B", "C", "D", "the bias"};
    const struct matrix *matrices[] = {&product->a, &product->b, &product->c, &product->d, &product->bias};
    if (algorithm->purpose != purpose_of(product))
        return REFUSE(CUBLAS_STATUS_NOT_SUPPORTED, "%s: the algorithm was not found for this kind of product",
                      call);
    if (workspace_bytes < algorithm->workspace_bytes)
        return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "%s: the workspace is smaller than the algorithm needs",
                      call);
    for (int index = 0; index < 5; index++)
        if ((uintptr_t)matrices[index]->data % algorithm->alignments[index])
            return REFUSE(CUBLAS_STATUS_NOT_SUPPORTED,
                          "%s: %s lacks the %u-byte alignment that the heuristic assumed", call, names[index],
                          algorithm->alignments[index]);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc, const void *B,
                              cublasLtMatrixLayout_t Bdesc, const void *beta, const void *C,
                              cublasLtMatrixLayout_t Cdesc, void *D, cublasLtMatrixLayout_t Ddesc,
                              const cublasLtMatmulAlgo_t *algo, void *workspace, size_t workspaceSizeInBytes,
                              cudaStream_t stream) {
    ENTER();
    struct product product;
    TRY(describe(__func__, lightHandle, (const void *)computeDesc,
                 (cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc}, &product));
    REQUIRE(!product.bias.columns || product.bias.data, "the epilogue has a bias, but its pointer is NULL");
    REQUIRE(C != D ||
                (product.c.leading == product.d.leading && product.c.batch_stride == product.d.batch_stride),
            "C and D are one matrix with two layouts");
    TRY(workspace_check(__func__, product.gpu, workspace, workspaceSizeInBytes));
    product.a.data = A;
    product.b.data = B;
    product.c.data = C;
    product.d.data = D;

    struct algorithm algorithm;
    if (algo)
        memcpy(&algorithm, algo, sizeof algorithm);
    else if (!find_algorithm(&product, &default_preference, &algorithm))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    TRY(check_assumptions(__func__, &algorithm, &product, workspaceSizeInBytes));
    product.narrow_reduction = algorithm.narrow_reduction;
    product.workspace = workspace;
    product.scribbled_bytes = algorithm.workspace_bytes;
    simulated_count(COUNT_LT_MATMULS);
    return product_start(__func__, &product, alpha, beta, stream);
}
