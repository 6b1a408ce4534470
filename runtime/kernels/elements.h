/* Kernels that treat each element by itself, or only move it. */
#pragma once

#include "runtime/base/math/nf4.h"
#include "runtime/base/math/philox.h"
#include "runtime/base/shape.h"
#include "runtime/kernels/step_scalars.h"

typedef struct pt_device pt_device;

/* What a kernel with a forward and both halves of backward is asked for. */
typedef enum { PT_PASS_FORWARD, PT_PASS_BACKWARD_DATA, PT_PASS_BACKWARD_WEIGHTS } pt_kernel_task;

/* Where a parameter's gradient goes. */
typedef struct {
    float *data; /* NULL if none is wanted */
    bool accumulate;
} pt_gradient;

/* Where some elements lie in a whole tensor: in runs of `width` that start `stride` apart, or without a
 * width, in one run. */
typedef struct {
    int64_t first, width, stride;
} pt_section;

PT_INLINE int64_t pt_section_place(pt_section section, int64_t index) {
    return section.first +
           (section.width > 0 ? index / section.width * section.stride + index % section.width : index);
}

typedef enum { PT_UNIFORM, PT_NORMAL, PT_CONSTANT } pt_distribution;

typedef struct {
    pt_distribution distribution;
    float scale; /* the bound either side of 0, the standard deviation, or the value */
    pt_random random;
    pt_type type; /* of the values */
    pt_section section;
    bool quantises; /* it writes pt_nf4_blocks instead, and no run ends within one but the last */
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

/* An element is dropped by the word at its place in the sequence, so backward draws forward's mask again. */
typedef struct {
    pt_random random;
    pt_section section;
    float probability;
    const pt_step_scalars *scalars; /* a back end's own, while it captures */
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
    pt_range slice; /* with a count, the table has only these tokens' rows, and others give zeros */
} pt_lookup;

/* In the table, or -1. */
PT_INLINE int64_t pt_lookup_row(const pt_lookup *lookup, int64_t place) {
    int64_t row = lookup->tokens[place] - lookup->slice.first;
    return row >= 0 && (row < lookup->slice.count || lookup->slice.count == 0) ? row : -1;
}

PT_INLINE int64_t pt_lookup_trained_row(const pt_lookup *lookup, int64_t place) {
    return lookup->has_padding && lookup->tokens[place] == lookup->padding ? -1
                                                                           : pt_lookup_row(lookup, place);
}

/* Rounds to the nearest, and ties to even. */
typedef pt_status pt_convert_kernel(pt_device *device, int64_t count, pt_type from_type, const void *from,
                                    pt_type to_type, void *to);
/* (batches, rows, columns) to (batches, columns, rows), and not in place. */
typedef pt_status pt_transpose_kernel(pt_device *device, pt_type type, int64_t batches, int64_t rows,
                                      int64_t columns, const void *input, void *output);
typedef pt_status pt_fill_kernel(pt_device *device, const pt_fill *fill, int64_t count, void *values);
/* `count` is of whole blocks. */
typedef pt_status pt_dequantise_kernel(pt_device *device, int64_t count, const pt_nf4_block *blocks,
                                       pt_type type, void *values);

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
