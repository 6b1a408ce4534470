/* The rules that cuBLAS and cuBLASLt share for a product. */
#include "cublas/product.h"
#include "device/memory.h"
#include "device/short_floats.h"
#include "graph/capture.h"

#include <stdlib.h>
#include <string.h>

static int64_t line_length(const struct matrix *matrix) {
    return matrix->by_rows ? matrix->columns : matrix->rows;
}

static int64_t line_count(const struct matrix *matrix) {
    return matrix->by_rows ? matrix->rows : matrix->columns;
}

static bool types_supported(const struct product *product) {
    cudaDataType input = product->a.type, output = product->d.type;
    if (product->b.type != input || product->c.type != output)
        return false;
    switch (product->compute) {
    case CUBLAS_COMPUTE_16F:
    case CUBLAS_COMPUTE_16F_PEDANTIC:
        return input == CUDA_R_16F && output == CUDA_R_16F;
    case CUBLAS_COMPUTE_32F:
    case CUBLAS_COMPUTE_32F_PEDANTIC:
        return (input == CUDA_R_32F || input == CUDA_R_16F || input == CUDA_R_16BF) &&
               (output == input || output == CUDA_R_32F);
    case CUBLAS_COMPUTE_32F_FAST_16F:
    case CUBLAS_COMPUTE_32F_FAST_16BF:
    case CUBLAS_COMPUTE_32F_FAST_TF32:
        return input == CUDA_R_32F && output == CUDA_R_32F;
    default:
        return false;
    }
}

cublasStatus_t product_check_shape(const char *call, const struct product *product) {
    const struct matrix *a = &product->a, *b = &product->b, *c = &product->c, *d = &product->d;
    const struct matrix *matrices[] = {a, b, c, d};
    for (int index = 0; index < 4; index++) {
        const struct matrix *matrix = matrices[index];
        if (matrix->rows < 0 || matrix->columns < 0 || product->batches < 0)
            return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "%s: a size is negative", call);
        if (matrix->leading < 1 || matrix->leading < line_length(matrix))
            return REFUSE(CUBLAS_STATUS_INVALID_VALUE,
                          "%s: the leading dimension of %c is %lld, and must be at least 1 and at least %lld",
                          call, 'A' + index, (long long)matrix->leading, (long long)line_length(matrix));
    }
    if (a->rows != d->rows || b->columns != d->columns || a->columns != b->rows || c->rows != d->rows ||
        c->columns != d->columns)
        return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "%s: the shapes of the matrices do not agree", call);
    if (!types_supported(product))
        return REFUSE(CUBLAS_STATUS_NOT_SUPPORTED,
                      "%s: this combination of data and compute types is not supported", call);
    if (a->type == CUDA_R_16BF && !has_bfloat_and_tf32())
        return REFUSE(CUBLAS_STATUS_NOT_SUPPORTED, "%s: bfloat16 needs compute capability 8.0", call);
    return CUBLAS_STATUS_SUCCESS;
}

/* From the first element to the end of the last batch's last. Doubles cannot overflow, and are exact for
 * any size that an allocation can have. */
static size_t span(const struct matrix *matrix, int64_t batches) {
    double elements = (double)(batches - 1) * (double)matrix->batch_stride +
                      (double)(line_count(matrix) - 1) * (double)matrix->leading +
                      (double)line_length(matrix);
    return matrix->batch_stride < 0 || elements > 0x1p50 ? SIZE_MAX
                                                         : (size_t)elements * element_bytes(matrix->type);
}

/* Batches may interleave, as attention's heads do, without sharing an element. */
static bool batches_overlap(const struct matrix *matrix, int64_t batches) {
    for (int64_t distance = 1; distance < batches; distance++) {
        int64_t offset = distance * matrix->batch_stride;
        int64_t lines = offset / matrix->leading, within = offset % matrix->leading;
        if ((within < line_length(matrix) && lines < line_count(matrix)) ||
            (matrix->leading - within < line_length(matrix) && lines + 1 < line_count(matrix)))
            return true;
    }
    return false;
}

/* Matrices with gaps may interleave too, so for them only a common start is certain to be an overlap. */
static bool surely_overlap(const struct matrix *first, const struct matrix *second) {
    if (first->leading != line_length(first) || second->leading != line_length(second))
        return first->data == second->data;
    return ranges_overlap(first->data, span(first, 1), second->data, span(second, 1));
}

/* The real library would launch regardless, so these errors are sticky. */
static cudaError_t check_memory(const char *call, const struct product *product) {
    bool multiplies = product->alpha != 0 && product->a.columns > 0;
    const struct {
        const char *name;
        const struct matrix *matrix;
        bool used;
    } operands[] = {{"the output", &product->d, true},
                    {"A", &product->a, multiplies},
                    {"B", &product->b, multiplies},
                    {"C", &product->c, product->beta != 0 && product->c.data != product->d.data},
                    {"the bias", &product->bias, product->bias.data != NULL}};
    for (size_t index = 0; index < sizeof operands / sizeof *operands; index++) {
        const struct matrix *matrix = operands[index].matrix;
        const char *name = operands[index].name;
        if (!operands[index].used)
            continue;
        size_t bytes = span(matrix, product->batches);
        const char *reason = simulated_unreachable(product->gpu, matrix->data, bytes);
        if (reason)
            return REFUSE(cudaErrorIllegalAddress, "%s: %s %s", call, name, reason);
        if ((uintptr_t)matrix->data % element_bytes(matrix->type))
            return REFUSE(cudaErrorMisalignedAddress, "%s: %s is not aligned to its type", call, name);
        if (index > 0 && surely_overlap(matrix, &product->d))
            return REFUSE(cudaErrorLaunchFailure, "%s: %s overlaps the output", call, name);
    }
    if (batches_overlap(&product->d, product->batches))
        return REFUSE(cudaErrorLaunchFailure, "%s: the output matrices of the batch overlap", call);
    return cudaSuccess;
}

static enum progress run_product(void *payload) {
    const struct product *product = payload;
    simulated_memory_open(product->gpu);
    if (product->scribbled_bytes)
        memset(product->workspace, POISON_BYTE, product->scribbled_bytes);
    product_compute(product);
    return WORK_DONE;
}

static void issue_product(cudaStream_t stream, void *payload) {
    simulated_enqueue(stream, run_product, payload);
}

static cudaError_t submit(const char *call, cudaStream_t stream, const struct product *product) {
    bool multiplies = product->alpha != 0 && product->a.columns > 0;
    const void *addresses[] = {multiplies ? product->a.data : NULL,
                               multiplies ? product->b.data : NULL,
                               product->beta != 0 ? product->c.data : NULL,
                               product->d.data,
                               product->bias.data,
                               product->scribbled_bytes ? product->workspace : NULL};
    struct product *queued = simulated_allocate(sizeof *queued);
    *queued = *product;
    return simulated_submit(call, stream, (struct task){issue_product, queued, sizeof *queued, NULL},
                            addresses, sizeof addresses / sizeof *addresses);
}

static float read_scale(const struct product *product, const void *scale) {
    return computes_in_half(product->compute) ? half_to_float(*(const uint16_t *)scale)
                                              : *(const float *)scale;
}

/* The guide's conditions on m, n and k each name the size along which a matrix is contiguous. A batch
 * stride counts because it gives the later matrices their pointers. */
static bool suits_tensor_cores(const struct matrix *matrix, int64_t batches) {
    uint64_t counts =
        (uint64_t)(line_length(matrix) | matrix->leading | (batches > 1 ? matrix->batch_stride : 0));
    return (counts * element_bytes(matrix->type) | (uintptr_t)matrix->data) % 16 == 0;
}

/* Legal, but off the tensor cores' fast path. */
static bool is_short_and_unaligned(const struct product *product) {
    int64_t batches = product->batches;
    return product->a.type != CUDA_R_32F &&
           !(suits_tensor_cores(&product->a, batches) && suits_tensor_cores(&product->b, batches) &&
             suits_tensor_cores(&product->c, batches) && suits_tensor_cores(&product->d, batches));
}

cublasStatus_t product_start(const char *call, struct product *product, const void *alpha, const void *beta,
                             cudaStream_t stream) {
    if (!alpha || !beta)
        return REFUSE(CUBLAS_STATUS_INVALID_VALUE, "%s: alpha or beta is NULL", call);
    product->alpha = read_scale(product, alpha);
    product->beta = read_scale(product, beta);
    if (simulated_sticky_error() || simulated_stream_on(call, product->gpu, &stream))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    if (!product->d.rows || !product->d.columns || !product->batches)
        return CUBLAS_STATUS_SUCCESS;
    if (is_short_and_unaligned(product))
        simulated_count(COUNT_UNALIGNED_SHORT_PRODUCTS);
    /* These only permit a format, so a GPU without it computes in f32. */
    if (!has_bfloat_and_tf32() && (product->compute == CUBLAS_COMPUTE_32F_FAST_TF32 ||
                                   product->compute == CUBLAS_COMPUTE_32F_FAST_16BF))
        product->compute = CUBLAS_COMPUTE_32F;
    if (simulated_stick(check_memory(call, product)) || submit(call, stream, product))
        return CUBLAS_STATUS_EXECUTION_FAILED;
    return simulated_sticky_error() ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}
