#include "runtime/cpu/internal.h"
#include "runtime/cpu/lanes.h"

typedef struct {
    int64_t rows, columns;
    const float *matrix;
    bool accumulate;
    float *sums;
} columns_job;

enum { COLUMN_TILE = 1024, ROW_TILE = 128 };

/* Rows are summed a tile at a time, which keeps the rounding error small for a tall matrix. */
PT_VECTORISED static void columns_work(const void *job, pt_range range, int part) {
    columns_job sum = *(const columns_job *)job;
    for (int64_t column = range.first, end = column + range.count; column < end; column += COLUMN_TILE) {
        int64_t width = pt_min(COLUMN_TILE, end - column);
        float *totals = sum.sums + column;
        for (int64_t j = 0; j < width && !sum.accumulate; j++)
            totals[j] = 0.0F;
        for (int64_t top = 0; top < sum.rows; top += ROW_TILE) {
            float tile[COLUMN_TILE];
            for (int64_t j = 0; j < width; j++)
                tile[j] = 0.0F;
            for (int64_t row = top; row < pt_min(top + ROW_TILE, sum.rows); row++)
                for (int64_t j = 0; j < width; j++)
                    tile[j] += sum.matrix[row * sum.columns + column + j];
            for (int64_t j = 0; j < width; j++)
                totals[j] += tile[j];
        }
    }
}

pt_status pt_cpu_sum_columns(pt_device *device, int64_t rows, int64_t columns, const float *matrix,
                             bool accumulate, float *sums) {
    int64_t grain = pt_round_up(pt_divide_up(PT_CPU_GRAIN, pt_max(rows, 1)), PT_LANES);
    pt_cpu_parallel(device, columns, grain, columns_work,
                    &(columns_job){rows, columns, matrix, accumulate, sums});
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
