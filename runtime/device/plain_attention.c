#include "runtime/device/plain_attention.h"

/* The last two add up the keys' and values' gradients, which 16 bits would round after every tile. */
enum { SCORES, PROBABILITIES, PROBABILITY_GRADIENT, SCORE_GRADIENT, KEY_SUMS, VALUE_SUMS, SCRATCHES };

/* Some queries, with the keys that they see. Its batches are key heads of one sample, or samples of one key
 * head, and each has one of that head's group of query heads. */
typedef struct {
    pt_device *device;
    const pt_attention *attention;
    int64_t group; /* query heads for each key head */
    bool spans_samples;
    int64_t sample, kv_head, member, batches;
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

/* `step` is from one batch's head to the next's. */
static matrices heads_at(const tile *tile, void *data, pt_strides strides, int64_t head, int64_t step,
                         int64_t position) {
    int64_t size = tile->attention->head_size;
    pt_type type = tile->attention->type;
    return (matrices){
        pt_element(type, data, tile->sample * strides.batch + position * strides.row + head * size),
        type,
        {strides.row, tile->spans_samples ? strides.batch : step * size}};
}

static matrices by_query(const tile *tile, const pt_heads *heads, bool is_gradient) {
    return heads_at(tile, is_gradient ? heads->gradient : heads->data, heads->strides,
                    tile->kv_head * tile->group + tile->member, tile->group, tile->queries.first);
}

static matrices by_key(const tile *tile, const pt_heads *heads, bool is_gradient) {
    return heads_at(tile, is_gradient ? heads->gradient : heads->data, heads->strides, tile->kv_head, 1, 0);
}

static matrices scores_in(const tile *tile, int index) {
    return (matrices){tile->scratch[index].data,
                      tile->scratch[index].type,
                      {tile->stride, tile->queries.count * tile->stride}};
}

/* Where the gradient of the keys, or of the values, is added up. */
static matrices sums_of(const tile *tile, int index) {
    const pt_attention *attention = tile->attention;
    if (!tile->scratch[index].data)
        return by_key(tile, index == KEY_SUMS ? &attention->k : &attention->v, true);
    return (matrices){tile->scratch[index].data,
                      PT_F32,
                      {attention->head_size, attention->mask.keys * attention->head_size}};
}

static pt_status multiply(const tile *tile, pt_matmul product, matrices a, matrices b, matrices c) {
    product.batches = tile->batches;
    product.type = a.type, product.c_type = c.type;
    product.a = a.data, product.b = b.data, product.c = c.data;
    product.a_strides = a.strides, product.b_strides = b.strides, product.c_strides = c.strides;
    return tile->device->kernels->matmul(tile->device, &product);
}

/* scratch (queries, keys) = a (queries, head size) · b (keys, head size)ᵀ */
static pt_status compare(const tile *tile, matrices a, matrices b, int scratch) {
    return multiply(
        tile, (pt_matmul){tile->queries.count, tile->keys, tile->attention->head_size, .transpose_b = true},
        a, b, scores_in(tile, scratch));
}

/* c (queries, head size) = scratch · b (keys, head size) */
static pt_status mix_for_queries(const tile *tile, int scratch, matrices b, matrices c) {
    return multiply(tile, (pt_matmul){tile->queries.count, tile->attention->head_size, tile->keys},
                    scores_in(tile, scratch), b, c);
}

/* sums (keys, head size) += scratchᵀ · b (queries, head size). The last queries come first and reach every
 * key, so they overwrite. */
static pt_status mix_for_keys(const tile *tile, int scratch, matrices b, int sums) {
    bool is_first =
        tile->member == 0 && tile->queries.first + tile->queries.count == tile->attention->mask.queries;
    pt_matmul product = {tile->keys, tile->attention->head_size, tile->queries.count, .transpose_a = true,
                         .accumulate = !is_first};
    return multiply(tile, product, scores_in(tile, scratch), b, sums_of(tile, sums));
}

static pt_status run_tile(const tile *tile) {
    const pt_attention *attention = tile->attention;
    bool goes_back = attention->task != PT_PASS_FORWARD;
    matrices queries = by_query(tile, &attention->q, false), keys = by_key(tile, &attention->k, false);
    matrices values = by_key(tile, &attention->v, false),
             outputs = by_query(tile, &attention->output, goes_back);
    pt_softmax softmax = {.type = attention->type,
                          .batches = tile->batches,
                          .rows = tile->queries.count,
                          .columns = tile->keys,
                          .stride = tile->stride,
                          .scale = attention->scale,
                          .mask = attention->mask,
                          .sample = tile->sample,
                          .head = tile->kv_head * tile->group + tile->member,
                          .query = tile->queries.first,
                          .sample_step = tile->spans_samples,
                          .head_step = tile->spans_samples ? 0 : tile->group,
                          .scores = tile->scratch[SCORES].data,
                          .probabilities = tile->scratch[PROBABILITIES].data,
                          .probability_gradient = tile->scratch[PROBABILITY_GRADIENT].data,
                          .score_gradient = tile->scratch[SCORE_GRADIENT].data};
    PT_TRY(compare(tile, queries, keys, SCORES));
    if (goes_back)
        PT_TRY(compare(tile, outputs, values, PROBABILITY_GRADIENT));
    PT_TRY(tile->device->kernels->softmax(tile->device, &softmax));
    if (!goes_back)
        return mix_for_queries(tile, PROBABILITIES, values, outputs);
    PT_TRY(mix_for_keys(tile, PROBABILITIES, outputs, VALUE_SUMS));
    PT_TRY(mix_for_keys(tile, SCORE_GRADIENT, queries, KEY_SUMS));
    return mix_for_queries(tile, SCORE_GRADIENT, keys, by_query(tile, &attention->q, true));
}

static pt_status store_sums(const tile *tile, int index, const pt_heads *heads) {
    matrices from = sums_of(tile, index), to = by_key(tile, heads, true);
    return tile->device->kernels->copy_rows(
        tile->device, &(pt_row_copy){tile->batches, tile->attention->mask.keys, tile->attention->head_size,
                                     from.type, to.type, from.data, to.data, from.strides, to.strides});
}

/* All queries of the tile's key heads. */
static pt_status run_key_heads(tile *tile, int64_t most_queries) {
    const pt_attention_mask *mask = &tile->attention->mask;
    for (tile->member = 0; tile->member < tile->group; tile->member++)
        for (int64_t top = (mask->queries - 1) / most_queries * most_queries; top >= 0; top -= most_queries) {
            tile->queries = (pt_range){top, pt_min(most_queries, mask->queries - top)};
            int64_t later_queries = mask->queries - top - tile->queries.count;
            tile->keys = mask->causal ? pt_max(mask->keys - later_queries, 1) : mask->keys;
            tile->stride = pt_round_up(tile->keys, PT_ROW_ALIGNMENT);
            PT_TRY(run_tile(tile));
        }
    if (!tile->scratch[KEY_SUMS].data)
        return PT_OK;
    PT_TRY(store_sums(tile, KEY_SUMS, &tile->attention->k));
    return store_sums(tile, VALUE_SUMS, &tile->attention->v);
}

static pt_status take_scratch(tile *tile, int64_t batches, int64_t queries) {
    const pt_attention *attention = tile->attention;
    pt_label label = {PT_FOR_WORKSPACE, "attention", "tile"};
    pt_shape scores = PT_SHAPE(batches * queries * pt_round_up(attention->mask.keys, PT_ROW_ALIGNMENT));
    bool goes_back = attention->task != PT_PASS_FORWARD;
    for (int i = SCORES; i <= (goes_back ? PROBABILITY_GRADIENT : SCORES); i += 2) {
        PT_TRY(pt_tensor_take(tile->device, PT_F32, scores, label, &tile->scratch[i]));
        if (attention->type == PT_F32)
            tile->scratch[i + 1] = pt_tensor_share(&tile->scratch[i]);
        else
            PT_TRY(pt_tensor_take(tile->device, attention->type, scores, label, &tile->scratch[i + 1]));
    }
    bool adds_up = goes_back && (tile->group > 1 || queries < attention->mask.queries);
    for (int i = KEY_SUMS; i <= VALUE_SUMS && adds_up && attention->type != PT_F32; i++)
        PT_TRY(pt_tensor_take(tile->device, PT_F32,
                              PT_SHAPE(batches, attention->mask.keys, attention->head_size), label,
                              &tile->scratch[i]));
    return PT_OK;
}

/* A CPU's tile stays in its cache; a GPU's is large enough to fill it. Short tiles skip more of a causal
 * mask. */
static pt_status run_tiles(tile *tile) {
    const pt_device *device = tile->device;
    const pt_attention *attention = tile->attention;
    bool is_cpu = device->backend->is_cpu;
    int64_t most_scores = is_cpu ? 64 * PT_KIB * device->request.threads : 8 * PT_MIB;
    int64_t longest_row = pt_round_up(attention->mask.keys, PT_ROW_ALIGNMENT);
    int64_t most_queries = pt_min(is_cpu ? 64 : 256, attention->mask.queries);
    tile->spans_samples = attention->samples > attention->kv_heads;
    int64_t inner = pt_max(attention->samples, attention->kv_heads),
            outer = pt_min(attention->samples, attention->kv_heads);
    int64_t most_batches = pt_min(pt_max(most_scores / (most_queries * longest_row), 1), inner);
    PT_TRY(take_scratch(tile, most_batches, most_queries));
    if (device->backend->is_meta && !device->meter) { /* tiles of equal sizes need equal scratch */
        outer = pt_min(outer, 1);
        inner = most_batches + inner % most_batches;
    }
    for (int64_t fixed = 0; fixed < outer; fixed++)
        for (int64_t first = 0; first < inner; first += most_batches) {
            tile->sample = tile->spans_samples ? first : fixed;
            tile->kv_head = tile->spans_samples ? fixed : first;
            tile->batches = pt_min(most_batches, inner - first);
            PT_TRY(run_key_heads(tile, most_queries));
        }
    return PT_OK;
}

pt_status pt_attend_plainly(pt_device *device, const pt_attention *attention) {
    tile tile = {device, attention, attention->heads / attention->kv_heads};
    pt_status status = run_tiles(&tile);
    for (int i = 0; i < SCRATCHES; i++)
        pt_tensor_release(&tile.scratch[i]);
    return status;
}

/* A CPU that has some of a GPU's model may be asked to fuse where it can't. */
bool pt_attention_is_plain(const pt_device *device, const pt_attention *attention) {
    return device->backend->is_cpu
               ? !pt_attention_is_decoding(attention) && !(attention->is_fused && device->can_fuse_attention)
               : !attention->is_fused;
}
