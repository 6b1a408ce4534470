/* Matrix products through oneDNN. */
#include "runtime/cpu/dnn.h"
#include "runtime/cpu/fixed_tiles.h"
#include "runtime/cpu/threads.h"

#include <stdatomic.h>
#include <string.h>

static pt_dnn_tensor matrix_of(pt_type type, int64_t rows, int64_t columns, bool transposed, int64_t stride) {
    return (pt_dnn_tensor){type, 2, {rows, columns}, {transposed ? 1 : stride, transposed ? stride : 1}};
}

/* A small product is done before other threads would have woken. */
static int threads_for(const pt_device *device, const pt_matmul *product) {
    const double fewest_to_share = 0x1p19; /* multiply-adds */
    return (double)product->rows * (double)product->columns * (double)product->depth < fewest_to_share
               ? 1
               : device->request.threads;
}

static pt_dnn_request request_of(const pt_device *device, const pt_matmul *product) {
    pt_dnn_request request = {.key = pt_matmul_key(product),
                              .operands = {matrix_of(product->type, product->rows, product->depth,
                                                     product->transpose_a, product->a_strides.row),
                                           matrix_of(product->type, product->depth, product->columns,
                                                     product->transpose_b, product->b_strides.row),
                                           matrix_of(product->c_type, product->rows, product->columns, false,
                                                     product->c_strides.row)},
                              .relu = product->relu,
                              .accumulate = product->accumulate,
                              .threads = threads_for(device, product)};
    if (product->bias)
        request.operands[PT_DNN_BIAS] =
            matrix_of(product->type, 1, product->columns, false, product->columns);
    return request;
}

static pt_status multiply_with_primitive(pt_device *device, const pt_matmul *product) {
    pt_dnn_request request = request_of(device, product);
    return pt_dnn_run(device, &request, (const void *[]){product->a, product->b, product->c, product->bias},
                      device->scratch.data);
}

static pt_status multiply_with_sgemm(pt_device *device, const pt_matmul *product) {
    return pt_dnn_sgemm(product);
}

enum { BLOCK_DEPTH = 256, BLOCK_WIDTH = 2048 };

typedef struct {
    const float *from;
    float *to;
    int64_t from_stride, width;
} restride_job;

static void restride_work(const void *job, pt_range rows, int part) {
    const restride_job *copy = job;
    for (int64_t row = rows.first; row < rows.first + rows.count; row++)
        memcpy(copy->to + row * pt_cpu_spaced(copy->width), copy->from + row * copy->from_stride,
               (size_t)copy->width * sizeof(float));
}

/* Unless c is large both ways, sgemm reads its operands where they lie rather than packing them. */
static bool is_read_in_place(const pt_matmul *product) {
    const double packing_threshold = 0.0038; /* oneDNN's own */
    return 1.0 / (double)product->rows + 1.0 / (double)product->columns >= packing_threshold;
}

/* Where it then walks down rows that are a multiple of 2 KiB apart, or down very many, they fight over a few
 * cache sets, which halves its speed. */
static bool would_thrash(const pt_matmul *product, bool is_a) {
    int64_t stride = is_a ? product->a_strides.row : product->b_strides.row;
    return (is_a ? product->transpose_a : !product->transpose_b) &&
           (stride % 512 == 0 ||
            (stride % 256 == 0 && product->transpose_a && product->depth >= 4 * BLOCK_DEPTH)) &&
           (is_a ? product->columns : product->rows) >= PT_CACHE_LINE_FLOATS &&
           product->depth >= BLOCK_DEPTH / 2 && is_read_in_place(product);
}

static int64_t block_floats(const pt_matmul *product, bool is_a) {
    return would_thrash(product, is_a)
               ? BLOCK_DEPTH * pt_cpu_spaced(pt_min(is_a ? product->rows : product->columns, BLOCK_WIDTH))
               : 0;
}

/* Points an operand at some of its depth and width, in a copy if it has `room` for one. */
static void take_block(const pt_device *device, const void **operand, int64_t *stride, bool is_depth_first,
                       pt_range depth, pt_range width, float *room) {
    *operand = (const float *)*operand +
               (is_depth_first ? depth.first * *stride + width.first : width.first * *stride + depth.first);
    if (!room)
        return;
    pt_cpu_parallel(device, depth.count, pt_cpu_row_grain(width.count), restride_work,
                    &(restride_job){*operand, room, *stride, width.count});
    *operand = room;
    *stride = pt_cpu_spaced(width.count);
}

static pt_status multiply_restrided(pt_device *device, const pt_matmul *product) {
    float *a_room = would_thrash(product, true) ? device->scratch.data : NULL;
    float *b_room =
        would_thrash(product, false) ? (float *)device->scratch.data + block_floats(product, true) : NULL;
    int64_t most_rows = a_room ? BLOCK_WIDTH : product->rows;
    for (int64_t top = 0; top < product->rows; top += most_rows)
        for (int64_t left = 0; left < product->columns; left += BLOCK_WIDTH)
            for (int64_t done = 0; done < product->depth; done += BLOCK_DEPTH) {
                pt_matmul block = *product;
                block.rows = pt_min(most_rows, product->rows - top);
                block.columns = pt_min(BLOCK_WIDTH, product->columns - left);
                block.depth = pt_min(BLOCK_DEPTH, product->depth - done);
                pt_range depth = {done, block.depth};
                take_block(device, &block.a, &block.a_strides.row, block.transpose_a, depth,
                           (pt_range){top, block.rows}, a_room);
                take_block(device, &block.b, &block.b_strides.row, !block.transpose_b, depth,
                           (pt_range){left, block.columns}, b_room);
                block.c = (float *)product->c + top * product->c_strides.row + left;
                block.accumulate |= done > 0;
                PT_TRY(pt_dnn_sgemm(&block));
            }
    return PT_OK;
}

enum { PANEL_WIDTH = 64 };

/* Read in place, weights too large for the cache are crossed a short piece of each row at a time. Taking a
 * few rows to their ends instead lets the processor fetch ahead. */
static bool suits_panels(const pt_device *device, const pt_matmul *product) {
    return !pt_dnn_has_avx512() && device->request.threads == 1 && product->type == PT_F32 &&
           product->transpose_b && is_read_in_place(product) && product->depth >= 4 * BLOCK_DEPTH &&
           product->columns * product->depth >= PT_MIB;
}

static pt_matmul panel_of(const pt_matmul *product, int64_t left) {
    pt_matmul panel = *product;
    panel.columns = pt_min(PANEL_WIDTH, product->columns - left);
    panel.b = (const float *)product->b + left * product->b_strides.row;
    panel.c = (float *)product->c + left;
    panel.bias = product->bias ? (const float *)product->bias + left : NULL;
    return panel;
}

static pt_status multiply_in_panels(pt_device *device, const pt_matmul *product) {
    for (int64_t left = 0; left < product->columns; left += PANEL_WIDTH) {
        pt_matmul panel = panel_of(product, left);
        PT_TRY(multiply_with_primitive(device, &panel));
    }
    return PT_OK;
}

/* Three squares of floats are small, and widening them is cheap beside their product. */
enum { WIDE_BLOCK = 384 };

/* The part of a stored matrix that one block of a product reads, as floats. Returns their stride. */
static int64_t widen_block(pt_type type, const void *matrix, int64_t stride, bool transposed, pt_range rows,
                           pt_range columns, float *block) {
    pt_range lines = transposed ? columns : rows, places = transposed ? rows : columns;
    for (int64_t line = 0; line < lines.count; line++) {
        float *to = block + line * places.count;
        const float *from = pt_cpu_read(
            type, matrix, (pt_range){(lines.first + line) * stride + places.first, places.count}, to);
        if (from != to)
            memcpy(to, from, (size_t)places.count * sizeof(float));
    }
    return places.count;
}

PT_VECTORISED static void store_block(const pt_matmul *product, pt_range rows, pt_range columns,
                                      float *block) {
    float buffer[WIDE_BLOCK] = {0};
    const float *bias = product->bias ? pt_cpu_read(product->type, product->bias, columns, buffer) : buffer;
    for (int64_t row = 0; row < rows.count; row++, block += columns.count) {
        pt_range elements = {(rows.first + row) * product->c_strides.row + columns.first, columns.count};
        float *result = pt_cpu_result_tile(product->c_type, product->c, elements, block);
        for (int64_t i = 0; i < columns.count; i++) {
            float sum = block[i] + bias[i];
            result[i] = product->relu && sum < 0.0F ? 0.0F : sum;
        }
        pt_cpu_commit(product->c_type, product->c, elements, result);
    }
}

/* Where the blocks of a, b and c end in the scratch, in floats. */
typedef struct {
    int64_t a, b, c;
} block_ends;

static block_ends wide_block_ends(const pt_matmul *product) {
    int64_t rows = pt_min(product->rows, WIDE_BLOCK), columns = pt_min(product->columns, WIDE_BLOCK),
            depth = pt_min(product->depth, WIDE_BLOCK);
    return (block_ends){rows * depth, (rows + columns) * depth, (rows + columns) * depth + rows * columns};
}

static pt_status multiply_widened(pt_device *device, const pt_matmul *product) {
    block_ends ends = wide_block_ends(product);
    float *a = device->scratch.data, *b = a + ends.a, *c = a + ends.b;
    for (int64_t top = 0; top < product->rows; top += WIDE_BLOCK)
        for (int64_t left = 0; left < product->columns; left += WIDE_BLOCK) {
            pt_range rows = {top, pt_min(WIDE_BLOCK, product->rows - top)},
                     columns = {left, pt_min(WIDE_BLOCK, product->columns - left)};
            if (product->accumulate)
                widen_block(product->c_type, product->c, product->c_strides.row, false, rows, columns, c);
            for (int64_t done = 0; done < product->depth; done += WIDE_BLOCK) {
                pt_range depth = {done, pt_min(WIDE_BLOCK, product->depth - done)};
                int64_t a_stride = widen_block(product->type, product->a, product->a_strides.row,
                                               product->transpose_a, rows, depth, a);
                int64_t b_stride = widen_block(product->type, product->b, product->b_strides.row,
                                               product->transpose_b, depth, columns, b);
                PT_TRY(pt_dnn_sgemm(&(pt_matmul){rows.count, columns.count, depth.count, a, b, c,
                                                 product->transpose_a, product->transpose_b,
                                                 product->accumulate || done > 0, .a_strides.row = a_stride,
                                                 .b_strides.row = b_stride}));
            }
            store_block(product, rows, columns, c);
        }
    return PT_OK;
}

static pt_status multiply_nothing(pt_device *device, const pt_matmul *product) {
    for (int64_t row = 0; row < product->rows && !product->accumulate; row++)
        memset(pt_element(product->c_type, product->c, row * product->c_strides.row), 0,
               (size_t)(product->columns * pt_type_size(product->c_type)));
    return PT_OK;
}

/* The primitive is the faster for a layer's forward product, and sgemm for the two of backward. The rule is
 * fixed, not timed, so that a run's bits repeat. */
static pt_matmul_kernel *method_for(const pt_device *device, const pt_matmul *product) {
    if (product->rows == 0 || product->columns == 0 || product->depth == 0)
        return multiply_nothing;
    if (product->rows == 1 && product->batches == 1 && product->transpose_b && !product->transpose_a)
        return pt_cpu_multiply_row;
    if (!pt_dnn_takes(device, product->type))
        return multiply_widened;
    bool is_forward =
        product->bias || product->relu ||
        (product->transpose_b && !product->accumulate && product->a_strides.row == product->depth);
    if (is_forward || product->type != PT_F32)
        return suits_panels(device, product) ? multiply_in_panels : multiply_with_primitive;
    return would_thrash(product, true) || would_thrash(product, false) ? multiply_restrided
                                                                       : multiply_with_sgemm;
}

static pt_status add_primitive_scratch(pt_device *device, pt_matmul product, int64_t *bytes) {
    pt_dnn_request request = request_of(device, &product);
    return pt_dnn_scratch(device, &request, bytes);
}

/* Of c. Each tile reads its rows of a and its columns of b anew, which is cheap beside so large a product. */
enum { TILE_ROWS = 256, TILE_COLUMNS = 512 };

static pt_matmul tile_of(const pt_matmul *product, int64_t tile) {
    int64_t across = pt_divide_up(product->columns, TILE_COLUMNS),
            down = pt_divide_up(product->rows, TILE_ROWS);
    int64_t left = tile % across * TILE_COLUMNS, top = tile / across % down * TILE_ROWS,
            batch = tile / across / down;
    pt_matmul one = *product;
    one.batches = 1;
    one.rows = pt_min(TILE_ROWS, product->rows - top);
    one.columns = pt_min(TILE_COLUMNS, product->columns - left);
    one.a = pt_element(one.type, one.a,
                       batch * one.a_strides.batch + top * (one.transpose_a ? 1 : one.a_strides.row));
    one.b = pt_element(one.type, one.b,
                       batch * one.b_strides.batch + left * (one.transpose_b ? one.b_strides.row : 1));
    one.c = pt_element(one.c_type, one.c, batch * one.c_strides.batch + top * one.c_strides.row + left);
    one.bias = one.bias ? pt_element(one.type, one.bias, left) : NULL;
    return one;
}

static pt_status size_tile(pt_device *lone, const void *product, int64_t tile, int64_t *bytes) {
    pt_matmul one = tile_of(product, tile);
    return pt_cpu_matmul_scratch(lone, &one, bytes);
}

static pt_status multiply_tile(pt_device *lone, const void *product, int64_t tile) {
    pt_matmul one = tile_of(product, tile);
    return pt_cpu_matmul(lone, &one);
}

static pt_fixed_tiles tiles_of(const pt_matmul *product) {
    int64_t across = pt_divide_up(product->columns, TILE_COLUMNS),
            each = across * pt_divide_up(product->rows, TILE_ROWS);
    return (pt_fixed_tiles){
        product, each * product->batches, size_tile, multiply_tile, {0, across - 1, each - across, each - 1}};
}

pt_status pt_cpu_matmul_scratch(pt_device *device, const pt_matmul *call, int64_t *bytes) {
    pt_matmul product = pt_matmul_spelled_out(call);
    if (device->request.fixes_tiles) {
        pt_fixed_tiles tiles = tiles_of(&product);
        return pt_fixed_tiles_scratch(device, &tiles, bytes);
    }
    pt_matmul_kernel *method = method_for(device, &product);
    if (method == pt_cpu_multiply_row && product.type != PT_F32)
        *bytes = product.depth * (int64_t)sizeof(float);
    if (method == multiply_widened)
        *bytes = wide_block_ends(&product).c * (int64_t)sizeof(float);
    if (method == multiply_restrided)
        *bytes = (block_floats(&product, true) + block_floats(&product, false)) * (int64_t)sizeof(float);
    if (method == multiply_with_primitive)
        return add_primitive_scratch(device, product, bytes);
    if (method != multiply_in_panels)
        return PT_OK;
    PT_TRY(add_primitive_scratch(device, panel_of(&product, 0), bytes));
    return add_primitive_scratch(
        device, panel_of(&product, (product.columns - 1) / PANEL_WIDTH * PANEL_WIDTH), bytes);
}

typedef struct {
    pt_device *device;
    pt_matmul product;
    pt_matmul_kernel *method;
    atomic_bool *has_failed;
} batches_job;

static void batches_work(const void *job, pt_range batches, int part) {
    const batches_job *all = job;
    pt_matmul one = all->product;
    for (int64_t batch = batches.first; batch < batches.first + batches.count && !*all->has_failed; batch++) {
        one.a = pt_element(one.type, all->product.a, batch * one.a_strides.batch);
        one.b = pt_element(one.type, all->product.b, batch * one.b_strides.batch);
        one.c = pt_element(one.c_type, all->product.c, batch * one.c_strides.batch);
        if (all->method(all->device, &one) != PT_OK)
            *all->has_failed = true;
    }
}

/* Batches are small, so each thread takes whole ones, where they need no scratch. */
pt_status pt_cpu_matmul(pt_device *device, const pt_matmul *product) {
    atomic_bool has_failed = false;
    batches_job job = {device, pt_matmul_spelled_out(product), .has_failed = &has_failed};
    if (device->request.fixes_tiles) {
        pt_fixed_tiles tiles = tiles_of(&job.product);
        return pt_fixed_tiles_run(device, &tiles);
    }
    job.method = method_for(device, &job.product);
    if (product->rows == 0 || product->columns == 0)
        return PT_OK;
    if (job.method == pt_cpu_multiply_row) /* which calls no library */
        return pt_cpu_multiply_row(device, &job.product);
    bool shares_batches = job.method == multiply_with_sgemm && job.product.batches >= device->request.threads;
    pt_thread_settings before = pt_threads_fix(threads_for(device, product));
    if (shares_batches)
        pt_cpu_parallel(device, job.product.batches, pt_cpu_row_grain(product->rows * product->columns),
                        batches_work, &job);
    else
        batches_work(&job, (pt_range){0, job.product.batches}, 0);
    pt_threads_restore(before);
    return !has_failed ? PT_OK : shares_batches ? PT_FAIL("oneDNN's sgemm has failed") : PT_FAILED;
}
