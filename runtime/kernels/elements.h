/* Kernels that treat each element by itself, or only move it. */
#pragma once

#include "runtime/base/math/philox.h"
#include "runtime/base/shape.h"

typedef struct pt_device pt_device;

/* What a kernel with a forward and both halves of backward is asked for. */
typedef enum { PT_PASS_FORWARD, PT_PASS_BACKWARD_DATA, PT_PASS_BACKWARD_WEIGHTS } pt_kernel_task;

/* Where a parameter's gradient goes. */
typedef struct {
    float *data; /* NULL if none is wanted */
    bool accumulate;
} pt_gradient;

typedef enum { PT_UNIFORM, PT_NORMAL, PT_CONSTANT } pt_distribution;

typedef struct {
    pt_distribution distribution;
    float scale; /* the bound either side of 0, the standard deviation, or the value */
    pt_random random;
    pt_type type; /* of the values */
} pt_fill;

typedef enum { PT_RELU, PT_SILU, PT_TANH, PT_SIGMOID, PT_GELU, PT_GELU_TANH } pt_activation;

PT_INLINE bool pt_activation_saves_output(pt_activation activation) {
    return activation == PT_RELU || activation == PT_TANH || activation == PT_SIGMOID;
}

/* a · b, or SiLU(a) · b as in a gated feed-forward layer. With the product's gradient, it finds those of the
 * operands instead, either of which may be NULL. */
typedef struct {
    pt_type type;
    int64_t count;
    bool applies_silu;
    const void *a, *b;
    void *product;
    const void *gradient;
    void *a_gradient, *b_gradient;
} pt_multiplication;

/* Element i is dropped by word `first + i` of the sequence, so backward draws forward's mask again. */
typedef struct {
    pt_random random;
    int64_t first;
    float probability;
} pt_dropout;

PT_INLINE float pt_dropout_scale(float probability) {
    return probability < 1.0F ? 1.0F / (1.0F - probability) : 0.0F;
}

typedef struct {
    pt_type type;
    int64_t count, width;
    const int64_t *tokens; /* (count), each a row of the table */
    bool has_padding;      /* a token whose row gets no gradient */
    int64_t padding;
} pt_lookup;

PT_INLINE bool pt_lookup_is_padding(const pt_lookup *lookup, int64_t place) {
    return lookup->has_padding && lookup->tokens[place] == lookup->padding;
}

/* Rounds to the nearest, and ties to even. */
typedef pt_status pt_convert_kernel(pt_device *device, int64_t count, pt_type from_type, const void *from,
                                    pt_type to_type, void *to);
/* (batches, rows, columns) to (batches, columns, rows), and not in place. */
typedef pt_status pt_transpose_kernel(pt_device *device, pt_type type, int64_t batches, int64_t rows,
                                      int64_t columns, const void *input, void *output);
typedef pt_status pt_fill_kernel(pt_device *device, const pt_fill *fill, int64_t count, void *values);

typedef pt_status pt_add_kernel(pt_device *device, pt_type type, int64_t count, const void *a, const void *b,
                                void *sum);
typedef pt_status pt_add_row_kernel(pt_device *device, pt_type type, int64_t rows, int64_t columns,
                                    const void *matrix, const float *row, void *sum);
typedef pt_status pt_scale_kernel(pt_device *device, pt_type type, int64_t count, float factor,
                                  const void *input, void *output);
typedef pt_status pt_multiply_kernel(pt_device *device, const pt_multiplication *multiplication);
typedef pt_status pt_activate_kernel(pt_device *device, pt_activation activation, pt_type type, int64_t count,
                                     const void *input, void *output);
/* `saved` is forward's output where pt_activation_saves_output says so, and its input otherwise. */
typedef pt_status pt_activate_backward_kernel(pt_device *device, pt_activation activation, pt_type type,
                                              int64_t count, const void *saved, const void *output_gradient,
                                              void *input_gradient);
typedef pt_status pt_dropout_kernel(pt_device *device, const pt_dropout *dropout, pt_type type, int64_t count,
                                    const void *input, void *output);

typedef pt_status pt_embed_kernel(pt_device *device, const pt_lookup *lookup, const void *table,
                                  void *output);
/* Adds to the table's gradient, in the tokens' order. */
typedef pt_status pt_embed_backward_kernel(pt_device *device, const pt_lookup *lookup,
                                           const void *output_gradient, float *table_gradient);
