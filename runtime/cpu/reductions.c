#include "runtime/cpu/lanes.h"
#include "runtime/cpu/tiles.h"

typedef struct {
    pt_type type;
    int64_t rows, stride;
    const void *matrix;
    pt_gradient sums;
    const pt_layer_norm *norm; /* whose normalised input is a factor of each element, or NULL */
} columns_job;

enum { ROW_TILE = 128 };

PT_INLINE void add_matrix_row(const columns_job *job, int64_t row, pt_range columns, float *restrict sums) {
    float buffers[2][PT_TILE];
    pt_range elements = {row * job->stride + columns.first, columns.count};
    const float *values = pt_cpu_read(job->type, job->matrix, elements, buffers[0]);
    if (!job->norm) {
        for (int64_t j = 0; j < columns.count; j++)
            sums[j] += values[j];
        return;
    }
    const float *input = pt_cpu_read(job->type, job->norm->input, elements, buffers[1]);
    pt_row_statistics statistics = job->norm->statistics[row];
    for (int64_t j = 0; j < columns.count; j++)
        sums[j] += values[j] * ((input[j] - statistics.mean) * statistics.inverse_deviation);
}

/* Eight rows for each pass over the sums. Returns how many it has added. */
PT_INLINE int64_t add_float_rows(const columns_job *job, pt_range rows, pt_range columns,
                                 float *restrict sums) {
    enum { TOGETHER = 8 };
    int64_t done = 0;
    for (; done + TOGETHER <= rows.count && job->type == PT_F32 && !job->norm; done += TOGETHER) {
        const float *values = (const float *)job->matrix + (rows.first + done) * job->stride + columns.first;
#pragma omp simd
        for (int64_t j = 0; j < columns.count; j++) {
            float sum = sums[j];
            PT_UNROLL
            for (int row = 0; row < TOGETHER; row++)
                sum += values[row * job->stride + j];
            sums[j] = sum;
        }
    }
    return done;
}

/* Rows are summed a tile at a time, which keeps the rounding error small for a tall matrix. */
PT_VECTORISED static void columns_work(const void *job, pt_range range, int part) {
    columns_job sum = *(const columns_job *)job;
    PT_FOR_TILES (columns, range) {
        float *totals = sum.sums.data + columns.first, tile[PT_TILE];
        for (int64_t j = 0; j < columns.count && !sum.sums.accumulate; j++)
            totals[j] = 0.0F;
        for (int64_t top = 0; top < sum.rows; top += ROW_TILE) {
            for (int64_t j = 0; j < columns.count; j++)
                tile[j] = 0.0F;
            pt_range rows = {top, pt_min(ROW_TILE, sum.rows - top)};
            for (int64_t row = top + add_float_rows(&sum, rows, columns, tile); row < top + rows.count; row++)
                add_matrix_row(&sum, row, columns, tile);
            for (int64_t j = 0; j < columns.count; j++)
                totals[j] += tile[j];
        }
    }
}

static int64_t column_grain(int64_t rows) {
    return pt_round_up(pt_cpu_row_grain(rows), PT_LANES);
}

pt_status pt_cpu_sum_columns(pt_device *device, pt_type type, int64_t rows, int64_t columns, int64_t stride,
                             const void *matrix, pt_gradient sums) {
    pt_cpu_parallel(device, columns, column_grain(rows), columns_work,
                    &(columns_job){type, rows, stride, matrix, sums});
    return PT_OK;
}

pt_status pt_cpu_sum_normalised(pt_device *device, const pt_layer_norm *norm) {
    pt_cpu_parallel(device, norm->width, column_grain(norm->rows), columns_work,
                    &(columns_job){norm->type, norm->rows, norm->width, norm->output_gradient,
                                   norm->weight_gradient, norm});
    return PT_OK;
}

typedef struct {
    pt_type type;
    int64_t rows, columns;
    const void *a, *b;
    double *sums;
} products_job;

PT_VECTORISED static void products_work(const void *job, pt_range range, int part) {
    products_job sum = *(const products_job *)job;
    float buffers[2][PT_TILE];
    PT_FOR_TILES (columns, range) {
        double *restrict plain = sum.sums + columns.first, *restrict products = plain + sum.columns;
        for (int64_t j = 0; j < columns.count; j++)
            plain[j] = products[j] = 0.0;
        for (int64_t row = 0; row < sum.rows; row++) {
            pt_range elements = {row * sum.columns + columns.first, columns.count};
            const float *a = pt_cpu_read(sum.type, sum.a, elements, buffers[0]);
            const float *b = sum.b == sum.a ? a : pt_cpu_read(sum.type, sum.b, elements, buffers[1]);
            for (int64_t j = 0; j < columns.count; j++) {
                plain[j] += a[j];
                products[j] += (double)a[j] * b[j];
            }
        }
    }
}

pt_status pt_cpu_sum_products(pt_device *device, pt_type type, int64_t rows, int64_t columns, const void *a,
                              const void *b, double *sums) {
    pt_cpu_parallel(device, columns, column_grain(rows), products_work,
                    &(products_job){type, rows, columns, a, b, sums});
    return PT_OK;
}

typedef struct {
    const float *values;
    double *partial_sums;
} squares_job;

PT_VECTORISED static void squares_work(const void *job, pt_range range, int part) {
    const squares_job *squares = job;
    const float *values = squares->values + range.first;
    double lanes[PT_LANES] = {0};
    PT_FOR_LANES(range.count, i, lane, lanes[lane] += (double)values[i] * values[i]);
    squares->partial_sums[part] = pt_lanes_total(lanes);
}

pt_status pt_cpu_sum_squares(pt_device *device, int64_t count, const float *values, bool accumulate,
                             double *sum) {
    double partial_sums[PT_CPU_MAX_THREADS];
    int parts =
        pt_cpu_parallel(device, count, PT_CPU_GRAIN, squares_work, &(squares_job){values, partial_sums});
    *sum = accumulate ? *sum : 0.0;
    for (int part = 0; part < parts; part++)
        *sum += partial_sums[part];
    return PT_OK;
}
