/* The reference loops. Both inputs are copied into panels of floats, so that one tile loop serves every type
 * and transposition. Each sum runs in the order of k, so the bits are the same on every processor. */
#include "cublas/product.h"
#include "device/short_floats.h"

#include <stdlib.h>

enum { TILE_ROWS = 16, TILE_COLUMNS = 4, LANES = 4, SPLIT_DEPTH = 64, HALF_SLICE = 16 };

typedef float lanes __attribute__((vector_size(LANES * sizeof(float))));

union tile {
    lanes vectors[TILE_COLUMNS][TILE_ROWS / LANES];
    float values[TILE_COLUMNS][TILE_ROWS];
};

static int64_t smaller(int64_t first, int64_t second) {
    return first < second ? first : second;
}

static int64_t place(const struct matrix *matrix, int64_t batch, int64_t row, int64_t column) {
    return batch * matrix->batch_stride +
           (matrix->by_rows ? column + row * matrix->leading : row + column * matrix->leading);
}

static inline float load(const struct matrix *matrix, int64_t batch, int64_t row, int64_t column) {
    int64_t index = place(matrix, batch, row, column);
    if (matrix->type == CUDA_R_32F)
        return ((const float *)matrix->data)[index];
    uint16_t bits = ((const uint16_t *)matrix->data)[index];
    return matrix->type == CUDA_R_16F ? half_to_float(bits) : bfloat_to_float(bits);
}

static void store(const struct matrix *matrix, int64_t batch, int64_t row, int64_t column, float value) {
    int64_t index = place(matrix, batch, row, column);
    if (matrix->type == CUDA_R_32F)
        ((float *)matrix->data)[index] = value;
    else
        ((uint16_t *)matrix->data)[index] =
            matrix->type == CUDA_R_16F ? float_to_half(value) : float_to_bfloat(value);
}

static float narrow(cudaDataType type, float value) {
    return type == CUDA_R_16F ? half_to_float(float_to_half(value)) : round_fraction(value, 7);
}

static float round_input(cublasComputeType_t compute, float value) {
    if (compute == CUBLAS_COMPUTE_32F_FAST_TF32)
        return round_fraction(value, 10);
    if (compute == CUBLAS_COMPUTE_32F_FAST_16F || compute == CUBLAS_COMPUTE_32F_FAST_16BF)
        return narrow(compute == CUBLAS_COMPUTE_32F_FAST_16F ? CUDA_R_16F : CUDA_R_16BF, value);
    return value;
}

/* [panel][depth][width], where a panel is `width` rows of the matrix. Rows past its end are zero. */
static float *pack(struct matrix matrix, cublasComputeType_t compute, int64_t batch, int64_t depth,
                   int width) {
    int64_t panels = (matrix.rows + width - 1) / width;
    float *packed = simulated_allocate((size_t)(panels * depth * width) * sizeof *packed);
    for (int64_t first = 0; first < matrix.rows; first += width) {
        int64_t rows = smaller(width, matrix.rows - first);
        for (int64_t step = 0; step < depth; step++)
            for (int64_t row = 0; row < rows; row++)
                packed[first * depth + step * width + row] =
                    round_input(compute, load(&matrix, batch, first + row, step));
    }
    return packed;
}

/* Sanitizers would make this many times slower, and it touches only the panels. Half a tile at a time, since
 * that is what fits the baseline's sixteen vector registers. */
__attribute__((no_sanitize("address", "undefined"), noinline)) static void
multiply_tile(union tile *tile, const float *a, const float *b, int64_t from, int64_t to) {
    for (int part = 0; part < TILE_ROWS / LANES; part += 2) {
        lanes sums[TILE_COLUMNS][2] = {{{0}}};
        for (int64_t step = from; step < to; step++) {
            const lanes *rows = (const lanes *)(const void *)(a + step * TILE_ROWS) + part;
            for (int column = 0; column < TILE_COLUMNS; column++) {
                sums[column][0] += rows[0] * b[step * TILE_COLUMNS + column];
                sums[column][1] += rows[1] * b[step * TILE_COLUMNS + column];
            }
        }
        for (int column = 0; column < TILE_COLUMNS; column++) {
            tile->vectors[column][part] = sums[column][0];
            tile->vectors[column][part + 1] = sums[column][1];
        }
    }
}

/* Where the caller allows it, k is cut into slices whose sums are added in the 16-bit output type. */
static void sum_tile(const struct product *product, union tile *tile, const float *a, const float *b,
                     int64_t depth) {
    cudaDataType type = product->d.type;
    bool splits = product->narrow_reduction && type != CUDA_R_32F && depth >= SPLIT_DEPTH;
    if (!splits && !computes_in_half(product->compute)) {
        multiply_tile(tile, a, b, 0, depth);
        return;
    }
    int64_t slice = computes_in_half(product->compute) ? HALF_SLICE : (depth + 1) / 2;
    *tile = (union tile){.values = {{0}}};
    for (int64_t from = 0; from < depth; from += slice) {
        union tile part;
        multiply_tile(&part, a, b, from, smaller(from + slice, depth));
        for (int column = 0; column < TILE_COLUMNS; column++)
            for (int row = 0; row < TILE_ROWS; row++)
                tile->values[column][row] =
                    narrow(type, tile->values[column][row] + narrow(type, part.values[column][row]));
    }
}

static float activate(enum activation activation, float value) {
    if (activation == ACTIVATION_RELU)
        return fmaxf(value, 0); /* 0 for NaN: the header promises only max(x, 0) */
    if (activation == ACTIVATION_GELU)
        return 0.5F * value * (1 + tanhf(0.7978845608F * (value + 0.044715F * value * value * value)));
    return value;
}

static void finish_tile(const struct product *product, const union tile *tile, int64_t batch,
                        int64_t first_row, int64_t first_column) {
    int64_t end_row = smaller(first_row + TILE_ROWS, product->d.rows);
    int64_t end_column = smaller(first_column + TILE_COLUMNS, product->d.columns);
    for (int64_t column = first_column; column < end_column; column++) {
        for (int64_t row = first_row; row < end_row; row++) {
            float value = product->alpha * tile->values[column - first_column][row - first_row];
            if (product->beta != 0)
                value += product->beta * load(&product->c, batch, row, column);
            if (product->bias.data)
                value += load(&product->bias, batch, row, 0);
            store(&product->d, batch, row, column, activate(product->activation, value));
        }
    }
}

void product_compute(const struct product *product) {
    int64_t depth = product->alpha == 0 ? 0 : product->a.columns;
    for (int64_t batch = 0; batch < product->batches; batch++) {
        float *a = pack(product->a, product->compute, batch, depth, TILE_ROWS);
        float *b =
            pack(apply_operation(product->b, CUBLAS_OP_T), product->compute, batch, depth, TILE_COLUMNS);
        for (int64_t row = 0; row < product->d.rows; row += TILE_ROWS) {
            for (int64_t column = 0; column < product->d.columns; column += TILE_COLUMNS) {
                union tile tile;
                sum_tile(product, &tile, a + row * depth, b + column * depth, depth);
                finish_tile(product, &tile, batch, row, column);
            }
        }
        free(a);
        free(b);
    }
}
