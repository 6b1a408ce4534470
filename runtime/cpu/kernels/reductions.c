#include "runtime/cpu/lanes.h"
#include "runtime/cpu/tiles.h"
#include "runtime/cpu/vector_math.h"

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

/* A narrow matrix, such as an image's pixels, has too few columns to share out, so threads take bands of its
 * rows. The bands depend on its size alone, and so do the bits. */
enum { NARROW = 256, FEWEST_BAND_ROWS = 1024, MOST_BANDS = 64 };

typedef struct {
    columns_job whole; /* whose sums have a row for each band */
    int64_t columns, bands;
} bands_job;

static void bands_work(const void *context, pt_range bands, int part) {
    const bands_job *job = context;
    for (int64_t index = bands.first; index < bands.first + bands.count; index++) {
        columns_job band = job->whole;
        pt_range rows = pt_range_piece(band.rows, job->bands, index);
        band.rows = rows.count;
        band.matrix = pt_element(band.type, band.matrix, rows.first * band.stride);
        band.sums.data += index * job->columns;
        columns_work(&band, (pt_range){0, job->columns}, part);
    }
}

pt_status pt_cpu_sum_columns(pt_device *device, pt_type type, int64_t rows, int64_t columns, int64_t stride,
                             const void *matrix, pt_gradient sums) {
    _Alignas(64) float of_bands[MOST_BANDS * NARROW];
    columns_job job = {type, rows, stride, matrix, sums};
    int64_t bands = pt_min(rows / FEWEST_BAND_ROWS, MOST_BANDS);
    if (columns <= NARROW && bands > 1) {
        pt_cpu_parallel(device, bands, 1, bands_work,
                        &(bands_job){{type, rows, stride, matrix, {of_bands}}, columns, bands});
        job = (columns_job){PT_F32, bands, columns, of_bands, sums};
    }
    pt_cpu_parallel(device, columns, column_grain(job.rows), columns_work, &job);
    return PT_OK;
}

pt_status pt_cpu_sum_normalised(pt_device *device, const pt_layer_norm *norm) {
    if (norm->weight_gradient.data)
        pt_cpu_parallel(device, norm->width, column_grain(norm->rows), columns_work,
                        &(columns_job){norm->type, norm->rows, norm->width, norm->output_gradient,
                                       norm->weight_gradient, norm});
    return norm->bias_gradient.data
               ? pt_cpu_sum_columns(device, norm->type, norm->rows, norm->width, norm->width,
                                    norm->output_gradient, norm->bias_gradient)
               : PT_OK;
}

/* Writes the gradient as it goes back through the ReLU, and returns it. */
PT_INLINE const float *undo_relu(const pt_channel_sums *sum, pt_range elements, const float *gradient,
                                 float *room) {
    float buffer[PT_TILE], *result = pt_cpu_result_tile(sum->type, sum->relu_gradient, elements, room);
    const float *output = pt_cpu_read(sum->type, sum->relu_output, elements, buffer);
#pragma omp simd
    for (int64_t j = 0; j < elements.count; j++)
        result[j] = pt_activate_backward(PT_RELU, output[j], gradient[j]);
    pt_cpu_commit(sum->type, sum->relu_gradient, elements, result);
    return result;
}

PT_VECTORISED static void channels_work(const void *job, pt_range range, int part) {
    pt_channel_sums sum = *(const pt_channel_sums *)job;
    float buffers[2][PT_TILE];
    PT_FOR_TILES (channels, range) {
        double *restrict plain = sum.sums + channels.first, *restrict products = plain + sum.channels;
        for (int64_t j = 0; j < channels.count; j++)
            plain[j] = products[j] = 0.0;
        for (int64_t row = 0; row < sum.rows; row++) {
            pt_range elements = {row * sum.channels + channels.first, channels.count};
            const float *input = pt_cpu_read(sum.type, sum.input, elements, buffers[0]);
            const float *terms =
                sum.gradient ? pt_cpu_read(sum.type, sum.gradient, elements, buffers[1]) : input;
            if (sum.relu_output)
                terms = undo_relu(&sum, elements, terms, buffers[1]);
            for (int64_t j = 0; j < channels.count; j++) {
                plain[j] += terms[j];
                products[j] += (double)terms[j] * input[j];
            }
        }
    }
}

pt_status pt_cpu_sum_channels(pt_device *device, const pt_channel_sums *sums) {
    pt_cpu_parallel(device, sums->channels, column_grain(sums->rows), channels_work, sums);
    return PT_OK;
}
