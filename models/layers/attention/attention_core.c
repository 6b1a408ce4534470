/* The middle of an attention layer. Each position has its heads one after the other, and the output is (T,
 * heads · head size). */
#include "models/layers/attention/attention.h"
#include "runtime/base/math/random.h"

#include <math.h>

enum { QUERIES, KEYS, VALUES };

static pt_attention form_of(const pt_node *node) {
    const double *options = node->options;
    int64_t length = node->input_shape.size[0];
    return (pt_attention){.samples = 1,
                          .heads = (int64_t)options[PT_ATTENTION_HEADS],
                          .head_size = (int64_t)options[PT_ATTENTION_HEAD_SIZE],
                          .kv_heads = (int64_t)options[PT_ATTENTION_KV_HEADS],
                          .scale = (float)(1 / sqrt(options[PT_ATTENTION_HEAD_SIZE])),
                          .mask = {length, length, options[PT_ATTENTION_CAUSAL] != 0,
                                   (int32_t)options[PT_ATTENTION_WINDOW],
                                   .dropout = (float)options[PT_ATTENTION_DROPOUT]}};
}

static pt_status describe(pt_node *node, const pt_shape *inputs) {
    pt_attention form = form_of(node);
    int64_t length = form.mask.keys, width = form.heads * form.head_size;
    node->shape = PT_SHAPE(length, width);
    node->saves = (PT_SAVES_INPUT(node->input_count) - 1) | PT_SAVES_OUTPUT;
    node->aux_bytes = form.heads * pt_attention_padded_queries(length) * (int64_t)sizeof(float);
    node->cache_width = 2 * form.kv_heads * form.head_size;
    double square = (double)length * (double)length,
           reach = (double)(form.mask.window > 0 ? pt_min(form.mask.window, length) : length);
    node->flops =
        4.0 * (form.mask.causal ? reach * ((double)length - (reach - 1) / 2) : square) * (double)width;
    /* Tiles reach beyond a causal mask. */
    node->cost = square * (form.mask.causal ? 0.6 : 1) *
                 (6.0 * (double)width + 2.0 * PT_ELEMENT_COST * (double)form.heads);
    return PT_OK;
}

/* The heads from one on, in a tensor and in its gradient, which may be absent. */
static pt_heads heads_from(int64_t head, int64_t head_size, const pt_tensor *values,
                           const pt_tensor *gradient) {
    const int64_t *size = values->shape.size;
    return (pt_heads){pt_element(values->type, values->data, head * head_size),
                      gradient ? pt_element(values->type, gradient->data, head * head_size) : NULL,
                      {size[2], size[1] * size[2]}};
}

static pt_attention attention_of(const pt_layer_call *call, const pt_tensor *inputs, const pt_tensor *output,
                                 const pt_tensor *input_gradients, const pt_tensor *output_gradient) {
    pt_attention attention = form_of(call->node);
    attention.task = output_gradient ? PT_PASS_BACKWARD_DATA : PT_PASS_FORWARD;
    attention.type = call->type;
    attention.samples = call->rows.count;
    attention.mask.key_counts = call->documents.lengths;
    attention.mask.document_starts = call->documents.starts;
    attention.mask.dropout = call->is_training ? attention.mask.dropout : 0;
    attention.mask.random = pt_random_for(call->seed, "dropout", call->node->name, call->step);
    attention.mask.first_sample = call->rows.first;
    attention.mask.first_head =
        pt_slicing_slice(&call->node->slicing, call->slice).parts[0].first / attention.head_size;
    pt_heads *parts[] = {&attention.q, &attention.k, &attention.v};
    const int64_t first_heads[] = {0, attention.heads, attention.heads + attention.kv_heads};
    for (int part = QUERIES, is_split = call->node->input_count > 1; part <= VALUES; part++)
        *parts[part] =
            heads_from(is_split ? 0 : first_heads[part], attention.head_size, &inputs[is_split ? part : 0],
                       input_gradients ? &input_gradients[is_split ? part : 0] : NULL);
    attention.output = heads_from(0, attention.head_size, output, output_gradient);
    attention.is_fused = call->fuses_attention;
    attention.log_sums = call->aux;
    return attention;
}

/* Adds the new tokens' keys and values to the cache, and makes their queries one sample that sees all of it.
 */
static pt_status turn_to_cache(const pt_layer_call *call, pt_attention *attention) {
    int64_t stride = call->node->cache_width, width = stride / 2;
    pt_heads *parts[] = {&attention->k, &attention->v};
    for (int i = 0; i < 2; i++) {
        pt_heads cached = {pt_element(call->type, call->cache, i * width), .strides = {stride}};
        pt_row_copy copy = {1,
                            call->rows.count,
                            width,
                            call->type,
                            call->type,
                            parts[i]->data,
                            pt_element(call->type, cached.data, call->first_position * stride),
                            parts[i]->strides,
                            cached.strides};
        PT_TRY(call->device->kernels->copy_rows(call->device, &copy));
        *parts[i] = cached;
    }
    attention->samples = 1;
    attention->mask.queries = call->rows.count;
    attention->mask.keys = call->first_position + call->rows.count;
    return PT_OK;
}

static pt_status forward(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    pt_attention attention = attention_of(call, inputs, output, NULL, NULL);
    if (call->is_generating)
        PT_TRY(turn_to_cache(call, &attention));
    return call->device->kernels->attend(call->device, &attention);
}

/* The kernel finds all three gradients, so one that nobody wants gets room for the while. */
static pt_status backward_input(const pt_layer_call *call, const pt_saved *saved,
                                const pt_tensor *output_gradient, pt_tensor *input_gradients) {
    pt_tensor gradients[VALUES + 1] = {0};
    pt_status status = PT_OK;
    for (int i = 0; i < call->node->input_count && status == PT_OK; i++)
        if (input_gradients[i].data)
            gradients[i] = pt_tensor_share(&input_gradients[i]);
        else
            status = pt_layer_call_take(call, call->type, saved->inputs[i].shape, "unused gradient",
                                        &gradients[i]);
    if (status == PT_OK) {
        pt_attention attention =
            attention_of(call, saved->inputs, &saved->output, gradients, output_gradient);
        status = call->device->kernels->attend(call->device, &attention);
    }
    for (int i = QUERIES; i <= VALUES; i++)
        pt_tensor_release(&gradients[i]);
    return status;
}

const pt_layer_type pt_attention_core = {
    .name = "attention", .describe = describe, .forward = forward, .backward_input = backward_input};

bool pt_node_attends(const pt_node *node, pt_attention *form) {
    if (node->type == &pt_attention_core)
        *form = form_of(node);
    return node->type == &pt_attention_core;
}
