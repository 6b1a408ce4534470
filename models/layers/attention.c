/* Attention expands into a linear layer, a core and another linear layer. The core's input has each
 * position's queries, keys and values side by side, head after head, and its output is (T, W). */
#include "models/layers/attention.h"

#include "runtime/base/random.h"

#include <math.h>

enum { HEADS, CAUSAL, KV_HEADS, HAS_BIAS, DROPOUT };

static int64_t kv_heads_of(const pt_node *node) {
    return (int64_t)node->options[node->options[KV_HEADS] > 0 ? KV_HEADS : HEADS];
}

static pt_attention form_of(const pt_node *node) {
    int64_t heads = (int64_t)node->options[HEADS], length = node->input_shape.size[0];
    int64_t head_size = node->input_shape.size[1] / (heads + 2 * kv_heads_of(node));
    return (pt_attention){
        .samples = 1,
        .heads = heads,
        .head_size = head_size,
        .kv_heads = kv_heads_of(node),
        .scale = (float)(1 / sqrt((double)head_size)),
        .mask = {length, length, node->options[CAUSAL] != 0, .dropout = (float)node->options[DROPOUT]}};
}

static pt_status describe(pt_node *node, const pt_shape *inputs) {
    pt_attention form = form_of(node);
    int64_t length = form.mask.keys, width = form.heads * form.head_size;
    node->shape = PT_SHAPE(length, width);
    node->saves = PT_SAVES_INPUT(0) | PT_SAVES_OUTPUT;
    node->aux_bytes = form.heads * pt_attention_padded_queries(length) * (int64_t)sizeof(float);
    double square = (double)length * (double)length;
    node->flops = 4.0 * (form.mask.causal ? (square + (double)length) / 2 : square) * (double)width;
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

static pt_status attend(const pt_layer_call *call, const pt_tensor *qkv, const pt_tensor *output,
                        const pt_tensor *qkv_gradient, const pt_tensor *output_gradient) {
    pt_attention attention = form_of(call->node);
    attention.task = qkv_gradient ? PT_PASS_BACKWARD_DATA : PT_PASS_FORWARD;
    attention.type = call->type;
    attention.samples = call->rows.count;
    attention.mask.dropout = call->is_training ? attention.mask.dropout : 0;
    attention.mask.random = pt_random_for(call->seed, "dropout", call->node->name, call->step);
    attention.mask.first_sample = call->rows.first;
    attention.q = heads_from(0, attention.head_size, qkv, qkv_gradient);
    attention.k = heads_from(attention.heads, attention.head_size, qkv, qkv_gradient);
    attention.v = heads_from(attention.heads + attention.kv_heads, attention.head_size, qkv, qkv_gradient);
    attention.output = heads_from(0, attention.head_size, output, output_gradient);
    attention.is_fused = call->fuses_attention;
    attention.log_sums = call->aux;
    return call->device->kernels->attend(call->device, &attention);
}

static pt_status forward(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    return attend(call, inputs, output, NULL, NULL);
}

static pt_status backward_input(const pt_layer_call *call, const pt_saved *saved,
                                const pt_tensor *output_gradient, pt_tensor *input_gradient) {
    return attend(call, saved->inputs, &saved->output, input_gradient, output_gradient);
}

static const pt_layer_type core = {
    .name = "attention", .describe = describe, .forward = forward, .backward_input = backward_input};

bool pt_node_attends(const pt_node *node, pt_attention *form) {
    if (node->type == &core)
        *form = form_of(node);
    return node->type == &core;
}

static pt_status add_projection(pt_builder *builder, const pt_node *layer, const char *name, int64_t width,
                                int *value) {
    pt_node linear = {&pt_linear_layer, .part = name, .inputs = {*value}, .input_count = 1};
    linear.options[PT_LINEAR_OUT] = (double)width;
    linear.options[PT_LINEAR_HAS_BIAS] = layer->options[HAS_BIAS];
    return pt_builder_add(builder, linear, value);
}

static pt_status expand(pt_builder *builder, const pt_node *layer, const pt_shape *inputs) {
    int64_t heads = (int64_t)layer->options[HEADS], kv_heads = kv_heads_of(layer),
            width = pt_shape_last(inputs[0]);
    if (inputs[0].rank != 2)
        return PT_REFUSE("attention takes a sequence of the shape (T, W), not %s",
                         pt_shape_text(inputs[0]).text);
    if (width % heads != 0)
        return PT_REFUSE("%s don't divide a width of %s", pt_text_counted(heads, "head").text,
                         pt_text_number(width).text);
    if (heads % kv_heads != 0)
        return PT_REFUSE("kv_heads is %d, which doesn't divide its %s", (int)kv_heads,
                         pt_text_counted(heads, "head").text);
    if (inputs[0].size[0] > PT_LONGEST_ATTENTION)
        return PT_REFUSE("attention takes at most %s",
                         pt_text_counted(PT_LONGEST_ATTENTION, "position").text);
    pt_node mixing = *layer;
    mixing.type = &core;
    int value;
    PT_TRY(add_projection(builder, layer, "qkv.", width / heads * (heads + 2 * kv_heads), mixing.inputs));
    PT_TRY(pt_builder_add(builder, mixing, &value));
    return add_projection(builder, layer, "proj.", width, &value);
}

const pt_layer_type pt_attention_layer = {
    .name = "attention",
    .options = {[HEADS] = {"heads", PT_OPTION_INTEGER, .bounds = {1, INT16_MAX}},
                [CAUSAL] = {"causal", PT_OPTION_BOOLEAN, "true"},
                [KV_HEADS] = {"kv_heads", PT_OPTION_INTEGER, "", {1, INT16_MAX}},
                [HAS_BIAS] = {"bias", PT_OPTION_BOOLEAN, "true"},
                [DROPOUT] = {"dropout", PT_OPTION_REAL, "0", {0, 1}}},
    .expand = expand,
};
