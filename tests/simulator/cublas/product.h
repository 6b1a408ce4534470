/* D = activation(alpha * A * B + beta * C + bias): the one computation behind cuBLAS and cuBLASLt. */
#ifndef SIMULATED_PRODUCT_H
#define SIMULATED_PRODUCT_H

#include "device/process.h"

#include <cublas_v2.h>

/* Element (row, column) of a batch's matrix lies at row + column * leading, or with the two swapped when
 * `by_rows`. Transposing is thus a change of description only. */
struct matrix {
    const void *data;
    cudaDataType type;
    int64_t rows, columns, leading, batch_stride;
    bool by_rows;
};

enum activation { ACTIVATION_NONE, ACTIVATION_RELU, ACTIVATION_GELU };

struct product {
    int gpu;
    struct matrix a, b, c, d; /* a and b as multiplied, after any transposition */
    struct matrix bias;       /* one column; absent without data */
    int64_t batches;
    float alpha, beta;
    cublasComputeType_t compute;
    enum activation activation;
    bool narrow_reduction; /* whether partial sums may be added in D's type */
    void *workspace;
    size_t scribbled_bytes; /* of the workspace, so that whatever else was kept there is lost */
};

static inline size_t element_bytes(cudaDataType type) {
    return type == CUDA_R_32F ? 4 : 2;
}

static inline struct matrix apply_operation(struct matrix matrix, cublasOperation_t operation) {
    if (operation != CUBLAS_OP_N) {
        int64_t rows = matrix.rows;
        matrix.rows = matrix.columns;
        matrix.columns = rows;
        matrix.by_rows = !matrix.by_rows;
    }
    return matrix;
}

static inline bool computes_in_half(cublasComputeType_t compute) {
    return compute == CUBLAS_COMPUTE_16F || compute == CUBLAS_COMPUTE_16F_PEDANTIC;
}

/* Checks everything but the pointers: sizes, leading dimensions and the combination of types. */
cublasStatus_t product_check_shape(const char *call, const struct product *product);
/* Reads alpha and beta, checks the pointers and queues the product. */
cublasStatus_t product_start(const char *call, struct product *product, const void *alpha, const void *beta,
                             cudaStream_t stream);
/* On the host, with the GPU's memory open. */
void product_compute(const struct product *product);

#endif
