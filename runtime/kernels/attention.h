/* Scaled dot-product attention, the softmax that its plain path puts between matrix products, and rotary
 * positions. */
#pragma once

#include "runtime/kernels/products.h"

/* Which keys a query sees. The queries stand at the last positions of the keys, and there is at least one of
 * each. A query that sees no key gets zeros. Keys and values that are hidden must still be finite. */
typedef struct {
    int64_t queries, keys; /* of one sample; at most PT_LONGEST_ATTENTION */
    bool causal;
    int32_t window;            /* a causal query sees so many keys, its own included; 0 for all */
    const int32_t *key_counts; /* (samples), after which a sample is padding; or NULL */
    /* (samples, keys): the first position of each one's document, which sees no other; or NULL. It needs as
     * many keys as queries, or more. */
    const int32_t *document_starts;

    float dropout; /* of the probabilities */
    pt_random random;
    int64_t first_sample, first_head; /* of the whole batch and layer, so that any cut of them drops alike */
    const pt_step_scalars *scalars;   /* a back end's own, while it captures */
} pt_attention_mask;

/* The positions in the same document as one, before the padding. */
PT_INLINE pt_range pt_attention_document(const pt_attention_mask *mask, int64_t sample, int64_t position) {
    int64_t first = 0, end = mask->key_counts ? pt_min(mask->key_counts[sample], mask->keys) : mask->keys;
    if (mask->document_starts) {
        const int32_t *starts = mask->document_starts + sample * mask->keys;
        first = starts[position];
        for (int64_t inside = position; inside + 1 < end;) {
            int64_t middle = (inside + end) / 2;
            if (starts[middle] == first)
                inside = middle;
            else
                end = middle;
        }
    }
    pt_range document = {first, pt_max(end - first, 0)};
    return document;
}

PT_INLINE pt_range pt_attention_keys_of(const pt_attention_mask *mask, int64_t sample, int64_t query) {
    int64_t position = query + mask->keys - mask->queries;
    pt_range keys = pt_attention_document(mask, sample, position);
    if (mask->causal)
        keys.count = pt_max(pt_min(keys.count, position + 1 - keys.first), 0);
    int64_t too_early =
        mask->window > 0 ? pt_min(pt_max(position + 1 - mask->window - keys.first, 0), keys.count) : 0;
    keys.first += too_early;
    keys.count -= too_early;
    return keys;
}

/* The queries that see a key. Those in the padding still see the keys before it. */
PT_INLINE pt_range pt_attention_queries_of(const pt_attention_mask *mask, int64_t sample, int64_t key) {
    pt_attention_mask unpadded = *mask;
    unpadded.key_counts = NULL;
    pt_range document = pt_attention_document(&unpadded, sample, key);
    int64_t shift = mask->keys - mask->queries;
    int64_t first = mask->causal ? key - shift : mask->document_starts ? document.first - shift : 0;
    pt_range queries = {pt_max(first, 0), 0};
    if (!mask->key_counts || key < mask->key_counts[sample])
        queries.count = pt_max(document.first + document.count - shift - queries.first, 0);
    if (mask->window > 0)
        queries.count = pt_max(pt_min(queries.count, first + mask->window - queries.first), 0);
    return queries;
}

/* Dropout's words for the queries q and q + 8 with the keys k and k + 8, in row-major order; neither q nor k
 * has the bit for 8. One thread of a tensor core holds those four scores, transposed or not. */
PT_INLINE pt_random_block pt_attention_draw(const pt_attention_mask *mask, int64_t sample, int64_t head,
                                            int64_t query, int64_t key) {
    pt_random random = {mask->random.key, mask->scalars ? mask->scalars->step : mask->random.step};
    random.key += ((uint64_t)(mask->first_sample + sample) << 16) + (uint64_t)(mask->first_head + head);
    return pt_philox(random, (uint64_t)query << 32 | (uint64_t)key);
}

/* (samples, positions, heads · head size), with a row for each position and a batch for each sample. */
typedef struct {
    void *data;
    void *gradient; /* with the same strides */
    pt_strides strides;
} pt_heads;

/* Forward writes the output. Backward reads all four and the output's gradient, and writes the other three
 * gradients. */
typedef struct {
    pt_kernel_task task; /* PT_PASS_FORWARD or PT_PASS_BACKWARD_DATA */
    pt_type type;
    int64_t samples, heads, head_size;
    int64_t kv_heads; /* each serves as many neighbouring heads */
    float scale;      /* of the scores; above 0 */
    pt_attention_mask mask;
    pt_heads q, k, v, output;

    /* The scores then stay out of memory. It needs `can_fuse_attention`, and on a GPU sizes that
     * pt_attention_can_fuse accepts, and rows that start on 16 bytes. */
    bool is_fused;
    /* (samples, heads, pt_attention_padded_queries), from forward to backward; NULL where none follows. */
    float *log_sums;
} pt_attention;

enum { PT_LONGEST_ATTENTION = 1 << 24, PT_LARGEST_FUSED_HEAD = 128, PT_LARGEST_ROTATED_HEAD = 256 };

PT_INLINE bool pt_attention_can_fuse(pt_type type, int64_t head_size) {
    return type != PT_F32 && head_size % PT_ROW_ALIGNMENT == 0 && head_size <= PT_LARGEST_FUSED_HEAD;
}

/* One new token and a cache of the others. A CPU then takes no tiles. */
PT_INLINE bool pt_attention_is_decoding(const pt_attention *attention) {
    return attention->task == PT_PASS_FORWARD && attention->mask.queries == 1 && attention->mask.keys > 1 &&
           attention->mask.dropout == 0 && attention->head_size <= PT_LARGEST_ROTATED_HEAD;
}

PT_INLINE int64_t pt_attention_padded_queries(int64_t queries) {
    return pt_round_up(queries, 4);
}

/* Over each row of (batches, rows, columns) scores, whose columns are the first keys. Hidden and dropped ones
 * get zeros. With the probabilities' gradient, it also finds the scores'. Under PT_F32 each result may be
 * written over the operand that stands before it. */
typedef struct {
    pt_type type;
    int64_t batches, rows, columns, stride;
    float scale;
    pt_attention_mask mask;
    int64_t sample, head, query;    /* of the first row */
    int64_t sample_step, head_step; /* from one batch to the next */
    const float *scores;
    void *probabilities;
    const float *probability_gradient; /* or NULL */
    void *score_gradient;
} pt_softmax;

typedef struct {
    int64_t sample, head, query;
    pt_range keys; /* that it sees */
} pt_softmax_row;

/* `row` counts through all batches. */
PT_INLINE pt_softmax_row pt_softmax_row_at(const pt_softmax *softmax, int64_t row) {
    int64_t batch = row / softmax->rows;
    pt_softmax_row place = {softmax->sample + batch * softmax->sample_step,
                            softmax->head + batch * softmax->head_step,
                            softmax->query + row % softmax->rows,
                            {0, 0}};
    place.keys = pt_attention_keys_of(&softmax->mask, place.sample, place.query);
    return place;
}

/* What dropout multiplies one of a row's probabilities by. */
PT_INLINE float pt_softmax_dropout_factor(const pt_attention_mask *mask, pt_softmax_row row, int64_t key) {
    pt_random_block block = pt_attention_draw(mask, row.sample, row.head, row.query & ~8, key & ~8);
    uint32_t low = row.query & 8 ? block.word[2] : block.word[0],
             high = row.query & 8 ? block.word[3] : block.word[1];
    return pt_random_unit(key & 8 ? high : low) < mask->dropout ? 0.0F : pt_dropout_scale(mask->dropout);
}

/* RoPE: element i of a head's first half, and element i of its second, are turned together by the row's
 * position times frequency i. That angle is found in fp32, whatever the type. */
typedef struct {
    pt_type type;
    int64_t rows, head_size;
    int64_t heads, all_heads; /* a row has the latter, of which the first are turned and the others copied */
    int64_t length, first_position; /* of the sequences, into which the rows divide */
    const int32_t *document_starts; /* (rows), from which each one's position counts; or NULL */
    bool turns_back;                /* as a gradient does */
    const void *input;
    void *output;
    float frequencies[PT_LARGEST_ROTATED_HEAD / 2];
} pt_rotation;

typedef pt_status pt_rotate_kernel(pt_device *device, const pt_rotation *rotation);
typedef pt_status pt_attend_kernel(pt_device *device, const pt_attention *attention);
typedef pt_status pt_softmax_kernel(pt_device *device, const pt_softmax *softmax);
