#include "launch/selftest/reference/reference.h"

pt_status pt_reference_convert(pt_device *device, int64_t count, pt_type from_type, const void *from,
                               pt_type to_type, void *to) {
    for (int64_t i = 0; i < count; i++)
        FLOATS(to)[i] = FLOATS(from)[i];
    return PT_OK;
}

pt_status pt_reference_transpose(pt_device *device, pt_type type, int64_t batches, int64_t rows,
                                 int64_t columns, const void *input, void *output) {
    for (int64_t i = 0; i < batches * rows * columns; i++)
        FLOATS(output)
    [(i / columns / rows * columns + i % columns) * rows + i / columns % rows] = FLOATS(input)[i];
    return PT_OK;
}

static int64_t place_of(pt_section section, int64_t index) {
    int64_t runs = section.width > 0 ? index / section.width : 0;
    return section.first + index + runs * (section.stride - section.width);
}

static uint32_t word_at(pt_random random, int64_t index) {
    return pt_philox(random, (uint64_t)index / 4).word[index % 4];
}

static double unit_at(pt_random random, int64_t index) {
    return ldexp(word_at(random, index) >> 8, -24);
}

static float drawn_at(const pt_fill *fill, int64_t index) {
    int64_t i = place_of(fill->section, index);
    double radius = sqrt(-2 * log(ldexp(word_at(fill->random, i - i % 2) + 1.0, -32)));
    double normal = radius * (i % 2 ? sin : cos)(2 * M_PI * unit_at(fill->random, i - i % 2 + 1));
    return (float)(fill->scale * (fill->distribution == PT_NORMAL    ? normal
                                  : fill->distribution == PT_UNIFORM ? 2 * unit_at(fill->random, i) - 1
                                                                     : 1));
}

static pt_nf4_block draw_block(const pt_fill *fill, int64_t first, int64_t end) {
    pt_nf4_block block = {0};
    for (int64_t i = first; i < end; i++)
        block.scale = fmaxf(block.scale, fabsf(drawn_at(fill, i)));
    for (int i = 0; i < PT_NF4_BLOCK; i++) {
        double scaled = first + i < end ? drawn_at(fill, first + i) / block.scale : 0;
        uint32_t nearest = 0;
        for (uint32_t code = 1; code < PT_NF4_LEVELS; code++)
            nearest =
                fabs(scaled - pt_nf4_level(code)) < fabs(scaled - pt_nf4_level(nearest)) ? code : nearest;
        block.codes[i / 8] |= nearest << 4 * (i % 8);
    }
    return block;
}

pt_status pt_reference_fill(pt_device *device, const pt_fill *fill, int64_t count, void *values) {
    for (int64_t i = 0; i < count; i += fill->quantises ? PT_NF4_BLOCK : 1)
        if (fill->quantises)
            ((pt_nf4_block *)values)[i / PT_NF4_BLOCK] = draw_block(fill, i, pt_min(i + PT_NF4_BLOCK, count));
        else
            ((float *)values)[i] = drawn_at(fill, i);
    return PT_OK;
}

pt_status pt_reference_dequantise(pt_device *device, int64_t count, const pt_nf4_block *blocks, pt_type type,
                                  void *values) {
    for (int64_t i = 0; i < count; i++)
        ((float *)values)[i] = pt_nf4_value(&blocks[i / PT_NF4_BLOCK], (int)(i % PT_NF4_BLOCK));
    return PT_OK;
}

pt_status pt_reference_add(pt_device *device, pt_type type, int64_t count, const void *a, const void *b,
                           void *sum) {
    return pt_reference_add_row(device, type, 1, count, a, b, sum);
}

pt_status pt_reference_add_row(pt_device *device, pt_type type, int64_t rows, int64_t columns,
                               const void *matrix, const float *row, void *sum) {
    for (int64_t i = 0; i < rows * columns; i++)
        FLOATS(sum)[i] = FLOATS(matrix)[i] + row[i % columns];
    return PT_OK;
}

static double activation_at(pt_activation activation, double x) {
    switch (activation) {
    case PT_RELU:
        return fmax(x, 0);
    case PT_SILU:
        return x * pt_reference_sigmoid(x);
    case PT_TANH:
        return tanh(x);
    case PT_SIGMOID:
        return pt_reference_sigmoid(x);
    case PT_GELU:
        return x / 2 * erfc(-x / sqrt(2));
    default:
        return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * pow(x, 3))));
    }
}

pt_status pt_reference_activate(pt_device *device, pt_activation activation, pt_type type, int64_t count,
                                const void *input, void *output) {
    for (int64_t i = 0; i < count; i++)
        FLOATS(output)[i] = (float)activation_at(activation, FLOATS(input)[i]);
    return PT_OK;
}

pt_status pt_reference_activate_backward(pt_device *device, pt_activation activation, pt_type type,
                                         int64_t count, const void *saved, const void *output_gradient,
                                         void *input_gradient) {
    const double nudge = 1e-5;
    for (int64_t i = 0; i < count; i++) {
        double x = FLOATS(saved)[i];
        double slope =
            activation == PT_RELU   ? x > 0
            : activation == PT_TANH ? 1 - x * x
            : activation == PT_SIGMOID
                ? x - x * x
                : (activation_at(activation, x + nudge) - activation_at(activation, x - nudge)) / (2 * nudge);
        FLOATS(input_gradient)[i] = (float)(slope * FLOATS(output_gradient)[i]);
    }
    return PT_OK;
}

pt_status pt_reference_scale(pt_device *device, pt_type type, int64_t count, float factor, const void *input,
                             void *output) {
    for (int64_t i = 0; i < count; i++)
        FLOATS(output)[i] = factor * FLOATS(input)[i];
    return PT_OK;
}

pt_status pt_reference_multiply(pt_device *device, const pt_multiplication *m) {
    for (int64_t i = 0; i < m->count; i++) {
        float a = FLOATS(m->a)[i], b = FLOATS(m->b)[i], factor = a, slope = 1;
        if (m->applies_silu) {
            factor = (float)activation_at(PT_SILU, a);
            pt_reference_activate_backward(device, PT_SILU, PT_F32, 1, &a, &slope, &slope);
        }
        if (!m->gradient) {
            FLOATS(m->product)[i] = factor * b;
            continue;
        }
        if (m->b_gradient)
            FLOATS(m->b_gradient)[i] = FLOATS(m->gradient)[i] * factor;
        if (m->a_gradient)
            FLOATS(m->a_gradient)[i] = FLOATS(m->gradient)[i] * b * slope;
    }
    return PT_OK;
}

pt_status pt_reference_dropout(pt_device *device, const pt_dropout *mask, pt_type type, int64_t count,
                               const void *input, void *output) {
    for (int64_t i = 0; i < count; i++)
        FLOATS(output)
    [i] = unit_at(mask->random, place_of(mask->section, i)) < mask->probability
              ? 0
              : FLOATS(input)[i] / (1 - mask->probability);
    return PT_OK;
}

/* The element of the table that an output's comes from, or -1. */
static int64_t source_of(const pt_lookup *lookup, int64_t element) {
    int64_t token = lookup->tokens[element / lookup->width];
    pt_range held = lookup->slice.count > 0 ? lookup->slice : (pt_range){0, INT32_MAX};
    return token < held.first || token >= held.first + held.count
               ? -1
               : (token - held.first) * lookup->width + element % lookup->width;
}

pt_status pt_reference_embed(pt_device *device, const pt_lookup *lookup, const void *table, void *output) {
    for (int64_t i = 0; i < lookup->count * lookup->width; i++)
        ((float *)output)[i] = source_of(lookup, i) < 0 ? 0 : FLOATS(table)[source_of(lookup, i)];
    return PT_OK;
}

pt_status pt_reference_embed_backward(pt_device *device, const pt_lookup *lookup, const void *output_gradient,
                                      float *table_gradient) {
    for (int64_t i = 0; i < lookup->count * lookup->width; i++)
        if (source_of(lookup, i) >= 0 &&
            !(lookup->has_padding && lookup->tokens[i / lookup->width] == lookup->padding))
            table_gradient[source_of(lookup, i)] += FLOATS(output_gradient)[i];
    return PT_OK;
}
