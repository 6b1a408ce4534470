/* Matrix products through oneDNN 2.6 or 3. */
#include "runtime/cpu/internal.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <string.h>

#define TRY_DNNL(call)                                                                                       \
    do {                                                                                                     \
        dnnl_status_t result = (call);                                                                       \
        if (result != dnnl_success)                                                                          \
            return PT_FAIL("oneDNN: %s in %s", dnnl_status2str(result), #call);                              \
    } while (0)

enum { SOURCE, WEIGHTS, DESTINATION, SCRATCHPAD, BIAS, OPERAND_COUNT };

/* A primitive for one form of product, with memory objects that are pointed at each call's data. */
typedef struct {
    pt_matmul form;
    dnnl_primitive_desc_t description;
    dnnl_primitive_t primitive;
    dnnl_exec_arg_t operands[OPERAND_COUNT];
    int operand_count;
    int64_t scratchpad_bytes;
} plan;

typedef struct {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    plan *plans;
    int plan_count;
} library;

typedef dnnl_memory_desc_t layout; /* a struct in version 2, a handle in 3 */

/* The two versions differ only in how descriptors are made. */
#if DNNL_VERSION_MAJOR >= 3
static dnnl_status_t describe_matrix(layout *matrix, int64_t rows, int64_t columns, bool transposed) {
    return dnnl_memory_desc_create_with_tag(matrix, 2, (dnnl_dims_t){rows, columns}, dnnl_f32,
                                            transposed ? dnnl_ba : dnnl_ab);
}

static void forget_matrix(layout *matrix) {
    dnnl_memory_desc_destroy(*matrix);
}

static dnnl_status_t append_relu(dnnl_post_ops_t steps) {
    return dnnl_post_ops_append_eltwise(steps, dnnl_eltwise_relu, 0.0F, 0.0F);
}

static dnnl_status_t describe_product(plan *plan, dnnl_engine_t engine, layout *layouts,
                                      dnnl_primitive_attr_t attributes) {
    return dnnl_matmul_primitive_desc_create(&plan->description, engine, layouts[SOURCE], layouts[WEIGHTS],
                                             plan->form.bias ? layouts[BIAS] : NULL, layouts[DESTINATION],
                                             attributes);
}
#else
static dnnl_status_t describe_matrix(layout *matrix, int64_t rows, int64_t columns, bool transposed) {
    return dnnl_memory_desc_init_by_tag(matrix, 2, (dnnl_dims_t){rows, columns}, dnnl_f32,
                                        transposed ? dnnl_ba : dnnl_ab);
}

static void forget_matrix(layout *matrix) {
}

static dnnl_status_t append_relu(dnnl_post_ops_t steps) {
    return dnnl_post_ops_append_eltwise(steps, 1.0F, dnnl_eltwise_relu, 0.0F, 0.0F);
}

static dnnl_status_t describe_product(plan *plan, dnnl_engine_t engine, layout *layouts,
                                      dnnl_primitive_attr_t attributes) {
    dnnl_matmul_desc_t operation;
    dnnl_status_t result =
        dnnl_matmul_desc_init(&operation, &layouts[SOURCE], &layouts[WEIGHTS],
                              plan->form.bias ? &layouts[BIAS] : NULL, &layouts[DESTINATION]);
    return result != dnnl_success
               ? result
               : dnnl_primitive_desc_create(&plan->description, &operation, attributes, engine, NULL);
}
#endif

/* What describing a product needs for a moment. */
typedef struct {
    layout layouts[OPERAND_COUNT];
    dnnl_primitive_attr_t attributes;
    dnnl_post_ops_t last_steps;
} draft;

static pt_status describe_plan(plan *plan, dnnl_engine_t engine, draft *draft) {
    const pt_matmul *form = &plan->form;
    TRY_DNNL(describe_matrix(&draft->layouts[SOURCE], form->rows, form->depth, form->transpose_a));
    TRY_DNNL(describe_matrix(&draft->layouts[WEIGHTS], form->depth, form->columns, form->transpose_b));
    TRY_DNNL(describe_matrix(&draft->layouts[DESTINATION], form->rows, form->columns, false));
    TRY_DNNL(describe_matrix(&draft->layouts[BIAS], 1, form->columns, false));
    TRY_DNNL(dnnl_primitive_attr_create(&draft->attributes));
    TRY_DNNL(dnnl_primitive_attr_set_scratchpad_mode(draft->attributes, dnnl_scratchpad_mode_user));
    TRY_DNNL(dnnl_post_ops_create(&draft->last_steps));
    if (form->relu)
        TRY_DNNL(append_relu(draft->last_steps));
    TRY_DNNL(dnnl_primitive_attr_set_post_ops(draft->attributes, draft->last_steps));
    TRY_DNNL(describe_product(plan, engine, draft->layouts, draft->attributes));
    return PT_OK;
}

static pt_status build_plan(plan *plan, dnnl_engine_t engine) {
    draft draft = {0};
    pt_status status = describe_plan(plan, engine, &draft);
    for (int i = 0; i < OPERAND_COUNT; i++)
        forget_matrix(&draft.layouts[i]);
    dnnl_post_ops_destroy(draft.last_steps);
    dnnl_primitive_attr_destroy(draft.attributes);
    PT_TRY(status);

    static const int arguments[OPERAND_COUNT] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST,
                                                 DNNL_ARG_SCRATCHPAD, DNNL_ARG_BIAS};
    for (int i = 0; i < (plan->form.bias ? OPERAND_COUNT : BIAS); i++) {
        const void *wanted =
            dnnl_primitive_desc_query_md(plan->description, dnnl_query_exec_arg_md, arguments[i]);
        TRY_DNNL(dnnl_memory_create(&plan->operands[i].memory, wanted, engine, DNNL_MEMORY_NONE));
        plan->operands[plan->operand_count++].arg = arguments[i];
        if (i == SCRATCHPAD)
            plan->scratchpad_bytes = (int64_t)dnnl_memory_desc_get_size(wanted);
    }
    TRY_DNNL(dnnl_primitive_create(&plan->primitive, plan->description));
    return PT_OK;
}

static pt_status find_plan(library *library, const pt_matmul *product, plan **found) {
    for (int i = 0; i < library->plan_count; i++) {
        *found = &library->plans[i];
        if ((*found)->primitive && pt_matmul_has_same_form(&(*found)->form, product))
            return PT_OK;
    }
    PT_GROW(library->plans, library->plan_count);
    *found = &library->plans[library->plan_count++];
    **found = (plan){.form = *product};
    return build_plan(*found, library->engine);
}

static pt_status multiply_with_primitive(pt_device *device, const pt_matmul *product) {
    library *library = device->state;
    plan *plan;
    PT_TRY(find_plan(library, product, &plan));
    void *data[OPERAND_COUNT] = {(void *)product->a, (void *)product->b, product->c, NULL,
                                 (void *)product->bias};
    PT_TRY(pt_device_workspace(device, plan->scratchpad_bytes, &data[SCRATCHPAD]));
    for (int i = 0; i < plan->operand_count && i < OPERAND_COUNT; i++)
        TRY_DNNL(dnnl_memory_set_data_handle(plan->operands[i].memory, data[i]));
    TRY_DNNL(dnnl_primitive_execute(plan->primitive, library->stream, plan->operand_count, plan->operands));
    TRY_DNNL(dnnl_stream_wait(library->stream));
    return PT_OK;
}

/* Adds to some of c's columns the product over part of the depth. `b` is that block of b. */
static pt_status multiply_block(const pt_matmul *product, pt_range depth, pt_range columns, const float *b,
                                int64_t b_stride) {
    TRY_DNNL(dnnl_sgemm(
        product->transpose_a ? 'T' : 'N', product->transpose_b ? 'T' : 'N', product->rows, columns.count,
        depth.count, 1.0F, product->a + depth.first * (product->transpose_a ? product->rows : 1),
        product->transpose_a ? product->rows : product->depth, b, b_stride,
        product->accumulate || depth.first > 0 ? 1.0F : 0.0F, product->c + columns.first, product->columns));
    return PT_OK;
}

enum { BLOCK_DEPTH = 256, BLOCK_COLUMNS = 2048, CACHE_LINE_FLOATS = 16 };

typedef struct {
    const float *from;
    float *to;
    int64_t from_stride, width;
} restride_job;

static void restride_work(const void *job, pt_range rows, int part) {
    const restride_job *copy = job;
    for (int64_t row = rows.first; row < rows.first + rows.count; row++)
        memcpy(copy->to + row * (copy->width + CACHE_LINE_FLOATS), copy->from + row * copy->from_stride,
               (size_t)copy->width * sizeof(float));
}

/* For few rows, sgemm reads b where it lies rather than packing it. If b's rows are a multiple of 2 KiB
 * apart, they then fight over a few cache sets, which halves the speed. */
static bool would_thrash_the_cache(const pt_matmul *product) {
    const double packing_threshold = 0.0038; /* oneDNN's own */
    return !product->transpose_b && product->columns % 512 == 0 && product->rows >= CACHE_LINE_FLOATS &&
           product->depth >= BLOCK_DEPTH / 2 &&
           1.0 / (double)product->rows + 1.0 / (double)product->columns >= packing_threshold;
}

static pt_status multiply_with_sgemm(pt_device *device, const pt_matmul *product) {
    if (!would_thrash_the_cache(product))
        return multiply_block(product, (pt_range){0, product->depth}, (pt_range){0, product->columns},
                              product->b, product->transpose_b ? product->depth : product->columns);
    void *block;
    PT_TRY(pt_device_workspace(device,
                               BLOCK_DEPTH * (pt_min(product->columns, BLOCK_COLUMNS) + CACHE_LINE_FLOATS) *
                                   (int64_t)sizeof(float),
                               &block));
    for (int64_t left = 0; left < product->columns; left += BLOCK_COLUMNS)
        for (int64_t top = 0; top < product->depth; top += BLOCK_DEPTH) {
            pt_range depth = {top, pt_min(BLOCK_DEPTH, product->depth - top)},
                     columns = {left, pt_min(BLOCK_COLUMNS, product->columns - left)};
            restride_job job = {product->b + top * product->columns + left, block, product->columns,
                                columns.count};
            pt_cpu_parallel(device, depth.count, pt_divide_up(PT_CPU_GRAIN, columns.count), restride_work,
                            &job);
            PT_TRY(multiply_block(product, depth, columns, block, columns.count + CACHE_LINE_FLOATS));
        }
    return PT_OK;
}

pt_status pt_cpu_matmul(pt_device *device, const pt_matmul *product) {
    if (product->rows == 0 || product->columns == 0)
        return PT_OK;
    if (product->depth == 0) {
        if (!product->accumulate)
            memset(product->c, 0, (size_t)(product->rows * product->columns) * sizeof(float));
        return PT_OK;
    }
    omp_set_num_threads(device->request.threads);
    /* The primitive is the faster for a layer's forward product, and sgemm for the two of backward. The
     * rule is fixed, not timed, so that a run's bits repeat. */
    bool is_forward = product->bias || product->relu || (product->transpose_b && !product->accumulate);
    return is_forward ? multiply_with_primitive(device, product) : multiply_with_sgemm(device, product);
}

pt_status pt_cpu_matmul_open(pt_device *device) {
    library *library;
    PT_NEW(library, 1);
    device->state = library;
    TRY_DNNL(dnnl_engine_create(&library->engine, dnnl_cpu, 0));
    TRY_DNNL(dnnl_stream_create(&library->stream, library->engine, dnnl_stream_default_flags));
    return PT_OK;
}

void pt_cpu_matmul_close(pt_device *device) {
    library *library = device->state;
    if (!library)
        return;
    for (int i = 0; i < library->plan_count; i++) {
        plan *plan = &library->plans[i];
        for (int j = 0; j < plan->operand_count; j++)
            dnnl_memory_destroy(plan->operands[j].memory);
        dnnl_primitive_destroy(plan->primitive);
        dnnl_primitive_desc_destroy(plan->description);
    }
    if (library->stream)
        dnnl_stream_destroy(library->stream);
    if (library->engine)
        dnnl_engine_destroy(library->engine);
    free(library->plans);
    free(library);
}

pt_phrase pt_cpu_library_version(void) {
    const dnnl_version_t *version = dnnl_version();
    return pt_phrase_of("oneDNN %d.%d.%d", version->major, version->minor, version->patch);
}
