/* Kernels that move elements, or change their type. */
#include "runtime/base/math/half_floats.h"
#include "runtime/cpu/tiles.h"

PT_VECTORISED static void widen(pt_type type, const uint16_t *from, int64_t count, float *to) {
    if (type == PT_BF16)
        for (int64_t i = 0; i < count; i++)
            to[i] = pt_from_bf16(from[i]);
    else
        for (int64_t i = 0; i < count; i++)
            to[i] = pt_from_f16(from[i]);
}

PT_VECTORISED static void narrow(pt_type type, const float *from, int64_t count, uint16_t *to) {
    if (type == PT_BF16)
        for (int64_t i = 0; i < count; i++)
            to[i] = pt_to_bf16(from[i]);
    else
        for (int64_t i = 0; i < count; i++)
            to[i] = pt_to_f16(from[i]);
}

/* Clang won't compile a function for several widths once a header has used it, hence these two. */
void pt_cpu_widen(pt_type type, const uint16_t *from, int64_t count, float *to) {
    widen(type, from, count, to);
}

void pt_cpu_narrow(pt_type type, const float *from, int64_t count, uint16_t *to) {
    narrow(type, from, count, to);
}

pt_row_buffers pt_cpu_row_buffers(const pt_device *device, bool are_needed, int64_t width, int count) {
    width = are_needed ? pt_round_up(width, PT_ALIGNMENT / sizeof(float)) : 0;
    return (pt_row_buffers){device->scratch.data, width, count,
                            width * count * device->request.threads * (int64_t)sizeof(float)};
}

static void copy_elements(pt_type from_type, const void *from, pt_type to_type, void *to, pt_range range) {
    float buffer[PT_TILE];
    PT_FOR_TILES (tile, range) {
        float *room = pt_cpu_result_tile(to_type, to, tile, buffer);
        const float *values = pt_cpu_read(from_type, from, tile, room);
        if (to_type == PT_F32 && values != room)
            memcpy(room, values, (size_t)tile.count * sizeof(float));
        pt_cpu_commit(to_type, to, tile, values);
    }
}

typedef struct {
    pt_type from_type, to_type;
    const void *from;
    void *to;
} convert_job;

static void convert_work(const void *job, pt_range range, int part) {
    const convert_job *convert = job;
    copy_elements(convert->from_type, convert->from, convert->to_type, convert->to, range);
}

pt_status pt_cpu_convert(pt_device *device, int64_t count, pt_type from_type, const void *from,
                         pt_type to_type, void *to) {
    pt_cpu_parallel(device, count, PT_CPU_GRAIN, convert_work, &(convert_job){from_type, to_type, from, to});
    return PT_OK;
}

/* A block's levels are scaled once, and then only looked up. */
static void dequantise_work(const void *job, pt_range range, int part) {
    const convert_job *convert = job;
    float buffer[PT_TILE];
    PT_FOR_TILES (tile, range) {
        float *values = pt_cpu_result_tile(convert->to_type, convert->to, tile, buffer);
        const pt_nf4_block *block = (const pt_nf4_block *)convert->from + tile.first / PT_NF4_BLOCK;
        for (float *next = values, levels[PT_NF4_LEVELS]; next < values + tile.count; block++) {
            for (uint32_t code = 0; code < PT_NF4_LEVELS; code++)
                levels[code] = block->scale * pt_nf4_level(code);
            for (int word = 0; word < PT_LENGTH(block->codes); word++) {
                PT_UNROLL
                for (int shift = 0; shift < 32; shift += 4)
                    *next++ = levels[block->codes[word] >> shift & 15];
            }
        }
        pt_cpu_commit(convert->to_type, convert->to, tile, values);
    }
}

pt_status pt_cpu_dequantise(pt_device *device, int64_t count, const pt_nf4_block *blocks, pt_type type,
                            void *values) {
    pt_cpu_parallel(device, count, PT_CPU_GRAIN, dequantise_work,
                    &(convert_job){PT_U8, type, blocks, values});
    return PT_OK;
}

static void copy_rows_work(const void *job, pt_range rows, int part) {
    const pt_row_copy *copy = job;
    for (int64_t i = rows.first; i < rows.first + rows.count; i++) {
        int64_t batch = i / copy->rows, row = i % copy->rows;
        int64_t from = batch * copy->from_strides.batch + row * copy->from_strides.row,
                to = batch * copy->to_strides.batch + row * copy->to_strides.row;
        copy_elements(copy->from_type, pt_element(copy->from_type, copy->from, from), copy->to_type,
                      pt_element(copy->to_type, copy->to, to), (pt_range){0, copy->columns});
    }
}

pt_status pt_cpu_copy_rows(pt_device *device, const pt_row_copy *copy) {
    pt_cpu_parallel(device, copy->batches * copy->rows, pt_cpu_row_grain(copy->columns), copy_rows_work,
                    copy);
    return PT_OK;
}

typedef struct {
    pt_type type;
    int64_t rows, columns;
    const void *input;
    void *output;
} transpose_job;

/* In bands of rows, so that both sides use whole cache lines. */
static void transpose_shorts(const uint16_t *input, uint16_t *output, int64_t rows, int64_t columns) {
    enum { BAND = 32 };
    for (int64_t top = 0; top < rows; top += BAND)
        for (int64_t column = 0; column < columns; column++)
            for (int64_t row = top; row < pt_min(top + BAND, rows); row++)
                output[column * rows + row] = input[row * columns + column];
}

/* Squares of four by four floats, turned in registers, and then the edges. */
void pt_transpose_floats(int64_t rows, int64_t columns, const float *input, int64_t input_row, float *output,
                         int64_t output_row) {
    typedef float four __attribute__((vector_size(4 * sizeof(float)), aligned(sizeof(float)), may_alias));
    enum { BAND = 16 };
    int64_t even_rows = rows / 4 * 4, even_columns = columns / 4 * 4;
    for (int64_t top = 0; top < even_rows; top += BAND)
        for (int64_t column = 0; column < even_columns; column += 4)
            for (int64_t row = top; row < pt_min(top + BAND, even_rows); row += 4) {
                four lines[4];
                for (int i = 0; i < 4; i++)
                    lines[i] = *(const four *)(input + (row + i) * input_row + column);
                for (int i = 0; i < 4; i++)
                    *(four *)(output + (column + i) * output_row + row) =
                        (four){lines[0][i], lines[1][i], lines[2][i], lines[3][i]};
            }
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = row < even_rows ? even_columns : 0; column < columns; column++)
            output[column * output_row + row] = input[row * input_row + column];
}

static void transpose_work(const void *job, pt_range batches, int part) {
    transpose_job turn = *(const transpose_job *)job;
    for (int64_t batch = batches.first; batch < batches.first + batches.count; batch++) {
        int64_t first = batch * turn.rows * turn.columns;
        void *input = pt_element(turn.type, turn.input, first),
             *output = pt_element(turn.type, turn.output, first);
        if (turn.type == PT_F32)
            pt_transpose_floats(turn.rows, turn.columns, input, turn.columns, output, turn.rows);
        else
            transpose_shorts((const uint16_t *)input, (uint16_t *)output, turn.rows, turn.columns);
    }
}

pt_status pt_cpu_transpose(pt_device *device, pt_type type, int64_t batches, int64_t rows, int64_t columns,
                           const void *input, void *output) {
    pt_cpu_parallel(device, batches, pt_cpu_row_grain(rows * columns), transpose_work,
                    &(transpose_job){type, rows, columns, input, output});
    return PT_OK;
}

typedef struct {
    pt_lookup lookup;
    void *table; /* or its gradient, in floats */
    void *rows;
} lookup_job;

static void embed_work(const void *job, pt_range places, int part) {
    const lookup_job *embed = job;
    pt_lookup lookup = embed->lookup;
    for (int64_t place = places.first; place < places.first + places.count; place++) {
        int64_t row = pt_lookup_row(&lookup, place);
        void *output = pt_element(lookup.type, embed->rows, place * lookup.width);
        size_t bytes = (size_t)(lookup.width * pt_type_size(lookup.type));
        if (row >= 0)
            memcpy(output, pt_element(lookup.type, embed->table, row * lookup.width), bytes);
        else
            memset(output, 0, bytes);
    }
}

pt_status pt_cpu_embed(pt_device *device, const pt_lookup *lookup, const void *table, void *output) {
    pt_cpu_parallel(device, lookup->count, pt_cpu_row_grain(lookup->width), embed_work,
                    &(lookup_job){*lookup, (void *)table, output});
    return PT_OK;
}

/* Threads divide the columns, since a token may come twice. */
PT_VECTORISED static void embed_backward_work(const void *job, pt_range columns, int part) {
    const lookup_job *embed = job;
    pt_lookup lookup = embed->lookup;
    float buffer[PT_TILE];
    for (int64_t place = 0; place < lookup.count; place++) {
        int64_t row = pt_lookup_trained_row(&lookup, place);
        if (row < 0)
            continue;
        PT_FOR_TILES (tile, columns) {
            const float *gradient = pt_cpu_read(
                lookup.type, embed->rows, (pt_range){place * lookup.width + tile.first, tile.count}, buffer);
            float *sums = (float *)embed->table + row * lookup.width + tile.first;
            for (int64_t i = 0; i < tile.count; i++)
                sums[i] += gradient[i];
        }
    }
}

pt_status pt_cpu_embed_backward(pt_device *device, const pt_lookup *lookup, const void *output_gradient,
                                float *table_gradient) {
    pt_cpu_parallel(device, lookup->width, PT_ALIGNMENT / sizeof(float), embed_backward_work,
                    &(lookup_job){*lookup, table_gradient, (void *)output_gradient});
    return PT_OK;
}
