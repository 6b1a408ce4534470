/* The entry points of cuBLAS. Scalars are always read from the host. */
#include "cublas/library.h"
#include "cublas/product.h"
#include "device/queue.h"

enum { LEAST_WORKSPACE_BYTES = 16 << 10 };

struct cublasContext {
    struct handle base;
    cudaStream_t stream;
    cublasMath_t math;
    bool has_workspace;
    void *workspace;
    size_t workspace_bytes;
};

const char *cublasGetStatusName(cublasStatus_t status) {
    return status_name(status);
}

const char *cublasGetStatusString(cublasStatus_t status) {
    return status_text(status);
}

cublasStatus_t cublasGetProperty(libraryPropertyType type, int *value) {
    return version_property(type, value);
}

cublasStatus_t cublasGetVersion_v2(cublasHandle_t handle, int *version) {
    ENTER();
    (void)handle;
    REQUIRE(version, "the result is NULL");
    *version = CUBLAS_VERSION;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) {
    ENTER();
    REQUIRE(handle, "the result is NULL");
    *handle = handle_create(sizeof **handle);
    return *handle ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
    ENTER();
    return handle_destroy(__func__, handle);
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t streamId) {
    ENTER();
    TRY(handle_check(__func__, handle));
    cudaStream_t found = streamId;
    if (simulated_stream_on(__func__, handle->base.gpu, &found))
        return CUBLAS_STATUS_INVALID_VALUE;
    handle->stream = streamId;
    handle->has_workspace = false;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetStream_v2(cublasHandle_t handle, cudaStream_t *streamId) {
    ENTER();
    TRY(handle_check(__func__, handle));
    REQUIRE(streamId, "the result is NULL");
    *streamId = handle->stream;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void *workspace, size_t workspaceSizeInBytes) {
    ENTER();
    TRY(handle_check(__func__, handle));
    TRY(workspace_check(__func__, handle->base.gpu, workspace, workspaceSizeInBytes));
    handle->has_workspace = true;
    handle->workspace = workspace;
    handle->workspace_bytes = workspaceSizeInBytes;
    return CUBLAS_STATUS_SUCCESS;
}

static unsigned base_mode(cublasMath_t mode) {
    return mode & ~(unsigned)CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    ENTER();
    TRY(handle_check(__func__, handle));
    REQUIRE(base_mode(mode) <= CUBLAS_TF32_TENSOR_OP_MATH, "the mode is not valid");
    handle->math = mode;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t *mode) {
    ENTER();
    TRY(handle_check(__func__, handle));
    REQUIRE(mode, "the result is NULL");
    *mode = handle->math;
    return CUBLAS_STATUS_SUCCESS;
}

static cublasComputeType_t apply_math_mode(cublasMath_t mode, cublasComputeType_t compute,
                                           cudaDataType type) {
    if (compute != CUBLAS_COMPUTE_32F || type != CUDA_R_32F)
        return compute;
    if (base_mode(mode) == CUBLAS_TF32_TENSOR_OP_MATH)
        return CUBLAS_COMPUTE_32F_FAST_TF32;
    return base_mode(mode) == CUBLAS_TENSOR_OP_MATH ? CUBLAS_COMPUTE_32F_FAST_16F : compute;
}

static cublasStatus_t use_workspace(const char *call, cublasHandle_t handle, struct product *product) {
    if (!handle->has_workspace)
        return CUBLAS_STATUS_SUCCESS;
    if (handle->workspace_bytes < LEAST_WORKSPACE_BYTES)
        return REFUSE(CUBLAS_STATUS_ALLOC_FAILED, "%s: the workspace is smaller than 16 KiB", call);
    product->workspace = handle->workspace;
    product->scribbled_bytes = LEAST_WORKSPACE_BYTES;
    return workspace_check(call, handle->base.gpu, handle->workspace, handle->workspace_bytes);
}

/* Every other form of gemm is a case of this one. */
cublasStatus_t cublasGemmStridedBatchedEx_64(cublasHandle_t handle, cublasOperation_t transa,
                                             cublasOperation_t transb, int64_t m, int64_t n, int64_t k,
                                             const void *alpha, const void *A, cudaDataType Atype,
                                             int64_t lda, long long int strideA, const void *B,
                                             cudaDataType Btype, int64_t ldb, long long int strideB,
                                             const void *beta, void *C, cudaDataType Ctype, int64_t ldc,
                                             long long int strideC, int64_t batchCount,
                                             cublasComputeType_t computeType, cublasGemmAlgo_t algo) {
    ENTER();
    const char *call = "cuBLAS gemm";
    TRY(handle_check(call, handle));
    if ((unsigned)transa > CUBLAS_OP_C || (unsigned)transb > CUBLAS_OP_C)
        return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "%s: an operation is not valid", call);
    if (batchCount > 1 && (!strideA || !strideB || !strideC))
        return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "%s: a batch stride is zero", call);
    (void)algo; /* without effect from compute capability 8.0 on */
    struct matrix output = {C, Ctype, m, n, ldc, strideC, false};
    struct product product = {
        .gpu = handle->base.gpu,
        .a = {A, Atype, m, k, lda, strideA, transa != CUBLAS_OP_N},
        .b = {B, Btype, k, n, ldb, strideB, transb != CUBLAS_OP_N},
        .c = output,
        .d = output,
        .batches = batchCount,
        .compute = apply_math_mode(handle->math, computeType, Atype),
        .narrow_reduction = !(handle->math & CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) &&
                            handle->math != CUBLAS_PEDANTIC_MATH &&
                            computeType != CUBLAS_COMPUTE_32F_PEDANTIC,
    };
    TRY(product_check_shape(call, &product));
    TRY(use_workspace(call, handle, &product));
    simulated_count(COUNT_GEMMS);
    return product_start(call, &product, alpha, beta, handle->stream);
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t transa,
                                          cublasOperation_t transb, int m, int n, int k, const void *alpha,
                                          const void *A, cudaDataType Atype, int lda, long long int strideA,
                                          const void *B, cudaDataType Btype, int ldb, long long int strideB,
                                          const void *beta, void *C, cudaDataType Ctype, int ldc,
                                          long long int strideC, int batchCount,
                                          cublasComputeType_t computeType, cublasGemmAlgo_t algo) {
    return cublasGemmStridedBatchedEx_64(handle, transa, transb, m, n, k, alpha, A, Atype, lda, strideA, B,
                                         Btype, ldb, strideB, beta, C, Ctype, ldc, strideC, batchCount,
                                         computeType, algo);
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb,
                               int64_t m, int64_t n, int64_t k, const void *alpha, const void *A,
                               cudaDataType Atype, int64_t lda, const void *B, cudaDataType Btype,
                               int64_t ldb, const void *beta, void *C, cudaDataType Ctype, int64_t ldc,
                               cublasComputeType_t computeType, cublasGemmAlgo_t algo) {
    return cublasGemmStridedBatchedEx_64(handle, transa, transb, m, n, k, alpha, A, Atype, lda, 0, B, Btype,
                                         ldb, 0, beta, C, Ctype, ldc, 0, 1, computeType, algo);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m,
                            int n, int k, const void *alpha, const void *A, cudaDataType Atype, int lda,
                            const void *B, cudaDataType Btype, int ldb, const void *beta, void *C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t computeType,
                            cublasGemmAlgo_t algo) {
    return cublasGemmEx_64(handle, transa, transb, m, n, k, alpha, A, Atype, lda, B, Btype, ldb, beta, C,
                           Ctype, ldc, computeType, algo);
}

cublasStatus_t cublasSgemm_v2_64(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb,
                                 int64_t m, int64_t n, int64_t k, const float *alpha, const float *A,
                                 int64_t lda, const float *B, int64_t ldb, const float *beta, float *C,
                                 int64_t ldc) {
    return cublasGemmEx_64(handle, transa, transb, m, n, k, alpha, A, CUDA_R_32F, lda, B, CUDA_R_32F, ldb,
                           beta, C, CUDA_R_32F, ldc, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

cublasStatus_t cublasSgemm_v2(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb,
                              int m, int n, int k, const float *alpha, const float *A, int lda,
                              const float *B, int ldb, const float *beta, float *C, int ldc) {
    return cublasSgemm_v2_64(handle, transa, transb, m, n, k, alpha, A, lda, B, ldb, beta, C, ldc);
}
