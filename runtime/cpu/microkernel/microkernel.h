/* Products of floats whose operands are in the cache already, so that nothing is packed. A library's call
 * spends as long on its preparations as on so small a product. Each sum goes through its terms in their
 * order, so its bits depend neither on the product's other sizes nor on the vectors' width. */
#pragma once

#include "runtime/base/basics.h"

/* c (rows, columns) = a (rows, depth) · b (depth, columns). Strides are in floats. */
typedef struct {
    int64_t rows, columns, depth; /* the columns are a multiple of PT_LANES */
    const float *a;
    int64_t a_row, a_term; /* so a transpose costs nothing */
    const float *b;
    int64_t b_row;
    float *c;
    int64_t c_row;
    bool accumulate;
    const float *bias; /* (columns), or NULL */
    bool relu;
} pt_small_product;

typedef void pt_microkernel(const pt_small_product *product);

/* For the instructions that oneDNN uses here; NULL below AVX2. */
pt_microkernel *pt_microkernel_find(void);

pt_microkernel pt_microkernel_avx512, pt_microkernel_avx2;
