/* Matrix products, and the kernels that stand between them. */
#pragma once

#include "runtime/kernels/elements.h"

/* Tensor cores want the rows of 16-bit matrices a multiple of this many elements apart. */
enum { PT_ROW_ALIGNMENT = 8 };

/* In elements. */
typedef struct {
    int64_t row; /* 0: the rows, as stored, follow without a gap */
    int64_t batch;
} pt_strides;

/* c (rows, columns) = a (rows, depth) · b (depth, columns), each as stored or as its transpose. */
typedef struct {
    int64_t rows, columns, depth;
    const void *a, *b;
    void *c;
    bool transpose_a, transpose_b;
    bool accumulate;   /* add to c; not together with the two below */
    const void *bias;  /* (columns) added to each row, or NULL */
    bool relu;         /* applied last; this and a bias need a depth above 0, and no batches */
    bool may_drop_nan; /* the ReLU may make 0 of it, as cuBLASLt's does */
    pt_type type;      /* of a, b and the bias */
    pt_type c_type;    /* the same, or PT_F32 without a bias */
    int64_t batches;   /* 0 means 1 */
    pt_strides a_strides, b_strides, c_strides;
} pt_matmul;

/* The same product with no zero that stands for a default. */
PT_INLINE pt_matmul pt_matmul_spelled_out(const pt_matmul *product) {
    pt_matmul whole = *product;
    whole.batches = pt_max(whole.batches, 1);
    whole.a_strides.row = pt_max(whole.a_strides.row, whole.transpose_a ? whole.rows : whole.depth);
    whole.b_strides.row = pt_max(whole.b_strides.row, whole.transpose_b ? whole.depth : whole.columns);
    whole.c_strides.row = pt_max(whole.c_strides.row, whole.columns);
    return whole;
}

/* What a library's plan depends on, so that one plan serves every call with the same key. */
typedef struct {
    int64_t numbers[16];
} pt_plan_key;

PT_INLINE pt_plan_key pt_matmul_key(const pt_matmul *product) {
    pt_plan_key key = {{product->rows, product->columns, product->depth, product->transpose_a,
                        product->transpose_b, product->accumulate, product->bias != NULL, product->relu,
                        product->type, product->c_type, product->a_strides.row, product->b_strides.row,
                        product->c_strides.row}};
    return key;
}

/* (batches, rows, columns) from one matrix to another, whose strides have no defaults. */
typedef struct {
    int64_t batches, rows, columns;
    pt_type from_type, to_type;
    const void *from;
    void *to;
    pt_strides from_strides, to_strides;
} pt_row_copy;

typedef pt_status pt_matmul_kernel(pt_device *device, const pt_matmul *product);
typedef pt_status pt_sum_columns_kernel(pt_device *device, pt_type type, int64_t rows, int64_t columns,
                                        int64_t stride, const void *matrix, pt_gradient sums);
typedef pt_status pt_copy_rows_kernel(pt_device *device, const pt_row_copy *copy);
