#include "runtime/cpu/dnn.h"

#include "runtime/cpu/threads.h"

#include <string.h>

enum { SCRATCHPAD = PT_DNN_OPERANDS, MOST_ARGUMENTS };

/* A primitive, with memory objects that are pointed at each call's data. */
typedef struct {
    dnnl_primitive_desc_t description;
    dnnl_primitive_t primitive;                /* compiled when it first runs */
    dnnl_exec_arg_t arguments[MOST_ARGUMENTS]; /* by operand; the memory is NULL for one that it hasn't */
    int64_t bytes[MOST_ARGUMENTS];
} operation;

typedef struct {
    pt_plan_key key;
    operation main, repacking;
} plan;

/* A device has one for each thread, of which only fixed tiles use any but the first. */
typedef struct {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    plan *plans;
    int plan_count;
} library;

/* What describing a plan needs. A memory descriptor is a struct in version 2, and a handle in 3. */
typedef struct {
    dnnl_memory_desc_t layouts[PT_DNN_OPERANDS], any_weights;
    dnnl_primitive_attr_t attributes[2]; /* of the main operation, and of the repacking */
    dnnl_post_ops_t last_steps[2];
    dnnl_primitive_desc_t forward; /* backward convolutions take it as a hint */
} draft;

#if DNNL_VERSION_MAJOR >= 3
#define LAYOUT(descriptor) (descriptor)
#define MAKE_LAYOUT_BY_STRIDES dnnl_memory_desc_create_with_strides
#define MAKE_LAYOUT_BY_TAG dnnl_memory_desc_create_with_tag
#define FORGET_LAYOUT(descriptor) dnnl_memory_desc_destroy(descriptor)
#define APPEND_RELU(steps) dnnl_post_ops_append_eltwise(steps, dnnl_eltwise_relu, 0.0F, 0.0F)
#define APPEND_SUM(steps) dnnl_post_ops_append_sum(steps, 1.0F, 0, dnnl_data_type_undef)

static dnnl_status_t describe_product(dnnl_primitive_desc_t *description, dnnl_engine_t engine, draft *draft,
                                      bool has_bias) {
    dnnl_memory_desc_t *of = draft->layouts;
    return dnnl_matmul_primitive_desc_create(description, engine, of[PT_DNN_SOURCE], of[PT_DNN_WEIGHTS],
                                             has_bias ? of[PT_DNN_BIAS] : NULL, of[PT_DNN_DESTINATION],
                                             draft->attributes[0]);
}

static dnnl_status_t describe_convolution(dnnl_primitive_desc_t *description, dnnl_engine_t engine,
                                          draft *draft, pt_kernel_task task,
                                          const pt_convolution *convolution) {
    const pt_window *window = &convolution->window;
    dnnl_dims_t strides = {window->stride, window->stride}, gaps = {window->gap, window->gap},
                padding = {pt_window_top_padding(window), window->padding};
    dnnl_memory_desc_t source = draft->layouts[PT_DNN_SOURCE],
                       destination = draft->layouts[PT_DNN_DESTINATION];
    if (task == PT_PASS_FORWARD)
        return dnnl_convolution_forward_primitive_desc_create(
            description, engine, dnnl_forward_training, dnnl_convolution_direct, source, draft->any_weights,
            convolution->bias ? draft->layouts[PT_DNN_BIAS] : NULL, destination, strides, gaps, padding,
            padding, draft->attributes[0]);
    if (task == PT_PASS_BACKWARD_DATA)
        return dnnl_convolution_backward_data_primitive_desc_create(
            description, engine, dnnl_convolution_direct, source, draft->any_weights, destination, strides,
            gaps, padding, padding, draft->forward, draft->attributes[0]);
    return dnnl_convolution_backward_weights_primitive_desc_create(
        description, engine, dnnl_convolution_direct, source, draft->any_weights, NULL, destination, strides,
        gaps, padding, padding, draft->forward, draft->attributes[0]);
}
#else
#define LAYOUT(descriptor) (&(descriptor))
#define MAKE_LAYOUT_BY_STRIDES dnnl_memory_desc_init_by_strides
#define MAKE_LAYOUT_BY_TAG dnnl_memory_desc_init_by_tag
#define FORGET_LAYOUT(descriptor) (void)(descriptor)
#define APPEND_RELU(steps) dnnl_post_ops_append_eltwise(steps, 1.0F, dnnl_eltwise_relu, 0.0F, 0.0F)
#define APPEND_SUM(steps) dnnl_post_ops_append_sum(steps, 1.0F)

static dnnl_status_t describe_product(dnnl_primitive_desc_t *description, dnnl_engine_t engine, draft *draft,
                                      bool has_bias) {
    dnnl_memory_desc_t *of = draft->layouts;
    dnnl_matmul_desc_t form;
    dnnl_status_t result = dnnl_matmul_desc_init(&form, &of[PT_DNN_SOURCE], &of[PT_DNN_WEIGHTS],
                                                 has_bias ? &of[PT_DNN_BIAS] : NULL, &of[PT_DNN_DESTINATION]);
    return result != dnnl_success
               ? result
               : dnnl_primitive_desc_create(description, &form, draft->attributes[0], engine, NULL);
}

static dnnl_status_t describe_convolution(dnnl_primitive_desc_t *description, dnnl_engine_t engine,
                                          draft *draft, pt_kernel_task task,
                                          const pt_convolution *convolution) {
    const pt_window *window = &convolution->window;
    dnnl_dims_t strides = {window->stride, window->stride}, gaps = {window->gap, window->gap},
                padding = {pt_window_top_padding(window), window->padding};
    dnnl_memory_desc_t *source = &draft->layouts[PT_DNN_SOURCE],
                       *destination = &draft->layouts[PT_DNN_DESTINATION];
    dnnl_convolution_desc_t form;
    dnnl_status_t result;
    if (task == PT_PASS_FORWARD)
        result = dnnl_dilated_convolution_forward_desc_init(
            &form, dnnl_forward_training, dnnl_convolution_direct, source, &draft->any_weights,
            convolution->bias ? &draft->layouts[PT_DNN_BIAS] : NULL, destination, strides, gaps, padding,
            padding);
    else if (task == PT_PASS_BACKWARD_DATA)
        result = dnnl_dilated_convolution_backward_data_desc_init(&form, dnnl_convolution_direct, source,
                                                                  &draft->any_weights, destination, strides,
                                                                  gaps, padding, padding);
    else
        result = dnnl_dilated_convolution_backward_weights_desc_init(&form, dnnl_convolution_direct, source,
                                                                     &draft->any_weights, NULL, destination,
                                                                     strides, gaps, padding, padding);
    return result != dnnl_success
               ? result
               : dnnl_primitive_desc_create(description, &form, draft->attributes[0], engine, draft->forward);
}
#endif

static dnnl_data_type_t type_of(pt_type type) {
    return type == PT_BF16 ? dnnl_bf16 : dnnl_f32;
}

static pt_status begin_draft(draft *draft, const pt_dnn_request *request) {
    for (int i = 0; i < PT_DNN_OPERANDS; i++) {
        const pt_dnn_tensor *tensor = &request->operands[i];
        if (tensor->rank > 0)
            TRY_DNNL(MAKE_LAYOUT_BY_STRIDES(&draft->layouts[i], tensor->rank, tensor->sizes,
                                            type_of(tensor->type), tensor->strides));
    }
    for (int i = 0; i < 2; i++) {
        TRY_DNNL(dnnl_primitive_attr_create(&draft->attributes[i]));
        TRY_DNNL(dnnl_primitive_attr_set_scratchpad_mode(draft->attributes[i], dnnl_scratchpad_mode_user));
        /* Or ONEDNN_DEFAULT_FPMATH_MODE would round the operands. */
        TRY_DNNL(dnnl_primitive_attr_set_fpmath_mode(draft->attributes[i], dnnl_fpmath_mode_strict));
        TRY_DNNL(dnnl_post_ops_create(&draft->last_steps[i]));
        if (i == 0 && request->relu)
            TRY_DNNL(APPEND_RELU(draft->last_steps[i]));
        if (i == (request->convolution != NULL) && request->accumulate)
            TRY_DNNL(APPEND_SUM(draft->last_steps[i]));
        TRY_DNNL(dnnl_primitive_attr_set_post_ops(draft->attributes[i], draft->last_steps[i]));
    }
    return PT_OK;
}

static void end_draft(draft *draft) {
    for (int i = 0; i < PT_DNN_OPERANDS; i++)
        FORGET_LAYOUT(draft->layouts[i]);
    FORGET_LAYOUT(draft->any_weights);
    for (int i = 0; i < 2; i++) {
        dnnl_post_ops_destroy(draft->last_steps[i]);
        dnnl_primitive_attr_destroy(draft->attributes[i]);
    }
    dnnl_primitive_desc_destroy(draft->forward);
}

/* `names` has oneDNN's name for each operand, or 0. */
static pt_status complete(operation *operation, dnnl_engine_t engine, const int names[PT_DNN_OPERANDS]) {
    for (int i = 0; i < MOST_ARGUMENTS; i++) {
        int name = operation->arguments[i].arg = i == SCRATCHPAD ? DNNL_ARG_SCRATCHPAD : names[i];
        if (name == 0)
            continue;
        const void *wanted =
            dnnl_primitive_desc_query_md(operation->description, dnnl_query_exec_arg_md, name);
        TRY_DNNL(dnnl_memory_create(&operation->arguments[i].memory, wanted, engine, DNNL_MEMORY_NONE));
        operation->bytes[i] = pt_round_up((int64_t)dnnl_memory_desc_get_size(wanted), PT_ALIGNMENT);
    }
    return PT_OK;
}

static pt_status plan_convolution(plan *plan, dnnl_engine_t engine, draft *draft,
                                  const pt_dnn_request *request) {
    const pt_convolution *convolution = request->convolution;
    const pt_dnn_tensor *weights = &request->operands[PT_DNN_WEIGHTS];
    pt_kernel_task task = convolution->task;
    TRY_DNNL(MAKE_LAYOUT_BY_TAG(&draft->any_weights, weights->rank, weights->sizes,
                                type_of(convolution->type), dnnl_format_tag_any));
    if (task != PT_PASS_FORWARD)
        TRY_DNNL(describe_convolution(&draft->forward, engine, draft, PT_PASS_FORWARD, convolution));
    FORGET_LAYOUT(draft->any_weights); /* their gradient has another type */
    TRY_DNNL(MAKE_LAYOUT_BY_TAG(&draft->any_weights, weights->rank, weights->sizes, type_of(weights->type),
                                dnnl_format_tag_any));
    TRY_DNNL(describe_convolution(&plan->main.description, engine, draft, task, convolution));
    const int names[] = {task == PT_PASS_BACKWARD_DATA ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC,
                         task == PT_PASS_BACKWARD_WEIGHTS ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS,
                         task == PT_PASS_FORWARD ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST,
                         convolution->bias ? DNNL_ARG_BIAS : 0};
    PT_TRY(complete(&plan->main, engine, names));

    const void *packed =
        dnnl_primitive_desc_query_md(plan->main.description, dnnl_query_exec_arg_md, names[PT_DNN_WEIGHTS]);
    const void *ours = LAYOUT(draft->layouts[PT_DNN_WEIGHTS]);
    bool unpacks = task == PT_PASS_BACKWARD_WEIGHTS;
    TRY_DNNL(dnnl_reorder_primitive_desc_create(&plan->repacking.description, unpacks ? packed : ours, engine,
                                                unpacks ? ours : packed, engine, draft->attributes[1]));
    return complete(&plan->repacking, engine, (const int[]){DNNL_ARG_FROM, 0, DNNL_ARG_TO, 0});
}

static pt_status build_plan(plan *plan, dnnl_engine_t engine, draft *draft, const pt_dnn_request *request) {
    PT_TRY(begin_draft(draft, request));
    if (request->convolution)
        return plan_convolution(plan, engine, draft, request);
    bool has_bias = request->operands[PT_DNN_BIAS].rank > 0;
    TRY_DNNL(describe_product(&plan->main.description, engine, draft, has_bias));
    return complete(
        &plan->main, engine,
        (const int[]){DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, has_bias ? DNNL_ARG_BIAS : 0});
}

static pt_status find_plan(library *library, const pt_dnn_request *request, plan **found) {
    for (int i = 0; i < library->plan_count; i++) {
        *found = &library->plans[i];
        if (memcmp(&(*found)->key, &request->key, sizeof request->key) == 0)
            return PT_OK;
    }
    PT_GROW(library->plans, library->plan_count);
    *found = &library->plans[library->plan_count++];
    **found = (plan){0};
    draft draft = {0};
    pt_status status = build_plan(*found, library->engine, &draft, request);
    end_draft(&draft);
    if (status == PT_OK)
        (*found)->key = request->key;
    return status;
}

static pt_status execute(const library *library, operation *operation, const void *const *data,
                         void *scratchpad) {
    if (!operation->primitive)
        TRY_DNNL(dnnl_primitive_create(&operation->primitive, operation->description));
    dnnl_exec_arg_t arguments[MOST_ARGUMENTS];
    int count = 0;
    for (int i = 0; i < MOST_ARGUMENTS; i++)
        if (operation->arguments[i].memory) {
            TRY_DNNL(dnnl_memory_set_data_handle(operation->arguments[i].memory,
                                                 i == SCRATCHPAD ? scratchpad : (void *)data[i]));
            arguments[count++] = operation->arguments[i];
        }
    TRY_DNNL(dnnl_primitive_execute(operation->primitive, library->stream, count, arguments));
    TRY_DNNL(dnnl_stream_wait(library->stream));
    return PT_OK;
}

static int64_t packed_bytes(const pt_dnn_request *request, const plan *plan) {
    return request->convolution ? plan->main.bytes[PT_DNN_WEIGHTS] : 0;
}

bool pt_dnn_has_avx512(void) {
    return (dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core) == dnnl_cpu_isa_avx512_core;
}

pt_status pt_dnn_scratch(pt_device *device, const pt_dnn_request *request, int64_t *bytes) {
    plan *plan;
    pt_thread_settings before = pt_threads_fix(request->threads);
    pt_status status = find_plan(device->state, request, &plan);
    pt_threads_restore(before);
    PT_TRY(status);
    *bytes = pt_max(*bytes, packed_bytes(request, plan) +
                                pt_max(plan->main.bytes[SCRATCHPAD], plan->repacking.bytes[SCRATCHPAD]));
    return PT_OK;
}

static pt_status run_request(library *library, const pt_dnn_request *request,
                             const void *const data[PT_DNN_OPERANDS], void *scratch) {
    plan *plan;
    PT_TRY(find_plan(library, request, &plan));
    void *packed = scratch, *scratchpad = scratch ? (char *)scratch + packed_bytes(request, plan) : NULL;
    if (!request->convolution)
        return execute(library, &plan->main, data, scratchpad);

    const void *weights = data[PT_DNN_WEIGHTS];
    const void *repacked[PT_DNN_OPERANDS] = {data[PT_DNN_SOURCE], packed, data[PT_DNN_DESTINATION],
                                             data[PT_DNN_BIAS]};
    bool unpacks = request->convolution->task == PT_PASS_BACKWARD_WEIGHTS;
    if (!unpacks)
        PT_TRY(execute(library, &plan->repacking, (const void *[PT_DNN_OPERANDS]){weights, NULL, packed},
                       scratchpad));
    PT_TRY(execute(library, &plan->main, repacked, scratchpad));
    return unpacks ? execute(library, &plan->repacking,
                             (const void *[PT_DNN_OPERANDS]){packed, NULL, weights}, scratchpad)
                   : PT_OK;
}

pt_status pt_dnn_run(pt_device *device, const pt_dnn_request *request,
                     const void *const data[PT_DNN_OPERANDS], void *scratch) {
    if (request->threads > pt_cpu_most_threads())
        return PT_REFUSE("within an OpenMP parallel region, ptrain needs device.threads = 1");
    pt_thread_settings before = pt_threads_fix(request->threads);
    pt_status status = run_request(device->state, request, data, scratch);
    pt_threads_restore(before);
    return status;
}

pt_status pt_dnn_sgemm(const pt_matmul *product) {
    pt_matmul whole = pt_matmul_spelled_out(product);
    TRY_DNNL(dnnl_sgemm(whole.transpose_a ? 'T' : 'N', whole.transpose_b ? 'T' : 'N', whole.rows,
                        whole.columns, whole.depth, 1.0F, whole.a, whole.a_strides.row, whole.b,
                        whole.b_strides.row, whole.accumulate ? 1.0F : 0.0F, whole.c, whole.c_strides.row));
    return PT_OK;
}

bool pt_dnn_takes(const pt_device *device, pt_type type) {
    return type == PT_F32 || (type == PT_BF16 && device->multiplies_natively[PT_PRECISION_BF16]);
}

pt_status pt_dnn_open(pt_device *device) {
    library *libraries;
    PT_NEW(libraries, device->request.threads);
    device->state = libraries;
    for (library *next = libraries; next < libraries + device->request.threads; next++) {
        TRY_DNNL(dnnl_engine_create(&next->engine, dnnl_cpu, 0));
        TRY_DNNL(dnnl_stream_create(&next->stream, next->engine, dnnl_stream_default_flags));
    }
    device->multiplies_natively[PT_PRECISION_FP32] = true;
    device->multiplies_natively[PT_PRECISION_BF16] =
        (dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core_bf16) == dnnl_cpu_isa_avx512_core_bf16;
    return PT_OK;
}

static void destroy_operation(operation *operation) {
    for (int i = 0; i < MOST_ARGUMENTS; i++)
        dnnl_memory_destroy(operation->arguments[i].memory);
    dnnl_primitive_destroy(operation->primitive);
    dnnl_primitive_desc_destroy(operation->description);
}

static void close_library(library *library) {
    for (int i = 0; i < library->plan_count; i++) {
        destroy_operation(&library->plans[i].main);
        destroy_operation(&library->plans[i].repacking);
    }
    if (library->stream)
        dnnl_stream_destroy(library->stream);
    if (library->engine)
        dnnl_engine_destroy(library->engine);
    free(library->plans);
}

void pt_dnn_close(pt_device *device) {
    library *libraries = device->state;
    for (int thread = 0; libraries && thread < device->request.threads; thread++)
        close_library(&libraries[thread]);
    free(libraries);
}

void *pt_dnn_state_of_thread(const pt_device *device, int thread) {
    return (library *)device->state + thread;
}

pt_phrase pt_cpu_library_version(void) {
    const dnnl_version_t *version = dnnl_version();
    return pt_phrase_of("oneDNN %d.%d.%d", version->major, version->minor, version->patch);
}

const char *pt_cpu_library_target(void) {
    return dnnl_cpu_isa2str(dnnl_get_effective_cpu_isa());
}
