/* Attention expands into a linear layer, a core and another linear layer. The core turns (T, 3W) queries,
 * keys and values into (T, W), a bounded tile of scores at a time. It saves only its input: backward finds
 * the scores again. */
#include "models/layer.h"

#include <math.h>

enum { HEADS, CAUSAL };
enum { QUERIES, KEYS, VALUES };
enum { SCORES, PROBABILITIES, PROBABILITY_GRADIENT, SCORE_GRADIENT, SCRATCHES };

/* Some queries of some heads of one sample, or of one head of some samples, with the keys that they see. */
typedef struct {
    const pt_layer_call *call;
    int64_t length, width, depth; /* T, W and a head's share of W */
    bool spans_samples;
    int64_t sample, head, batches;
    pt_range queries;
    int64_t keys, stride; /* of the scratch matrices */
    pt_tensor scratch[SCRATCHES];
} tile;

/* A matrix for each of a tile's batches. */
typedef struct {
    void *data;
    pt_type type;
    pt_strides strides;
} matrices;

/* Of a (rows, T, parts · W) tensor: the tile's heads of one part, from a position on. */
static matrices heads_of(const tile *tile, const pt_tensor *tensor, int part, int64_t position) {
    int64_t row = pt_shape_last(tensor->shape);
    int64_t first =
        (tile->sample * tile->length + position) * row + part * tile->width + tile->head * tile->depth;
    return (matrices){pt_element(tensor->type, tensor->data, first),
                      tensor->type,
                      {row, tile->spans_samples ? tile->length * row : tile->depth}};
}

static matrices scratch_of(const tile *tile, int index) {
    return (matrices){tile->scratch[index].data,
                      tile->scratch[index].type,
                      {tile->stride, tile->queries.count * tile->stride}};
}

static pt_status multiply(const tile *tile, pt_matmul product, matrices a, matrices b, matrices c) {
    product.batches = tile->batches;
    product.type = a.type, product.c_type = c.type;
    product.a = a.data, product.b = b.data, product.c = c.data;
    product.a_strides = a.strides, product.b_strides = b.strides, product.c_strides = c.strides;
    return tile->call->device->kernels->matmul(tile->call->device, &product);
}

/* scratch (queries, keys) = a (queries, depth) · b (keys, depth)ᵀ */
static pt_status compare(const tile *tile, matrices a, matrices b, int scratch) {
    return multiply(tile, (pt_matmul){tile->queries.count, tile->keys, tile->depth, .transpose_b = true}, a,
                    b, scratch_of(tile, scratch));
}

/* c (queries, depth) = scratch · b (keys, depth) */
static pt_status mix_for_queries(const tile *tile, int scratch, matrices b, matrices c) {
    return multiply(tile, (pt_matmul){tile->queries.count, tile->depth, tile->keys},
                    scratch_of(tile, scratch), b, c);
}

/* c (keys, depth) += scratchᵀ · b (queries, depth). The last queries come first and see every key, so they
 * overwrite. */
static pt_status mix_for_keys(const tile *tile, int scratch, matrices b, matrices c) {
    pt_matmul product = {tile->keys, tile->depth, tile->queries.count, .transpose_a = true,
                         .accumulate = tile->queries.first + tile->queries.count < tile->length};
    return multiply(tile, product, scratch_of(tile, scratch), b, c);
}

/* Forward has no `qkv_gradient`, and writes `mixed`; backward reads the output's gradient there. */
static pt_status run_tile(const tile *tile, const pt_tensor *qkv, const pt_tensor *mixed,
                          const pt_tensor *qkv_gradient) {
    const pt_layer_call *call = tile->call;
    matrices queries = heads_of(tile, qkv, QUERIES, tile->queries.first), keys = heads_of(tile, qkv, KEYS, 0);
    matrices values = heads_of(tile, qkv, VALUES, 0), outputs = heads_of(tile, mixed, 0, tile->queries.first);
    pt_softmax softmax = {call->type,
                          tile->batches,
                          tile->queries.count,
                          tile->keys,
                          tile->stride,
                          (float)(1 / sqrt((double)tile->depth)),
                          call->node->options[CAUSAL] != 0,
                          tile->scratch[SCORES].data,
                          tile->scratch[PROBABILITIES].data,
                          tile->scratch[PROBABILITY_GRADIENT].data,
                          tile->scratch[SCORE_GRADIENT].data};
    PT_TRY(compare(tile, queries, keys, SCORES));
    if (qkv_gradient)
        PT_TRY(compare(tile, outputs, values, PROBABILITY_GRADIENT));
    PT_TRY(call->device->kernels->softmax(call->device, &softmax));
    if (!qkv_gradient)
        return mix_for_queries(tile, PROBABILITIES, values, outputs);
    PT_TRY(mix_for_keys(tile, PROBABILITIES, outputs, heads_of(tile, qkv_gradient, VALUES, 0)));
    PT_TRY(mix_for_keys(tile, SCORE_GRADIENT, queries, heads_of(tile, qkv_gradient, KEYS, 0)));
    return mix_for_queries(tile, SCORE_GRADIENT, keys,
                           heads_of(tile, qkv_gradient, QUERIES, tile->queries.first));
}

static pt_status take_scratch(tile *tile, int64_t count, bool goes_back) {
    pt_label label = {PT_FOR_WORKSPACE, tile->call->node->name, "tile"};
    for (int i = 0; i < (goes_back ? SCRATCHES : PROBABILITY_GRADIENT); i += 2) {
        PT_TRY(pt_tensor_take(tile->call->device, PT_F32, PT_SHAPE(count), label, &tile->scratch[i]));
        if (tile->call->type == PT_F32)
            tile->scratch[i + 1] = pt_tensor_share(&tile->scratch[i]);
        else
            PT_TRY(pt_tensor_take(tile->call->device, tile->call->type, PT_SHAPE(count), label,
                                  &tile->scratch[i + 1]));
    }
    return PT_OK;
}

/* A CPU's tile stays in its cache; a GPU's is large enough to fill it. Short tiles skip more of a causal
 * mask. */
static pt_status run_tiles(tile *tile, const pt_tensor *qkv, const pt_tensor *mixed,
                           const pt_tensor *qkv_gradient) {
    const pt_layer_call *call = tile->call;
    bool is_host = call->device->backend->is_host;
    int64_t most_scores = is_host ? 64 * PT_KIB * call->device->request.threads : 8 * PT_MIB;
    int64_t heads = (int64_t)call->node->options[HEADS],
            longest_row = pt_round_up(tile->length, PT_ROW_ALIGNMENT);
    int64_t most_queries = pt_min(is_host ? 64 : 256, tile->length);
    tile->spans_samples = call->rows.count > heads;
    int64_t inner = pt_max(call->rows.count, heads), outer = pt_min(call->rows.count, heads);
    int64_t most_batches = pt_min(pt_max(most_scores / (most_queries * longest_row), 1), inner);
    PT_TRY(take_scratch(tile, most_batches * most_queries * longest_row, qkv_gradient != NULL));
    if (call->device->backend->only_counts) { /* tiles of equal sizes need equal scratch */
        outer = pt_min(outer, 1);
        inner = most_batches + inner % most_batches;
    }
    for (int64_t fixed = 0; fixed < outer; fixed++)
        for (int64_t first = 0; first < inner; first += most_batches)
            for (int64_t top = (tile->length - 1) / most_queries * most_queries; top >= 0;
                 top -= most_queries) {
                tile->sample = tile->spans_samples ? first : fixed;
                tile->head = tile->spans_samples ? fixed : first;
                tile->batches = pt_min(most_batches, inner - first);
                tile->queries = (pt_range){top, pt_min(most_queries, tile->length - top)};
                tile->keys = call->node->options[CAUSAL] != 0 ? top + tile->queries.count : tile->length;
                tile->stride = pt_round_up(tile->keys, PT_ROW_ALIGNMENT);
                PT_TRY(run_tile(tile, qkv, mixed, qkv_gradient));
            }
    return PT_OK;
}

static pt_status attend(const pt_layer_call *call, const pt_tensor *qkv, const pt_tensor *mixed,
                        pt_tensor *qkv_gradient) {
    const int64_t *size = call->node->shape.size;
    tile tile = {call, size[0], size[1], size[1] / (int64_t)call->node->options[HEADS]};
    pt_status status = run_tiles(&tile, qkv, mixed, qkv_gradient);
    for (int i = 0; i < SCRATCHES; i++)
        pt_tensor_release(&tile.scratch[i]);
    return status;
}

static pt_status forward(const pt_layer_call *call, const pt_tensor *inputs, pt_tensor *output) {
    return attend(call, inputs, output, NULL);
}

static pt_status describe(pt_node *node, const pt_shape *inputs) {
    int64_t length = inputs[0].size[0];
    node->shape = PT_SHAPE(length, inputs[0].size[1] / 3);
    node->saves = PT_SAVES_INPUT(0);
    double scores = (double)length * (double)length * (node->options[CAUSAL] != 0 ? 0.6 : 1);
    node->flops = 4.0 * scores * (double)node->shape.size[1];
    node->cost = scores * (6.0 * (double)node->shape.size[1] + 2.0 * PT_ELEMENT_COST * node->options[HEADS]);
    return PT_OK;
}

static pt_status backward_input(const pt_layer_call *call, const pt_saved *saved,
                                const pt_tensor *output_gradient, pt_tensor *input_gradient) {
    return attend(call, saved->inputs, output_gradient, input_gradient);
}

static const pt_layer_type core = {
    .name = "attention", .describe = describe, .forward = forward, .backward_input = backward_input};

static pt_status add_projection(pt_builder *builder, const char *name, int64_t width, int *value) {
    pt_node linear = {&pt_linear_layer, .part = name, .inputs = {*value}, .input_count = 1};
    linear.options[PT_LINEAR_OUT] = (double)width;
    linear.options[PT_LINEAR_HAS_BIAS] = true;
    return pt_builder_add(builder, linear, value);
}

static pt_status expand(pt_builder *builder, const pt_node *layer, const pt_shape *inputs) {
    int64_t heads = (int64_t)layer->options[HEADS], width = pt_shape_last(inputs[0]);
    if (inputs[0].rank != 2)
        return PT_REFUSE("attention takes a sequence of the shape (T, W), not %s",
                         pt_shape_text(inputs[0]).text);
    if (width % heads != 0)
        return PT_REFUSE("%s don't divide a width of %s", pt_text_counted(heads, "head").text,
                         pt_text_number(width).text);
    pt_node mixing = *layer;
    mixing.type = &core;
    int value;
    PT_TRY(add_projection(builder, "qkv.", 3 * width, mixing.inputs));
    PT_TRY(pt_builder_add(builder, mixing, &value));
    return add_projection(builder, "proj.", width, &value);
}

const pt_layer_type pt_attention_layer = {
    .name = "attention",
    .options = {[HEADS] = {"heads", PT_OPTION_INTEGER, .bounds = {1, INT16_MAX}},
                [CAUSAL] = {"causal", PT_OPTION_BOOLEAN, "true"}},
    .expand = expand,
};
