/* The microkernel at one vector width. Its includer defines MICROKERNEL, the function's name; TARGET, its
 * instructions; `vector` and the five operations on it; and MOST_VECTORS, of a row of sums. */
#pragma once

#include "runtime/cpu/microkernel/microkernel.h"

#include <math.h>

enum { WIDTH = sizeof(vector) / sizeof(float), MOST_ROWS = 6 };

/* Both counts are constants, so the sums stay in registers. */
TARGET PT_INLINE void multiply_tile(const pt_small_product *product, int64_t top, int64_t left, int rows,
                                    int vectors) {
    const int64_t a_row = product->a_row, a_term = product->a_term, b_row = product->b_row,
                  c_row = product->c_row;
    const float *a = product->a + top * a_row, *b = product->b + left;
    vector sums[MOST_ROWS][MOST_VECTORS];
    PT_UNROLL
    for (int64_t i = 0; i < vectors; i++) {
        vector bias = product->bias ? LOAD(product->bias + left + i * WIDTH) : BROADCAST(0);
        PT_UNROLL
        for (int row = 0; row < rows; row++)
            sums[row][i] = bias;
    }
    for (int64_t terms = product->depth; terms > 0; terms--, a += a_term, b += b_row) {
        vector columns[MOST_VECTORS];
        PT_UNROLL
        for (int64_t i = 0; i < vectors; i++)
            columns[i] = LOAD(b + i * WIDTH);
        PT_UNROLL
        for (int row = 0; row < rows; row++) {
            vector factor = BROADCAST(a[row * a_row]);
            PT_UNROLL
            for (int i = 0; i < vectors; i++)
                sums[row][i] = MULTIPLY_ADD(factor, columns[i], sums[row][i]);
        }
    }
    float *c = product->c + top * c_row + left;
    const bool accumulate = product->accumulate;
    const vector least = BROADCAST(product->relu ? 0 : -INFINITY);
    PT_UNROLL
    for (int row = 0; row < rows; row++, c += c_row) {
        PT_UNROLL
        for (int64_t i = 0; i < vectors; i++) {
            if (accumulate)
                sums[row][i] += LOAD(c + i * WIDTH);
            STORE(c + i * WIDTH, MAXIMUM(least, sums[row][i])); /* in this order, a NaN stays */
        }
    }
}

/* Rows are left over in fours where they can be, since fewer don't hide a multiply-add's latency. */
TARGET PT_INLINE void multiply_columns(const pt_small_product *product, int64_t left, int vectors) {
    int64_t top = 0, rows = product->rows;
    for (; rows - top >= MOST_ROWS && rows - top != 8; top += MOST_ROWS)
        multiply_tile(product, top, left, MOST_ROWS, vectors);
    for (; rows - top >= 4; top += 4)
        multiply_tile(product, top, left, 4, vectors);
    for (; top < rows; top++)
        multiply_tile(product, top, left, 1, vectors);
}

TARGET void MICROKERNEL(const pt_small_product *product) {
    const int64_t columns = product->columns, most = (int64_t)MOST_VECTORS * WIDTH, pair = (int64_t)2 * WIDTH;
    int64_t left = 0;
    for (; left + most <= columns; left += most)
        multiply_columns(product, left, MOST_VECTORS);
    for (; MOST_VECTORS > 2 && left + pair <= columns; left += pair)
        multiply_columns(product, left, 2);
    if (left < columns)
        multiply_columns(product, left, 1);
}
