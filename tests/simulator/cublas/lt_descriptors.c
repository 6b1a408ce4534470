#include "cublas/lt_descriptors.h"

#include "cublas/library.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(struct layout) <= sizeof(cublasLtMatrixLayoutOpaque_t), "callers may supply the room");
_Static_assert(sizeof(struct operation) <= sizeof(cublasLtMatmulDescOpaque_t), "callers may supply the room");
_Static_assert(sizeof(struct preference) <= sizeof(cublasLtMatmulPreferenceOpaque_t),
               "callers may supply the room");

const struct preference default_preference = {.tag = TAG_PREFERENCE,
                                              .reduction_mask = CUBLASLT_REDUCTION_SCHEME_MASK,
                                              .alignments = {256, 256, 256, 256},
                                              .implementation_mask = UINT64_MAX};

struct attribute {
    enum descriptor_tag tag;
    int number;
    size_t offset, bytes;
};

#define ATTRIBUTE(tag, type, number, member)                                                                 \
    { tag, number, offsetof(type, member), sizeof(((type *)0)->member) }
#define LAYOUT(name, member) ATTRIBUTE(TAG_LAYOUT, struct layout, CUBLASLT_MATRIX_LAYOUT_##name, member)
#define OPERATION(name, member)                                                                              \
    ATTRIBUTE(TAG_OPERATION, struct operation, CUBLASLT_MATMUL_DESC_##name, member)
#define PREFERENCE(name, member)                                                                             \
    ATTRIBUTE(TAG_PREFERENCE, struct preference, CUBLASLT_MATMUL_PREF_##name, member)

static const struct attribute attributes[] = {
    LAYOUT(TYPE, type),
    LAYOUT(ORDER, order),
    LAYOUT(ROWS, rows),
    LAYOUT(COLS, columns),
    LAYOUT(LD, leading),
    LAYOUT(BATCH_COUNT, batches),
    LAYOUT(STRIDED_BATCH_OFFSET, batch_stride),
    OPERATION(COMPUTE_TYPE, compute),
    OPERATION(SCALE_TYPE, scale_type),
    OPERATION(POINTER_MODE, pointer_mode),
    OPERATION(TRANSA, transpose_a),
    OPERATION(TRANSB, transpose_b),
    OPERATION(TRANSC, transpose_c),
    OPERATION(EPILOGUE, epilogue),
    OPERATION(BIAS_POINTER, bias),
    OPERATION(BIAS_BATCH_STRIDE, bias_batch_stride),
    OPERATION(BIAS_DATA_TYPE, bias_type),
    OPERATION(EPILOGUE_AUX_POINTER, auxiliary),
    OPERATION(EPILOGUE_AUX_LD, auxiliary_leading),
    OPERATION(EPILOGUE_AUX_BATCH_STRIDE, auxiliary_batch_stride),
    OPERATION(EPILOGUE_AUX_DATA_TYPE, auxiliary_type),
    OPERATION(SM_COUNT_TARGET, multiprocessors),
    OPERATION(FAST_ACCUM, fast_accumulation),
    PREFERENCE(SEARCH_MODE, search_mode),
    PREFERENCE(MAX_WORKSPACE_BYTES, workspace_bytes),
    PREFERENCE(REDUCTION_SCHEME_MASK, reduction_mask),
    PREFERENCE(MIN_ALIGNMENT_A_BYTES, alignments[0]),
    PREFERENCE(MIN_ALIGNMENT_B_BYTES, alignments[1]),
    PREFERENCE(MIN_ALIGNMENT_C_BYTES, alignments[2]),
    PREFERENCE(MIN_ALIGNMENT_D_BYTES, alignments[3]),
    PREFERENCE(MAX_WAVES_COUNT, waves),
    PREFERENCE(IMPL_MASK, implementation_mask),
};

static const struct attribute *find(const char *call, const void *descriptor, enum descriptor_tag tag,
                                    int number) {
    if (!has_tag(descriptor, tag))
        return REFUSE(NULL, "%s: the descriptor is not initialised", call);
    for (size_t index = 0; index < sizeof attributes / sizeof *attributes; index++)
        if (attributes[index].tag == tag && attributes[index].number == number)
            return &attributes[index];
    return REFUSE(NULL, "%s: attribute %d is unknown or not simulated", call, number);
}

static cublasStatus_t check_buffer(const char *call, const struct attribute *attribute, const void *buffer,
                                   size_t bytes) {
    if (!attribute)
        return CUBLAS_STATUS_INVALID_VALUE;
    if (!buffer || bytes != attribute->bytes)
        return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "%s: attribute %d takes a buffer of exactly %zu bytes",
                      call, attribute->number, attribute->bytes);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set(const char *call, void *descriptor, enum descriptor_tag tag, int number,
                          const void *buffer, size_t bytes) {
    ENTER();
    const struct attribute *attribute = find(call, descriptor, tag, number);
    TRY(check_buffer(call, attribute, buffer, bytes));
    memcpy((char *)descriptor + attribute->offset, buffer, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t get(const char *call, const void *descriptor, enum descriptor_tag tag, int number,
                          void *buffer, size_t bytes, size_t *written) {
    ENTER();
    const struct attribute *attribute = find(call, descriptor, tag, number);
    if (!attribute || bytes || !written) {
        TRY(check_buffer(call, attribute, buffer, bytes));
        memcpy(buffer, (const char *)descriptor + attribute->offset, bytes);
    }
    if (written)
        *written = attribute->bytes;
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t initialise(void *descriptor, size_t room, const void *content, size_t bytes) {
    if (!descriptor)
        return CUBLAS_STATUS_INVALID_VALUE;
    if (room < bytes)
        return CUBLAS_STATUS_ALLOC_FAILED;
    memcpy(descriptor, content, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t matLayout, size_t size,
                                                 cudaDataType type, uint64_t rows, uint64_t cols,
                                                 int64_t ld) {
    struct layout layout = {TAG_LAYOUT, type, CUBLASLT_ORDER_COL, 1, rows, cols, ld, 0};
    return initialise(matLayout, size, &layout, sizeof layout);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld) {
    if (!matLayout)
        return CUBLAS_STATUS_INVALID_VALUE;
    *matLayout = simulated_allocate(sizeof **matLayout);
    return cublasLtMatrixLayoutInit(*matLayout, type, rows, cols, ld);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
    free(matLayout);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr, const void *buf,
                                                size_t sizeInBytes) {
    return set(__func__, matLayout, TAG_LAYOUT, attr, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatrixLayoutGetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr, void *buf,
                                                size_t sizeInBytes, size_t *sizeWritten) {
    return get(__func__, matLayout, TAG_LAYOUT, attr, buf, sizeInBytes, sizeWritten);
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t matmulDesc, size_t size,
                                               cublasComputeType_t computeType, cudaDataType_t scaleType) {
    struct operation operation = {.tag = TAG_OPERATION,
                                  .epilogue = CUBLASLT_EPILOGUE_DEFAULT,
                                  .compute = computeType,
                                  .scale_type = scaleType,
                                  .bias_type = -1,
                                  .auxiliary_type = -1};
    return initialise(matmulDesc, size, &operation, sizeof operation);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc, cublasComputeType_t computeType,
                                        cudaDataType_t scaleType) {
    if (!matmulDesc)
        return CUBLAS_STATUS_INVALID_VALUE;
    *matmulDesc = simulated_allocate(sizeof **matmulDesc);
    return cublasLtMatmulDescInit(*matmulDesc, computeType, scaleType);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
    free(matmulDesc);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
    return set(__func__, matmulDesc, TAG_OPERATION, attr, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulDescGetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, void *buf,
                                              size_t sizeInBytes, size_t *sizeWritten) {
    return get(__func__, matmulDesc, TAG_OPERATION, attr, buf, sizeInBytes, sizeWritten);
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t pref, size_t size) {
    return initialise(pref, size, &default_preference, sizeof default_preference);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref) {
    if (!pref)
        return CUBLAS_STATUS_INVALID_VALUE;
    *pref = simulated_allocate(sizeof **pref);
    return cublasLtMatmulPreferenceInit(*pref);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
    free(pref);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes) {
    return set(__func__, pref, TAG_PREFERENCE, attr, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulPreferenceGetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr, void *buf,
                                                    size_t sizeInBytes, size_t *sizeWritten) {
    return get(__func__, pref, TAG_PREFERENCE, attr, buf, sizeInBytes, sizeWritten);
}
