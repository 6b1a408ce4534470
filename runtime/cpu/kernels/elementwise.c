#include "runtime/cpu/tiles.h"
#include "runtime/cpu/vector_math.h"

typedef struct {
    pt_activation activation;
    pt_type type;
    const void *input;    /* or the saved value, going backward */
    const void *gradient; /* NULL going forward */
    void *output;
} activation_job;

PT_INLINE void activation_loop(pt_activation activation, const activation_job *job, pt_range range) {
    float buffers[2][PT_TILE];
    PT_FOR_TILES (tile, range) {
        const float *input = pt_cpu_read(job->type, job->input, tile, buffers[0]);
        float *output = pt_cpu_result_tile(job->type, job->output, tile, buffers[0]);
        if (job->gradient) {
            const float *gradient = pt_cpu_read(job->type, job->gradient, tile, buffers[1]);
#pragma omp simd
            for (int64_t i = 0; i < tile.count; i++)
                output[i] = pt_activate_backward(activation, input[i], gradient[i]);
        } else {
#pragma omp simd
            for (int64_t i = 0; i < tile.count; i++)
                output[i] = pt_activate(activation, input[i]);
        }
        pt_cpu_commit(job->type, job->output, tile, output);
    }
}

/* Each case names its activation, so that its loop holds no switch. */
PT_VECTORISED static void activation_work(const void *job, pt_range range, int part) {
    switch (((const activation_job *)job)->activation) {
    case PT_RELU:
        activation_loop(PT_RELU, job, range);
        break;
    case PT_SILU:
        activation_loop(PT_SILU, job, range);
        break;
    case PT_TANH:
        activation_loop(PT_TANH, job, range);
        break;
    case PT_SIGMOID:
        activation_loop(PT_SIGMOID, job, range);
        break;
    case PT_GELU:
        activation_loop(PT_GELU, job, range);
        break;
    case PT_GELU_TANH:
        activation_loop(PT_GELU_TANH, job, range);
        break;
    }
}

pt_status pt_cpu_activate(pt_device *device, pt_activation activation, pt_type type, int64_t count,
                          const void *input, void *output) {
    return pt_cpu_activate_backward(device, activation, type, count, input, NULL, output);
}

pt_status pt_cpu_activate_backward(pt_device *device, pt_activation activation, pt_type type, int64_t count,
                                   const void *saved, const void *output_gradient, void *input_gradient) {
    pt_cpu_parallel(device, count, PT_CPU_GRAIN, activation_work,
                    &(activation_job){activation, type, saved, output_gradient, input_gradient});
    return PT_OK;
}

typedef struct {
    pt_type type, b_type;
    const void *a, *b;
    void *sum;
    int64_t columns; /* where `b` is one row */
} add_job;

/* `offset` places the range in `a` and the sum, but not in `b`. */
PT_INLINE void add_loop(const add_job *job, pt_range range, int64_t offset) {
    float buffers[2][PT_TILE];
    PT_FOR_TILES (tile, range) {
        pt_range elements = {offset + tile.first, tile.count};
        const float *a = pt_cpu_read(job->type, job->a, elements, buffers[0]),
                    *b = pt_cpu_read(job->b_type, job->b, tile, buffers[1]);
        float *sum = pt_cpu_result_tile(job->type, job->sum, elements, buffers[0]);
#pragma omp simd
        for (int64_t i = 0; i < tile.count; i++)
            sum[i] = a[i] + b[i];
        pt_cpu_commit(job->type, job->sum, elements, sum);
    }
}

PT_VECTORISED static void add_work(const void *job, pt_range range, int part) {
    add_loop(job, range, 0);
}

pt_status pt_cpu_add(pt_device *device, pt_type type, int64_t count, const void *a, const void *b,
                     void *sum) {
    pt_cpu_parallel(device, count, PT_CPU_GRAIN, add_work, &(add_job){type, type, a, b, sum});
    return PT_OK;
}

PT_VECTORISED static void add_row_work(const void *job, pt_range rows, int part) {
    int64_t columns = ((const add_job *)job)->columns;
    for (int64_t row = rows.first; row < rows.first + rows.count; row++)
        add_loop(job, (pt_range){0, columns}, row * columns);
}

pt_status pt_cpu_add_row(pt_device *device, pt_type type, int64_t rows, int64_t columns, const void *matrix,
                         const float *row, void *sum) {
    pt_cpu_parallel(device, rows, pt_cpu_row_grain(columns), add_row_work,
                    &(add_job){type, PT_F32, matrix, row, sum, columns});
    return PT_OK;
}

typedef struct {
    pt_type type;
    float factor;
    const void *input;
    void *output;
} scale_job;

PT_VECTORISED static void scale_work(const void *job, pt_range range, int part) {
    scale_job scale = *(const scale_job *)job;
    float buffer[PT_TILE];
    PT_FOR_TILES (tile, range) {
        const float *input = pt_cpu_read(scale.type, scale.input, tile, buffer);
        float *output = pt_cpu_result_tile(scale.type, scale.output, tile, buffer);
#pragma omp simd
        for (int64_t i = 0; i < tile.count; i++)
            output[i] = scale.factor * input[i];
        pt_cpu_commit(scale.type, scale.output, tile, output);
    }
}

pt_status pt_cpu_scale(pt_device *device, pt_type type, int64_t count, float factor, const void *input,
                       void *output) {
    pt_cpu_parallel(device, count, PT_CPU_GRAIN, scale_work, &(scale_job){type, factor, input, output});
    return PT_OK;
}

PT_INLINE void store_product(pt_type type, const float *a, const float *b, pt_range tile, void *product) {
    float buffer[PT_TILE], *result = pt_cpu_result_tile(type, product, tile, buffer);
#pragma omp simd
    for (int64_t i = 0; i < tile.count; i++)
        result[i] = a[i] * b[i];
    pt_cpu_commit(type, product, tile, result);
}

PT_INLINE void pass_gate_back(const pt_multiplication *call, const float *a, const float *b,
                              const float *gradient, pt_range tile) {
    float middle[PT_TILE], *result = pt_cpu_result_tile(call->type, call->a_gradient, tile, middle);
    for (int64_t i = 0; i < tile.count; i++)
        middle[i] = gradient[i] * b[i];
    pt_cpu_round(call->type, middle, tile.count);
#pragma omp simd
    for (int64_t i = 0; i < tile.count; i++)
        result[i] = pt_activate_backward(PT_SILU, a[i], middle[i]);
    pt_cpu_commit(call->type, call->a_gradient, tile, result);
}

/* The first operand's gradient comes last, since it may be written over the product's. */
PT_VECTORISED static void multiply_work(const void *job, pt_range range, int part) {
    const pt_multiplication *call = job;
    float buffers[3][PT_TILE], gated[PT_TILE];
    PT_FOR_TILES (tile, range) {
        const float *a = pt_cpu_read(call->type, call->a, tile, buffers[0]),
                    *b = pt_cpu_read(call->type, call->b, tile, buffers[1]), *factor = a;
        if (call->applies_silu) {
            for (int64_t i = 0; i < tile.count; i++)
                gated[i] = pt_activate(PT_SILU, a[i]);
            pt_cpu_round(call->type, gated, tile.count);
            factor = gated;
        }
        if (!call->gradient) {
            store_product(call->type, factor, b, tile, call->product);
            continue;
        }
        const float *gradient = pt_cpu_read(call->type, call->gradient, tile, buffers[2]);
        if (call->b_gradient)
            store_product(call->type, factor, gradient, tile, call->b_gradient);
        if (call->a_gradient && call->applies_silu)
            pass_gate_back(call, a, b, gradient, tile);
        else if (call->a_gradient)
            store_product(call->type, b, gradient, tile, call->a_gradient);
    }
}

pt_status pt_cpu_multiply(pt_device *device, const pt_multiplication *multiplication) {
    pt_cpu_parallel(device, multiplication->count, PT_CPU_GRAIN, multiply_work, multiplication);
    return PT_OK;
}

/* Draws `count` words from word `first` on into `buffer`, and returns where they start in it. */
PT_INLINE const uint32_t *draw_words(pt_random random, int64_t first, int64_t count,
                                     uint32_t buffer[PT_TILE + 4]) {
    int64_t blocks = pt_divide_up(first % 4 + count, 4);
    for (int64_t i = 0; i < blocks; i++) {
        pt_random_block block = pt_philox(random, (uint64_t)(first / 4 + i));
        PT_UNROLL
        for (int j = 0; j < 4; j++)
            buffer[4 * i + j] = block.word[j];
    }
    return buffer + first % 4;
}

/* The tile from `first` on, which stays within one of the section's runs. */
PT_INLINE pt_range tile_from(pt_section section, pt_range range, int64_t first) {
    int64_t count = pt_min(PT_TILE, range.first + range.count - first);
    return (pt_range){first,
                      section.width > 0 ? pt_min(count, section.width - first % section.width) : count};
}

#define FOR_EACH_RUN(tile, section, range)                                                                   \
    for (pt_range tile = tile_from(section, range, (range).first); (tile).count > 0;                         \
         (tile) = tile_from(section, range, (tile).first + (tile).count))

typedef struct {
    pt_dropout dropout;
    pt_type type;
    const void *input;
    void *output;
} dropout_job;

PT_VECTORISED static void dropout_work(const void *job, pt_range range, int part) {
    dropout_job drop = *(const dropout_job *)job;
    float scale = pt_dropout_scale(drop.dropout.probability), buffer[PT_TILE];
    uint32_t drawn[PT_TILE + 4] = {0};
    FOR_EACH_RUN (tile, drop.dropout.section, range) {
        const uint32_t *words = draw_words(
            drop.dropout.random, pt_section_place(drop.dropout.section, tile.first), tile.count, drawn);
        const float *input = pt_cpu_read(drop.type, drop.input, tile, buffer);
        float *output = pt_cpu_result_tile(drop.type, drop.output, tile, buffer);
#pragma omp simd
        for (int64_t i = 0; i < tile.count; i++)
            output[i] = pt_drop(input[i], words[i], drop.dropout.probability, scale);
        pt_cpu_commit(drop.type, drop.output, tile, output);
    }
}

pt_status pt_cpu_dropout(pt_device *device, const pt_dropout *dropout, pt_type type, int64_t count,
                         const void *input, void *output) {
    pt_cpu_parallel(device, count, PT_CPU_GRAIN, dropout_work, &(dropout_job){*dropout, type, input, output});
    return PT_OK;
}

typedef struct {
    pt_fill fill;
    void *values;
} fill_job;

PT_VECTORISED static void fill_work(const void *job, pt_range range, int part) {
    const pt_fill fill = ((const fill_job *)job)->fill;
    void *output = ((const fill_job *)job)->values;
    float buffer[PT_TILE];
    uint32_t drawn[PT_TILE + 4] = {0};
    FOR_EACH_RUN (tile, fill.section, range) {
        const uint32_t *words =
            fill.distribution == PT_CONSTANT
                ? drawn
                : draw_words(fill.random, pt_section_place(fill.section, tile.first), tile.count, drawn);
        float *values = fill.quantises ? buffer : pt_cpu_result_tile(fill.type, output, tile, buffer);
        if (fill.distribution == PT_UNIFORM)
            for (int64_t i = 0; i < tile.count; i++)
                values[i] = fill.scale * pt_random_signed(words[i]);
        else
            for (int64_t i = 0, word = words - drawn; i < tile.count; i++, word++) {
                pt_random_block block;
                memcpy(&block, drawn + word / 4 * 4, sizeof block);
                values[i] = pt_draw(&fill, &block, (int)(word % 4));
            }
        if (fill.quantises)
            pt_nf4_quantise(values, tile.count, (pt_nf4_block *)output + tile.first / PT_NF4_BLOCK);
        else
            pt_cpu_commit(fill.type, output, tile, values);
    }
}

pt_status pt_cpu_fill(pt_device *device, const pt_fill *fill, int64_t count, void *values) {
    pt_cpu_parallel(device, count, PT_CPU_GRAIN, fill_work, &(fill_job){*fill, values});
    return PT_OK;
}
