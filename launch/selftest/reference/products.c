#include "launch/selftest/reference/reference.h"

static float *element(const void *matrix, pt_strides strides, bool transposed, int64_t rows, int64_t columns,
                      const int64_t at[3]) {
    int64_t stride = strides.row > 0 ? strides.row : transposed ? rows : columns;
    return FLOATS(matrix) + at[0] * strides.batch +
           (transposed ? at[2] * stride + at[1] : at[1] * stride + at[2]);
}

pt_status pt_reference_matmul(pt_device *device, const pt_matmul *p) {
    for (int64_t n = 0; n < pt_max(p->batches, 1); n++)
        for (int64_t i = 0; i < p->rows; i++)
            for (int64_t j = 0; j < p->columns; j++) {
                float *result = element(p->c, p->c_strides, false, p->rows, p->columns, (int64_t[]){n, i, j});
                double sum = p->accumulate ? *result : p->bias ? FLOATS(p->bias)[j] : 0;
                for (int64_t k = 0; k < p->depth; k++)
                    sum += (double)*element(p->a, p->a_strides, p->transpose_a, p->rows, p->depth,
                                            (int64_t[]){n, i, k}) *
                           *element(p->b, p->b_strides, p->transpose_b, p->depth, p->columns,
                                    (int64_t[]){n, k, j});
                *result = (float)(p->relu ? fmax(sum, 0) : sum);
            }
    return PT_OK;
}

pt_status pt_reference_sum_columns(pt_device *device, pt_type type, int64_t rows, int64_t columns,
                                   int64_t stride, const void *matrix, pt_gradient sums) {
    for (int64_t j = 0; j < columns; j++) {
        double sum = 0;
        for (int64_t i = 0; i < rows; i++)
            sum += FLOATS(matrix)[i * stride + j];
        pt_reference_store(sums, j, sum);
    }
    return PT_OK;
}

pt_status pt_reference_copy_rows(pt_device *device, const pt_row_copy *c) {
    for (int64_t n = 0; n < c->batches; n++)
        for (int64_t i = 0; i < c->rows; i++)
            for (int64_t j = 0; j < c->columns; j++)
                *element(c->to, c->to_strides, false, 0, 0, (int64_t[]){n, i, j}) =
                    *element(c->from, c->from_strides, false, 0, 0, (int64_t[]){n, i, j});
    return PT_OK;
}
